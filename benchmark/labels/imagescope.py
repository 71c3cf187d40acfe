"""Aperio ImageScope's XML, and HALO's, which has other names for the same layers and regions."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

import shapely
from shapely.geometry.base import BaseGeometry

from benchmark.labels.shapes import Drawing, ellipse, enclosed, is_closed, number, texts

KINDS = {"0": "polygon", "1": "rectangle", "2": "ellipse"}
"""ImageScope numbers the kinds of area that HALO names."""
EMPTY_LAYER = {"Annotation", "Attributes", "Attribute", "Regions", "Plots"}
EMPTY_LAYER |= {"RegionAttributeHeaders", "AttributeHeader", "InputAnnotationId"}

Vertices = list[tuple[float, float]]


def read_imagescope(root: Element) -> Drawing:
    drawing = Drawing()
    for layer in root.iter("Annotation"):
        if layer.find(".//Region") is None and (
            foreign := {each.tag for each in layer.iter()} - EMPTY_LAYER
        ):
            raise ValueError(f"<{min(foreign)}> is not part of an ImageScope or HALO layer")
        outlines = list(_outlines(layer, drawing))
        holes = [outline for region, outline in outlines if _is_negative(region)]
        tree = shapely.STRtree(holes)
        surrounded = _surrounded(holes, [area for each, area in outlines if not _is_negative(each)])
        layer_texts = texts(
            each.get("Value") or each.get("Name")
            for each in layer.findall("Attributes/Attribute")
            if each.get("Value") or each.get("Name") != "Description"
        )
        for region, area in outlines:
            if _is_negative(region):
                continue
            cuts = [
                holes[i] for i in tree.query(area) if not _is_island(area, holes[i], surrounded[i])
            ]
            kept = area.difference(shapely.union_all(cuts)) if cuts else area
            values = (each.get("Value") for each in region.iter("Attribute"))
            own = texts([region.get("Text"), *values])
            drawing.add(kept, layer.get("Name"), _colour(layer), own, layer_texts)
    return drawing


def _surrounded(holes: list[BaseGeometry], areas: list[BaseGeometry]) -> list[bool]:
    """Whether each hole lies mostly in a larger area."""
    tree = shapely.STRtree(areas)
    return [
        any(areas[i].area > hole.area and _mostly_in(hole, areas[i]) for i in tree.query(hole))
        for hole in holes
    ]


def _is_island(area: BaseGeometry, hole: BaseGeometry, is_surrounded: bool) -> bool:
    """A larger negative region that only overlaps an area, on open tissue, still cuts it."""
    return hole.area >= area.area and (is_surrounded or hole.covers(area))


def _mostly_in(inner: BaseGeometry, outer: BaseGeometry) -> bool:
    return bool(inner.intersection(outer).area > inner.area / 2)


def _outlines(layer: Element, drawing: Drawing) -> Iterator[tuple[Element, BaseGeometry]]:
    strokes: dict[bool, list[tuple[Element, Vertices]]] = {False: [], True: []}
    for region in layer.iter("Region"):
        vertices = _vertices(region)
        if region.get("HasEndcaps") == "1" and _kind(region) == "polygon" and len(vertices) > 1:
            strokes[_is_negative(region)].append((region, vertices))
        elif (outline := _geometry(region, vertices)) is None:
            drawing.not_drawn["points" if len(vertices) == 1 else "lines"] += 1
        else:
            yield region, outline
    # HALO caps the ends of an open stroke, and several of them can make one outline.
    for alike in filter(None, strokes.values()):
        joined = shapely.line_merge(shapely.MultiLineString([vertices for _, vertices in alike]))
        for line in shapely.get_parts(joined):
            if line.is_closed:
                yield alike[0][0], enclosed(line.coords)
            else:
                drawing.not_drawn["lines"] += 1


def _vertices(region: Element) -> Vertices:
    found = [each for each in region.iter() if each.tag in ("Vertex", "V")]
    if not found and any(each.get("X") or each.get("x") for each in region.iter()):
        raise ValueError("a region's vertices are neither ImageScope's nor HALO's")
    return [(number(each.get("X")), number(each.get("Y"))) for each in found]


def _geometry(region: Element, vertices: Vertices) -> BaseGeometry | None:
    """None for a point or a line."""
    kind, stated = _kind(region), region.get("GeoShape", "").lower()
    if kind not in KINDS.values() and stated in KINDS.values():
        kind = stated
    if len(vertices) == 2 and kind == "ellipse":
        return ellipse(vertices)
    if len(vertices) == 2 and kind == "rectangle":
        (x0, y0), (x1, y1) = vertices
        vertices = [(x0, y0), (x1, y0), (x1, y1), (x0, y1)]
    if kind in KINDS.values() or is_closed(vertices):
        return enclosed(vertices)
    if len(vertices) < 3 or kind in ("ruler", "pin") or stated == "polyline":
        return None
    raise ValueError(
        f"a region of type {region.get('Type')!r} has {len(vertices)} vertices and is not closed, "
        "so it may be an area or a line. Draw it as a polygon, or delete it"
    )


def _kind(region: Element) -> str:
    kind = region.get("Type", "0")
    return KINDS.get(kind, kind.lower())


def _is_negative(region: Element) -> bool:
    return region.get("NegativeROA", "").lower() in ("1", "true")


def _colour(layer: Element) -> str | None:
    """`LineColor` is a Windows colour, with red in the lowest byte."""
    value = layer.get("LineColor")
    return "#" + (int(value) & 0xFFFFFF).to_bytes(3, "little").hex() if value else None
