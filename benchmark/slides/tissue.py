"""Finding tissue: CLAM's saturation rule, with its sizes in µm and no minimum fragment area."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from benchmark.slides.slide import Slide

TISSUE_MPP = 16.0
MIN_SATURATION = 8
MEDIAN_PIXELS = 7
CLOSING_PIXELS = 4
MAX_FILLED_HOLE_PIXELS = 256
"""CLAM's TCGA preset at 0.25 µm/px: 0.066 mm²."""


class Tissue(NamedTuple):
    mask: NDArray[np.bool_]
    """At `TISSUE_MPP`. The patch grid is laid on it."""
    area_mm2: float
    pen_mm2: float = 0.0


def find_tissue(slide: Slide, mpp: float) -> Tissue:
    stained = np.zeros(slide.overview_shape(TISSUE_MPP / mpp), bool)
    for place, pixels in slide.overview(TISSUE_MPP / mpp):
        saturation = Image.fromarray(pixels).convert("HSV").getchannel("S")
        stained[place] = np.asarray(saturation) > MIN_SATURATION
    # A median and then a threshold is a majority vote of the thresholded pixels.
    majority = ndimage.uniform_filter(stained, MEDIAN_PIXELS, output=np.float32) > 0.5
    tissue = ndimage.grey_closing(majority, CLOSING_PIXELS)
    gaps, _ = ndimage.label(~tissue)
    is_filled = np.bincount(gaps.ravel()) <= MAX_FILLED_HOLE_PIXELS
    is_filled[np.concatenate([gaps[0], gaps[-1], gaps[:, 0], gaps[:, -1]])] = False
    mask = tissue | is_filled[gaps]
    return Tissue(mask, float(mask.sum()) * (TISSUE_MPP / 1000) ** 2)
