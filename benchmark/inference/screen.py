"""A screen: a tiny network that tells, from a slide's coarse levels, where foreground may be."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import safe_open
from torch import Tensor, nn

from benchmark.console import ProgressCallback
from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.datasets.store import SlidePatches, View
from benchmark.errors import UserError, reading
from benchmark.scoring.predictor import Patch, Predictions, Shares, SlidePredictor
from benchmark.scoring.stored import Stored
from benchmark.training.checkpoints import save_tensors, snapshot
from gncaf.weights import load_weights

SCREEN_FILE = "screen.safetensors"
VIEW = View(48, zoom=3)
"""16 px across a patch, with the patches around it."""
CELLS, WIDTH = 4, 24
"""The network judges so many cells across the central patch."""
BATCH = 256


class Threshold(Stored):
    logit: float | None
    """Patches pass from this logit up. None lets all pass."""


class Network(nn.Sequential):
    def __init__(self) -> None:
        # Two strides leave 12 × 12 cells, and four unpadded layers the central 4 × 4.
        convolutions = [nn.Conv2d(3, 16, 4, 2, 1), nn.Conv2d(16, WIDTH, 4, 2, 1)]
        convolutions += [nn.Conv2d(WIDTH, WIDTH, 3) for _ in range(4)]
        layers = [(each, nn.BatchNorm2d(each.out_channels), nn.ReLU()) for each in convolutions]
        super().__init__(*chain(*layers), nn.Conv2d(WIDTH, 1, 1))

    def forward(self, input: Tensor) -> Tensor:
        """From (batch, side, side, 3) bytes to the logit of each cell's holding foreground."""
        scaled = input.movedim(3, 1) / 127.5 - 1
        return reduce(lambda x, layer: layer(x), self, scaled)[:, 0]


@dataclass(frozen=True)
class Screen:
    network: Network
    threshold: Threshold

    def passes(self, slide: IndexedSlide) -> NDArray[np.bool_]:
        """For each of the slide's patches, whether it is chosen and worth segmenting."""
        least = -math.inf if self.threshold.logit is None else self.threshold.logit
        passed = evidence(self.network, slide) >= least
        return passed if slide.chosen is None else passed & slide.chosen

    def save(self, path: Path) -> None:
        save_tensors(path, snapshot(self.network), {"threshold": self.threshold.model_dump_json()})

    @classmethod
    def load(cls, path: Path) -> Self:
        with reading(existing(path), "a screen"), safe_open(path, "pt") as file:
            threshold = Threshold.model_validate_json(file.metadata()["threshold"])
        load_weights(path, (network := Network()).load_state_dict)
        return cls(network.eval(), threshold)


def existing(path: Path) -> Path:
    if not path.exists():
        raise UserError(
            f"{path.parent} has no screen, since it was trained before runs had one. Repeat its "
            "`run` command with --inference screen, which adds one without training again."
        )
    return path


@torch.no_grad()
def evidence(network: Network, slide: IndexedSlide) -> NDArray[np.float32]:
    """For each chosen patch, the highest logit of its cells."""
    with closing(SlidePatches(slide, "tissue")) as patches:
        logits = np.full(len(patches.grid), -np.inf, np.float32)
        for first in range(0, len(patches), BATCH):
            rows = range(len(patches))[first : first + BATCH]
            pixels = torch.from_numpy(patches.read(rows, VIEW))
            logits[patches.indices[rows]] = network(pixels).amax((1, 2)).numpy()
    return logits


class Screened(SlidePredictor):
    """Gives a predictor only the patches that pass a screen. The others are background."""

    def __init__(self, predictor: SlidePredictor, screen: Screen) -> None:
        self._predictor, self._screen = predictor, screen

    def predict(self, slides: Sequence[IndexedSlide], progress: ProgressCallback) -> Predictions:
        passed = [self._screen.passes(slide) for slide in slides]
        found = self._predictor.predict(
            list(map(IndexedSlide.within, slides, passed, strict=True)), progress
        )
        for slide, own, (_, patches) in zip(slides, passed, found, strict=True):
            yield slide, _with_background(slide, own, patches)


def _with_background(
    slide: IndexedSlide, passed: NDArray[np.bool_], segmented: Iterable[Patch]
) -> Iterator[Patch]:
    side, segmented = slide.card.patch_size, iter(segmented)
    nothing = np.zeros((side, side), np.uint8)
    nothing.flags.writeable = False

    def certain() -> Shares:
        probabilities = np.zeros((len(slide.card.classes), side, side), np.float32)
        probabilities[0] = 1
        return probabilities

    with closing(SlidePatches(slide, "tissue")) as patches:
        for row, patch in enumerate(patches.indices.tolist()):
            if passed[patch]:
                yield next(segmented)
            else:
                yield Patch(patches.grid.box(patch), patches.extract(row, None), nothing, certain)
    yield from segmented  # Nothing, but the predictor closes its files.
