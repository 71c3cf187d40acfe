"""The patches of a slide: where each lies, and which cell of the graph it is."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from benchmark.slides.pyramid import Box


@dataclass(frozen=True)
class Grid:
    step: float
    """A patch's side in level-0 pixels."""
    corners: NDArray[np.float64]
    """Each patch's top-left (x, y) in level-0 pixels."""
    cells: NDArray[np.int64]
    """Each patch's (column, row). Patches whose cells share a side are neighbours."""

    def __len__(self) -> int:
        return len(self.cells)

    def box(self, patch: int | np.integer, zoom: float = 1) -> Box:
        """The patch, or the concentric square that is `zoom` times as wide."""
        x, y = (self.corners[patch] + self.step / 2).tolist()
        half = self.step * zoom / 2
        return Box(x - half, y - half, x + half, y + half)

    def boxes(self) -> NDArray[np.float64]:
        return np.hstack([self.corners, self.corners + self.step])

    def subset(self, keep: NDArray[np.bool_]) -> Grid:
        return Grid(self.step, self.corners[keep], self.cells[keep])


def lattice(width: int, height: int, step: float) -> Grid:
    """Patches over a whole canvas, row by row from (0, 0). The last ones may overhang."""
    rows, columns = np.indices((math.ceil(height / step), math.ceil(width / step)))
    cells = np.column_stack([columns.ravel(), rows.ravel()])
    return Grid(step, cells.astype(np.float64) * step, cells)


def on_tissue(grid: Grid, tissue: NDArray[np.bool_], downsample: float) -> Grid:
    """The patches with tissue at any of the four points a quarter of a side from their centre."""
    quarters = np.array([(1, 1), (1, 3), (3, 1), (3, 3)]) * grid.step / 4
    x, y = ((grid.corners[:, None] + quarters) / downsample).astype(np.int64).transpose(2, 0, 1)
    height, width = tissue.shape
    hits = (x < width) & (y < height) & tissue[y.clip(max=height - 1), x.clip(max=width - 1)]
    return grid.subset(hits.any(axis=1))
