"""One page for all the slides of a folder. It loads a slide's view, a script, only to show it:
a page that is opened as a file may load scripts, but may not fetch data."""

import base64
import io
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import shapely
from jinja2 import ChoiceLoader, Environment, PackageLoader
from PIL import Image

from benchmark.console import say
from benchmark.palette import class_colours
from benchmark.prediction.method import Method
from benchmark.prediction.objects import SlideObjects
from benchmark.prediction.overlay import Overview
from benchmark.prediction.tracing import Ring
from benchmark.slides.pyramid import Box
from benchmark.slides.slide import Slide
from benchmark.storage import atomic_write_text, digest

PAGE = "index.html"
MAX_CORNERS = 200_000
"""With many more, zooming stutters."""
MIN_CORNERS = 8
MAX_CLOSE_UPS, CLOSE_UP_SIDE = 24, 640
CLOSE_UP_FIELD, MIN_FIELD = 1.5, 256
"""A close-up is this many times as wide as its object, and at least this many mask pixels."""


def view_file(slide: str) -> str:
    return f"index_files/{slide}.js"


def write_page(
    folder: Path, method: Method, rows: Sequence[Mapping[str, Any]], failures: Mapping[str, str]
) -> Path | None:
    """Its last line is a checksum. A page whose own does not fit is someone's work, and is kept."""
    if (path := folder / PAGE).exists():
        text, opening, ending = path.read_bytes().rpartition(b"<!--")
        if opening + ending != _checksum(text).encode():
            say(f"Note: {path} is not as `predict` wrote it, and is kept.", "yellow")
            return None
    loaders = [PackageLoader(f"benchmark.{package}") for package in ("prediction", "reporting")]
    templates = Environment(loader=ChoiceLoader(loaders), autoescape=True, trim_blocks=True)
    page = templates.get_template("slides.html").render(
        title="Predictions",
        method=method,
        colours=class_colours(method.first.cohort.classes),
        rows=rows,
        failures=failures,
        view_of=lambda slide: quote(view_file(slide)),
    )
    atomic_write_text(path, page + _checksum(page.encode()))
    return path


def _checksum(content: bytes) -> str:
    return f"<!-- {digest(content)} -->\n"


def write_view(results: SlideObjects, overview: Overview, slide: Slide, path: Path) -> None:
    """All lengths in it are in half pixels of the mask, as the outlines are."""
    unit = results.downsample / 2
    whole = Box(0, 0, *overview.picture.size).scaled(overview.reduction)
    pictures = [(whole, overview.picture), *_close_ups(results, overview, slide)]
    strides = _strides([sum(map(len, each.outline)) for each in results.objects])
    rings = shapely.get_rings(shapely.get_parts(results.region.shape)) if results.region else []
    view = {
        "slide": results.slide.entry.id,
        "size": [slide.width / unit, slide.height / unit],
        "um": unit * results.slide.index.mpp,
        "pictures": [[*box.scaled(1 / unit), _url(picture)] for box, picture in pictures],
        "region": _path((shapely.get_coordinates(each) / unit).round(1) for each in rings),
        "isSimplified": max(strides, default=1) > 1,
        "objects": [
            {
                "stage": each.stage,
                "area": sum(each.pixels) * results.slide.pixel_um2,
                "confidence": round(each.confidence, 4),
                "agreement": round(each.agreement, 4) if results.is_ensemble else None,
                "path": _path(_thinned(each.outline, stride)),
            }
            for each, stride in zip(results.objects, strides, strict=True)
        ],
    }
    atomic_write_text(path, f"showSlide({json.dumps(view, separators=(',', ':'))});\n")


def _close_ups(
    results: SlideObjects, overview: Overview, slide: Slide
) -> Iterator[tuple[Box, Image.Image]]:
    """Sharper pictures around the largest objects, coarsest first."""
    for each in results.objects[:MAX_CLOSE_UPS]:
        low, high = each.outline[0].min(axis=0) / 2, each.outline[0].max(axis=0) / 2
        half = max(CLOSE_UP_FIELD * (high - low).max(), MIN_FIELD) / 2
        field = np.concatenate([(low + high) / 2 - half, (low + high) / 2 + half])
        box = Box(*(field * results.downsample).clip(0, (slide.width, slide.height) * 2).tolist())
        reduction = results.downsample * max(2 * half / CLOSE_UP_SIDE, 1)
        if reduction < overview.reduction / 1.5:
            sides = box.right - box.left, box.bottom - box.top
            yield box, Image.fromarray(slide.read(box, *(math.ceil(n / reduction) for n in sides)))


def _strides(corners: Sequence[int]) -> list[int]:
    """One in how many corners each object keeps. Those with the fewest keep theirs."""
    strides, room = [1] * len(corners), MAX_CORNERS
    for done, number in enumerate(np.argsort(corners).tolist()):
        share = max(room // (len(corners) - done), MIN_CORNERS)
        strides[number] = math.ceil(corners[number] / share)
        room -= min(corners[number], share)
    return strides


def _thinned(rings: Sequence[Ring], stride: int) -> Iterator[Ring]:
    """Every so many corners, and the ends of long sides. Small holes go."""
    for hole, ring in enumerate(rings):
        if stride == 1:
            yield ring
        elif not hole or len(ring) > 2 * stride:
            is_long = np.abs(ring - np.roll(ring, 1, axis=0)).max(axis=1) > 8 * stride
            kept = is_long | np.roll(is_long, -1)
            kept[:: min(stride, max(len(ring) // 3, 1))] = True
            yield ring[kept]


def _path(rings: Iterable[Any]) -> str:
    """As SVG's path data."""
    return "".join(f"M{' '.join(map(str, ring.ravel().tolist()))}z" for ring in rings)


def _url(picture: Image.Image) -> str:
    picture.save(content := io.BytesIO(), "jpeg", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
