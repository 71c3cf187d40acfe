"""What every image format offers: levels, cut into tiles that decode one at a time."""

import math
from abc import ABC, abstractmethod
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmark.errors import UserError

LEVEL_TOLERANCE = 1.02
CACHE_BYTES = 128 << 20
MAX_UNTILED_PIXELS = 500_000_000
MAX_SIDE = 1_000_000

Pixels = NDArray[Any]
Mask = NDArray[np.bool_]
PixelSize = tuple[float, float]
Tile = tuple[int, int, int]
"""A level, a row and a column."""


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def scaled(self, factor: float) -> Box:
        return Box(*(edge * factor for edge in self))

    def whole_pixels(self) -> tuple[int, int, int, int]:
        """The smallest box on whole pixels that holds this one, rounding error aside."""
        left, top, right, bottom = (round(edge, 6) for edge in self)
        return math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)


class Level(NamedTuple):
    width: int
    height: int
    downsample: float
    tile_width: int
    tile_height: int

    def tiles(self, left: int, top: int, right: int, bottom: int) -> Iterator[tuple[int, int]]:
        """The (row, column) of each tile under a box of this level's pixels."""

        def span(start: int, stop: int, side: int, tile: int) -> range:
            start, stop = max(start, 0), min(stop, side)
            return range(start // tile, -(-stop // tile)) if start < stop else range(0)

        return product(
            span(top, bottom, self.height, self.tile_height),
            span(left, right, self.width, self.tile_width),
        )


class DamagedTileError(Exception):
    """One tile cannot be decoded. The others still can."""


class Pyramid(ABC):
    levels: list[Level]
    resolutions: Sequence[PixelSize] = ()
    """µm/px in x and y, by each statement that the file makes."""
    scan_origin: tuple[float, float] = (0.0, 0.0)
    """Where the scanned area starts on the canvas. QuPath counts from there."""
    glass_centre: tuple[float, float] | None = None
    """Where the centre of the glass lies on the canvas. NDP.view counts from there."""
    description: str = ""

    @property
    def mpp(self) -> PixelSize | None:
        return self.resolutions[0] if self.resolutions else None

    @abstractmethod
    def decode(self, level: int, row: int, column: int) -> Pixels | None:
        """One tile as (height, width, samples), or None where the file holds none."""

    def test(self, level: int, row: int, column: int) -> None:
        """Raise what `decode` would, at less cost where the format allows."""
        self.decode(level, row, column)

    @abstractmethod
    def close(self) -> None: ...

    def level_for(self, downsample: float) -> int:
        """The coarsest level that is, within the tolerance, at least as fine as asked."""
        limit = downsample * LEVEL_TOLERANCE
        return max(
            (i for i, level in enumerate(self.levels) if level.downsample <= limit), default=0
        )


class Mosaic:
    """Regions of a pyramid, put together from tiles of which the latest are kept."""

    def __init__(
        self, levels: list[Level], decode: Callable[[int, int, int], Pixels | None], blank: Pixels
    ) -> None:
        self._levels, self._decode, self._blank = levels, decode, blank
        tile_bytes = levels[0].tile_width * levels[0].tile_height * blank.nbytes
        self._room = max(CACHE_BYTES // tile_bytes, 2)
        self._kept: OrderedDict[Tile, Pixels | None] = OrderedDict()
        self._uses: Counter[Tile] = Counter()

    def expect(self, index: int, left: int, top: int, right: int, bottom: int) -> None:
        """Announce a `region`. Tiles go after their last announced use, and leave others room."""
        for row, column in self._levels[index].tiles(left, top, right, bottom):
            self._uses[index, row, column] += 1

    def region(self, index: int, left: int, top: int, right: int, bottom: int) -> Pixels:
        """A box of a level's pixels; blank where it overhangs or no tile exists."""
        level = self._levels[index]
        shape = (bottom - top, right - left, *self._blank.shape)
        region = np.full(shape, self._blank.flat[0], self._blank.dtype)
        for row, column in level.tiles(left, top, right, bottom):
            if (tile := self._tile((index, row, column))) is not None:
                x, y = column * level.tile_width, row * level.tile_height
                x0, x1 = max(left, x), min(right, x + tile.shape[1], level.width)
                y0, y1 = max(top, y), min(bottom, y + tile.shape[0], level.height)
                part = tile[y0 - y : y1 - y, x0 - x : x1 - x]
                region[y0 - top : y1 - top, x0 - left : x1 - left] = part
        return region

    def clear(self) -> None:
        self._kept.clear()

    def _tile(self, place: Tile) -> Pixels | None:
        tile = self._kept.pop(place) if place in self._kept else self._decode(*place)
        if (uses := self._uses.pop(place, 0)) > 1:
            self._uses[place] = uses - 1
        if uses != 1:
            self._kept[place] = tile
            if len(self._kept) > self._room:
                self._kept.popitem(last=False)
        return tile


def downsample_between(full: tuple[int, int], reduced: tuple[int, int]) -> float | None:
    """The factor from one (width, height) to another, or None if the shapes do not agree.

    Sizes are rounded when a level is made, so a whole factor that explains both sides wins over
    their ratio.
    """
    ratio = max(full) / max(reduced)
    for factor, slack in ((2.0 ** round(math.log2(ratio)), 1), (round(ratio), 1), (ratio, 2)):
        if factor and all(abs(a / factor - b) < slack for a, b in zip(full, reduced, strict=True)):
            return float(factor)
    return None


def check_size(path: Path, level: Level) -> None:
    if not 0 < min(level.width, level.height) <= max(level.width, level.height) <= MAX_SIDE:
        raise UserError(
            f"{path} is {level.width:,} × {level.height:,} px. A side can be 1 to {MAX_SIDE:,} px."
        )
    if level.tile_width * level.tile_height > MAX_UNTILED_PIXELS:
        raise UserError(
            f"{path} holds more than {MAX_UNTILED_PIXELS:,} pixels in one piece. "
            "Save it as a tiled pyramidal TIFF."
        )
