"""Encoding every tissue patch of a slide once, for all the runs that use that encoder."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from benchmark.console import ProgressCallback
from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.datasets.store import SlidePatches, View, feature_file
from benchmark.errors import UserError
from benchmark.storage import ArrayFile, atomic_write_text
from benchmark.training.batches import load
from benchmark.training.device import Device
from benchmark.training.recipe import Recipe
from benchmark.training.sources import FeatureSource

Block = NDArray[np.float32]
BATCH = 64
PARAMETERS_WORTH_COMPILING = 50_000_000


class _Images(Dataset[dict[str, Tensor]]):
    """The batches of many slides, so that one set of loaders serves them all."""

    def __init__(self, slides: Sequence[IndexedSlide], view: View) -> None:
        self._slides, self._view = slides, view
        self._open: SlidePatches | None = None
        self.starts = [
            (number, start)
            for number, slide in enumerate(slides)
            for start in range(0, slide.index.patches, BATCH)
        ]

    def __getitem__(self, batch: int) -> dict[str, Tensor]:
        number, start = self.starts[batch]
        if self._open is None or self._open.slide is not self._slides[number]:
            self.close()
            self._open = SlidePatches(self._slides[number], "tissue")
        rows = range(len(self._open))[start : start + BATCH]
        return {"image": torch.from_numpy(self._open.read(rows, self._view))}

    def close(self) -> None:
        if self._open is not None:
            self._open.close()


class SlideEncoder:
    """How it runs depends on the encoder and the device alone, so that sharding changes nothing."""

    def __init__(
        self, source: FeatureSource, device: Device, pretrained: bool = True, compiles: bool = True
    ) -> None:
        device = device.set_up(Recipe(fast=source.fast))
        network = device.place(source.build(pretrained))
        is_large = sum(each.numel() for each in network.parameters()) > PARAMETERS_WORTH_COMPILING
        device = replace(device, compiles=device.compiles and compiles and is_large)
        self._source, self._device = source, device
        blank = torch.zeros(BATCH, source.size, source.size, 3, dtype=torch.uint8)
        with torch.no_grad(), device.autocast():
            self._network: Callable[[Tensor], Tensor] = self._device.compile(
                network.with_finer_features if source.fine_width else network.forward,
                lambda run: run(blank.to(device.name)),
            )

    @torch.no_grad()
    def features(self, images: Tensor) -> Tensor:
        count, images = len(images), self._device.send({"image": images})["image"]
        if self._device.compiles and count < BATCH:  # Another shape would be compiled anew.
            images = torch.cat([images, images[-1:].expand(BATCH - count, -1, -1, -1)])
        with self._device.autocast():
            return self._network(images)[:count].float()

    def block(self, slide: IndexedSlide, images: Tensor) -> Block:
        if not np.isfinite(block := self.features(images).cpu().numpy()).all():
            raise UserError(f"The encoder's features for {slide.entry.id} are not finite.")
        return block

    def save(self, slide: IndexedSlide, blocks: Iterator[Block]) -> None:
        """`blocks` are left unread if another command has stored them meanwhile."""
        with (rows := self._rows(slide)).writing() as append:
            if append:
                atomic_write_text(_precision_file(rows), self._device.precision)
                for block in blocks:
                    append(block)

    def encode(self, slides: Sequence[IndexedSlide], progress: ProgressCallback) -> None:
        """Store the features of all the slides' patches, chosen or not."""
        slides = [replace(s, chosen=None) for s in slides if not self._rows(s).is_complete()]
        with closing(_Images(slides, View(self._source.size))) as images:
            stream = self._blocks(images, slides, progress)
            for slide in slides:
                self.save(slide, blocks := islice(stream, -(-slide.index.patches // BATCH)))
                deque(blocks, 0)

    def _rows(self, slide: IndexedSlide) -> ArrayFile:
        return feature_file(slide, self._source.key, self._source.width)

    def _blocks(
        self, images: _Images, slides: Sequence[IndexedSlide], progress: ProgressCallback
    ) -> Iterator[Block]:
        for number, batch in enumerate(load(images, range(len(images.starts)), self._device)):
            block = self.block(slides[images.starts[number][0]], batch["image"])
            progress((number + 1) / len(images.starts))
            yield block


def encode_slides(
    slides: Sequence[IndexedSlide],
    source: FeatureSource,
    device: Device,
    progress: ProgressCallback,
) -> None:
    SlideEncoder(source, device).encode(slides, progress)


def stored_precision(slides: Sequence[IndexedSlide], source: FeatureSource) -> str:
    """What the stored features were computed in, which other hardware may have done."""
    files = (_precision_file(feature_file(slide, source.key, source.width)) for slide in slides)
    return ", ".join(sorted({file.read_text("utf-8") for file in files if file.exists()}))


def _precision_file(rows: ArrayFile) -> Path:
    return rows.path.with_suffix(".precision")
