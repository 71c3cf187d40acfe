"""Predicted objects as GeoJSON for QuPath. Outlines can have millions of corners, so the text is
written piece by piece, and each coordinate is formatted once."""

import json
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ImageColor

from benchmark.labels.qupath import MINORITY_PART, SPECK
from benchmark.palette import class_colours
from benchmark.prediction.objects import SlideObjects
from benchmark.prediction.outlines import PredictedObject
from benchmark.prediction.tracing import Polygon, Ring
from benchmark.storage import atomic_write

CORNERS_AT_ONCE = 1 << 16


def write_geojson(results: SlideObjects, path: Path) -> None:
    """One annotation an object. Its minority stages, and specks, are detections, which QuPath
    does not count as annotations."""
    with atomic_write(path) as draft, draft.open("wb") as file:
        file.write(b'{"type":"FeatureCollection","features":[')
        if results.found.count(0):
            file.writelines(_Features(results))
        file.write(b"]}")


class _Features:
    def __init__(self, results: SlideObjects) -> None:
        self._results, self._classes = results, results.slide.card.classes
        self._colours = {n: ImageColor.getrgb(c) for n, c in class_colours(self._classes).items()}
        self._detection = cache(lambda value, name: self._properties(value, "detection", name))
        frame = results.slide.index.frame

        def texts(axis: int, form: bytes) -> list[bytes]:
            """Of each half pixel, in level-0 pixels from the scan's bounds, as QuPath counts."""
            halves = np.arange(2 * frame[:2][axis] / results.downsample + 3)
            places = (halves * results.downsample / 2 - frame.scan_origin[axis]).round(3)
            return [form % place for place in places.tolist()]

        xs = texts(0, b"[%.10g,")
        self._texts, self._shift = np.array(xs + texts(1, b"%.10g],")), np.array([0, len(xs)])

    def __iter__(self) -> Iterator[bytes]:
        results = self._results
        for number, each in enumerate(results.objects, 1):
            yield b"," * (number > 1)
            about = {
                "measurements": results.measurements(each),
                "metadata": {"model": results.provenance},
            }
            name = f"Object {number}"
            yield from self._object(each, self._properties(each.stage, "annotation", name, **about))
        count = len(results.objects)
        for number, each in enumerate(islice(results.found, count, None), count):
            yield b"," * (number > 0)
            yield from self._object(each, self._detection(each.stage, SPECK))

    def _properties(self, value: int, kind: str, name: str, **others: Any) -> bytes:
        """A JSON object without its closing brace."""
        classification = {
            "name": self._classes[value],
            "color": self._colours[self._classes[value]],
        }
        properties = {"objectType": kind, "name": name, "classification": classification, **others}
        return json.dumps(properties, allow_nan=False, separators=(",", ":")).encode()[:-1]

    def _object(self, found: PredictedObject, properties: bytes) -> Iterator[bytes]:
        yield from self._opening([found.outline], properties)
        yield b',"childObjects":['
        for number, (value, parts) in enumerate(found.minorities.items()):
            yield b"," * (number > 0)
            yield from self._opening(parts, self._detection(value, MINORITY_PART))
            yield b"}}"
        yield b"]}}"

    def _opening(self, polygons: Sequence[Polygon], properties: bytes) -> Iterator[bytes]:
        """A feature, up to where further properties may follow."""
        is_multiple = len(polygons) > 1
        yield b'{"type":"Feature","geometry":{"type":'
        yield b'"MultiPolygon","coordinates":[' if is_multiple else b'"Polygon","coordinates":'
        for number, polygon in enumerate(polygons):
            yield b",[" if number else b"["
            for hole, ring in enumerate(polygon):
                yield b",[" if hole else b"["
                yield from self._ring(ring)
            yield b"]"
        yield b"]" * is_multiple + b'},"properties":' + properties

    def _ring(self, ring: Ring) -> Iterator[bytes]:
        closing = b""
        for first in range(0, len(ring), CORNERS_AT_ONCE):
            padded = self._texts.take(ring[first : first + CORNERS_AT_ONCE] + self._shift)
            yield (text := padded.tobytes().translate(None, b"\0"))
            closing = closing or text[: text.index(b"]") + 1]
        yield closing + b"]"
