"""Label images with one plane, channel or page for each class."""

import re
from pathlib import Path

import numpy as np

from benchmark.errors import UserError
from benchmark.labels.class_map import BACKGROUND, IGNORE, MARKER, REGION, SKIP, ClassMap
from benchmark.labels.outlines import Mask
from benchmark.labels.rasters import Raster
from benchmark.slides.pyramid import Pixels

NO_NAME = re.compile(r"(c|ch|channel|page|plane)?[\s\d:_-]*", re.IGNORECASE)
ADVICE = "Name each plane after its class, or save one plane with a value for each class."


def has_class_planes(raster: Raster, class_map: ClassMap) -> bool:
    """A single plane counts if it is named after a class for which 1 would not stand."""
    if len(raster.planes) == 1 and not NO_NAME.fullmatch(raster.planes[0]):
        return class_map.find(raster.planes[0]) in range(2, len(class_map.classes))
    return len(raster.planes) > 1


class Planes:
    """Planes go by their names or, if they have none, by the order of the card's classes."""

    def __init__(self, path: Path, raster: Raster, class_map: ClassMap, unlabelled: int) -> None:
        self._path, self._unlabelled = path, unlabelled
        names, classes = raster.planes, len(class_map.classes)
        self._must_cover = False
        self._marks: dict[int, float] = {}
        known = [class_map.find(name) if name else None for name in names]
        unknown = [n for n, value in zip(names, known, strict=True) if value in (None, MARKER)]
        if not unknown and not all(name.isdigit() for name in names):
            self._values = [value or BACKGROUND for value in known]
        elif not all(map(NO_NAME.fullmatch, names)):
            raise class_map.unknown(path, unknown)
        elif len(names) == classes:
            # Planes that leave gaps have no background among them, and so are other classes.
            self._values, self._must_cover = list(range(classes)), True
        elif len(names) == classes - 1:
            self._values = list(range(1, classes))
            if all(tile.any(axis=-1).all() for tile in raster.differing_tiles()):
                raise self._refusal("leave no pixel out, so one of them may be the background")
        else:
            raise UserError(
                f"{path} has {len(names)} planes without names, and the card has {classes} "
                f"classes. {ADVICE}"
            )

    def translate(self, tile: Pixels) -> Mask:
        planes = [(value, self._marked(tile, index)) for index, value in enumerate(self._values)]
        mask = np.full(tile.shape[:2], self._unlabelled, np.uint8)
        regions = [marked for value, marked in planes if value == REGION]
        if regions:
            mask[:] = BACKGROUND
        taken = np.zeros(mask.shape, bool)
        for value, marked in planes:
            if value not in (IGNORE, REGION, SKIP):
                if (mask[marked & taken] != value).any():
                    raise self._refusal("overlap, so that a pixel has several classes")
                mask[marked] = value
                taken |= marked
        if self._must_cover and not taken.all():
            raise self._refusal("leave pixels out, so the first may not be the background")
        for value, marked in planes:
            if value == IGNORE:
                mask[marked] = IGNORE
        if regions:
            mask[~np.logical_or.reduce(regions)] = IGNORE
        return mask

    def _marked(self, tile: Pixels, index: int) -> Pixels:
        plane = tile[..., index]
        marked = plane != 0
        if len(values := plane[marked]):
            mark = self._marks.setdefault(index, values[0])
            if (values != mark).any() or not mark >= 1:
                raise self._refusal("hold more than 0 and one other whole value")
        return marked

    def _refusal(self, cause: str) -> UserError:
        return UserError(f"The planes of {self._path} {cause}. {ADVICE}")
