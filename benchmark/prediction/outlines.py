"""A slide's predicted objects, measured and outlined across patch borders."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from contourpy import FillType, contour_generator
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from benchmark.labels.outlines import Floats
from benchmark.scoring.metrics import Counts
from benchmark.scoring.objects import Pieces
from benchmark.scoring.tally import Patch


@dataclass(frozen=True)
class Found:
    stage: int
    pixels: Counts
    """Of each class."""
    confidence: float
    outline: BaseGeometry
    """In the pixels of the mask."""


class Tracer:
    """Outlines run midway between pixel centres, so filling them gives the mask back exactly."""

    def __init__(self, classes: int) -> None:
        self._pieces = Pieces(classes)
        self._polygons: dict[int, list[BaseGeometry]] = defaultdict(list)
        self._confidence: dict[int, float] = {}

    def add(self, patch: Patch) -> None:
        if (pieces := self._pieces.add(patch.box, patch.prediction)) is None:
            return
        foreground, side = pieces >= 0, len(pieces)
        if patch.confidence:
            numbers = pieces[foreground]
            sums = np.bincount(numbers - (first := numbers.min()), patch.confidence()[foreground])
            self._confidence.update(enumerate(sums.tolist(), first))
        corner = np.rint(np.divide(patch.box[:2], patch.box.right - patch.box.left) * side)
        for rings in _trace(foreground):
            # Every vertex but the patch's corners lies half a pixel from the pixel that it bounds.
            x, y = rings[0][0]
            piece = pieces[
                max(int(y - 0.5), 0) : int(y + 1), max(int(x - 0.5), 0) : int(x + 1)
            ].max()
            shell, *holes = (ring + corner for ring in rings)
            self._polygons[piece].append(shapely.Polygon(shell, holes))

    def objects(self, min_pixels: float) -> list[Found]:
        """The largest first."""
        objects, members = self._pieces.join(), defaultdict(list)
        areas, stages = objects.areas, objects.stages
        for piece, number in enumerate(objects.of_piece.tolist()):
            if areas[number] >= min_pixels:
                members[number].append(piece)
        return [
            Found(
                int(stages[number]),
                objects.pixels[number],
                sum(self._confidence.get(piece, np.nan) for piece in pieces) / areas[number],
                shapely.union_all([p for piece in pieces for p in self._polygons[piece]]).simplify(
                    0
                ),
            )
            for number, pieces in sorted(members.items(), key=lambda item: -areas[item[0]])
        ]


def _trace(foreground: NDArray[np.bool_]) -> list[list[Floats]]:
    """Each polygon's shell and holes. The rim is repeated out to the patch's very edge, so that
    the polygons of neighbouring patches meet."""
    side = len(foreground)
    if foreground.all():
        return [[np.array([(0, 0), (side, 0), (side, side), (0, side)], np.float64)]]
    places = np.concatenate([[0], np.arange(side) + 0.5, [side]])
    values = np.pad(foreground, 1, mode="edge").astype(np.float64)
    tracer = contour_generator(places, places, values, fill_type=FillType.OuterOffset)
    filled: Any = tracer.filled(0.5, 2)
    return [np.split(points, offsets[1:-1]) for points, offsets in zip(*filled, strict=True)]
