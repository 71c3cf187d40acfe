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
from benchmark.scoring.objects import Numbers, Pieces
from benchmark.scoring.predictor import Patch

WHOLE = 0


@dataclass(frozen=True)
class PredictedObject:
    stage: int
    pixels: Counts
    """Of each class."""
    confidence: float
    outline: BaseGeometry
    """In the pixels of the mask."""
    minorities: dict[int, BaseGeometry]
    """The parts of it that have another class than its stage."""


class Tracer:
    """Outlines run midway between pixel centres, so filling them gives the mask back exactly."""

    def __init__(self, classes: int) -> None:
        self._pieces = Pieces(classes)
        self._polygons: dict[tuple[int, int], list[BaseGeometry]] = defaultdict(list)
        """By piece, and by class or `WHOLE`."""
        self._confidence: dict[int, float] = {}

    def add(self, patch: Patch) -> None:
        if (pieces := self._pieces.add(patch.box, patch.prediction)) is None:
            return
        foreground = pieces >= 0
        if patch.probabilities:
            numbers = pieces[foreground]
            confidence = patch.probabilities().max(axis=0)[foreground]
            sums = np.bincount(numbers - (first := numbers.min()), confidence)
            self._confidence.update(enumerate(sums.tolist(), first))
        corner = np.rint(np.divide(patch.box[:2], patch.box.right - patch.box.left) * len(pieces))
        present = np.flatnonzero(np.bincount(patch.prediction[foreground])).tolist()
        if len(present) == 1:
            self._outline(pieces, corner, WHOLE, *present)
            return
        self._outline(pieces, corner, WHOLE)
        for value in present:
            self._outline(np.where(patch.prediction == value, pieces, -1), corner, value)

    def objects(self) -> list[PredictedObject]:
        """The slide's objects, largest first."""
        objects, members = self._pieces.join(), defaultdict(list)
        areas, found = objects.areas, []
        for piece, number in enumerate(objects.of_piece.tolist()):
            members[number].append(piece)
        for number in sorted(members, key=lambda number: -areas[number]):
            pixels, pieces = objects.pixels[number], members[number]
            stage = int(pixels.argmax())
            confidence = sum(self._confidence.get(p, np.nan) for p in pieces) / areas[number]
            others = [value for value in np.flatnonzero(pixels).tolist() if value != stage]
            minorities = {value: self._joined(pieces, value) for value in others}
            outline = self._joined(pieces, WHOLE)
            found.append(PredictedObject(stage, pixels, confidence, outline, minorities))
        return found

    def _outline(self, pieces: Numbers, corner: Floats, *kinds: int) -> None:
        for rings in _trace(pieces >= 0):
            # Every vertex lies within half a pixel of the centre of a pixel that it bounds.
            x, y = rings[0][0]
            piece = pieces[
                max(int(y - 0.5), 0) : int(y + 1), max(int(x - 0.5), 0) : int(x + 1)
            ].max()
            shell, *holes = (ring + corner for ring in rings)
            polygon = _corners_only(shapely.Polygon(shell, holes))
            for kind in kinds:
                self._polygons[piece, kind].append(polygon)

    def _joined(self, pieces: list[int], kind: int) -> BaseGeometry:
        polygons = [each for piece in pieces for each in self._polygons.get((piece, kind), ())]
        return polygons[0] if len(polygons) == 1 else _corners_only(shapely.union_all(polygons))


def _corners_only(outline: BaseGeometry) -> BaseGeometry:
    """Drop collinear vertices. No edge moves, so the quadratic topology check is left out."""
    return outline.simplify(0, preserve_topology=False)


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
