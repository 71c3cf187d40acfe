"""PNG, JPEG and BMP files, as a pyramid of one level and one tile."""

from pathlib import Path

import numpy as np
from PIL import Image

from benchmark.slides.pyramid import DamagedTileError, Level, Pixels, Pyramid, check_size

Image.MAX_IMAGE_PIXELS = None  # `check_size` sets the limit, before anything is decoded.


class PicturePyramid(Pyramid):
    """`mode` is the Pillow mode to convert to; without one, values stay as they are stored."""

    def __init__(self, path: Path, mode: str | None = None) -> None:
        self._path, self._mode = path, mode
        with Image.open(path, formats=["PNG", "JPEG", "BMP"]) as image:
            self.levels = [Level(*image.size, 1.0, *image.size)]
            self.is_grey = Image.getmodebase(image.mode) == "L"
            x, y = image.info.get("dpi", (0, 0))
            self.resolutions = [(25_400 / float(x), 25_400 / float(y))] if x and y else []
        check_size(path, self.levels[0])

    def decode(self, level: int, row: int, column: int) -> Pixels:
        try:
            with Image.open(self._path) as image:
                return np.atleast_3d(np.asarray(image.convert(self._mode) if self._mode else image))
        except (OSError, SyntaxError) as error:
            raise DamagedTileError from error

    def close(self) -> None:
        """Nothing stays open between reads."""
