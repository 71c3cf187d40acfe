"""A slide's predicted classes as a pyramidal TIFF. Only foreground tiles take memory."""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tifffile

from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.labels.outlines import Mask
from benchmark.scoring.predictor import Patch
from benchmark.storage import atomic_write

TILE = 256
FACTOR = 4
Tiles = dict[tuple[int, int], bytes]
"""Deflated, by row and column. Those that are not there are background."""


class MaskPyramid:
    def __init__(self, slide: IndexedSlide) -> None:
        self.downsample = slide.index.step / slide.card.patch_size
        self._mpp = self.downsample * slide.index.mpp
        width, height = slide.index.frame[:2]
        # A pixel belongs to the slide if its centre does.
        self.shape = tuple(max(int(np.ceil(n / self.downsample - 0.5)), 1) for n in (height, width))
        self._tiles: Tiles = {}

    def add(self, patch: Patch) -> None:
        if not patch.prediction.any():
            return
        left, top = (round(edge / self.downsample) for edge in patch.box[:2])
        side = len(patch.prediction)
        for row in range(top // TILE, (top + side - 1) // TILE + 1):
            for column in range(left // TILE, (left + side - 1) // TILE + 1):
                tile = _inflated(self._tiles.get((row, column)))
                y, x = top - row * TILE, left - column * TILE
                part = patch.prediction[max(-y, 0) : TILE - y, max(-x, 0) : TILE - x]
                tile[max(y, 0) : y + side, max(x, 0) : x + side] = part
                self._tiles[row, column] = _deflated(tile)

    def write(self, path: Path, description: str) -> None:
        blank = zlib.compress(bytes(TILE**2))
        with atomic_write(path) as draft, tifffile.TiffWriter(draft) as file:
            for level, (tiles, shape) in enumerate(self._levels()):
                places = np.ndindex(-(-shape[0] // TILE), -(-shape[1] // TILE))
                file.write(
                    (tiles.get((row, column), blank) for row, column in places),
                    shape=shape,
                    dtype=np.uint8,
                    tile=(TILE, TILE),
                    compression="zlib",
                    photometric="minisblack",
                    resolution=(10_000 / self._mpp / FACTOR**level,) * 2,
                    resolutionunit="centimeter",
                    subfiletype=int(level > 0),
                    description=description,
                    metadata=None,
                )

    def _levels(self) -> Iterator[tuple[Tiles, tuple[int, ...]]]:
        tiles, shape = self._tiles, self.shape
        yield tiles, shape
        while max(shape) > TILE and min(shape) >= FACTOR:
            tiles, shape = _reduced(tiles), tuple(side // FACTOR for side in shape)
            yield tiles, shape


def _reduced(tiles: Tiles) -> Tiles:
    """The next level down, by the nearest pixel, since classes cannot be averaged."""
    groups: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
    for row, column in tiles:
        groups[row // FACTOR, column // FACTOR].append((row, column))
    reduced, side, middle = {}, TILE // FACTOR, slice(FACTOR // 2, None, FACTOR)
    for place, members in groups.items():
        tile = _inflated(None)
        for row, column in members:
            y, x = row % FACTOR * side, column % FACTOR * side
            tile[y : y + side, x : x + side] = _inflated(tiles[row, column])[middle, middle]
        reduced[place] = _deflated(tile)
    return reduced


def _deflated(tile: Mask) -> bytes:
    return zlib.compress(tile.tobytes(), 1)


def _inflated(content: bytes | None) -> Mask:
    raw = bytearray(zlib.decompress(content) if content else TILE**2)
    return np.frombuffer(raw, np.uint8).reshape(TILE, TILE)
