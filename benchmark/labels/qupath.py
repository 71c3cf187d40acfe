"""QuPath's GeoJSON, of every generation. Its coordinates start at the scan's bounds."""

from collections.abc import Iterator
from typing import Any

import shapely
from shapely import affinity
from shapely.geometry.base import BaseGeometry

from benchmark.labels.shapes import Drawing, Frame, Shape, enclosed, is_closed, texts

MARKS = {
    "Point": "points",
    "MultiPoint": "points",
    "LineString": "lines",
    "MultiLineString": "lines",
}
ANNOTATIONS = ("annotation", "PathAnnotationObject")
CELLS = ("cell", "PathCellObject")
NAME_KEYS = ("name", "label", "class", "class_name", "className", "category")
"""Where QuPath, or another program, may say what a shape without a classification is."""
PREDICTED = MINORITY_PART, SPECK = "Predicted minority stage", "Predicted speck"
"""The names of the detections that `predict` writes, which are drawn like annotations."""


def read_qupath(document: Any, frame: Frame | None, detections: bool = False) -> Drawing:
    drawing = Drawing()
    origin = frame.scan_origin if frame else (0.0, 0.0)
    for feature in _features(document):
        properties = feature.get("properties") or {}
        kind = _object_type(feature, properties)
        is_drawn = kind in ANNOTATIONS or properties.get("name") in PREDICTED
        if not (is_drawn or detections):
            drawing.not_drawn["detections"] += 1
        elif parts := list(_polygons(feature["geometry"], drawing)):
            whole = parts[0] if len(parts) == 1 else shapely.union_all(parts)
            placed, name = affinity.translate(whole, *origin), _class_name(properties)
            own = () if name else texts(map(properties.get, NAME_KEYS))
            if is_drawn:
                drawing.add(placed, name, texts=own)
            elif placed.area > 0:
                found = drawing.cells if kind in CELLS else drawing.detections
                found.append(Shape(placed, name, texts=own))
    return drawing


def _features(document: Any) -> list[Any]:
    if isinstance(document, list):
        return [feature for item in document for feature in _features(item)]
    if not isinstance(document, dict) or "type" not in document:
        raise ValueError("it is not GeoJSON: expected a feature, or a list or collection of them")
    if document["type"] == "FeatureCollection":
        return _features(document["features"])
    if document["type"] != "Feature":
        return [{"geometry": document, "properties": document.get("properties")}]
    properties = document.get("properties") or {}
    children = _features(properties.get("childObjects", properties.get("children", [])))
    return [document, *children]


def _object_type(feature: Any, properties: Any) -> Any:
    """QuPath 0.2 put the type in `id`, 0.3 in `object_type`, and later ones in `objectType`."""
    identifier = str(feature.get("id"))
    legacy = identifier if identifier.startswith("Path") and identifier.endswith("Object") else None
    return properties.get("objectType") or properties.get("object_type") or legacy or "annotation"


def _class_name(properties: Any) -> str | None:
    classification = properties.get("classification")
    if isinstance(classification, dict):
        classification = classification.get("name") or classification.get("names")
    if isinstance(classification, list):
        return ": ".join(map(str, classification))
    return None if classification is None else str(classification)


def _polygons(geometry: Any, drawing: Drawing) -> Iterator[BaseGeometry]:
    kind = geometry["type"] if geometry else None
    if kind is None:
        drawing.not_drawn["outlines without area"] += 1
    elif kind == "LineString" and is_closed(geometry["coordinates"]):
        yield enclosed(geometry["coordinates"])
    elif kind == "MultiLineString" and any(map(is_closed, geometry["coordinates"])):
        raise ValueError("it has closed outlines in a MultiLineString. Export them as polygons")
    elif kind in MARKS:
        drawing.not_drawn[MARKS[kind]] += 1
    elif kind == "GeometryCollection":
        for part in geometry["geometries"]:
            yield from _polygons(part, drawing)
    elif kind in ("Polygon", "MultiPolygon"):
        for rings in [geometry["coordinates"]] if kind == "Polygon" else geometry["coordinates"]:
            shell, *holes = [enclosed(ring) for ring in rings or [[]]]
            yield shell.difference(shapely.union_all(holes)) if holes else shell
    else:
        raise ValueError(f"a geometry has the unknown type {kind!r}")
