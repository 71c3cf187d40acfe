"""TIFFs from microscopy software (OME, ImageJ): several images, or a page for each colour."""

import re
from typing import Any

import numpy as np
from tifffile import TiffFile

from benchmark.slides.pyramid import Level, Pixels
from benchmark.slides.resolution import ome_pixels
from benchmark.slides.tiff import TiffPyramid, levels_among

SIDE_IMAGE = re.compile("label|macro|overview|thumbnail|preview", re.IGNORECASE)
COLOURS = {0xFF0000: ("red", "r"), 0x00FF00: ("green", "g"), 0x0000FF: ("blue", "b")}
UNNAMED = re.compile(r"(channel|ch|c)?[\W\d_]*", re.IGNORECASE)


class SeriesPyramid(TiffPyramid):
    """The largest image of the file. Of a stack in depth or time, the first plane."""

    def _find_levels(self) -> tuple[list[Any], list[Level]]:
        series = _main_series(self._file)
        is_interleaved = series.keyframe.samplesperpixel > 1
        if is_interleaved and not series.is_pyramidal and series.keyframe is self._file.pages.first:
            # Its reductions may be further pages, of which OME's metadata says nothing.
            pages, levels = super()._find_levels()
            self._planes = [pages]
            return pages, levels
        order = [0]
        if not is_interleaved:
            others = series.axes[:-2]
            if series.shape[:-2] != (3,) or others not in "CSQI":
                raise ValueError("it is a grey image or a stack of them, and not 8-bit RGB")
            order = _colour_order(ome_pixels(self._file, series.keyframe))
        planes = [[level.pages[index] for level in series.levels] for index in order]
        if any(page is None or page.parent is not self._file for row in planes for page in row):
            raise ValueError("its planes are spread over several files. Export it as one")
        found = [levels_among([page.aspage() for page in row]) for row in planes]
        self._planes = [pages for pages, _ in found]
        return found[0]

    def decode(self, level: int, row: int, column: int, **jpeg: Any) -> Pixels | None:
        tiles = [self._tile(pages[level], level, row, column, **jpeg) for pages in self._planes]
        present = [tile for tile in tiles if tile is not None]
        return np.concatenate(present, axis=-1) if len(present) == len(tiles) else None


def _main_series(file: TiffFile) -> Any:
    def area(series: Any) -> int:
        return int(series.keyframe.imagewidth * series.keyframe.imagelength)

    scans = [series for series in file.series if not SIDE_IMAGE.search(series.name)] or file.series
    main = max(scans, key=area)
    if (count := sum(area(series) > area(main) / 3 for series in scans)) > 1:
        raise ValueError(f"it holds {count} scans. Export each as a file of its own")
    return main


def _colour_order(pixels: Any) -> list[int]:
    """Which planes are red, green and blue, by the names or else the colours of OME's channels."""
    channels = [] if pixels is None else pixels.findall("{*}Channel")
    names = [channel.get("Name", "").strip().lower() for channel in channels]
    for order in (
        [i for words in COLOURS.values() for i, name in enumerate(names) if name in words],
        [i for rgb in COLOURS for i, channel in enumerate(channels) if _colour(channel) == rgb],
    ):
        if len(set(order)) == 3:
            return order
    if all(map(UNNAMED.fullmatch, names)):
        return [0, 1, 2]
    raise ValueError(f"its channels are {', '.join(names)}, and not red, green and blue")


def _colour(channel: Any) -> int:
    """OME packs RGBA into a signed integer."""
    return int(channel.get("Color", -1)) >> 8 & 0xFFFFFF
