"""Finding tissue: CLAM's saturation rule, with its sizes in µm and no minimum fragment area.

Before the rule is applied, a tint of the glass is divided out and pen is set aside.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from benchmark.errors import UserError
from benchmark.slides.glass import without_tint
from benchmark.slides.pen import find_pen, over_tissue
from benchmark.slides.pyramid import Mask, Pixels
from benchmark.slides.slide import GREY, Slide

TISSUE_MPP = 16.0
MIN_SATURATION = 8
MEDIAN_PIXELS = 7
CLOSING_PIXELS = 4
MAX_FILLED_HOLE_PIXELS = 256
"""CLAM's TCGA preset at 0.25 µm/px: 0.066 mm²."""


class Tissue(NamedTuple):
    mask: NDArray[np.bool_]
    """At `TISSUE_MPP`. The patch grid is laid on it."""
    coverage: NDArray[np.float32]
    """How much of each of its pixels is tissue."""
    area_mm2: float
    pen_mm2: float = 0.0
    """Pen on bare glass, which is in neither the mask nor the area."""


def find_tissue(slide: Slide, mpp: float) -> Tissue:
    downsample = TISSUE_MPP / mpp
    pixels = slide.thumbnail(downsample)
    if _is_grey(pixels):
        raise UserError(f"{slide.path} cannot be read as a slide: {GREY}.")
    pixels = without_tint(pixels)
    hsv = np.asarray(Image.fromarray(pixels).convert("HSV"))
    stained = hsv[..., 1] > MIN_SATURATION
    pen = find_pen(slide, downsample, hsv, stained)
    mask = _tidy(stained & ~pen)
    if pen.any():
        covered = over_tissue(pen, mask, hsv, stained)
        pen &= ~covered
        mask = _tidy(stained & ~pen | covered)

    # The last row and column overhang the slide.
    rows = (slide.height / downsample - np.arange(mask.shape[0])).clip(0, 1)
    columns = (slide.width / downsample - np.arange(mask.shape[1])).clip(0, 1)

    def mm2(region: Pixels) -> float:
        return float(np.einsum("y,yx,x", rows, region, columns)) * (TISSUE_MPP / 1000) ** 2

    coverage = _coverage(mask, hsv)
    return Tissue(mask, coverage, mm2(coverage), mm2(pen & ~mask))


def all_tissue(slide: Slide, mpp: float) -> Tissue:
    """The whole of an image as tissue, however pale."""
    mask = np.ones(slide.overview_shape(TISSUE_MPP / mpp), bool)
    return Tissue(mask, mask.astype(np.float32), slide.width * slide.height * (mpp / 1000) ** 2)


def _tidy(stained: Mask) -> Mask:
    # A median and then a threshold is a majority vote of the thresholded pixels.
    majority = ndimage.uniform_filter(stained, MEDIAN_PIXELS, output=np.float32) > 0.5
    tissue = ndimage.grey_closing(majority, CLOSING_PIXELS)
    gaps, _ = ndimage.label(~tissue)
    is_filled = np.bincount(gaps.ravel()) <= MAX_FILLED_HOLE_PIXELS
    is_filled[np.concatenate([gaps[0], gaps[-1], gaps[:, 0], gaps[:, -1]])] = False
    return tissue | is_filled[gaps]


def _coverage(mask: Mask, hsv: Pixels) -> NDArray[np.float32]:
    """How much of each pixel is tissue. One on the rim is part glass, and paler by as much."""
    chroma = hsv[..., 1].astype(np.float32) * hsv[..., 2]
    core = ndimage.grey_erosion(mask, 5)
    weight = ndimage.uniform_filter(core, MEDIAN_PIXELS, output=np.float32)
    inner = ndimage.uniform_filter(chroma * core, MEDIAN_PIXELS)
    is_rim = mask & ~core & (inner > 1)
    coverage = mask.astype(np.float32)
    coverage[is_rim] = (chroma[is_rim] * weight[is_rim] / inner[is_rim]).clip(max=1)
    return coverage


def _is_grey(pixels: Pixels) -> bool:
    """Whether a picture shows something in shades of grey alone. A blank slide shows nothing."""
    red, green, blue = np.moveaxis(pixels, -1, 0)
    if not (np.array_equal(red, green) and np.array_equal(green, blue)):
        return False
    return bool(np.mean((green > 40) & (green < int(green.max()) - 40)) > 0.01)
