"""Batches of fixed shape: sampled at random for training, and in order for scoring."""

import shutil
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from baselines.augmentations import RANDOM_NUMBERS
from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.datasets.store import Selection, SlidePatches, View
from benchmark.slides.pyramid import Box
from benchmark.training.crops import Crops
from benchmark.training.device import Device
from benchmark.training.neighbourhoods import Context, Neighbourhoods
from benchmark.training.recipe import HARD_NEGATIVES, SAMPLINGS, Recipe
from benchmark.training.symmetries import SYMMETRIES, Sample, flip_and_rotate

SCORING_BATCH = 32
"""Fixed, since another shape could round a logit differently and so change a count."""

SHARED_MEMORY_BYTES = 4 << 30
"""Room for the largest batches that one job's loaders keep ready."""


@dataclass(frozen=True)
class Inputs:
    """What a model declares that it needs of each patch."""

    views: dict[str, View]
    context: Context | None = None


class PatchSet:
    """The selected patches of many slides, under one index."""

    def __init__(
        self, slides: Sequence[IndexedSlide], selection: Selection, inputs: Inputs
    ) -> None:
        self.inputs = inputs
        self.slides = [SlidePatches(slide, selection) for slide in slides]
        self.slide_of = np.repeat(np.arange(len(slides)), [len(each) for each in self.slides])
        self.foreground = np.concatenate([each.foreground for each in self.slides])
        self._first = np.searchsorted(self.slide_of, np.arange(len(slides)))
        self._views: dict[str, View | None] = {"mask": None, **inputs.views}
        self._context = inputs.context
        self.neighbourhoods = [
            Neighbourhoods(each, selection, inputs.context)
            for each in self.slides
            if inputs.context
        ]
        self._open = 0

    def __len__(self) -> int:
        return len(self.slide_of)

    def box(self, index: int) -> Box:
        slide = self.slide_of[index]
        return self.slides[slide].grid.box(self.slides[slide].indices[index - self._first[slide]])

    def sample(self, index: int) -> Sample:
        slide, row = self._locate(index)
        sample = {
            name: self.slides[slide].read([row], view)[0] for name, view in self._views.items()
        }
        if self._context:
            sample |= self._context_of(index, self._context)
        return sample

    def close(self) -> None:
        """Close the slide that was read last, which is the only one with open files."""
        self.slides[self._open].close()
        if self._context:
            self.neighbourhoods[self._open].close()

    def _context_of(self, index: int, context: Context) -> Sample:
        def around(patch: int) -> Sample:
            slide, row = self._locate(patch)
            return self.neighbourhoods[slide].around(row)

        found = around(index)
        if context.source != "around":  # A control keeps only the patch's own place.
            others = around(self._elsewhere(index)) if context.source == "elsewhere" else {}
            for name, values in found.items():
                values[1:] = others[name][1:] if others else 0
        if context.neighbourhood.directed:
            found["offsets"] = context.neighbourhood.offsets.astype(np.float32)
        return found

    def _locate(self, index: int) -> tuple[int, int]:
        if (slide := int(self.slide_of[index])) != self._open:
            self.close()
            self._open = slide
        return slide, index - int(self._first[slide])

    def _elsewhere(self, index: int) -> int:
        """A patch of another slide if there is one, and always the same for this patch."""
        slide = self.slide_of[index]
        start, skipped = int(self._first[slide]), len(self.slides[slide])
        if skipped == len(self):
            start, skipped = index, 1
        offset = np.random.default_rng(index).integers(max(len(self) - skipped, 1))
        return int(start + skipped + offset) % len(self)


class TrainingBatches(Dataset[dict[str, Tensor]]):
    """The batch of a step is a function of the seed, the step and any hard negatives."""

    def __init__(self, patches: PatchSet, recipe: Recipe, seed: int) -> None:
        self.patches, self.recipe, self.seed = patches, recipe, seed
        self._foreground = np.flatnonzero(patches.foreground)
        drawn = ~patches.foreground
        if recipe.training_patches == "tissue":
            drawn &= np.concatenate([_can_be_drawn(each, recipe) for each in patches.slides])
        self.background = np.flatnonzero(drawn)
        self.hard = self.background[:0]
        """The hard negatives, which the loop renews after each checkpoint."""
        is_free = recipe.crops == "anywhere" and not patches.inputs.context
        self._crops = Crops(patches.slides, patches.inputs.views, self._read) if is_free else None

    def __getitem__(self, step: int) -> dict[str, Tensor]:
        rng = np.random.default_rng([self.seed, step])
        choose = SAMPLINGS[self.recipe.sampling].apply
        chosen = choose(self.recipe, rng, self._foreground, self.background, self.hard)
        batch = _stack([self._draw(index, rng) for index in chosen])
        if names := self.recipe.augmentations:
            shape = len(chosen), len(names), RANDOM_NUMBERS
            batch["random"] = torch.from_numpy(rng.random(shape, np.float32))
        return batch

    def unaugmented(self, indices: Iterable[int]) -> dict[str, Tensor]:
        return _stack(list(map(self._read, indices)))

    def _draw(self, index: int, rng: np.random.Generator) -> Sample:
        crops = self._crops
        sample = crops.at(index, *crops.shift(rng)) if crops else self._read(index)
        return flip_and_rotate(sample, int(rng.integers(SYMMETRIES)))

    def _read(self, index: int) -> Sample:
        """A sample whose mask has the size of its image."""
        sample = self.patches.sample(index)
        if len(mask := sample["mask"]) != (side := len(sample["image"])):
            centres = (2 * np.arange(side) + 1) * len(mask) // (2 * side)
            sample["mask"] = mask[centres][:, centres]
        return sample


def _can_be_drawn(tissue: SlidePatches, recipe: Recipe) -> NDArray[np.bool_]:
    """Which of all a slide's patches may serve as background."""
    if recipe.sampling == HARD_NEGATIVES:
        return np.asarray(tissue.slide.layout()[1][tissue.indices, 0] > 0)
    return np.isin(tissue.indices, SlidePatches(tissue.slide, "pool").indices)


class ScoringBatches(Dataset[dict[str, Tensor]]):
    """Every patch once, in order. A short batch is padded with copies of its last patch.

    Unless `packed`, each slide starts a batch, so other slides cannot affect its logits.
    """

    def __init__(self, patches: PatchSet, packed: bool) -> None:
        self._patches = patches
        ends = [len(patches)] if packed else accumulate(map(len, patches.slides))
        self.indices = [
            range(first, min(first + SCORING_BATCH, end))
            for start, end in pairwise([0, *ends])
            for first in range(start, end, SCORING_BATCH)
        ]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, batch: int) -> dict[str, Tensor]:
        samples = [self._patches.sample(index) for index in self.indices[batch]]
        return _stack(samples + samples[-1:] * (SCORING_BATCH - len(samples)))


def load(
    batches: Dataset[dict[str, Tensor]], numbers: range | None, device: Device
) -> Generator[dict[str, Tensor]]:
    """The batches of these numbers, in order; or those of an iterable dataset, as they come."""
    # Tensors leave a loader through /dev/shm, of which Docker gives 64 MB. Arrays take a pipe.
    piped = bool(device.loaders) and shutil.disk_usage("/dev/shm").free < SHARED_MEMORY_BYTES
    for batch in DataLoader(
        batches,
        batch_size=None,
        sampler=numbers,
        in_order=numbers is not None,
        num_workers=device.loaders,
        collate_fn=_as_arrays if piped else None,
        # Workers inherit the patch set and never touch the GPU, so forking is safe and quick.
        multiprocessing_context="fork" if device.loaders else None,
        pin_memory=device.is_cuda,
        generator=torch.Generator(),  # Leaves the model's random numbers alone.
    ):
        yield {name: torch.as_tensor(value) for name, value in batch.items()}


def _as_arrays(batch: Any) -> Sample:
    return {name: value.numpy() for name, value in batch.items()}


def _stack(samples: list[Sample]) -> dict[str, Tensor]:
    return {
        name: torch.from_numpy(np.array([each[name] for each in samples])) for name in samples[0]
    }
