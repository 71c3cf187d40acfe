"""Label images: PNG, BMP or TIFF, at the slide's size or a reduction of it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmark.errors import UserError, reading
from benchmark.labels.class_map import BACKGROUND, ClassMap
from benchmark.labels.outlines import Floats, Mask
from benchmark.labels.planes import Planes, has_class_planes
from benchmark.labels.rasters import Raster, open_raster
from benchmark.labels.shapes import Frame
from benchmark.labels.values import BLACK, TRANSPARENT, Values, name_of
from benchmark.slides.pyramid import CACHE_BYTES, downsample_between

ROWS_AT_ONCE = 256
MAX_UNIFORM_TILES, MAX_UNIFORM_BYTES = 64, 1 << 18
MAX_VALUES = 256


class LabelImage:
    is_empty = lacks_region = False

    def __init__(
        self,
        path: Path,
        class_map: ClassMap,
        frame: Frame | None,
        unlabelled: int = BACKGROUND,
        instance_class: int | None = None,
    ) -> None:
        """With `instance_class`, values number objects, and all of them are of that class."""
        self.not_drawn: Counter[str] = Counter()
        self._path, self._class_map = path, class_map
        with reading(path, "a label image"), ExitStack() as on_failure:
            self._raster = raster = on_failure.enter_context(closing(open_raster(path)))
            self._downsample = _downsample(path, raster, frame)
            self._translate = (
                Planes(path, raster, class_map, unlabelled)
                if has_class_planes(raster, class_map)
                else Values(path, raster, class_map, unlabelled, instance_class)
            ).translate
            on_failure.pop_all()
        self._uniform: dict[object, Mask] = {}
        tile_bytes = raster.level.tile_width * raster.level.tile_height
        self._tile = lru_cache(max(CACHE_BYTES // tile_bytes, 2))(self._read_tile)

    def sample(self, xs: Floats, ys: Floats) -> Mask:
        """The nearest value to each of the ascending level-0 coordinates: (len(ys), len(xs))."""
        level, mask = self._raster.level, np.empty((len(ys), len(xs)), np.uint8)
        across = list(_by_tile(xs / self._downsample, level.width, level.tile_width))
        for row, down, rows in _by_tile(ys / self._downsample, level.height, level.tile_height):
            for column, along, columns in across:
                tile = self._tile(row, column)
                mask[down, along] = tile[rows[:, None], columns] if tile.ndim else tile
        return mask

    def may_hold_foreground(self, boxes: Floats) -> NDArray[np.bool_]:
        return np.ones(len(boxes), bool)

    def share_outside(self, width: int, height: int) -> float:
        """Zero, since the image's size was checked against the slide's."""
        return 0.0

    def areas(self) -> dict[str, float]:
        counts = np.zeros(256)
        for place in self._raster.places():
            if not (tile := self._tile(*place)).ndim:
                counts[tile] += np.prod(self._raster.tile_shape(*place))
                continue
            for top in range(0, len(tile), ROWS_AT_ONCE):
                counts += np.bincount(tile[top : top + ROWS_AT_ONCE].ravel(), minlength=256)
        areas = (counts * self._downsample**2).tolist()
        return dict(zip(self._class_map.classes[1:], areas[1:], strict=False))

    def shape_counts(self) -> None:
        """An image has no outlines to count."""

    def close(self) -> None:
        self._tile.cache_clear()
        self._raster.close()

    def _read_tile(self, row: int, column: int) -> Mask:
        """A tile of one class is that one value. Most are, and they are decoded only once."""
        with reading(self._path, "a label image"):
            stored = self._raster.read(row, column)
            key = stored, self._raster.tile_shape(row, column)
            if key in self._uniform:
                return self._uniform[key]
            try:
                pixels = self._raster.decode(stored, row, column)
            except (OSError, SyntaxError, ValueError, RuntimeError) as error:
                raise UserError(f"{self._path} is damaged. Export or copy it again.") from error
            mask = self._translate(pixels)
        if mask.min() != mask.max():
            return mask
        value = np.array(mask[0, 0])
        if len(self._uniform) < MAX_UNIFORM_TILES and sum(map(len, stored)) <= MAX_UNIFORM_BYTES:
            self._uniform[key] = value
        return value


def stored_areas(path: Path, frame: Frame | None) -> dict[str, float]:
    """The level-0 px² of each plane, value or colour, where no card says what they mean."""
    counts: Counter[str] = Counter()
    with reading(path, "a label image"), closing(open_raster(path)) as raster:
        pixel = _downsample(path, raster, frame) ** 2
        values = Values(path, raster, ClassMap(["background", "foreground"], {}), BACKGROUND)
        for tile in raster.tiles():
            if len(raster.planes) > 1:
                for index, name in enumerate(raster.planes):
                    counts[name or f"plane {index + 1}"] += int(np.count_nonzero(tile[..., index]))
                continue
            for codes, lengths in values.runs(tile):
                found, which = np.unique(codes, return_inverse=True)
                for code, count in zip(found.tolist(), np.bincount(which, lengths), strict=True):
                    if code not in (BLACK, TRANSPARENT):
                        counts[name_of(code)] += int(count)
                if len(counts) > MAX_VALUES:
                    raise ValueError(f"it has more than {MAX_VALUES} values or colours")
    return {name: count * pixel for name, count in counts.items()}


def _by_tile(places: Floats, side: int, tile: int) -> Iterator[tuple[int, slice, NDArray[np.intp]]]:
    """Along one axis: each tile that ascending places fall in, which of them do, and where."""
    tiles, within = np.divmod(places.astype(int).clip(0, side - 1), tile)
    starts = np.flatnonzero(np.diff(tiles, prepend=-1)).tolist()
    for start, stop in pairwise([*starts, len(places)]):
        yield int(tiles[start]), slice(start, stop), within[start:stop]


def _downsample(path: Path, raster: Raster, frame: Frame | None) -> float:
    if frame is None:
        return 1.0
    size = raster.level[:2]
    downsample = downsample_between((frame.width, frame.height), size)
    if downsample is None or downsample < 1:
        raise UserError(
            f"{path} is {size[0]} × {size[1]} px, which is not a reduction of its slide's "
            f"{frame.width} × {frame.height} px. Is it another slide's, or cropped or rotated?"
        )
    # Sizes are rounded, so two resolutions that explain them give the more exact factor.
    if frame.mpp and raster.mpp:
        factor = raster.mpp[0] / frame.mpp
        if np.abs(np.divide(frame[:2], factor) - size).max() <= 0.5:
            return factor
    return downsample
