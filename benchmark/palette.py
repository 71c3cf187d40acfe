"""One colour for each class, the same in every picture."""

from collections.abc import Sequence
from itertools import cycle

from benchmark.labels.legend import spelling

TLS_COLOURS = {"etls": "#56c4f5", "peltls": "#1440d8", "seltls": "#00a862", "nseltls": "#56c4f5"}
"""The paper's light blue, blue and green."""
OTHER_COLOURS = ("#ffd500", "#00c2c7", "#ff6d00", "#7cdb3a", "#0072b2", "#8c510a", "#ffffff")
"""Chosen to stand out from H&E."""


def class_colours(classes: Sequence[str]) -> dict[str, str]:
    """For the foreground classes."""
    others = cycle(OTHER_COLOURS)
    return {name: TLS_COLOURS.get(spelling(name)) or next(others) for name in classes[1:]}
