"""One colour for each class, the same in every picture."""

from collections.abc import Iterator, Sequence
from itertools import count, product

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor

from benchmark.labels.class_map import IGNORE, spelling

TLS_COLOURS = {"etls": "#56c4f5", "peltls": "#1440d8", "seltls": "#008a3c", "nseltls": "#56c4f5"}
"""Light blue, blue and green, by maturity."""
OTHER_COLOURS = ("#ffd500", "#00c2c7", "#e65100", "#1440d8", "#004d40", "#ffffff", "#000000")
"""Chosen to stand out from H&E, and from each other with any colour blindness."""
IGNORED_SHADE = (60, 60, 60, 0.3)
TINT, OUTLINE_PIXELS = 0.4, 2


def class_colours(classes: Sequence[str]) -> dict[str, str]:
    """The colour of each foreground class."""
    others = _other_colours()
    return {name: TLS_COLOURS.get(spelling(name)) or next(others) for name in classes[1:]}


def _other_colours() -> Iterator[str]:
    """`OTHER_COLOURS`, and then hues a golden angle apart, in three shades."""
    yield from OTHER_COLOURS
    for number in count():
        shade = ("100%, 35%", "90%, 70%", "55%, 50%")[number % 3]
        yield "#" + bytes(ImageColor.getrgb(f"hsl({137.508 * number % 360:.1f}, {shade})")).hex()


def painted(
    image: NDArray[np.uint8], mask: NDArray[np.uint8], classes: Sequence[str], opacity: float
) -> NDArray[np.uint8]:
    """`image` with each class's colour laid over it, and a shade on what is ignored."""
    paint = _paints(classes, opacity).take(mask, axis=0)
    return (image + (paint[..., :3] - image) * paint[..., 3:]).astype(np.uint8)


def outlined(
    image: NDArray[np.uint8], mask: NDArray[np.uint8], classes: Sequence[str]
) -> NDArray[np.uint8]:
    """`image` with each class outlined and lightly tinted, so that its tissue stays visible. Under
    the tint it is a pale grey, since a colour over purple is no longer the legend's."""
    inside = (mask > 0) & (mask != IGNORE)
    around, (height, width) = np.pad(mask, OUTLINE_PIXELS, "edge"), mask.shape
    edge = np.zeros_like(inside)
    for down, across in product((0, 2 * OUTLINE_PIXELS), repeat=2):
        edge |= around[down : down + height, across : across + width] != mask
    grey = np.asarray(Image.fromarray(image).convert("L").point(lambda v: 40 + 0.9 * v))
    opacity = np.where(inside, np.where(edge, 255, round(255 * TINT)), 0).astype(np.uint8)
    opacity[mask == IGNORE] = round(255 * IGNORED_SHADE[3])
    paint = Image.fromarray(mask)
    paint.putpalette(_paints(classes, 1)[:, :3].astype(np.uint8).tobytes())
    under = Image.composite(*map(Image.fromarray, (grey, image, inside)))
    return np.asarray(Image.composite(paint.convert("RGB"), under, Image.fromarray(opacity)))


def _paints(classes: Sequence[str], opacity: float) -> NDArray[np.float32]:
    """The red, green, blue and opacity of each value of a mask."""
    paints = np.zeros((256, 4), np.float32)
    paints[IGNORE] = IGNORED_SHADE
    for value, colour in enumerate(class_colours(classes).values(), 1):
        paints[value] = (*ImageColor.getrgb(colour), opacity)
    return paints
