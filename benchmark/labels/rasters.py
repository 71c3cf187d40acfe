"""A label image's pixels, at full resolution only: averaged levels invent classes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from defusedxml import ElementTree
from PIL import Image
from tifffile import COMPRESSION, FILETYPE, PHOTOMETRIC

from benchmark.slides.pyramid import Level, Pixels, check_size
from benchmark.slides.tiff import TiffPyramid

Image.MAX_IMAGE_PIXELS = None  # `check_size` sets the limit, before anything is decoded.

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
IMAGE_STARTS = (*TIFF_STARTS, b"\x89PNG", b"BM")
LOSSY = "it is compressed as JPEG, which changes values. Save it without loss, as PNG or TIFF"
BILEVEL = np.array([[0, 0, 0, 255], [255, 255, 255, 255]], np.uint8)
"""Programs save a black and white picture with one bit a pixel, and 1 is then white."""


class Raster(ABC):
    level: Level
    mpp: tuple[float, float] | None = None
    palette: Pixels | None = None
    """Red, green, blue and alpha for each value, where values are indices."""
    planes: list[str]
    """The name, or "", of each plane. Empty for an image in colour."""

    @abstractmethod
    def read(self, row: int, column: int) -> tuple[bytes, ...]:
        """A tile's compressed bytes. Equal bytes decode to equal pixels."""

    @abstractmethod
    def decode(self, stored: tuple[bytes, ...], row: int, column: int) -> Pixels:
        """(height, width, samples), without any padding."""

    @abstractmethod
    def close(self) -> None: ...

    def places(self) -> Iterator[tuple[int, int]]:
        return self.level.tiles(0, 0, self.level.width, self.level.height)

    def tile_shape(self, row: int, column: int) -> tuple[int, int]:
        width, height, _, across, down = self.level
        return min(down, height - row * down), min(across, width - column * across)

    def tiles(self) -> Iterator[Pixels]:
        return (self.decode(self.read(*place), *place) for place in self.places())

    def differing_tiles(self) -> Iterator[Pixels]:
        """All tiles, but for those that repeat the one before."""
        last = None
        for place in self.places():
            if (stored := self.read(*place)) != last:
                yield self.decode(last := stored, *place)


def file_start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)


def is_grey(path: Path) -> bool:
    """Whether a PNG, BMP or TIFF holds values, indices or planes, as no slide does."""
    if file_start(path).startswith(TIFF_STARTS):
        with tifffile.TiffFile(path) as file:
            first = file.pages.first
            return first.photometric not in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
    with Image.open(path) as image:
        return len(image.getbands()) < 3


def open_raster(path: Path) -> Raster:
    start = file_start(path)
    if start.startswith(b"\xff\xd8"):
        raise ValueError(LOSSY)
    if not start.startswith(IMAGE_STARTS):
        raise ValueError("it is not a PNG, BMP or TIFF file" if start else "it is empty")
    return _Tiff(path) if start.startswith(TIFF_STARTS) else _Picture(path)


class _Picture(Raster):
    def __init__(self, path: Path) -> None:
        self._path = path
        with Image.open(path, formats=["PNG", "BMP"]) as image:
            self.level = Level(*image.size, 1.0, *image.size)
            check_size(path, self.level)
            self.planes = [""] if len(image.getbands()) == 1 else []
            if (frames := getattr(image, "n_frames", 1)) > 1:
                raise ValueError(f"it has {frames} frames. Save one image, or a TIFF of planes")
            if not self.planes and ";16B" in str(image.tile[0].args):  # Pillow drops 8 of them.
                raise ValueError("its colours have 16 bits. Save it with 8, or in grey")
            if image.mode == "1":
                self.palette = BILEVEL
            elif image.mode == "P":
                image.apply_transparency()
                self.palette = np.zeros((256, 4), np.uint8)
                colours = np.reshape(image.getpalette("RGBA") or [], (-1, 4))
                self.palette[: len(colours)] = colours

    def read(self, row: int, column: int) -> tuple[bytes, ...]:
        return ()

    def decode(self, stored: tuple[bytes, ...], row: int, column: int) -> Pixels:
        with Image.open(self._path) as image:
            return np.atleast_3d(np.asarray(image))

    def close(self) -> None:
        """Nothing stays open between reads."""


class _Tiff(Raster):
    def __init__(self, path: Path) -> None:
        with closing(TiffPyramid(path)) as pyramid:
            self.level, self.mpp = pyramid.levels[0], pyramid.mpp
        self._file = tifffile.TiffFile(path)
        try:
            self._describe()
            rows = self.level.tile_height * len(self.planes)  # All planes are decoded together.
            check_size(path, self.level._replace(tile_height=rows))
        except Exception:
            self.close()
            raise

    def _describe(self) -> None:
        first: Any = self._file.pages.first
        pages: list[Any] = [page.aspage() for page in self._file.pages[1:]]
        self._pages = [first] + [
            page
            for page in pages
            if (page.imagewidth, page.imagelength) == self.level[:2]
            and not page.subfiletype & (FILETYPE.MASK | FILETYPE.REDUCEDIMAGE)
        ]
        if any(page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG) for page in self._pages):
            raise ValueError(LOSSY)
        count = sum(page.samplesperpixel for page in self._pages)
        has_alpha = first.samplesperpixel == 2 and any(first.extrasamples)
        is_colour = first.photometric == PHOTOMETRIC.RGB or has_alpha
        if (
            (is_colour and len(self._pages) > 1)
            or any(page.chunks != first.chunks or page.imagedepth > 1 for page in self._pages)
            or self._file.series[0].size > count * math.prod(self.level[:2])
        ):
            raise ValueError("it holds several images. Save one, or one grey plane for each class")
        names = self._plane_names()
        self.planes = [] if is_colour else names if len(names) == count else [""] * count
        if first.photometric == PHOTOMETRIC.PALETTE and count == 1:
            colours = first.colormap.T >> (8 if first.colormap.max() > 255 else 0)
            self.palette = np.insert(colours, 3, 255, axis=1).astype(np.uint8)
        elif first.bitspersample == 1 and count == 1:
            # Also under MINISWHITE, which tifffile writes for any array of booleans.
            self.palette = BILEVEL

    def _plane_names(self) -> list[str]:
        if ome := self._file.ome_metadata:
            channels = ElementTree.fromstring(ome).iterfind(".//{*}Channel")
            return [channel.get("Name", "") for channel in channels]
        if labels := (self._file.imagej_metadata or {}).get("Labels"):
            return [labels] if isinstance(labels, str) else list(labels)
        return [page.tags.valueof("PageName", "") for page in self._pages]

    def _pieces(self, row: int, column: int) -> Iterator[tuple[Any, int]]:
        across = -(-self.level.width // self.level.tile_width)
        per_plane = across * -(-self.level.height // self.level.tile_height)
        for page in self._pages:
            for plane in range(page.shaped[0]):
                yield page, plane * per_plane + row * across + column

    def read(self, row: int, column: int) -> tuple[bytes, ...]:
        handle, stored = self._file.filehandle, []
        for page, index in self._pieces(row, column):
            handle.seek(page.dataoffsets[index])
            stored.append(handle.read(page.databytecounts[index]))
        return tuple(stored)

    def decode(self, stored: tuple[bytes, ...], row: int, column: int) -> Pixels:
        height, width = self.tile_shape(row, column)
        planes = [
            page.decode(content, index)[0][0, :height, :width]
            if content
            else np.zeros((height, width, page.shaped[-1]), page.dtype)
            for content, (page, index) in zip(stored, self._pieces(row, column), strict=True)
        ]
        return planes[0] if len(planes) == 1 else np.concatenate(planes, axis=-1)

    def close(self) -> None:
        self._file.close()
