"""Writing an export in a hidden folder, and moving it into place once it is complete."""

import shutil
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from benchmark.datasets.exporting.formats import Format
from benchmark.datasets.exporting.tiles import MAX_TILE_SIZE, TILE_SIZE, Tile, split_tag, tiling
from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.errors import UserError
from benchmark.labels.class_map import IGNORE
from benchmark.parallel import for_each
from benchmark.slides.pyramid import Pixels
from benchmark.slides.slide import Slide
from benchmark.storage import lock
from benchmark.text import first_few

DRAFT = ".unfinished-export"


class Export(NamedTuple):
    folders: list[Path]
    tiles: int


def write_export(layout: Format, tile_size: int | None) -> Export:
    slides, side = layout.cohorts[0].slides, layout.cohorts[0].card.patch_size
    size = max(TILE_SIZE, side) if tile_size is None else tile_size
    if not side <= size <= MAX_TILE_SIZE:
        raise UserError(f"--tile-size {size}: give {side} (one patch) to {MAX_TILE_SIZE} pixels.")
    if layout.root.is_file():
        raise UserError(f"{layout.root} is a file. Give a folder as --out.")
    with lock(draft := layout.root / DRAFT):
        _require_free(layout)
        shutil.rmtree(draft, ignore_errors=True)  # An export that was killed left it.
        try:
            work = partial(_write_slide, layout, split_tag(layout.cohorts[0]), size, draft)
            own, ignored = zip(*for_each("Exporting", work, slides), strict=True)
            tiles = dict(zip((slide.entry.id for slide in slides), own, strict=True))
            for place, text in layout.descriptions(tiles, any(ignored)):
                (draft / place).write_text(text, encoding="utf-8", newline="")
            _require_free(layout)
            for entry in layout.entries:
                (draft / entry).replace(layout.root / entry)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return Export(layout.folders, sum(map(len, own)))


def _require_free(layout: Format) -> None:
    own = [layout.root / entry for entry in layout.entries]
    empty = {path for path in own if path.is_dir() and not any(path.iterdir())}
    taken = {path for path in own if path.exists()}.union(layout.obstacles()) - empty
    if taken:
        raise UserError(
            "An export replaces nothing, and this is in its way: "
            f"{first_few(map(str, sorted(taken)))}. "
            "Move it, or choose another --out or, for nnU-Net, another --dataset-id."
        )


def _write_slide(
    layout: Format, split: str, size: int, draft: Path, slide: IndexedSlide
) -> tuple[list[Tile], bool]:
    """The slide's tiles, and whether any of their pixels is ignored."""
    (grid, tiles), side, has_ignored = tiling(slide, split, size), slide.card.patch_size, False
    with slide.watch_slide(), slide.watch_labels(), Slide(slide.entry.path) as reader:
        truth = slide.truth(grid)
        with closing(truth.labels):
            for tile in tiles:
                image = _joined(tile, lambda square: reader.read(grid.box(square), side, side), 3)
                mask = _joined(tile, truth.mask)
                has_ignored |= bool((ignored := mask == IGNORE).any())
                mask[ignored] = layout.ignore_value
                images, masks = zip(*layout.places(tile), strict=True)
                _save(image, [draft / place for place in images])
                _save(mask, [draft / place for place in masks])
    return tiles, has_ignored


def _joined(tile: Tile, read: Callable[[int], Pixels], *channels: int) -> Pixels:
    """Square by square, so that the pixels are exactly those that runs read."""
    pixels = np.empty((tile.size, tile.size, *channels), np.uint8)
    for square, (top, left) in tile.squares.items():
        patch = read(square)
        pixels[top : top + len(patch), left : left + len(patch)] = patch
    return pixels[: tile.height, : tile.width]


def _save(pixels: Pixels, files: list[Path]) -> None:
    """Folds share one copy of a tile."""
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(files[0], compress_level=1)
    for file in files[1:]:
        try:
            file.hardlink_to(files[0])
        except OSError:  # Not every file system has links.
            shutil.copyfile(files[0], file)
