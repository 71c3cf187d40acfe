"""Classified outlines, painted largest first so that smaller ones lie on top."""

from collections import Counter
from functools import cache

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from benchmark.labels.class_map import BACKGROUND, IGNORE, MARKER, REGION, SKIP, ClassMap
from benchmark.labels.classifying import check_first_class, classify
from benchmark.labels.shapes import Drawing

Floats = NDArray[np.float64]
Mask = NDArray[np.uint8]


class Outlines:
    """`unlabelled` is the value where nothing is drawn. With `promote=(a, b)`, a shape of class
    `a` that holds a marker becomes class `b`."""

    def __init__(
        self,
        drawing: Drawing,
        class_map: ClassMap,
        file: object = None,
        unlabelled: int = BACKGROUND,
        promote: tuple[int, int] | None = None,
        is_prediction: bool = False,
    ) -> None:
        self.is_empty = not drawing.shapes
        self.not_drawn = Counter(drawing.not_drawn)
        self._classes = class_map.classes
        shapes = np.array([shape.geometry for shape in drawing.shapes], object)
        values = classify(drawing.shapes, class_map, file)
        if promote:
            self._promote(shapes, values, *promote)
        if skipped := int((values == SKIP).sum()):
            self.not_drawn["shapes of skipped classes"] += skipped
        # Where regions are marked, they alone are annotated.
        regions = shapes[values == REGION]
        self._region = shapely.union_all(regions) if len(regions) else None
        self._unlabelled = BACKGROUND if len(regions) else unlabelled
        self.is_all_background = self.is_empty and self._unlabelled == BACKGROUND
        self.lacks_region = class_map.marks_regions and not len(regions)
        if self._unlabelled == BACKGROUND and not is_prediction:
            check_first_class(drawing, values, self._region, class_map, file)

        drawn = class_map.is_painted(values)
        order = np.lexsort((values[drawn], -shapely.area(shapes[drawn])))
        self._shapes, self._values = shapes[drawn][order], values[drawn][order]
        self._tree = shapely.STRtree(self._shapes)
        self._foreground = self._shapes[(self._values != BACKGROUND) & (self._values != IGNORE)]
        self._edges = cache(lambda index: edges_of(self._shapes[index]))
        self._region_edges = edges_of(self._region) if self._region else None

    def sample(self, xs: Floats, ys: Floats) -> Mask:
        """The value at each of the ascending level-0 coordinates: (len(ys), len(xs))."""
        mask = np.full((len(ys), len(xs)), self._unlabelled, np.uint8)
        for index in sorted(self._tree.query(shapely.box(xs[0], ys[0], xs[-1], ys[-1]))):
            mask[inside(self._edges(index), xs, ys)] = self._values[index]
        if self._region_edges is not None:
            mask[~inside(self._region_edges, xs, ys)] = IGNORE
        return mask

    def may_hold_foreground(self, boxes: Floats) -> NDArray[np.bool_]:
        _, touched = shapely.STRtree(shapely.box(*boxes.T)).query(self._foreground, "intersects")
        return np.isin(np.arange(len(boxes)), touched)

    def share_outside(self, width: int, height: int) -> float:
        """How much of the outlined foreground lies off a slide of this size."""
        total = shapely.area(self._foreground).sum()
        within = shapely.intersection(self._foreground, shapely.box(0, 0, width, height))
        return float(1 - shapely.area(within).sum() / total) if total else 0.0

    def areas(self) -> dict[str, float]:
        """The exact level-0 px² that each foreground class keeps after painting."""
        areas = dict.fromkeys(self._classes[1:], 0.0)
        for index, (shape, value) in enumerate(zip(self._shapes, self._values, strict=True)):
            if value not in (BACKGROUND, IGNORE):
                above = [other for other in self._tree.query(shape) if other > index]
                seen = shape.difference(shapely.union_all(self._shapes[above])) if above else shape
                areas[self._classes[value]] += (seen & self._region if self._region else seen).area
        return areas

    def shape_counts(self) -> list[int]:
        return [int((self._values == value).sum()) for value in range(len(self._classes))]

    def close(self) -> None:
        self._edges.cache_clear()

    def _promote(self, shapes: NDArray[np.object_], values: Mask, source: int, target: int) -> None:
        hosts = np.flatnonzero((values == source) | (values == target))
        tree = shapely.STRtree(shapes[hosts])
        for marker in shapes[values == MARKER]:
            near = hosts[tree.query(marker)]
            holders = near[
                shapely.area(shapely.intersection(shapes[near], marker)) > marker.area / 2
            ]
            values[holders] = target
            if not len(holders):
                self.not_drawn[f"markers outside any {self._classes[source]}"] += 1


def edges_of(geometry: BaseGeometry) -> Floats:
    """Rows x0, y0, x1, y1 of all ring segments, each running down the slide."""
    points, ring = shapely.get_coordinates(
        shapely.get_rings(shapely.get_parts(geometry)), return_index=True
    )
    edges = np.hstack([points[:-1], points[1:]])[ring[:-1] == ring[1:]]
    return np.where(edges[:, [1]] <= edges[:, [3]], edges, edges[:, [2, 3, 0, 1]]).T.copy()


def inside(edges: Floats, xs: Floats, ys: Floats) -> NDArray[np.bool_]:
    """Scanline fill of valid geometry: a point is inside after an odd number of crossings."""
    x0, y0, x1, y1 = edges[:, (edges[1] <= ys[-1]) & (edges[3] > ys[0])]
    first = np.searchsorted(ys, y0)
    crossed = np.searchsorted(ys, y1) - first
    edge = np.repeat(np.arange(len(first)), crossed)
    row = np.arange(len(edge)) + (first - crossed.cumsum() + crossed)[edge]
    x = x0[edge] + (ys[row] - y0[edge]) * (x1 - x0)[edge] / (y1 - y0)[edge]
    toggles = np.zeros((len(xs) + 1, len(ys)), bool)
    np.logical_xor.at(toggles, (np.searchsorted(xs, x), row), True)
    return np.logical_xor.accumulate(toggles[:-1], axis=0).T
