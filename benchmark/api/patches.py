"""A cohort's patches as a torch Dataset, read by the code that feeds the benchmark's runs."""

import os
from collections.abc import Sequence
from typing import Any, TypedDict

import torch
from torch import Tensor
from torch.utils.data import Dataset

from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.datasets.store import Selection, View
from benchmark.training.batches import Inputs, PatchSet


class Item(TypedDict):
    image: Tensor
    """(3, height, width) float32 RGB, from 0 to 1."""
    mask: Tensor
    """(height, width) int64: a class, or 255 where the pixel is ignored."""
    slide: str
    x: int
    """With `y`, the patch's top-left corner, to the nearest level-0 pixel."""
    y: int


class PatchDataset(Dataset[Item]):
    """The selected patches of some slides. Each process keeps at most one slide open."""

    def __init__(self, slides: Sequence[IndexedSlide], selection: Selection) -> None:
        inputs = Inputs({"image": View(slides[0].card.patch_size)})
        self._patches, self._process = PatchSet(slides, selection, inputs), os.getpid()

    def __len__(self) -> int:
        return len(self._patches)

    def __getitem__(self, index: int) -> Item:
        if self._process != os.getpid():  # Forked workers would share a file's position.
            self.close()
            self._process = os.getpid()
        patches, index = self._patches, range(len(self))[index]
        sample, box = patches.sample(index), patches.box(index)
        return Item(
            image=torch.from_numpy(sample["image"]).permute(2, 0, 1).contiguous().float() / 255,
            mask=torch.from_numpy(sample["mask"]).long(),
            slide=patches.slides[patches.slide_of[index]].slide.entry.id,
            x=round(box.left),
            y=round(box.top),
        )

    def __getstate__(self) -> dict[str, Any]:
        self.close()
        return self.__dict__

    def close(self) -> None:
        """Close the open slide. The next read opens it again."""
        self._patches.close()
