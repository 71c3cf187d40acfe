"""Every other scanner's format, through OpenSlide."""

from pathlib import Path

import numpy as np
import openslide

from benchmark.slides.pyramid import DamagedTileError, Level, Pixels, Pyramid, check_size

TILE = 256


class ScannerPyramid(Pyramid):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._slide = slide = openslide.OpenSlide(path)
        stated = dict(slide.properties)
        self.description = stated.get("openslide.comment", "")
        self.levels = [
            Level(*size, factor, TILE, TILE)
            for size, factor in zip(slide.level_dimensions, slide.level_downsamples, strict=True)
        ]
        check_size(path, self.levels[0])

        def pair(name: str, axes: str = "xy") -> tuple[float, float] | None:
            x, y = (stated.get(name.format(axis)) for axis in axes)
            return (float(x), float(y)) if x and y else None

        self.resolutions = [mpp] if (mpp := pair("openslide.mpp-{}")) else []
        self.scan_origin = pair("openslide.bounds-{}") or (0.0, 0.0)
        if self.mpp and (nanometres := pair("hamamatsu.{}OffsetFromSlideCentre", "XY")):
            x, y = np.array(slide.dimensions) / 2 - np.divide(nanometres, self.mpp) / 1000
            self.glass_centre = float(x), float(y)

    def decode(self, level: int, row: int, column: int) -> Pixels:
        step = TILE * self.levels[level].downsample
        corner = round(column * step), round(row * step)
        try:
            return np.asarray(self._slide.read_region(corner, level, (TILE, TILE)))
        except openslide.OpenSlideError as error:
            # After one failure, a handle fails every later read.
            self._slide.close()
            self._slide = openslide.OpenSlide(self._path)
            raise DamagedTileError from error

    def close(self) -> None:
        self._slide.close()
