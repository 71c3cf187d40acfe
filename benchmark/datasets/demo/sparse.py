"""The cohort `demo-sparse`: large slides with few TLS and many look-alikes.

Results are compared on these very pixels, so any change to them needs a new `VERSION`.
"""

import json
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image

from benchmark.datasets.card import CARD_FILE, SPARSE, Card, read_card
from benchmark.datasets.demo.files import STAGES, level_options, write_geojson
from benchmark.datasets.demo.resection import plan_resection
from benchmark.datasets.demo.staining import Stainer
from benchmark.datasets.demo.textures import MPP, PATCH_UM, TILE
from benchmark.datasets.indexing.measuring import SYNTHETIC_MARK
from benchmark.errors import UserError
from benchmark.parallel import for_each
from benchmark.storage import atomic_write, atomic_write_text, key, lock

VERSION = 1
SLIDES = 40
SIZES_MM = ((9.6, 7.2), (10.8, 6.4), (8.4, 8.2))
SUBSET_TURNS = ("train", "validation", "test", "train", "train")
MIN_SIDE_MM, MAX_SIDE_MM = 3, 40
LEVELS = {0.5: (1, 4, 16, 64), MPP: (1, 2, 4, 8, 16)}
"""For each µm/px of a file, the downsampling of its levels."""


class DrawnSlide(NamedTuple):
    slide: Path
    labels: Path

    @classmethod
    def at(cls, root: Path, name: str) -> DrawnSlide:
        return cls(root / "slides" / f"{name}.tif", root / "annotations" / f"{name}.geojson")


def sparse_cohort(folder: Path, slides: int | None = None) -> Card:
    """The card of the cohort, or of its first `slides` slides. They are drawn once."""
    name = SPARSE if slides is None else f"{SPARSE}-{slides}"
    root, indexes = folder / f"{name}-v{VERSION}", range(slides or SLIDES)
    with lock(root):
        if not (root / CARD_FILE).exists():
            lines = for_each(f"Drawing {name}", partial(_draw_member, root), indexes)
            manifest = "\n".join(["slide,patient,split,negative", *lines, ""])
            atomic_write_text(root / "manifest.csv", manifest)
            atomic_write_text(
                root / CARD_FILE,
                f'# {SYNTHETIC_MARK}.\nname = "{name}"\ntitle = "Drawn colon, sparse TLS"\n'
                f'classes = {json.dumps(STAGES)}\nslides = "slides/*"\nlabels = "annotations/*"\n'
                f"mpp = {MPP}\npatch_size = {PATCH_UM / MPP:.0f}\n",
            )
    return read_card(root / CARD_FILE)


def draw_further_slide(
    folder: Path | str, size_mm: tuple[float, float], seed: int, mpp: float = 0.5
) -> DrawnSlide:
    """Draw a slide like those of `demo-sparse`, but not among them, and its labels.

    Args:
        folder: Gets the pyramidal TIFF in `slides/` and its GeoJSON in `annotations/`.
        size_mm: Width and height, each from 3 to 40 mm.
        seed: The same size and seed give the same tissue.
        mpp: 0.5 for the levels of a 20x scan, of which the finest is only an enlargement;
            or 2 for those of the cohort.

    Example:
        >>> slide, labels = draw_further_slide("further", (20, 15), seed=0)
    """
    width, height = size_mm
    if mpp not in LEVELS or not all(MIN_SIDE_MM <= side <= MAX_SIDE_MM for side in size_mm):
        raise UserError(
            f"A slide of {width} by {height} mm at {mpp} µm/px cannot be drawn. Give sides from "
            f"{MIN_SIDE_MM} to {MAX_SIDE_MM} mm, and {' or '.join(map(str, LEVELS))} µm/px."
        )
    tissue = f"further_{seed:03}_{width:g}x{height:g}mm"
    files = DrawnSlide.at(Path(folder), f"{tissue}_{mpp:g}mpp".replace(".", "p"))
    _draw(files, tissue, size_mm, mpp, has_tls=True, has_nodes=True)
    return files


def _draw_member(root: Path, index: int) -> str:
    """Draw one slide of the cohort, and return its line of the manifest."""
    name, has_tls = f"sparse_{index:03}", index % 6 != 5
    size_mm = SIZES_MM[index // 2 % len(SIZES_MM)]
    _draw(DrawnSlide.at(root, name), name, size_mm, MPP, has_tls, has_nodes=index % 3 > 0)
    subset = SUBSET_TURNS[index % len(SUBSET_TURNS)]
    return f"{name},nobody_sparse_{index:03},{subset},{not has_tls}"


def _draw(
    files: DrawnSlide,
    seed: str,
    size_mm: tuple[float, float],
    mpp: float,
    has_tls: bool,
    has_nodes: bool,
) -> None:
    rng = np.random.default_rng(int(key(seed), 16))
    # Sides that every level divides exactly.
    width, height = (round(side * 1000 / MPP / 16) * 16 for side in size_mm)
    plan = plan_resection(rng, (width, height), has_tls, has_nodes)
    _write_pyramid(files.slide, Stainer(rng, plan).image(), mpp)
    if has_tls:
        write_geojson(files.labels, [(stage, ring * MPP / mpp) for stage, ring in plan.outlines])


def _write_pyramid(path: Path, image: Image.Image, mpp: float) -> None:
    with atomic_write(path) as draft, tifffile.TiffWriter(draft) as file:
        for factor in LEVELS[mpp]:
            step = factor * mpp / MPP
            file.write(
                _tiles(image, step),
                shape=(round(image.height / step), round(image.width / step), 3),
                dtype=np.uint8,
                maxworkers=1,
                **level_options(factor, SYNTHETIC_MARK, mpp),
            )


def _tiles(image: Image.Image, step: float) -> Iterator[NDArray[np.uint8]]:
    """The tiles of a level whose pixels are `step` times as wide as the image's."""
    span = round(TILE * step)
    for top, left in product(range(0, image.height, span), range(0, image.width, span)):
        box = left, top, min(left + span, image.width), min(top + span, image.height)
        if step >= 1:
            yield np.asarray(image.reduce(round(step), box))
        else:
            size = round((box[2] - left) / step), round((box[3] - top) / step)
            yield np.asarray(image.resize(size, Image.Resampling.BICUBIC, box))
