"""Crops off the grid, put together from the stored patches of one slide."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from baselines.losses import IGNORED
from benchmark.datasets.store import SlidePatches, View
from benchmark.training.symmetries import Sample

WHITE, MISSING = 255, -1
AROUND = np.array([[(x, y) for x in (-1, 0, 1)] for y in (-1, 0, 1)])


class Crops:
    """Where a crop reaches beyond the tissue patches, it is white and its mask is ignored."""

    def __init__(
        self,
        slides: Sequence[SlidePatches],
        views: Mapping[str, View],
        read: Callable[[int], Sample],
    ) -> None:
        self._read, self._side = read, views["image"].size
        self._views = {**views, "mask": views["image"]}
        firsts = np.cumsum([0, *map(len, slides[:-1])])
        self._around = np.concatenate(list(map(_adjoining, slides, firsts, strict=True)))

    def shift(self, rng: np.random.Generator) -> tuple[int, int]:
        """Up to half a side along x and y, by whole pixels of the widest view."""
        unit = max(view.zoom for view in self._views.values())
        most = self._side // unit // 2
        x, y = (unit * rng.integers(-most, most, 2, endpoint=True)).tolist()
        return x, y

    def at(self, index: int, x: int, y: int) -> Sample:
        """The patch's views and mask, moved by this many pixels of the image."""
        own = self._read(index)
        crop = {n: np.full_like(v, IGNORED if n == "mask" else WHITE) for n, v in own.items()}
        for column, row in product({int(np.sign(x)), 0}, {int(np.sign(y)), 0}):
            if (other := int(self._around[index, row + 1, column + 1])) == MISSING:
                continue
            for name, pixels in (own if other == index else self._read(other)).items():
                view = self._views[name]
                left, top = (
                    round((cell - moved / self._side) * view.size / view.zoom)
                    for cell, moved in ((column, x), (row, y))
                )
                crop[name][_span(top), _span(left)] = pixels[_span(-top), _span(-left)]
        return crop


def _adjoining(patches: SlidePatches, first: int) -> NDArray[np.int64]:
    """The 3 × 3 patches around each. By their corners, as imported patches may not line up."""
    corners = patches.grid.corners[patches.indices]
    wanted = corners[:, None, None] + patches.grid.step * AROUND
    distances, found = KDTree(corners).query(wanted, distance_upper_bound=0.5)
    return np.where(np.isfinite(distances), first + found, MISSING)


def _span(start: int) -> slice:
    """The part of a side that another as long covers, if that one begins at `start`."""
    return slice(start, None) if start >= 0 else slice(start)
