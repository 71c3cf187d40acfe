"""A small picture of a slide with what the loader made of it: tissue, grid and labels."""

from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from benchmark.datasets.survey import SurveyedSlide, open_labels
from benchmark.palette import painted
from benchmark.slides.slide import Slide
from benchmark.storage import publishing

LONG_SIDE = 900
LABEL_OPACITY = 0.55
GRID_LINE, NO_TISSUE = (0, 0, 0, 70), (176, 190, 200, 150)


def write_thumbnail(folder: Path, slide: SurveyedSlide) -> str:
    """Returns the file's name, which changes with anything that the picture shows."""
    path = folder / f"{slide.survey.key}.jpg"
    if not path.exists():
        with slide.watch_slide(), slide.watch_labels():
            picture = _draw(slide)
        with publishing(path) as draft:
            picture.save(draft, quality=88)
    return path.name


def _draw(surveyed: SurveyedSlide) -> Image.Image:
    downsample = max(surveyed.survey.frame[:2]) / LONG_SIDE
    with Slide(surveyed.entry.path) as slide:
        picture = Image.fromarray(slide.thumbnail(downsample)).convert("RGBA")

    grid, _ = surveyed.layout()
    veil = Image.new("RGBA", picture.size, NO_TISSUE)
    pen = ImageDraw.Draw(veil)
    line = GRID_LINE if grid.step / downsample > 4 else None
    for box in (grid.boxes() / downsample).round().tolist():
        pen.rectangle(box, fill=(0, 0, 0, 0), outline=line)
    for box in surveyed.survey.damage:
        pen.rectangle(box.scaled(1 / downsample), outline="red", width=2)

    xs, ys = ((np.arange(side) + 0.5) * downsample for side in picture.size)
    # In bands, since a label image without a pyramid is read at full size.
    bands = np.array_split(ys, min(len(ys), max(int(len(ys) * downsample / 512), 1)))
    with closing(open_labels(surveyed.card, surveyed.entry, surveyed.survey.frame)) as labels:
        mask = np.concatenate([labels.sample(xs, band) for band in bands])
    picture.alpha_composite(veil)
    pixels = np.asarray(picture.convert("RGB"))
    return Image.fromarray(painted(pixels, mask, surveyed.card.classes, LABEL_OPACITY))
