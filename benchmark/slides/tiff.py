"""TIFF and Aperio files, read straight from their tiles."""

from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC

from benchmark.slides.pyramid import (
    DamagedTileError,
    Level,
    Pixels,
    Pyramid,
    check_size,
    downsample_between,
)
from benchmark.slides.resolution import stated_resolutions

START_OF_IMAGE, END_OF_IMAGE = b"\xff\xd8", b"\xff\xd9"
JPEG_2000_START = b"\xff\x4f\xff\x51"
JFIF, ADOBE, START_OF_SCAN, FILL = b"\xff\xe0", b"\xff\xee", b"\xff\xda", b"\xff\xff"
# Adobe's marker for what the components are, which a TIFF says in a tag and not in its tiles.
COLOUR_MARKERS = {
    photometric: ADOBE + b"\x00\x0eAdobe\x00\x64\x00\x00\x00\x00" + transform
    for photometric, transform in ((PHOTOMETRIC.RGB, b"\x00"), (PHOTOMETRIC.YCBCR, b"\x01"))
}


class TiffPyramid(Pyramid):
    def __init__(self, path: Path) -> None:
        self._file = tifffile.TiffFile(path)
        try:
            self._pages, self.levels = self._find_levels()
            check_size(path, self.levels[0])
            self.first = self._pages[0]
            self.resolutions = stated_resolutions(self._file, self.first)
        except Exception:
            self.close()
            raise
        self.description = self.first.description

    def _find_levels(self) -> tuple[list[Any], list[Level]]:
        first = self._file.pages.first
        others: list[Any] = [
            page.aspage() for page in (*(first.pages or ()), *self._file.pages[1:])
        ]
        return levels_among([first, *others])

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
        return self._tile(self._pages[level], level, row, column, **jpeg)

    def _tile(self, page: Any, level: int, row: int, column: int, **jpeg: Any) -> Pixels | None:
        shape = self.levels[level]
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
        stream = (page.jpegtables or b"")[2:-2] + content[2:]
        # Bio-Formats goes by a tile's own markers. OpenSlide goes by the tag, and JFIF's marker
        # would overrule it.
        if not page.parent.is_ome:
            stream = _without_colour_markers(stream)
        marker = COLOUR_MARKERS.get(page.photometric, b"")
        return simplejpeg.decode_jpeg(START_OF_IMAGE + marker + stream, strict=True, **jpeg)
    is_wiped = content.endswith(bytes(16)) and END_OF_IMAGE not in content
    if is_wiped and content.startswith(JPEG_2000_START):  # Its decoder would fill in a blur.
        raise ValueError("the end of the tile is wiped")
    return page.decode(content, index, jpegtables=page.jpegtables)[0][0]


def _without_colour_markers(stream: bytes) -> bytes:
    kept, start = [], 0
    while (marker := stream[start : start + 2]) > b"\xff" and marker not in (START_OF_SCAN, FILL):
        end = start + 2 + int.from_bytes(stream[start + 2 : start + 4])
        if marker not in (JFIF, ADOBE):
            kept.append(stream[start:end])
        start = end
    return b"".join([*kept, stream[start:]])


def levels_among(candidates: list[Any]) -> tuple[list[Any], list[Level]]:
    """The first page and its tiled reductions. Thumbnails, labels and macros are not tiled."""
    first, *others = candidates
    pages: list[Any] = []
    levels: list[Level] = []
    for page in [first, *sorted(others, key=lambda page: -page.imagewidth)]:
        if max(np.add(page.dataoffsets, page.databytecounts)) > page.parent.filehandle.size:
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
