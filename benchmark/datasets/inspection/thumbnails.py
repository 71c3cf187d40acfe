"""A small picture of a slide with what the loader made of it: tissue, grid and labels."""

from contextlib import closing
from pathlib import Path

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


def write_thumbnail(folder: Path, slide: IndexedSlide) -> str:
    """Write the thumbnail, and return its file name, which changes with its content."""
    path = folder / f"{slide.index.key}.jpg"
    if not path.exists():
        with slide.watch_slide(), slide.watch_labels():
            picture = _draw(slide)
        with atomic_write(path) as draft:
            picture.save(draft, quality=88)
    return path.name


def _draw(indexed: IndexedSlide) -> Image.Image:
    downsample = max(indexed.index.frame[:2]) / LONG_SIDE
    with Slide(indexed.entry.path) as slide:
        picture = Image.fromarray(slide.thumbnail(downsample)).convert("RGBA")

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
    return Image.fromarray(painted(pixels, mask, indexed.card.classes, LABEL_OPACITY))
