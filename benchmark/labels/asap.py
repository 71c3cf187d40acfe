"""ASAP's XML, as CAMELYON16 uses it. The class is the annotation's group."""

from xml.etree.ElementTree import Element

from benchmark.labels.shapes import Drawing, enclosed, number

AREAS = ("polygon", "spline", "rectangle")
MARKS = {"dot": "points", "pointset": "points", "measurement": "lines"}


def read_asap(root: Element) -> Drawing:
    drawing = Drawing()
    for annotation in root.iter("Annotation"):
        kind = annotation.get("Type", "").lower()
        if kind in MARKS:
            drawing.not_drawn[MARKS[kind]] += 1
            continue
        if kind not in AREAS:
            raise ValueError(f"an annotation has the unknown type {annotation.get('Type')!r}")
        vertices = sorted(annotation.iter("Coordinate"), key=lambda v: int(v.get("Order", 0)))
        outline = enclosed([(number(v.get("X")), number(v.get("Y"))) for v in vertices])
        group = annotation.get("PartOfGroup")
        drawing.add(outline, None if group == "None" else group)
    return drawing
