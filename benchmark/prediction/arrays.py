"""Class probabilities for an image in memory, by way of the code that predicts slides."""

import math
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tifffile
import torch
from numpy.typing import NDArray

from benchmark.console import say
from benchmark.datasets.card import Card
from benchmark.datasets.discovery.files import Entry
from benchmark.datasets.indexing.cache import IndexedSlide, index_slide
from benchmark.errors import UserError
from benchmark.labels.class_map import BACKGROUND
from benchmark.prediction.method import LoadedMethod
from benchmark.scoring.predictor import Patch
from benchmark.slides.grid import Grid, lattice
from benchmark.slides.pyramid import Pixels
from benchmark.slides.slide import Slide
from benchmark.slides.tissue import TISSUE_MPP, find_tissue

Probabilities = NDArray[np.float32]
MIN_EDGE_TISSUE = 0.25


def predict_array(
    model: LoadedMethod, image: Pixels, mpp: float, skip_glass: bool
) -> Probabilities:
    """(classes, height, width). What lies in no patch is background."""
    card = model.method.card()
    probabilities = np.zeros((len(card.classes), *image.shape[:2]), np.float32)
    probabilities[BACKGROUND] = 1
    skip_glass &= min(image.shape[:2]) * mpp >= TISSUE_MPP  # Less is too little to judge.
    skip_glass &= not card.all_tissue
    if skip_glass and not np.ptp(image):  # Blank, though it would be refused as a grey scan.
        return probabilities
    with TemporaryDirectory() as folder:
        slide = _as_slide(card, image, mpp, Path(folder))
        grid = lattice(*slide.index.frame[:2], slide.index.step)
        if skip_glass:
            grid = grid.subset(_is_in(grid, slide.layout()[0]) | _is_cut_off_tissue(grid, slide))
        if not len(grid):
            say("Note: no tissue was found, so all is background. See skip_glass.", "yellow")
        passes = [slide.on(grid)]
        if skip_glass and model.has_context and len(grid) > slide.index.patches:
            passes.append(slide)  # So that the added patches change no other patch's context.
        for _, patches in model.predict(passes, lambda *_: None):
            for patch in patches:
                _paste(patch, probabilities)
    return probabilities


def _as_slide(card: Card, image: Pixels, mpp: float, folder: Path) -> IndexedSlide:
    tifffile.imwrite(path := folder / "image.tif", image, photometric="rgb", tile=(256, 256))
    entry = Entry("image", path, "", mpp=mpp, negative=True)
    slide = index_slide(card, folder, entry)
    if isinstance(slide, list):
        raise UserError(" ".join(each.message for each in slide).replace(str(path), "The image"))
    return slide


def _is_in(grid: Grid, subset: Grid) -> NDArray[np.bool_]:
    cells = set(map(tuple, subset.cells.tolist()))
    return np.array([tuple(cell) in cells for cell in grid.cells.tolist()])


def _is_cut_off_tissue(grid: Grid, slide: IndexedSlide) -> NDArray[np.bool_]:
    """Which patches overhang the image, and are on tissue where they do not.

    A slide's rule misses the narrow ones, and a crop's tissue runs right to its edge.
    """
    with Slide(slide.entry.path) as opened:
        tissue = find_tissue(opened, slide.index.mpp).mask
    found, boxes = np.zeros(len(grid), bool), grid.boxes()
    for patch in np.flatnonzero((boxes[:, 2:] > slide.index.frame[:2]).any(axis=1)):
        left, top, right, bottom = boxes[patch] * slide.index.mpp / TISSUE_MPP
        inside = tissue[int(top) : math.ceil(bottom), int(left) : math.ceil(right)]
        found[patch] = inside.sum() > MIN_EDGE_TISSUE * inside.size
    return found


def _paste(patch: Patch, probabilities: Probabilities) -> None:
    """Interpolate a patch's probabilities at the centres of the pixels that it covers."""

    def along(start: float, end: float, size: int) -> tuple[slice, NDArray[np.float32]]:
        """The pixels, and their centres from -1 at the patch's start to 1 at its end."""
        first, stop = (min(math.ceil(round(edge, 6) - 0.5), size) for edge in (start, end))
        centres = 2 * (np.arange(first, stop) + 0.5 - start) / (end - start) - 1
        return slice(first, stop), centres.astype(np.float32)

    assert patch.probabilities
    rows, ys = along(patch.box.top, patch.box.bottom, probabilities.shape[1])
    columns, xs = along(patch.box.left, patch.box.right, probabilities.shape[2])
    probabilities[:, rows, columns] = torch.nn.functional.grid_sample(
        torch.from_numpy(patch.probabilities())[None],
        torch.from_numpy(np.stack(np.meshgrid(xs, ys), axis=-1))[None],
        padding_mode="border",
        align_corners=False,
    )[0].numpy()
