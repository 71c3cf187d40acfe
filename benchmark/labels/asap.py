"""ASAP's XML, as CAMELYON16 uses it. The class is the annotation's group, or else its name."""

import re
from xml.etree.ElementTree import Element

from benchmark.labels.shapes import Drawing, enclosed, is_closed, number, texts

AREAS = ("polygon", "spline", "rectangle")
MARKS = {"dot": "points", "pointset": "points", "measurement": "lines"}
GIVEN_BY_ASAP = re.compile(r"(Annotation |_)\d+")


def read_asap(root: Element) -> Drawing:
    drawing = Drawing()
    for annotation in root.iter("Annotation"):
        kind = annotation.get("Type", "").lower()
        if kind not in (*AREAS, *MARKS):
            raise ValueError(f"an annotation has the unknown type {annotation.get('Type')!r}")
        ordered = sorted(annotation.iter("Coordinate"), key=lambda v: int(v.get("Order", 0)))
        if not ordered and any(each.get("X") for each in annotation.iter()):
            raise ValueError("an annotation's vertices are not ASAP's")
        vertices = [(number(v.get("X")), number(v.get("Y"))) for v in ordered]
        group, name = annotation.get("PartOfGroup"), annotation.get("Name", "")
        if kind in MARKS and not is_closed(vertices):
            drawing.not_drawn[MARKS[kind]] += 1
        elif group and group != "None":
            drawing.add(enclosed(vertices), group)
        else:
            own = () if GIVEN_BY_ASAP.fullmatch(name) else texts([name])
            drawing.add(enclosed(vertices), None, texts=own)
    return drawing
