"""Small pictures of a few whole objects, kept with a result so that figures need no slide."""

import io
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from benchmark.scoring.arrays import Arrays, open_arrays, save_arrays
from benchmark.slides.pyramid import Box, Pixels

FORMAT = 2
SIDE = 384
"""In pixels: 1.28 inches at 300 dpi. Format 1 had 256."""
BESIDE_IMAGE = ("slide", "box", "mpp", "truth", "prediction")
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


def save_examples(path: Path, examples: Sequence[Example], **more: Any) -> None:
    """`more` are further arrays for the same file."""
    fields = {name: [getattr(each, name) for each in examples] for name in BESIDE_IMAGE}
    for number, example in enumerate(examples):  # As JPEG, they take a sixth of the room.
        Image.fromarray(example.image).save(jpeg := io.BytesIO(), "jpeg", quality=92)
        more[f"image_{number}"] = np.frombuffer(jpeg.getvalue(), np.uint8)
    save_arrays(path, FORMAT, **fields, **more)


def load_examples(path: Path) -> list[Example]:
    with open_examples(path) as file:
        return examples_in(file)


def open_examples(path: Path) -> AbstractContextManager[Arrays]:
    return open_arrays(path, FORMAT, "a run's examples")


def examples_in(file: Arrays) -> list[Example]:
    def image(number: int) -> Pixels:
        if file["format"] == 1:
            return file["image"][number]
        return np.asarray(Image.open(io.BytesIO(file[f"image_{number}"])))

    rows = enumerate(zip(*(file[name] for name in BESIDE_IMAGE), strict=True))
    return [
        Example(str(slide), Box(*box), mpp, image(number), *masks)
        for number, (slide, box, mpp, *masks) in rows
    ]
