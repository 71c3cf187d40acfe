"""Small pictures of a few whole objects, kept with a result so that figures need no slide."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmark.errors import reading
from benchmark.slides.pyramid import Box, Pixels
from benchmark.storage import atomic_write

FORMAT = 1
SIDE = 256
RULE = (
    "For each class, the labelled object of median area (with one class, those at the three "
    "quartiles). Predictions do not affect the choice."
)


class Example(NamedTuple):
    slide: str
    box: Box
    mpp: float
    """The resolution of level 0, in whose pixels the box is given."""
    image: Pixels
    truth: Pixels
    prediction: Pixels

    @property
    def width_um(self) -> float:
        return (self.box.right - self.box.left) * self.mpp

    def paste(self, box: Box, truth: Pixels, prediction: Pixels) -> None:
        """Copy a patch's masks into this region, where the two overlap."""
        own = self.box
        if (
            box.left < own.right
            and own.left < box.right
            and box.top < own.bottom
            and own.top < box.bottom
        ):
            centres = (np.arange(SIDE) + 0.5) * (own.right - own.left) / SIDE
            scale = len(truth) / (box.right - box.left)
            rows = np.floor((own.top + centres - box.top) * scale).astype(int)
            columns = np.floor((own.left + centres - box.left) * scale).astype(int)
            down, across = ((each >= 0) & (each < len(truth)) for each in (rows, columns))
            here, there = np.ix_(down, across), np.ix_(rows[down], columns[across])
            self.truth[here], self.prediction[here] = truth[there], prediction[there]


def save_examples(path: Path, examples: Sequence[Example]) -> None:
    fields: dict[str, Any] = {
        name: [getattr(each, name) for each in examples] for name in Example._fields
    }
    with atomic_write(path) as draft:
        np.savez_compressed(draft, format=FORMAT, **fields)


def load_examples(path: Path) -> list[Example]:
    with reading(path, "a run's examples"), np.load(path) as file:
        rows = zip(*(file[name] for name in Example._fields), strict=True)
        return [Example(str(slide), Box(*box), *rest) for slide, box, *rest in rows]
