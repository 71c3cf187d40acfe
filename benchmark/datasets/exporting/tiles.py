"""The tiles that a slide is exported as. Each is a block of patches, and its name says which."""

import re
from typing import NamedTuple

import numpy as np

from benchmark.datasets.cohort import Cohort
from benchmark.datasets.folds import folds_hash
from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.slides.grid import Grid, lattice

TILE_SIZE, MAX_TILE_SIZE = 1024, 8192
NAME = re.compile(r"(?P<slide>.+)_split(?P<split>[0-9a-f]{6})_tile(?P<size>[1-9]\d*)_x-?\d+_y-?\d+")


class Tile(NamedTuple):
    slide: str
    split: str
    """From `split_tag`."""
    size: int
    """The side of a whole tile, at the working resolution."""
    x: int
    """With `y`, its top-left corner, to the nearest level-0 pixel."""
    y: int
    width: int
    """With `height`, less than `size` at the slide's edge."""
    height: int
    squares: dict[int, tuple[int, int]]
    """The (top, left) pixel in it of each square of the tiling's grid that it covers."""
    patches: dict[int, int]
    """The square of each tissue patch in it."""

    @property
    def name(self) -> str:
        return f"{self.slide}_split{self.split}_tile{self.size}_x{self.x}_y{self.y}"


def split_tag(cohort: Cohort) -> str:
    """Tiles carry it in their names, so that no model is scored on another split than its own."""
    return folds_hash(cohort.fold_splits or [cohort.split])[:6]


def tiling(slide: IndexedSlide, split: str, size: int) -> tuple[Grid, list[Tile]]:
    """A grid of squares, tissue or not, and the tiles of at most `size` px that hold tissue."""
    tissue, side, step = slide.layout()[0], slide.card.patch_size, slide.index.step
    frame, across = slide.index.frame[:2], max(size // side, 1)
    if slide.entry.features:  # Imported patches may lie anywhere, so each is a tile.
        grid, across, square_of = tissue, 1, np.arange(len(tissue))
        numbers = square_of[None]
    else:
        grid = lattice(*frame, step)
        columns, rows = (grid.cells[-1] + 1).tolist()
        numbers = np.arange(len(grid)).reshape(rows, columns)
        square_of = numbers[tissue.cells[:, 1], tissue.cells[:, 0]]
    patch_of = {square: patch for patch, square in enumerate(square_of.tolist())}
    blocks = np.column_stack(np.unravel_index(square_of, numbers.shape)) // across * across
    tiles = []
    for row, column in np.unique(blocks, axis=0).tolist():
        block = numbers[row : row + across, column : column + across]
        squares = {int(n): (y * side, x * side) for (y, x), n in np.ndenumerate(block)}
        corner = grid.corners[block[0, 0]]
        # A pixel belongs to the slide if its centre does.
        extent = np.ceil((frame - corner) * side / step - 0.5).clip(1, across * side)
        (x, y), (width, height) = corner.round().astype(int).tolist(), extent.astype(int).tolist()
        patches = {patch_of[square]: square for square in squares if square in patch_of}
        tiles.append(
            Tile(slide.entry.id, split, across * side, x, y, width, height, squares, patches)
        )
    return grid, tiles
