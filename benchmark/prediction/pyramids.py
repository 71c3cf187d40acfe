"""A slide's classes and probabilities as pyramidal TIFFs. Only a row of tiles is in memory."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
import tifffile
from imagecodecs import deflate_encode
from PIL import Image

from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.labels.class_map import IGNORE
from benchmark.labels.outlines import Mask
from benchmark.prediction.outlines import corner_of
from benchmark.scoring.predictor import Patch
from benchmark.storage import atomic_write

TILE = 256
FACTOR = 4


class _Level:
    """One level of one channel, painted row by row. Finished tiles wait in `spool`, deflated."""

    def __init__(
        self, shape: tuple[int, ...], reduce: Callable[[Mask], Mask], spool: IO[bytes]
    ) -> None:
        self.shape, self._reduce, self._spool = shape, reduce, spool
        self._open: dict[tuple[int, int], Mask] = {}
        self._spooled: dict[tuple[int, int], tuple[int, int]] = {}
        self._row = 0
        self._coarser = None
        if max(shape) > TILE and min(shape) >= FACTOR:
            self._coarser = _Level(tuple(side // FACTOR for side in shape), reduce, spool)

    def paste(self, left: int, top: int, values: Mask) -> None:
        if not values.any():
            return
        if top // TILE != self._row:
            assert top // TILE > self._row
            self._finish_rows(top // TILE)
        side = len(values)
        for row in range(top // TILE, (top + side - 1) // TILE + 1):
            for column in range(left // TILE, (left + side - 1) // TILE + 1):
                if (row, column) not in self._open:
                    self._open[row, column] = np.zeros((TILE, TILE), np.uint8)
                y, x = top - row * TILE, left - column * TILE
                part = values[max(-y, 0) : TILE - y, max(-x, 0) : TILE - x]
                self._open[row, column][max(y, 0) : y + side, max(x, 0) : x + side] = part

    def finish(self) -> list[_Level]:
        """This level and the coarser ones."""
        self._finish_rows(self.shape[0])
        return [self, *(self._coarser.finish() if self._coarser else [])]

    def tiles(self) -> Iterator[bytes]:
        blank = bytes(deflate_encode(bytes(TILE**2)))
        for row, column in np.ndindex(-(-self.shape[0] // TILE), -(-self.shape[1] // TILE)):
            if found := self._spooled.get((row, column)):
                self._spool.seek(found[0])
            yield self._spool.read(found[1]) if found else blank

    def _finish_rows(self, before: int) -> None:
        self._row = before
        for row, column in sorted(place for place in self._open if place[0] < before):
            tile, start = self._open.pop((row, column)), self._spool.tell()
            deflated = deflate_encode(tile.tobytes(), level=1)
            self._spooled[row, column] = start, self._spool.write(deflated)
            if self._coarser:
                self._coarser.paste(
                    column * TILE // FACTOR, row * TILE // FACTOR, self._reduce(tile)
                )


class Pyramids:
    """At the run's resolution. A pixel belongs to the slide if its centre does."""

    def __init__(self, slide: IndexedSlide, probabilities: bool, spool: IO[bytes]) -> None:
        downsample = slide.index.step / slide.card.patch_size
        self._mpp = downsample * slide.index.mpp
        width, height = slide.index.frame[:2]
        shape = tuple(max(int(np.ceil(n / downsample - 0.5)), 1) for n in (height, width))
        self._mask = _Level(shape, _nearest, spool)
        names = slide.card.classes[1:] if probabilities else []
        self._maps = {name: _Level(shape, _mean, spool) for name in names}

    def add(self, patch: Patch) -> None:
        self._mask.paste(*corner_of(patch), patch.prediction)
        if self._maps and patch.probabilities:
            values = (patch.probabilities()[1:] * 255 + 0.5).astype(np.uint8)
            values *= patch.truth != IGNORE
            for level, channel in zip(self._maps.values(), values, strict=True):
                level.paste(*corner_of(patch), channel)

    def write(self, mask: Path, probabilities: Path, description: str) -> None:
        """Without probabilities, nothing is left at that path."""
        levels, *maps = [each.finish() for each in (self._mask, *self._maps.values())]
        with atomic_write(mask) as draft, tifffile.TiffWriter(draft) as file:
            for number, level in enumerate(levels):
                write = self._writer(file, number)
                write(level.tiles(), shape=level.shape, description=description, metadata=None)
        if maps:
            self._write_maps(probabilities, maps, description)
        else:
            probabilities.unlink(missing_ok=True)

    def _write_maps(self, path: Path, maps: list[list[_Level]], description: str) -> None:
        """As OME-TIFF, so that QuPath and Fiji show a named channel for each class."""
        metadata = {
            "axes": "CYX",
            "Channel": {"Name": list(self._maps)},
            "Description": description,
            "PhysicalSizeX": self._mpp,
            "PhysicalSizeY": self._mpp,
        }
        with (
            atomic_write(path) as draft,
            tifffile.TiffWriter(draft, bigtiff=True, ome=True) as file,
        ):
            for number, channels in enumerate(zip(*maps, strict=True)):
                self._writer(file, number)(
                    (tile for channel in channels for tile in channel.tiles()),
                    shape=(len(channels), *channels[0].shape),
                    subifds=None if number else len(maps[0]) - 1,
                    metadata=None if number else metadata,
                )

    def _writer(self, file: tifffile.TiffWriter, level: int) -> Callable[..., object]:
        return partial(
            file.write,
            dtype=np.uint8,
            tile=(TILE, TILE),
            compression="zlib",
            photometric="minisblack",
            resolution=(10_000 / self._mpp / FACTOR**level,) * 2,
            resolutionunit="centimeter",
            subfiletype=int(level > 0),
        )


def _nearest(tile: Mask) -> Mask:
    """Classes cannot be averaged."""
    return tile[FACTOR // 2 :: FACTOR, FACTOR // 2 :: FACTOR]


def _mean(tile: Mask) -> Mask:
    return np.asarray(Image.fromarray(tile).reduce(FACTOR))
