"""A small picture of a slide with what the loader made of it: tissue, grid and labels."""

import math
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.datasets.indexing.measuring import open_labels
from benchmark.palette import painted
from benchmark.slides.slide import Slide
from benchmark.storage import atomic_write

LONG_SIDE = 900
LABEL_OPACITY = 0.55
GRID_LINE, NO_TISSUE = (0, 0, 0, 70), (176, 190, 200, 150)


class Thumbnail(NamedTuple):
    labelled: str
    """The name of the picture with the grid and labels. It changes with its content."""
    plain: str
    """The name of the picture of the slide alone."""
    aspect: float
    """Its width over its height."""
    bar_share: float
    """The scale bar's length, as a share of the width."""
    bar_text: str


def write_thumbnail(folder: Path, slide: IndexedSlide) -> Thumbnail:
    """Write the slide's two pictures, unless they are there."""
    paths = [folder / f"{slide.index.key}{ending}.jpg" for ending in ("", "-plain")]
    if not all(path.exists() for path in paths):
        with slide.watch_slide(), slide.watch_labels():
            pictures = _draw(slide)
        for path, picture in zip(paths, pictures, strict=True):
            with atomic_write(path) as draft:
                picture.save(draft, quality=88)
    width, height = slide.index.frame[:2]
    microns = width * slide.index.mpp
    power = 10 ** math.floor(math.log10(microns / 3))
    bar = power * next((step for step in (5, 2) if step * power <= microns / 3), 1)
    text = f"{bar / 1000:g} mm" if bar >= 1000 else f"{bar:g} µm"
    return Thumbnail(paths[0].name, paths[1].name, width / height, bar / microns, text)


def _draw(indexed: IndexedSlide) -> tuple[Image.Image, Image.Image]:
    """The slide with its grid and labels, and without."""
    downsample = max(indexed.index.frame[:2]) / LONG_SIDE
    with Slide(indexed.entry.path) as slide:
        plain = Image.fromarray(slide.thumbnail(downsample))
    picture = plain.convert("RGBA")

    grid, _ = indexed.layout()
    overlay = Image.new("RGBA", picture.size, NO_TISSUE)
    pen = ImageDraw.Draw(overlay)
    line = GRID_LINE if grid.step / downsample > 4 else None
    for box in (grid.boxes() / downsample).round().tolist():
        pen.rectangle(box, fill=(0, 0, 0, 0), outline=line)
    for box in indexed.index.damage:
        pen.rectangle(box.scaled(1 / downsample), outline="red", width=2)

    xs, ys = ((np.arange(side) + 0.5) * downsample for side in picture.size)
    # In bands, since a label image without a pyramid is read at full size.
    bands = np.array_split(ys, min(len(ys), max(int(len(ys) * downsample / 512), 1)))
    with closing(open_labels(indexed.card, indexed.entry, indexed.index.frame)) as labels:
        mask = np.concatenate([labels.sample(xs, band) for band in bands])
    picture.alpha_composite(overlay)
    pixels = np.asarray(picture.convert("RGB"))
    return Image.fromarray(painted(pixels, mask, indexed.card.classes, LABEL_OPACITY)), plain
