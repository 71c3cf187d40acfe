"""A slide of any format, read as RGB at any resolution."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from typing import Self

import numpy as np
import openslide
import tifffile
from cykooz_resizer import (
    CropBox,
    FilterType,
    ImageData,
    PixelType,
    ResizeAlg,
    ResizeOptions,
    Resizer,
)
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC

from benchmark.errors import reading
from benchmark.slides.dicom import only_series_in
from benchmark.slides.picture import PicturePyramid
from benchmark.slides.pyramid import Box, DamagedTileError, Mosaic, Pixels, Pyramid, Tile
from benchmark.slides.scanner import ScannerPyramid
from benchmark.slides.series import SeriesPyramid
from benchmark.slides.tiff import TiffPyramid

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp")
SLIDE_SUFFIXES = (
    *(".ome.tiff", ".ome.tif", ".tiff", ".tif", ".svs", ".ndpi", ".mrxs", ".scn", ".bif"),
    *(".vms", ".vmu", ".svslide", ".czi", ".dcm", ".avs", *PICTURE_SUFFIXES),
)
PLAUSIBLE_MPP = (0.01, 20.0)
"""Anything coarser is a screen's or a printer's dots per inch, which says nothing of the tissue."""
MPP_TOLERANCE = 0.05
GREY = "it is a grey image, and tissue is found by its colour. Use the scan in colour"
WHITE = np.full(3, 255, np.uint8)
LOSSLESS = {
    COMPRESSION[name] for name in ("NONE", "LZW", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "ZSTD")
}
BLOCK = 2048
BILINEAR = ResizeAlg.convolution(FilterType.bilinear)


class Slide:
    """Places are in level-0 pixels. What is missing, transparent or off the edge reads as white."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path, "a slide"):
            self.pyramid = _open(path)
        self.width, self.height = self.pyramid.levels[0][:2]
        self.damage: set[tuple[int, Box]] = set()
        """The level and place of each tile that has failed to decode so far."""
        self._sound: set[Tile] = set()
        self._mosaic = Mosaic(self.pyramid.levels, self._tile, WHITE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._mosaic.clear()
        self.pyramid.close()

    @property
    def mpp(self) -> float | None:
        """The µm/px that the file states, if it is believable and there is no conflict."""
        stated = self._stated_mpp()
        return round(sum(stated[0]) / 2, 6) if stated and not self.mpp_conflict else None

    @property
    def mpp_conflict(self) -> str | None:
        """Why the file's resolution cannot be used although it states one. No fallback applies."""
        stated = self._stated_mpp()
        for x, y in stated:
            if not math.isclose(x, y, rel_tol=MPP_TOLERANCE):
                return f"its pixels are not square ({x:.4g} × {y:.4g} µm)"
            if not math.isclose(x, stated[0][0], rel_tol=MPP_TOLERANCE):
                return f"it states both {stated[0][0]:.4g} and {x:.4g} µm/px"
        return None

    def _stated_mpp(self) -> list[tuple[float, float]]:
        low, high = PLAUSIBLE_MPP
        return [
            size for size in self.pyramid.resolutions if any(low <= side <= high for side in size)
        ]

    def read(self, box: Box, width: int, height: int, level: int | None = None) -> Pixels:
        """`box` resampled to (height, width, 3), from the coarsest level that is fine enough."""
        level, box = self._place(box, width, level)
        left, top, right, bottom = box.whole_pixels()
        region = self._mosaic.region(level, left, top, right, bottom)
        inside = Box(box.left - left, box.top - top, box.right - left, box.bottom - top)
        return _resample(region, inside, width, height)

    def expect(self, box: Box, width: int) -> None:
        """Announce a `read`. Announced reads that go row by row decode each tile once."""
        level, box = self._place(box, width)
        self._mosaic.expect(level, *box.whole_pixels())

    def _place(self, box: Box, width: int, level: int | None = None) -> tuple[int, Box]:
        if level is None:
            level = self.pyramid.level_for((box.right - box.left) / width)
        return level, box.scaled(1 / self.pyramid.levels[level].downsample)

    def overview(self, downsample: float) -> Iterator[tuple[tuple[slice, slice], Pixels]]:
        """The whole slide, reduced, in blocks of bounded memory: (rows, columns) and pixels."""
        finer = downsample / self.pyramid.levels[self.pyramid.level_for(downsample)].downsample
        side = max(int(BLOCK / max(finer, 1)), 1)
        height, width = self.overview_shape(downsample)
        for top, left in product(range(0, height, side), range(0, width, side)):
            right, bottom = min(left + side, width), min(top + side, height)
            box = Box(left, top, right, bottom).scaled(downsample)
            yield np.s_[top:bottom, left:right], self.read(box, right - left, bottom - top)

    def thumbnail(self, downsample: float) -> Pixels:
        pixels = np.empty((*self.overview_shape(downsample), 3), np.uint8)
        for place, block in self.overview(downsample):
            pixels[place] = block
        return pixels

    def overview_shape(self, downsample: float) -> tuple[int, int]:
        return math.ceil(self.height / downsample), math.ceil(self.width / downsample)

    def inspect(self, boxes: Iterable[Box], level: int) -> None:
        """Test the tiles under `boxes`, so that `damage` knows of any that fail.

        Those that have been read are not decoded again.
        """
        shape = self.pyramid.levels[level]
        places = (box.scaled(1 / shape.downsample).whole_pixels() for box in boxes)
        tiles = {(level, *tile) for place in places for tile in shape.tiles(*place)}
        for _, row, column in sorted(tiles - self._sound):
            try:
                self.pyramid.test(level, row, column)
            except DamagedTileError:
                self._tile(level, row, column)

    def _tile(self, level: int, row: int, column: int) -> Pixels | None:
        try:
            tile = self.pyramid.decode(level, row, column)
        except DamagedTileError:
            _, _, factor, width, height = self.pyramid.levels[level]
            box = Box(column * width, row * height, (column + 1) * width, (row + 1) * height)
            self.damage.add((level, box.scaled(factor)))
            return self.read(box.scaled(factor), width, height, level - 1) if level else None
        self._sound.add((level, row, column))
        if tile is None or tile.shape[-1] == 3:
            return tile
        layer = Image.fromarray(tile)
        white = Image.new("RGB", layer.size, "white")
        white.paste(layer, mask=layer)
        return np.asarray(white)


def _resample(pixels: Pixels, box: Box, width: int, height: int) -> Pixels:
    """Pillow's antialiased bilinear filter, to within one grey level and several times faster."""
    rows, columns, _ = pixels.shape
    # Sixteen binary places add up exactly, so rounding cannot take the box off the picture.
    left, top, right, bottom = (max(round(edge * 65536) / 65536, 0) for edge in box)
    right, bottom = min(right, columns), min(bottom, rows)
    if (left, top, right, bottom) == (0, 0, columns, rows) == (0, 0, width, height):
        return pixels
    resized = ImageData(width, height, PixelType.U8x3)
    options = ResizeOptions(BILINEAR, crop_box=CropBox(left, top, right - left, bottom - top))
    Resizer().resize(ImageData(columns, rows, PixelType.U8x3, pixels.tobytes()), resized, options)
    return np.frombuffer(resized.get_buffer(), np.uint8).reshape(height, width, 3)


def _open(path: Path) -> Pyramid:
    if path.is_dir():
        return ScannerPyramid(only_series_in(path)[0])
    if path.suffix.lower() in PICTURE_SUFFIXES:
        picture = PicturePyramid(path, "RGBA")
        if picture.is_grey:
            raise ValueError(GREY)
        return picture
    if openslide.OpenSlide.detect_format(path) not in (None, "aperio", "generic-tiff"):
        return ScannerPyramid(path)
    return _open_tiff(path)


def _open_tiff(path: Path) -> Pyramid:
    with tifffile.TiffFile(path) as file:
        has_series = file.is_ome or file.pages.first.samplesperpixel == 1
    tiff = SeriesPyramid(path) if has_series else TiffPyramid(path)
    with ExitStack() as unless_returned:
        unless_returned.callback(tiff.close)
        if tiff.needs_openslide:
            scanned = ScannerPyramid(path)
            scanned.resolutions = tiff.resolutions
            return scanned
        _check_colours(tiff)
        unless_returned.pop_all()
    return tiff


def _check_colours(tiff: TiffPyramid) -> None:
    page = tiff.first
    if page.dtype != np.uint8 or page.bitspersample != 8:
        raise ValueError(f"it has {page.bitspersample} bits a sample. Export it as 8-bit RGB")
    if page.photometric == PHOTOMETRIC.MINISBLACK and page.samplesperpixel in (1, 3):
        # Nothing says that these planes are a photograph's, and fluorescence is stored alike.
        if _is_dark(tiff):
            raise ValueError("its three channels are dark, like fluorescence and unlike a stain")
    elif page.photometric == PHOTOMETRIC.YCBCR and page.compression in LOSSLESS:
        raise ValueError("it holds YCbCr without JPEG compression. Export it as 8-bit RGB")
    elif page.photometric not in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) or page.samplesperpixel > 4:
        raise ValueError("it is not an 8-bit RGB image")


def _is_dark(pyramid: Pyramid) -> bool:
    """Judged by the middle tile of the coarsest level."""
    level = pyramid.levels[-1]
    middle = level.height // 2 // level.tile_height, level.width // 2 // level.tile_width
    try:
        tile = pyramid.decode(len(pyramid.levels) - 1, *middle)
    except DamagedTileError:
        return False
    return tile is not None and bool(np.median(tile[: level.height, : level.width].max(-1)) < 50)
