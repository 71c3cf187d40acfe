"""Label images: PNG or TIFF, at the slide's size or a reduction of it."""

from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmark.errors import UserError, reading
from benchmark.labels.legend import BACKGROUND, IGNORE, REGION, SKIP, Legend
from benchmark.labels.outlines import Floats, Mask
from benchmark.labels.shapes import Frame
from benchmark.slides.picture import PicturePyramid
from benchmark.slides.pyramid import DamagedTileError, Mosaic, Pixels, downsample_between
from benchmark.slides.tiff import TiffPyramid

COLOURED = 1 << 40
"""Added to a packed RGB colour, to tell it from a plain value."""
ROWS_AT_ONCE = 256


class LabelImage:
    """A value is a position among the classes unless the legend names it, as "255" or "#ff0000"."""

    is_empty = lacks_region = False

    def __init__(
        self, path: Path, legend: Legend, frame: Frame | None, unlabelled: int = BACKGROUND
    ) -> None:
        self.not_drawn: Counter[str] = Counter()
        self._path, self._legend, self._unlabelled = path, legend, unlabelled
        with reading(path, "a label image"):
            self._pyramid = (
                PicturePyramid(path) if path.suffix.lower() == ".png" else TiffPyramid(path)
            )
        size = self._pyramid.levels[0][:2]
        downsample = downsample_between((frame.width, frame.height), size) if frame else 1.0
        if frame and (downsample is None or downsample < 1):
            self._pyramid.close()
            raise UserError(
                f"{path} is {size[0]} × {size[1]} px, which is not a reduction of its slide's "
                f"{frame.width} × {frame.height} px. Is it another slide's, or cropped or turned?"
            )
        self._downsample = (frame and self._stated_downsample(frame)) or downsample or 1.0
        self._mosaic = Mosaic(self._pyramid.levels, self._tile, np.array(unlabelled, np.uint8))

    def sample(self, xs: Floats, ys: Floats) -> Mask:
        """The nearest value to each of the rising level-0 coordinates: (len(ys), len(xs))."""
        spacing = (xs[-1] - xs[0]) / max(len(xs) - 1, 1)
        index = self._pyramid.level_for(spacing / self._downsample)
        level = self._pyramid.levels[index]
        factor = self._downsample * level.downsample
        columns = (xs / factor).astype(int).clip(0, level.width - 1)
        rows = (ys / factor).astype(int).clip(0, level.height - 1)
        region = self._mosaic.region(index, columns[0], rows[0], columns[-1] + 1, rows[-1] + 1)
        return region[rows - rows[0]][:, columns - columns[0]]

    def may_hold_foreground(self, boxes: Floats) -> NDArray[np.bool_]:
        return np.ones(len(boxes), bool)

    def share_outside(self, width: int, height: int) -> float:
        """Nothing, since the image's size was checked against the slide's."""
        return 0.0

    def areas(self) -> dict[str, float]:
        level, counts = self._pyramid.levels[0], np.zeros(256)
        for top in range(0, level.height, ROWS_AT_ONCE):
            band = self._mosaic.region(
                0, 0, top, level.width, min(top + ROWS_AT_ONCE, level.height)
            )
            counts += np.bincount(band.ravel(), minlength=256)
        areas = (counts * self._downsample**2).tolist()
        return dict(zip(self._legend.classes[1:], areas[1:], strict=False))

    def shape_counts(self) -> None:
        """An image has no outlines to count."""

    def close(self) -> None:
        self._mosaic.tile.cache_clear()
        self._pyramid.close()

    def _stated_downsample(self, frame: Frame) -> float | None:
        """Sizes are rounded, so two resolutions that explain them give the more exact factor."""
        if not (frame.mpp and self._pyramid.mpp):
            return None
        factor = self._pyramid.mpp[0] / frame.mpp
        errors = np.divide(frame[:2], factor) - self._pyramid.levels[0][:2]
        return factor if np.abs(errors).max() <= 0.5 else None

    def _tile(self, level: int, row: int, column: int) -> Mask | None:
        try:
            tile = self._pyramid.decode(level, row, column)
        except DamagedTileError as error:
            raise UserError(f"{self._path} is damaged. Export or copy it again.") from error
        if tile is None:
            return None
        shape = self._pyramid.levels[level]
        tile = tile[
            : shape.height - row * shape.tile_height, : shape.width - column * shape.tile_width
        ]
        bands = [tile[top : top + ROWS_AT_ONCE] for top in range(0, len(tile), ROWS_AT_ONCE)]
        return np.concatenate([self._translate(_codes(band)) for band in bands])

    def _translate(self, codes: Pixels) -> Mask:
        # Masks are long runs of one value, so the run starts hold every value there is.
        flat = codes.ravel()
        found = np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[0])).tolist()
        meanings = {code: self._meaning(code) for code in found}
        if unknown := [_name(code) for code, value in meanings.items() if value is None]:
            raise self._legend.unknown(self._path, unknown)
        mask = np.empty(codes.shape, np.uint8)
        for code, value in meanings.items():
            mask[codes == code] = value or BACKGROUND
        return mask

    def _meaning(self, code: float) -> int | None:
        value = self._legend.find(_name(code))
        if value is None and 0 <= code < 256:
            value = self._legend.find("#" + f"{int(code):02x}" * 3)
        if value is None and code in range(len(self._legend.classes)):
            return int(code) or self._unlabelled
        if value in (None, IGNORE) or value in range(len(self._legend.classes)):
            return value
        return {SKIP: self._unlabelled, REGION: BACKGROUND}.get(value or 0)


def _codes(tile: Pixels) -> Pixels:
    """One number a pixel: its value if it is grey, and otherwise its packed colour."""
    if tile.shape[-1] < 3:
        return tile[..., 0]
    red, green, blue = np.moveaxis(tile[..., :3].astype(np.int64), -1, 0)
    if tile.shape[-1] == 4:
        red, green, blue = (channel * (tile[..., 3] > 0) for channel in (red, green, blue))
    grey = (red == green) & (green == blue)
    return np.where(grey, red, COLOURED + (red << 16) + (green << 8) + blue)


def _name(code: float) -> str:
    return f"#{int(code) - COLOURED:06x}" if code >= COLOURED else f"{code:g}"
