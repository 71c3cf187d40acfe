"""What the program sees in one slide or label file."""

from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path
from typing import Any

import shapely
from PIL import Image

from benchmark.datasets.card import Card, built_in_card, find_card
from benchmark.datasets.survey import frame_of
from benchmark.errors import UserError, reading
from benchmark.labels.files import OUTLINE_SUFFIXES, LabelFile
from benchmark.labels.images import LabelImage
from benchmark.labels.legend import MARKER, UNCLASSIFIED, Legend
from benchmark.labels.outlines import Outlines
from benchmark.labels.shapes import Frame
from benchmark.slides.slide import Slide
from benchmark.slides.tiff import TiffPyramid


def inspect_file(path: Path, dataset: str | None, slide: Path | None) -> dict[str, Any]:
    if not path.is_file():
        raise UserError(f"{path} is not a file.")
    card = _card(dataset) if dataset else None
    if path.suffix.lower() in OUTLINE_SUFFIXES:
        # NDP.view saves X.ndpi.ndpa beside X.ndpi, without which it cannot be placed.
        slide = slide or (
            path.with_suffix("") if path.name.lower().endswith(".ndpi.ndpa") else None
        )
        return _outlines(LabelFile(path), card, _frame(slide))
    if slide or _has_one_channel(path):
        with closing(
            LabelImage(path, card.legend() if card else _numbers(), _frame(slide))
        ) as image:
            return {"areas": {name: area for name, area in image.areas().items() if area or card}}
    with Slide(path) as opened:
        return {
            "width": opened.width,
            "height": opened.height,
            "mpp": opened.mpp,
            "downsamples": [round(level.downsample, 4) for level in opened.pyramid.levels],
            "scan_origin": list(opened.pyramid.scan_origin),
        }


def _card(dataset: str) -> Card:
    is_own = "=" in dataset or Path(dataset).is_file() or (Path(dataset) / "dataset.toml").is_file()
    return find_card(dataset) if is_own else built_in_card(dataset)


def _frame(path: Path | None) -> Frame | None:
    if path is None:
        return None
    with Slide(path) as slide:
        return frame_of(slide, slide.mpp)


def _has_one_channel(path: Path) -> bool:
    with reading(path, "a slide or a label image"):
        if path.suffix.lower() == ".png":
            with Image.open(path) as image:
                return len(image.getbands()) == 1
        if path.suffix.lower() in (".tif", ".tiff"):
            with closing(TiffPyramid(path)) as tiff:
                return bool(tiff.first.samplesperpixel == 1)
    return False


def _numbers() -> Legend:
    """Small values stand for themselves, and so does 255, which many programs use for 1."""
    return Legend([*map(str, range(MARKER - 1)), "255"], {})


def _outlines(file: LabelFile, card: Card | None, frame: Frame | None) -> dict[str, Any]:
    drawing = file.drawing(frame)
    names = [shape.name or shape.colour or UNCLASSIFIED for shape in drawing.shapes]
    if card:
        outlines = Outlines(drawing, card.legend(), file, promote=card.promotion())
        areas, not_drawn = outlines.areas(), outlines.not_drawn
    else:
        # Without a card, nothing says that one name cuts out of another: each is measured alone.
        shapes: dict[str, list[Any]] = defaultdict(list)
        for name, shape in zip(names, drawing.shapes, strict=True):
            shapes[name].append(shape.geometry)
        areas = {name: shapely.union_all(parts).area for name, parts in shapes.items()}
        not_drawn = drawing.not_drawn
    return {"areas": areas, "shapes": dict(Counter(names)), "not_drawn": dict(not_drawn)}
