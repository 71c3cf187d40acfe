"""The colour of bare glass, which old mountant or a poor white balance can tint."""

import numpy as np
from scipy import ndimage

from benchmark.slides.pyramid import Pixels

MIN_SHARE = 0.03
"""Of the scanned area. With less even, pale area than this, the image is taken to have no glass."""
MAX_RIPPLE = 5
"""Grey levels within 5 × 5 pixels. Cells and fibres make even pale tissue vary more."""
MIN_BRIGHTNESS = 150
WHITE_SATURATION, MAX_SATURATION = 7, 48
MAX_GREEN_DEFICIT = 8
"""Haematoxylin and eosin both absorb green most, so a colour that lacks more of it is a stain."""


def without_tint(pixels: Pixels) -> Pixels:
    """An overview as it would be on neutral glass. White glass, or none, changes nothing."""
    glass = _glass_colour(pixels)
    if glass is None or _saturation(glass) < WHITE_SATURATION:
        return pixels
    balanced = (pixels * (glass.min() / glass).astype(np.float32)).round().astype(np.uint8)
    # What was not scanned is filled with white or light grey, and never had the tint.
    is_fill = (_saturation(pixels) < WHITE_SATURATION) & (pixels.min(axis=-1) > glass.min())
    return np.where(is_fill[..., None], pixels, balanced)


def _glass_colour(pixels: Pixels) -> Pixels | None:
    is_even = ndimage.morphological_gradient(pixels[..., 1], 5) <= MAX_RIPPLE
    sample, is_even = pixels[::2, ::2].astype(np.int16), is_even[::2, ::2]
    red, green, blue = np.moveaxis(sample, -1, 0)
    is_scanned = (red + green + blue < 3 * 254) & (red + green + blue > 0)
    is_glass = (
        is_scanned
        & is_even
        & (green >= MIN_BRIGHTNESS)
        & (np.minimum(red, blue) - green <= MAX_GREEN_DEFICIT)
        & (_saturation(sample) <= MAX_SATURATION)
    )
    if is_glass.sum() <= MIN_SHARE * is_scanned.sum():
        return None
    return np.median(sample[is_glass], axis=0)


def _saturation(pixels: Pixels) -> Pixels:
    channels = np.moveaxis(pixels, -1, 0).astype(np.float32, order="C")
    return 255 * np.ptp(channels, axis=0) / channels.max(axis=0).clip(min=1)
