"""A slide's labels on its patch grid: the masks that training and scoring see."""

from collections.abc import Iterator, Sequence

import numpy as np
import shapely
from numpy.typing import NDArray

from benchmark.labels.class_map import BACKGROUND, IGNORE
from benchmark.labels.images import LabelImage
from benchmark.labels.outlines import Floats, Mask, Outlines
from benchmark.slides.grid import Grid, lattice
from benchmark.slides.pyramid import Box

Labels = Outlines | LabelImage


class Truth:
    """A mask's pixel takes the label at its centre. It is ignored off the slide, on a damaged
    tile, and where an earlier patch has it already, which only an imported grid can cause."""

    def __init__(
        self, labels: Labels, grid: Grid, size: tuple[int, int], side: int, damage: Sequence[Box]
    ) -> None:
        self.labels, self._grid, self._size, self._side = labels, grid, size, side
        self._damaged = len(damage)
        self._covers = np.vstack([np.reshape(damage, (-1, 4)), grid.boxes()])
        self._tree = shapely.STRtree(shapely.box(*self._covers.T))

    def mask(self, patch: int) -> Mask:
        return self._mask(self._grid.box(patch), earlier_patches=patch)

    def counts(self, classes: int) -> NDArray[np.int64]:
        """The pixels of each class in each patch."""
        counts = np.zeros((len(self._grid), classes), np.int64)
        counts[:, BACKGROUND] = self._side**2
        for patch in np.flatnonzero(self._needs_painting()).tolist():
            counts[patch] = _count(self.mask(patch), classes)
        return counts

    def missed(self, classes: int) -> NDArray[np.int64]:
        """The foreground pixels of each class that lie in no patch."""
        missed = np.zeros(classes, np.int64)
        for _, mask in self.outside():
            missed[1:] += _count(mask, classes)[1:]
        return missed

    def outside(self) -> Iterator[tuple[Box, Mask]]:
        """The squares that are not patches, and yet may hold foreground."""
        canvas = lattice(*self._size, self._grid.step)
        patches = set(map(tuple, self._grid.corners.tolist()))
        for cell in np.flatnonzero(self.labels.may_hold_foreground(canvas.boxes())).tolist():
            if tuple(canvas.corners[cell].tolist()) not in patches:
                yield canvas.box(cell), self._mask(canvas.box(cell), len(self._grid))

    def _needs_painting(self) -> NDArray[np.bool_]:
        """On a slide without labels, only the patches in which some pixel may be ignored."""
        if not (isinstance(self.labels, Outlines) and self.labels.is_all_background):
            return np.ones(len(self._grid), bool)
        boxes, margin = self._grid.boxes(), self._grid.step / self._side / 4
        found = np.asarray((boxes[:, 2:] > self._size).any(axis=1))
        patches, covers = self._tree.query(
            shapely.box(*(boxes + np.repeat([margin, -margin], 2)).T)
        )
        found[patches[covers < self._damaged + patches]] = True
        return found

    def _mask(self, box: Box, earlier_patches: int) -> Mask:
        xs, ys = pixel_centres(box, self._side)
        mask = self.labels.sample(xs, ys)
        mask[:, xs >= self._size[0]] = mask[ys >= self._size[1]] = IGNORE
        for cover in self._tree.query(shapely.box(xs[0], ys[0], xs[-1], ys[-1])):
            if cover < self._damaged + earlier_patches:
                left, right = np.searchsorted(xs, self._covers[cover, ::2])
                top, bottom = np.searchsorted(ys, self._covers[cover, 1::2])
                mask[top:bottom, left:right] = IGNORE
        return mask


def pixel_centres(box: Box, side: int) -> tuple[Floats, Floats]:
    centres = (np.arange(side) + 0.5) * round(box.right - box.left, 6) / side
    return box.left + centres, box.top + centres


def _count(mask: Mask, classes: int) -> list[int]:
    return [int(np.count_nonzero(mask == value)) for value in range(classes)]
