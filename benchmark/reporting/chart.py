"""What a figure of a report is, and the sizes and style that suit a manuscript.

A chart is drawn at the size at which it is printed, so a point of its text is a point on paper.
"""

import textwrap
from collections.abc import Callable
from typing import Any, NamedTuple

from matplotlib.figure import Figure

COLUMN, PAGE = 3.25, 6.75
"""Widths in inches: a column and the whole text of a two-column page, in the narrowest of the
usual templates."""
MAX_HEIGHT = 7.5
"""In inches. It leaves room on a page for the caption."""
FONT_SIZE = 7
DPI = 300
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000")
"""Okabe and Ito's, which people with colour blindness can tell apart."""
MARKERS = "osD^vP<X>*hp"


class Chart(NamedTuple):
    name: str
    """The name of its files."""
    caption: str
    draw: Callable[[float], Figure]
    """Makes the figure at a width in inches. The report sets the style and adds any notice."""
    widths: tuple[float, ...] = (PAGE, COLUMN)
    """Leave out `COLUMN` for a figure that cannot be read in one."""


def new_figure(
    width: float, height: float, rows: int = 1, columns: int = 1, **options: Any
) -> tuple[Figure, Any]:
    """A figure, and its panels as an array of rows. `options` are those of `Figure.subplots`."""
    figure = Figure((width, min(height, MAX_HEIGHT)), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def wrapped(text: str, width: float, lines: int = 2) -> str:
    """`text` in at most `lines` lines of about `width` inches."""
    return textwrap.fill(text, int(16 * width), max_lines=lines, placeholder="…")
