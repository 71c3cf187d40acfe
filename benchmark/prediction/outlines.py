"""A slide's predicted objects, measured and outlined across patch borders."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmark.labels.outlines import Mask
from benchmark.prediction.tracing import Polygon, Spans, continues, trace
from benchmark.scoring.predictor import Patch, Shares

SUMS = "confidence", "agreement"
SPAN = np.dtype(
    [(name, "i4") for name in ("row", "start", "stop", "value")] + [(name, "f4") for name in SUMS]
)


class PredictedObject(NamedTuple):
    stage: int
    pixels: list[int]
    """Of each class."""
    centroid: list[float]
    """In the pixels of the mask."""
    confidence: float
    agreement: float
    """The share of an ensemble's members that give a pixel its class, averaged over the object.
    NaN for one model."""
    outline: Polygon
    minorities: dict[int, list[Polygon]]
    """The parts of it that have another class than its stage."""


def corner_of(patch: Patch) -> tuple[int, int]:
    """Its left and top, in the pixels of the mask."""
    downsample = (patch.box.right - patch.box.left) / len(patch.prediction)
    return round(patch.box.left / downsample), round(patch.box.top / downsample)


class Tracer:
    """Keeps the foreground of patches, which come row by row, as spans of one class."""

    def __init__(self, classes: int) -> None:
        self._classes, self._top = classes, 0
        self._finished = bytearray()  # It grows in place.
        self._latest: list[Spans] = []

    def add(self, patch: Patch) -> None:
        if not (values := patch.prediction.ravel()).any():
            return
        (left, top), side = corner_of(patch), len(patch.prediction)
        if top != self._top:
            assert top > self._top
            self._finish_row()
            self._top = top
        changes = np.ones(len(values) + 1, bool)
        np.not_equal(values[1:], values[:-1], out=changes[1:-1])
        changes[::side] = True
        bounds = np.flatnonzero(changes)
        kept = np.flatnonzero(values[bounds[:-1]])

        def sums(of_pixels: Shares) -> Shares:
            return np.add.reduceat(of_pixels.ravel(), bounds[:-1])[kept]

        spans, starts = np.empty(len(kept), SPAN), bounds[kept]
        spans["row"], spans["start"] = top + starts // side, left + starts % side
        spans["stop"], spans["value"] = spans["start"] + bounds[kept + 1] - starts, values[starts]
        spans["confidence"] = sums(patch.probabilities().max(0)) if patch.probabilities else np.nan
        spans["agreement"] = sums(patch.agreement()) if patch.agreement else np.nan
        self._latest.append(spans)

    def objects(self) -> Objects:
        self._finish_row()
        return Objects(np.frombuffer(self._finished, SPAN), self._classes)

    def _finish_row(self) -> None:
        """Put the spans of a row of patches in reading order, and join them across its borders."""
        if not self._latest:
            return
        spans, self._latest = np.concatenate(self._latest), []
        places = spans["row"].astype(np.int64) << 32 | spans["start"]
        spans = spans.take(places.argsort(kind="stable"))
        firsts = np.flatnonzero(~continues(spans) | (spans["value"] != np.roll(spans["value"], 1)))
        joined = spans.take(firsts)
        joined["stop"] = spans["stop"][np.roll(firsts, -1) - 1]
        for name in SUMS:
            joined[name] = np.add.reduceat(spans[name], firsts)
        self._finished += joined.tobytes()


class Objects:
    """A slide's objects, largest first. Specks can be many, so each is made only as it is read."""

    def __init__(self, spans: Spans, classes: int) -> None:
        self._spans, self._outlines = spans, trace(spans)
        owners, count = self._outlines.of_span, len(self._outlines)
        lengths = (spans["stop"] - spans["start"]).astype(np.float64)
        pixels = np.bincount(owners * classes + spans["value"], lengths, count * classes)
        self._pixels = pixels.astype(np.int64).reshape(count, classes)
        self._stages, self._areas = self._pixels.argmax(axis=1), self._pixels.sum(axis=1)
        self._order = np.argsort(-self._areas, kind="stable")
        totals = [
            np.bincount(owners, lengths * (spans["start"] + lengths / 2), count),
            np.bincount(owners, lengths * (spans["row"] + 0.5), count),
            *(np.bincount(owners, spans[name], count) for name in SUMS),
        ]
        self._means = np.column_stack(totals) / self._areas[:, None]
        self._minorities: dict[int, dict[int, list[Polygon]]] = defaultdict(dict)
        is_minor = spans["value"] != self._stages[owners]
        for value in range(1, classes):
            chosen = np.flatnonzero(is_minor & (spans["value"] == value))
            parts = trace(spans.take(chosen))
            hosts = np.empty(len(parts), np.int32)
            hosts[parts.of_span] = owners[chosen]
            for part, host in enumerate(hosts.tolist()):
                self._minorities[host].setdefault(value, []).append(parts[part])

    def __iter__(self) -> Iterator[PredictedObject]:
        for number in self._order.tolist():
            x, y, confidence, agreement = self._means[number].tolist()
            stage, pixels = int(self._stages[number]), self._pixels[number].tolist()
            outline, parts = self._outlines[number], self._minorities.get(number, {})
            yield PredictedObject(stage, pixels, [x, y], confidence, agreement, outline, parts)

    def count(self, least_pixels: float) -> int:
        return int(np.count_nonzero(self._areas >= least_pixels))

    def painted(self, count: int, shape: tuple[int, int], scale: float) -> Mask:
        """The stages of the `count` largest, `scale` times as large. None shrinks to nothing."""
        height, width = shape
        stages = np.zeros(len(self._order), np.int16)
        stages[self._order[:count]] = self._stages[self._order[:count]]

        def reached(edges: NDArray[np.int32], limit: int) -> NDArray[np.int32]:
            """The first pixel of the picture whose centre is not before each edge."""
            return np.ceil(edges * scale - 0.5).astype(np.int32).clip(max=limit)

        rows = ((np.arange(height) + 0.5) / scale).astype(np.int32)
        bounds = np.searchsorted(self._spans["row"], [rows, rows + 1])
        counts = bounds[1] - bounds[0]
        ys = np.arange(height).repeat(counts)
        shown = np.arange(len(ys)) + (bounds[1] - counts.cumsum())[ys]
        spans, values = self._spans.take(shown), stages[self._outlines.of_span[shown]]
        steps = np.zeros((height, width + 1), np.int16)
        np.add.at(steps, (ys, reached(spans["start"], width)), values)
        np.subtract.at(steps, (ys, reached(spans["stop"], width)), values)
        picture = steps[:, :-1].cumsum(axis=1, dtype=np.int16).astype(np.uint8)
        for number in np.setdiff1d(self._order[:count], self._outlines.of_span[shown]).tolist():
            x, y = (self._means[number, :2] * scale).astype(int)
            picture[min(y, height - 1), min(x, width - 1)] = stages[number]
        return picture
