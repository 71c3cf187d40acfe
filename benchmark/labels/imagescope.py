"""Aperio ImageScope's XML. The class is the layer's name or, if it has none, its colour."""

from xml.etree.ElementTree import Element

import shapely
from shapely.geometry.base import BaseGeometry

from benchmark.labels.shapes import Drawing, ellipse, enclosed, number

POLYGON, RECTANGLE, ELLIPSE = "0", "1", "2"


def read_imagescope(root: Element) -> Drawing:
    drawing = Drawing()
    for layer in root.iter("Annotation"):
        areas: list[BaseGeometry] = []
        holes: list[BaseGeometry] = []
        for region in layer.iter("Region"):
            if region.get("Type", POLYGON) not in (POLYGON, RECTANGLE, ELLIPSE):
                drawing.not_drawn["lines"] += 1
            else:
                (holes if region.get("NegativeROA") == "1" else areas).append(_geometry(region))
        tree = shapely.STRtree(holes)
        for area in areas:
            # A hole larger than the area surrounds it: the area is an island in that hole.
            cuts = [holes[i] for i in tree.query(area) if holes[i].area < area.area]
            kept = area.difference(shapely.union_all(cuts)) if cuts else area
            drawing.add(kept, layer.get("Name"), _colour(layer))
    return drawing


def _geometry(region: Element) -> BaseGeometry:
    vertices = [(number(v.get("X")), number(v.get("Y"))) for v in region.iter("Vertex")]
    if len(vertices) == 2 and region.get("Type") == ELLIPSE:
        return ellipse(vertices)
    if len(vertices) == 2 and region.get("Type") == RECTANGLE:
        (x0, y0), (x1, y1) = vertices
        vertices = [(x0, y0), (x1, y0), (x1, y1), (x0, y1)]
    return enclosed(vertices)


def _colour(layer: Element) -> str | None:
    """`LineColor` is a Windows colour, with red in the lowest byte."""
    value = layer.get("LineColor")
    return "#" + (int(value) & 0xFFFFFF).to_bytes(3, "little").hex() if value else None
