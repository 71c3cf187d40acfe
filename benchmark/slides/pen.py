"""Marker pen. Colour alone would take blood or a blue stain for it, so three things must agree.

Pen has a colour that haematoxylin and eosin do not give; it lies on the coverslip, out of focus,
so it shows no cells; and the tissue around it does not go on beneath it. Sizes are in pixels of
the tissue mask.
"""

from itertools import product

import numpy as np
from scipy import ndimage

from benchmark.slides.pyramid import Box, Mask, Pixels
from benchmark.slides.slide import Slide

YELLOW, VIOLET, PINK = (round(degrees * 255 / 360) for degrees in (50, 238, 342))
"""Pillow's hues. Haematoxylin and eosin give those from violet to pink."""
MAX_BLACK_VALUE, MAX_BLACK_CHROMA = 110, 20
MIN_STROKE, MAX_STROKE = 5, 125
DETAIL = 4
"""Cells are looked for at this many times the mask's resolution."""
MIN_CELL_CONTRAST = 2.0
MIN_CELL_SHARE, WINDOW = 0.3, 7
BLOCK = 64


def find_pen(slide: Slide, downsample: float, hsv: Pixels, stained: Mask) -> Mask:
    """Strokes in which no cells can be seen. `hsv` is the slide's overview at `downsample`."""
    hue, saturation, value = np.moveaxis(hsv, -1, 0)
    chroma = saturation.astype(np.uint16) * value // 255
    black = (value <= MAX_BLACK_VALUE) & (chroma <= MAX_BLACK_CHROMA)
    if black.any():  # Some scanners fill what they skip with black.
        black &= ~ndimage.grey_opening(value < 8, MAX_STROKE)
    coloured = black | stained & ((hue < VIOLET) | (hue > PINK))
    strokes = ndimage.grey_opening(coloured, MIN_STROKE)
    if not strokes.any():
        return strokes
    cells = _shows_cells(slide, downsample, strokes)
    even = ndimage.grey_opening(strokes & ~cells, 3)
    # A stroke's own edge is neither even nor of its full colour, but it is thin.
    edged = ndimage.grey_dilation(even, 2 * WINDOW + 1) & ndimage.grey_dilation(coloured, 5)
    return edged & (stained | black) & ~ndimage.grey_opening(cells & coloured, WINDOW)


def over_tissue(pen: Mask, tissue: Mask, hsv: Pixels, stained: Mask) -> Mask:
    """The part of the pen that may hide tissue: what is nearer to tissue than to bare glass."""
    glass = ndimage.grey_opening(~(stained | pen | tissue), 3)
    if not tissue.any():
        return tissue if glass.any() else pen & stained
    tissue = ndimage.grey_dilation(tissue, WINDOW)  # The pen's edge has taken some of it.
    nearest = ndimage.distance_transform_edt(
        ~(tissue | glass), return_distances=False, return_indices=True
    )
    # Cells would show through light blue or green, and plain black may be the edge of the scan.
    # Those need tissue on both sides. Dark ink may hide a section's edge, and red may be blood.
    hue, _, value = np.moveaxis(hsv, -1, 0)
    is_doubtful = stained & ((value <= MAX_BLACK_VALUE) | (hue < YELLOW) | (hue > VIOLET))
    margin = MAX_STROKE // 2 + 1
    closed = ndimage.grey_closing(np.pad(tissue, margin), MAX_STROKE)
    is_between = closed[margin:-margin, margin:-margin]
    return pen & tissue[tuple(nearest)] & (is_doubtful | is_between)


def _shows_cells(slide: Slide, downsample: float, where: Mask) -> Mask:
    detail = int(np.clip(downsample, 1, DETAIL))
    side, grainy = BLOCK * detail, np.zeros_like(where)
    for top, left in product(range(0, where.shape[0], BLOCK), range(0, where.shape[1], BLOCK)):
        place = np.s_[top : top + BLOCK, left : left + BLOCK]
        if where[place].any():
            box = Box(left, top, left + BLOCK, top + BLOCK).scaled(downsample)
            pixels = slide.read(box, side, side).astype(np.float32)
            grain = np.abs(pixels - ndimage.uniform_filter(pixels, (3, 3, 1))).max(axis=-1)
            contrast = grain.reshape(BLOCK, detail, BLOCK, detail).mean(axis=(1, 3))
            height, width = grainy[place].shape
            grainy[place] = contrast[:height, :width] > MIN_CELL_CONTRAST
    return ndimage.uniform_filter(grainy, WINDOW, output=np.float32) > MIN_CELL_SHARE
