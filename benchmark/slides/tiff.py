"""TIFF and Aperio files, read straight from their tiles."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC, RESUNIT

from benchmark.slides.pyramid import (
    DamagedTileError,
    Level,
    Pixels,
    Pyramid,
    check_size,
    downsample_between,
)

MICRONS = {
    RESUNIT.INCH: 25_400,
    RESUNIT.CENTIMETER: 10_000,
    RESUNIT.MILLIMETER: 1_000,
    RESUNIT.MICROMETER: 1,
}
START_OF_IMAGE, END_OF_IMAGE = b"\xff\xd8", b"\xff\xd9"
JPEG_2000_START = b"\xff\x4f\xff\x51"
# Adobe's marker for "these components are RGB", which a TIFF says in a tag and not in its tiles.
RGB_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


class TiffPyramid(Pyramid):
    def __init__(self, path: Path) -> None:
        self._file = tifffile.TiffFile(path)
        try:
            self._pages, self.levels = _find_levels(self._file)
            check_size(path, self.levels[0])
        except Exception:
            self.close()
            raise
        self.first = self._pages[0]
        self.description = self.first.description
        self.mpp = _resolution(self.first)

    @property
    def needs_openslide(self) -> bool:
        """Aperio's YCbCr JPEG 2000 and its dropped tiles take knowledge that OpenSlide has."""
        return self.description.startswith("Aperio") and any(
            page.compression == COMPRESSION.APERIO_JP2000_YCBC or 0 in page.databytecounts
            for page in self._pages
        )

    def test(self, level: int, row: int, column: int) -> None:
        # At an eighth of its size, a JPEG is still parsed to its end.
        self.decode(level, row, column, colorspace="GRAY", min_width=1, min_height=1)

    def decode(self, level: int, row: int, column: int, **jpeg: Any) -> Pixels | None:
        page, shape = self._pages[level], self.levels[level]
        across = -(-shape.width // shape.tile_width)
        per_plane = across * -(-shape.height // shape.tile_height)
        indices = range(row * across + column, len(page.dataoffsets), per_plane)
        if not all(page.databytecounts[index] for index in indices):
            return None
        contents = [self._read(page, index) for index in indices]
        try:
            planes = [
                _decode(page, *piece, **jpeg) for piece in zip(contents, indices, strict=True)
            ]
            return planes[0] if len(planes) == 1 else np.concatenate(planes, axis=-1)
        except (ValueError, RuntimeError) as error:
            raise DamagedTileError from error

    def _read(self, page: Any, index: int) -> bytes:
        self._file.filehandle.seek(page.dataoffsets[index])
        return self._file.filehandle.read(page.databytecounts[index])

    def close(self) -> None:
        self._file.close()


def _decode(page: Any, content: bytes, index: int, **jpeg: Any) -> Pixels:
    if page.compression == COMPRESSION.JPEG and page.shaped[0] == 1 and page.samplesperpixel == 3:
        # tifffile's decoder returns grey noise for a stream that breaks midway; this one raises.
        marker = RGB_MARKER if page.photometric == PHOTOMETRIC.RGB else b""
        tables = (page.jpegtables or b"")[2:-2]
        stream = START_OF_IMAGE + marker + tables + content[2:]
        return simplejpeg.decode_jpeg(stream, strict=True, **jpeg)
    is_wiped = content.endswith(bytes(16)) and END_OF_IMAGE not in content
    if is_wiped and content.startswith(JPEG_2000_START):  # Its decoder would fill in a blur.
        raise ValueError("the end of the tile is wiped")
    return page.decode(content, index, jpegtables=page.jpegtables)[0][0]


def _find_levels(file: tifffile.TiffFile) -> tuple[list[Any], list[Level]]:
    """The first image and its tiled reductions. Thumbnails, labels and macros are not tiled."""
    first = file.pages.first
    others: list[Any] = [page.aspage() for page in (*(first.pages or ()), *file.pages[1:])]
    pages: list[Any] = []
    levels: list[Level] = []
    for page in [first, *sorted(others, key=lambda page: -page.imagewidth)]:
        if max(np.add(page.dataoffsets, page.databytecounts)) > file.filehandle.size:
            raise ValueError("the file is cut short")
        size = page.imagewidth, page.imagelength
        factor = downsample_between((first.imagewidth, first.imagelength), size)
        alike = page.is_tiled and page.samplesperpixel == first.samplesperpixel
        if factor and (not levels or (alike and factor > levels[-1].downsample)):
            tile = (
                (page.tilewidth, page.tilelength) if page.is_tiled else (size[0], page.rowsperstrip)
            )
            pages.append(page)
            levels.append(Level(*size, factor, *tile))
    return pages, levels


def _resolution(page: Any) -> tuple[float, float] | None:
    if found := re.search(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+)", page.description):
        return (float(found[1].replace(",", ".")),) * 2
    per_unit = page.resolution
    if page.resolutionunit not in MICRONS or not all(per_unit):
        return None
    return MICRONS[page.resolutionunit] / per_unit[0], MICRONS[page.resolutionunit] / per_unit[1]
