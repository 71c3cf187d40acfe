"""One colour for each class, the same in every picture."""

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np
from numpy.typing import NDArray
from PIL import ImageColor

from benchmark.labels.class_map import IGNORE, spelling

TLS_COLOURS = {"etls": "#56c4f5", "peltls": "#1440d8", "seltls": "#00a862", "nseltls": "#56c4f5"}
"""Light blue, blue and green, by maturity."""
OTHER_COLOURS = ("#ffd500", "#00c2c7", "#ff6d00", "#7cdb3a", "#0072b2", "#8c510a", "#ffffff")
"""Chosen to stand out from H&E."""
IGNORED_SHADE = (60, 60, 60, 0.3)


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
    paints = np.zeros((256, 4), np.float32)
    paints[IGNORE] = IGNORED_SHADE
    for value, colour in enumerate(class_colours(classes).values(), 1):
        paints[value] = (*ImageColor.getrgb(colour), opacity)
    paint = paints.take(mask, axis=0)
    return (image + (paint[..., :3] - image) * paint[..., 3:]).astype(np.uint8)
