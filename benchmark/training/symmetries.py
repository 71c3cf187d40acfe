"""Flipping and rotating a sample, so that its context still lies where its image says."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Sample = dict[str, NDArray[Any]]
SYMMETRIES = 8
PICTURES = ("image", "wide", "window", "mask")
"""The parts of a sample that are concentric squares of pixels."""


def flip_and_rotate(sample: Sample, symmetry: int, axis: int = 0) -> Sample:
    """The sample, or with `axis` 1 a batch of them, under one of the square's symmetries.

    Features move to their new places, so `offsets` stays as it is. A sample without `offsets` is
    for a method that tells no directions apart, and its neighbours do not move.
    """
    moved = {name: _apply(sample[name], symmetry, axis) for name in PICTURES if name in sample}
    if "offsets" in sample:
        offsets = sample["offsets"][0] if axis else sample["offsets"]
        order = _order(offsets.astype(np.int64).tobytes(), symmetry)
        for name in sample.keys() & {"neighbours", "present", "fine"}:
            values = sample[name].take(order[: sample[name].shape[axis]], axis)
            # Finer features, and the images that a fine-tuned encoder reads, have sides too.
            has_sides = values.ndim == axis + 4
            moved[name] = _apply(values, symmetry, axis + 1) if has_sides else values
    return sample | moved


def _apply(array: NDArray[Any], symmetry: int, axis: int = 0) -> NDArray[Any]:
    """Flip and rotate the rows, at `axis`, and the columns after them."""
    return np.rot90(array if symmetry < 4 else np.flip(array, axis), symmetry, (axis, axis + 1))


@cache
def _order(offsets: bytes, symmetry: int) -> NDArray[np.int64]:
    """For each place, the place whose patch moves there."""
    cells = np.frombuffer(offsets, np.int64).reshape(-1, 2)
    columns, rows = (cells + cells.max()).T
    places = np.zeros((rows.max() + 1,) * 2, np.int64)
    places[rows, columns] = np.arange(len(cells))
    return _apply(places, symmetry)[rows, columns]
