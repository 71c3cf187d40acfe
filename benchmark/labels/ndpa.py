"""Hamamatsu NDP.view's XML, in nanometres from the centre of the glass. The class is the title."""

from xml.etree.ElementTree import Element

import numpy as np

from benchmark.labels.shapes import Drawing, Frame, ellipse, enclosed, is_closed, number

MARKS = {"pin": "points", "pointer": "lines", "linearmeasure": "lines"}


def read_ndpa(root: Element, frame: Frame | None) -> Drawing:
    if frame is None or frame.mpp is None or frame.glass_centre is None:
        raise ValueError("NDPA outlines can be placed only with their own NDPI slide")
    centre, nanometres = np.array(frame.glass_centre), 1000 * frame.mpp

    def place(point: Element) -> tuple[float, float]:
        x, y = number(point.findtext("x")), number(point.findtext("y"))
        return centre[0] + x / nanometres, centre[1] + y / nanometres

    drawing = Drawing()
    for view in root.iter("ndpviewstate"):
        for annotation in view.findall("annotation"):
            kind = annotation.get("type", "")
            points = [place(point) for point in annotation.iter("point")]
            if kind == "circle":
                radius = number(annotation.findtext("radius")) / nanometres
                outline = ellipse(np.add(place(annotation), [[-radius], [radius]]))
            elif kind == "freehand" and (annotation.findtext("closed") != "0" or is_closed(points)):
                outline = enclosed(points)
            elif kind == "freehand" or kind in MARKS:
                drawing.not_drawn[MARKS.get(kind, "lines")] += 1
                continue
            else:
                raise ValueError(f"an annotation has the unknown type {kind!r}")
            drawing.add(outline, view.findtext("title"), annotation.get("color"))
    return drawing
