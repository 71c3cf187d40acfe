"""What the program sees in one slide or label file."""

from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from benchmark.datasets.card import Card, built_in_card, find_card
from benchmark.datasets.indexing.measuring import frame_of
from benchmark.datasets.naming import Selection
from benchmark.errors import UserError, reading
from benchmark.labels.class_map import BACKGROUND, IGNORE
from benchmark.labels.files import (
    GZIP_START,
    IMAGE_SUFFIXES,
    MAX_BYTES,
    OUTLINE_SUFFIXES,
    ZIP_START,
    LabelFile,
    archive_members,
    first_character,
)
from benchmark.labels.images import LabelImage, stored_areas
from benchmark.labels.outlines import Outlines
from benchmark.labels.rasters import IMAGE_STARTS, file_start, is_grey
from benchmark.labels.shapes import Frame
from benchmark.slides.slide import SLIDE_SUFFIXES, Slide


def inspect_file(path: Path, dataset: str | None, slide: Path | None) -> dict[str, Any]:
    if not path.exists():
        raise UserError(f"{path} is not a file or a folder.")
    card = _card(dataset) if dataset else None
    name = path.name.lower()
    # Some scanners' slides are text or archives, so the suffix decides.
    if path.is_dir() or (name.endswith(SLIDE_SUFFIXES) and not name.endswith(IMAGE_SUFFIXES)):
        return _slide(path)
    with reading(path, "a slide or labels"):
        start = file_start(path)
        is_image = start.startswith(IMAGE_STARTS)
        if is_image and (slide or is_grey(path) or (card and _has_known_colours(path, card))):
            return _image(path, card, _frame(slide))
    if start.startswith(ZIP_START):
        return _archive(path, card, _frame(slide))
    is_text = start.startswith(GZIP_START) or first_character(start) in (b"{", b"[", b"<")
    if not is_image and (is_text or name.endswith(OUTLINE_SUFFIXES)):
        # NDP.view saves X.ndpi.ndpa beside X.ndpi, without which it cannot be placed.
        slide = slide or (path.with_suffix("") if name.endswith(".ndpi.ndpa") else None)
        return _outlines(LabelFile(path), card, _frame(slide))
    if slide:
        return _image(path, card, _frame(slide))
    if not (is_image or name.endswith(SLIDE_SUFFIXES) or start[128:132] == b"DICM"):
        raise UserError(f"{path} is not of any slide or label format that can be read.")
    return _slide(path)


def _slide(path: Path) -> dict[str, Any]:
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


def _has_known_colours(path: Path, card: Card) -> bool:
    """Whether an image in colour starts as a label image of this card would."""
    try:
        with closing(LabelImage(path, card.class_map(), None)) as image:
            image.sample(np.zeros(1), np.zeros(1))
    except UserError:
        return False
    return True


def _unlabelled(file: LabelFile, card: Card) -> int:
    return IGNORE if Selection(card.partial, card).holds(file.name) else BACKGROUND


def _image(path: Path, card: Card | None, frame: Frame | None) -> dict[str, Any]:
    if card is None or card.instance_masks:  # Objects' numbers are no classes.
        return {"areas": stored_areas(path, frame)}
    unlabelled = _unlabelled(LabelFile(path), card)
    with closing(LabelImage(path, card.class_map(), frame, unlabelled)) as image:
        return {"areas": image.areas()}


def _archive(path: Path, card: Card | None, frame: Frame | None) -> dict[str, Any]:
    """One label file is shown as if it were loose, and several by name."""
    files = [each for each in archive_members(path) if each.name.lower().endswith(OUTLINE_SUFFIXES)]
    if not files:
        raise UserError(f"{path} holds no outline file. Unpack any label images or slides in it.")
    if len(files) == 1:
        return _outlines(files[0], card, frame)
    size = 0
    for file in files:
        if (size := size + file.size()) > MAX_BYTES:
            raise UserError(
                f"{path} holds over {MAX_BYTES >> 20} MiB. Unpack it, and inspect one file."
            )
    return {
        f"{file.member}, {heading}": found
        for file in files
        for heading, found in _outlines(file, card, frame).items()
    }


def _outlines(file: LabelFile, card: Card | None, frame: Frame | None) -> dict[str, Any]:
    drawing = file.drawing(frame)
    names = [shape.label for shape in drawing.shapes]
    if card:
        outlines = Outlines(
            drawing, card.class_map(), file, _unlabelled(file, card), card.promotion()
        )
        areas, not_drawn = outlines.areas(), outlines.not_drawn
    else:
        # Without a card, nothing says that one name cuts out of another: each is measured alone.
        shapes: dict[str, list[Any]] = defaultdict(list)
        for name, shape in zip(names, drawing.shapes, strict=True):
            shapes[name].append(shape.geometry)
        areas = {name: shapely.union_all(parts).area for name, parts in shapes.items()}
        not_drawn = drawing.not_drawn
    return {"areas": areas, "shapes": dict(Counter(names)), "not_drawn": dict(not_drawn)}
