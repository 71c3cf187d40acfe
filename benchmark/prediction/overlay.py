"""A slide's objects over a picture of it, with a legend and a scale bar."""

import textwrap
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from PIL import Image, ImageColor, ImageDraw, ImageFont

from benchmark.palette import class_colours
from benchmark.prediction.objects import SlideObjects
from benchmark.slides.slide import Slide
from benchmark.storage import atomic_write

MAX_SIDE, MIN_SIDE = 2000, 800
MIN_LEVEL_SIDE = 1200
"""A level this large is shown as it is, which spares reading one of up to 16 times its pixels."""
FILL_OPACITY = 90
LINE_HEIGHT = 22
REGION_COLOUR = "#111111"


class Overview(NamedTuple):
    picture: Image.Image
    reduction: float
    """Level-0 pixels to each of its own."""


def overview_of(slide: Slide) -> Overview:
    longest = max(slide.width, slide.height)
    level = slide.pyramid.levels[slide.pyramid.level_for(longest / MIN_LEVEL_SIDE)]
    reduction = longest / min(max(longest / level.downsample, MIN_SIDE), MAX_SIDE)
    return Overview(Image.fromarray(slide.thumbnail(reduction)), reduction)


def write_overlay(results: SlideObjects, overview: Overview, path: Path) -> None:
    picture, colours = overview.picture.copy(), class_colours(results.slide.card.classes)
    if results.objects:
        scale = results.downsample / overview.reduction
        stages = results.found.painted(len(results.objects), picture.size[::-1], scale)
        layer = Image.fromarray(stages)
        layer.putpalette([0, 0, 0, *(v for c in colours.values() for v in ImageColor.getrgb(c))])
        opacity = (stages > 0) * np.uint8(FILL_OPACITY)
        around = np.pad(stages, 2)
        for shifted in around[:-4, 2:-2], around[4:, 2:-2], around[2:-2, :-4], around[2:-2, 4:]:
            opacity[(shifted != stages) & (stages > 0)] = 255
        picture.paste(layer.convert("RGB"), mask=Image.fromarray(opacity))
    if results.region:
        for ring in shapely.get_rings(shapely.get_parts(results.region.shape)):
            points = (shapely.get_coordinates(ring) / overview.reduction).ravel().tolist()
            ImageDraw.Draw(picture).line(points, REGION_COLOUR, 2)
    page = _captioned(results, picture, overview.reduction * results.slide.index.mpp)
    with atomic_write(path) as draft:
        page.save(draft, quality=90)


def _captioned(results: SlideObjects, picture: Image.Image, mpp: float) -> Image.Image:
    bar_mm = 10.0 ** np.floor(np.log10(picture.width * mpp / 3000))
    lines: list[tuple[str | None, float, str]] = [("black", bar_mm * 1000 / mpp, f"{bar_mm:g} mm")]
    for name, own in class_colours(results.slide.card.classes).items():
        lines.append((own, 24, f"{name}: {results.summary[f'{name}_count']}"))
    if results.region:
        lines.append((REGION_COLOUR, 24, f"Region of interest: {results.region.name}"))
    width = max(picture.width, MIN_SIDE)
    words = textwrap.wrap(f"{results.slide.entry.id}: {results.provenance}", width // 9)
    lines += [(None, -8, each) for each in words]
    page = Image.new("RGB", (width, picture.height + LINE_HEIGHT * (len(lines) + 1)), "white")
    page.paste(picture)
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(16)
    for number, (colour, length, text) in enumerate(lines, 1):
        y = picture.height + LINE_HEIGHT * number
        if colour:
            pen.line((10, y, 10 + length, y), colour, 8)
        pen.text((18 + length, y), text, "black", font, "lm")
    return page
