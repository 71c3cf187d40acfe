"""A screen: a tiny network that tells, from a slide's coarse levels, where foreground may be."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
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
from benchmark.labels.outlines import Floats
from benchmark.scoring.predictor import Patch, Predictions, SlidePredictor
from benchmark.scoring.stored import Stored
from benchmark.training.checkpoints import save_tensors, snapshot
from gncaf.graph import EMPTY, GridGraph, square
from gncaf.weights import load_weights

SCREEN_FILE = "screen.safetensors"
VIEW = View(32, zoom=2)
"""16 px across a patch, with half a patch around it."""
BATCH = 512


class Threshold(Stored):
    logit: float | None
    """Patches pass from this logit up. None lets all pass."""


class Network(nn.Sequential):
    def __init__(self) -> None:
        layers = [
            layer
            for widths in ((3, 16), (16, 32), (32, 32))
            for layer in (nn.Conv2d(*widths, 3, 2, 1), nn.BatchNorm2d(widths[1]), nn.ReLU())
        ]
        super().__init__(*layers, nn.Flatten(), nn.Linear(32 * (VIEW.size // 8) ** 2, 1))

    def forward(self, input: Tensor) -> Tensor:
        """From (batch, side, side, 3) bytes to the logit of each patch's holding foreground."""
        logits: Tensor = super().forward(input.movedim(3, 1) / 127.5 - 1)
        return logits[:, 0]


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
        if not path.exists():
            raise UserError(
                f"{path.parent} has no screen, since it was trained before runs had one. Repeat "
                "its `run` command with --inference screen, which adds one without training again."
            )
        with reading(path, "a screen"), safe_open(path, "pt") as file:
            threshold = Threshold.model_validate_json(file.metadata()["threshold"])
        load_weights(path, (network := Network()).load_state_dict)
        return cls(network.eval(), threshold)


@torch.no_grad()
def evidence(network: Network, slide: IndexedSlide) -> NDArray[np.float32]:
    """For each chosen patch, the highest logit in the 3 × 3 patches around it.

    So an object's rim passes with its core, and no outline is cut at a patch's border.
    """
    with closing(SlidePatches(slide, "tissue", reach=2)) as patches:
        logits = np.full(len(patches.grid), -np.inf, np.float32)
        for first in range(0, len(patches), BATCH):
            rows = range(len(patches))[first : first + BATCH]
            pixels = torch.from_numpy(patches.read(rows, VIEW))
            logits[patches.indices[rows]] = network(pixels).numpy()
    around = GridGraph(patches.grid.cells).at(np.arange(len(logits)), square(1))
    return np.where(around == EMPTY, -np.inf, logits[around]).max(axis=1)


class Screened(SlidePredictor):
    """Gives a predictor only the patches that pass a screen. The others are background."""

    def __init__(self, predictor: SlidePredictor, screen: Screen) -> None:
        self._predictor, self._screen = predictor, screen

    def predict(self, slides: Sequence[IndexedSlide], progress: ProgressCallback) -> Predictions:
        passed = [self._screen.passes(slide) for slide in slides]
        found = self._predictor.predict(list(map(IndexedSlide.within, slides, passed)), progress)
        for slide, own, (_, patches) in zip(slides, passed, found, strict=True):
            yield slide, _with_background(slide, own, patches)


def _with_background(
    slide: IndexedSlide, passed: NDArray[np.bool_], segmented: Iterable[Patch]
) -> Iterator[Patch]:
    side, segmented = slide.card.patch_size, iter(segmented)
    nothing = np.zeros((side, side), np.uint8)
    nothing.flags.writeable = False

    def certain() -> Floats:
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
