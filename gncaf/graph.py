"""The 4-connected graph over a slide's patches, and its fixed-shape neighbourhoods.

Every patch within K steps of a target lies in a diamond of 2K² + 2K + 1 places, some of them
empty. K graph layers on that diamond give the target what they would give it on the whole slide,
with static shapes and at a cost that does not depend on the slide.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

EMPTY = -1


def diamond(hops: int) -> NDArray[np.int64]:
    """The (column, row) offsets within `hops` steps, nearest first, so the target is place 0."""
    reach = range(-hops, hops + 1)
    places = [(x, y) for y in reach for x in reach if abs(x) + abs(y) <= hops]
    return np.array(sorted(places, key=lambda place: abs(place[0]) + abs(place[1])), np.int64)


def square(hops: int) -> NDArray[np.int64]:
    """The offsets within `hops` columns and rows, ring by ring, so the target is place 0."""
    reach = range(-hops, hops + 1)
    places = [(x, y) for y in reach for x in reach]
    return np.array(sorted(places, key=lambda place: max(map(abs, place))), np.int64)


class GridGraph:
    """Patches at distinct integer (column, row) cells, each joined to those that share a side."""

    def __init__(self, cells: ArrayLike) -> None:
        self.cells = np.asarray(cells, np.int64).reshape(-1, 2)
        codes = _code(self.cells)
        self._order = np.argsort(codes)
        self._codes = codes[self._order]
        if (np.diff(self._codes) == 0).any():
            raise ValueError("Two patches lie on the same grid cell.")

    def neighbourhoods(self, targets: ArrayLike, hops: int) -> NDArray[np.int64]:
        """The patch at each place of each target's diamond, or `EMPTY`: (targets, places)."""
        return self.at(targets, diamond(hops))

    def at(self, targets: ArrayLike, offsets: NDArray[np.int64]) -> NDArray[np.int64]:
        """The patch at each (column, row) offset from each target, or `EMPTY`."""
        return self.find(self.cells[np.asarray(targets), None] + offsets)

    def find(self, cells: NDArray[np.int64]) -> NDArray[np.int64]:
        """The patch at each (column, row), or `EMPTY`."""
        wanted = _code(cells)
        found = np.searchsorted(self._codes, wanted).clip(max=len(self._codes) - 1)
        return np.where(self._codes[found] == wanted, self._order[found], EMPTY)

    def edges(self) -> NDArray[np.int64]:
        """Both directions of every edge, as rows (source, destination)."""
        sides = self.neighbourhoods(np.arange(len(self.cells)), hops=1)[:, 1:]
        destination, side = np.nonzero(sides != EMPTY)
        return np.stack([sides[destination, side], destination])


def _code(cells: NDArray[np.int64]) -> NDArray[np.int64]:
    return (cells[..., 1] << 32) + cells[..., 0]
