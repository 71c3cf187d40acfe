"""What every outline format is read into: named, valid geometry in level-0 pixels."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray
from shapely.geometry.base import BaseGeometry

from benchmark.labels.class_map import UNCLASSIFIED

MAX_COORDINATE = 1e9
MAX_TANGLE = 300
"""The longest self-crossing outline, in diagonals of its box. Crossings grow with its square."""


class Frame(NamedTuple):
    """What a label format may need to know of its slide. See `Pyramid` for the two origins."""

    width: int
    height: int
    mpp: float | None
    scan_origin: tuple[float, float] = (0.0, 0.0)
    glass_centre: tuple[float, float] | None = None


class Shape(NamedTuple):
    geometry: BaseGeometry
    name: str | None
    colour: str | None = None
    """As #rrggbb. It stands for the name where there is none."""
    texts: tuple[str, ...] = ()
    """What else is written on it: a class, or only a remark."""
    layer_texts: tuple[str, ...] = ()

    @property
    def all_texts(self) -> tuple[str, ...]:
        return self.texts + self.layer_texts

    @property
    def label(self) -> str:
        """What to call it where no card gives its class. "Layer 1" is HALO's name for any layer."""
        if self.texts and re.fullmatch(r"(Layer \d+)?", self.name or ""):
            return self.texts[0]
        return self.name or self.colour or UNCLASSIFIED


@dataclass
class Drawing:
    shapes: list[Shape] = field(default_factory=list)
    not_drawn: Counter[str] = field(default_factory=Counter)
    """How many objects of each kind enclose no area or are not annotations."""
    detections: list[Shape] = field(default_factory=list)
    cells: list[Shape] = field(default_factory=list)
    """QuPath's detections and cells, which are read only from predictions."""
    canvas: BaseGeometry | None = None
    """The whole slide, if its size is known."""

    def add(
        self,
        geometry: BaseGeometry,
        name: str | None,
        colour: str | None = None,
        texts: tuple[str, ...] = (),
        layer_texts: tuple[str, ...] = (),
    ) -> None:
        if geometry.area > 0:
            name = (name or "").strip() or None
            self.shapes.append(Shape(geometry, name, colour, texts, layer_texts))
        else:
            self.not_drawn["outlines without area"] += 1


def texts(found: Iterable[object]) -> tuple[str, ...]:
    return tuple(filter(None, (str(each).strip() for each in found if isinstance(each, str | int))))


def is_closed(vertices: Sequence[Any]) -> bool:
    """A line that ends where it began is an outline, whatever its file calls it."""
    return len(vertices) > 3 and vertices[0] == vertices[-1]


def enclosed(vertices: ArrayLike) -> BaseGeometry:
    """The area within a closed outline, by nonzero winding if it crosses itself."""
    ring = np.asarray(vertices, float)
    if len(ring) < 3:
        return shapely.Polygon()
    if ring.ndim != 2 or ring.shape[1] < 2 or not (np.abs(ring) < MAX_COORDINATE).all():
        raise ValueError("a vertex is not a pair of finite pixel coordinates")
    ring = np.vstack([ring, ring[:1]])[:, :2]
    outline = shapely.LineString(ring)
    if (polygon := shapely.Polygon(ring)).is_valid:
        return polygon
    if outline.length > MAX_TANGLE * np.hypot(*np.ptp(ring, axis=0)):
        raise ValueError(f"an outline crosses itself and is over {MAX_TANGLE} times its own width")
    faces = shapely.get_parts(shapely.polygonize([shapely.node(outline)]))
    inside = shapely.get_coordinates(shapely.point_on_surface(faces))
    kept = [face for face, point in zip(faces, inside, strict=True) if _winding(ring, *point)]
    return shapely.union_all(kept)


def ellipse(corners: ArrayLike) -> BaseGeometry:
    """The upright ellipse in the box with these two opposite corners."""
    first, second = np.asarray(corners, float)
    angles = np.linspace(0, 2 * np.pi, 360, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return enclosed((first + second) / 2 + circle * np.abs(second - first) / 2)


def number(text: str | None) -> float:
    """A coordinate, with a decimal point or a decimal comma."""
    if text is None:
        raise ValueError("a coordinate is missing")
    return float(text.replace(",", "."))


def _winding(ring: NDArray[np.float64], x: float, y: float) -> int:
    above = ring[:, 1] > y
    crossing = np.flatnonzero(above[:-1] != above[1:])
    (x0, y0), (x1, y1) = ring[crossing].T, ring[crossing + 1].T
    to_the_right = x0 + (y - y0) * (x1 - x0) / (y1 - y0) > x
    return int(np.sign(y1 - y0)[to_the_right].sum())
