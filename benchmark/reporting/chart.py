"""What a figure of a report is, and the sizes and style that suit a manuscript.

A chart is drawn at the size at which it is printed, so a point of its text is a point on paper.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from benchmark.reporting.font import plain_font
from benchmark.storage import atomic_write

COLUMN, PAGE = 3.25, 6.75
"""Widths in inches: a column and the whole text of a two-column page."""
MAX_HEIGHT = 7.4
"""In inches. It leaves room on a page for a notice and the caption."""
FONT_SIZE = 7.5
"""In points. It is still 7 in the narrowest of the usual templates, whose text is 16 cm wide."""
LINE, CHARACTER = 1.25 * FONT_SIZE / 72, 0.6 * FONT_SIZE / 72
"""In inches, the height of a line of text and the width of a fairly wide character."""
DPI = 300
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000")
"""Okabe and Ito's, which people with colour blindness can tell apart."""
MARKERS = "osD^vP<X>*hp"
BREAKS = (r"(?<= )|(?=\+)", r"(?<=[-=_.])", "")
"""Where a line may end. Each kind is used only for what the kind before leaves too long."""
STYLE = {
    "font.size": FONT_SIZE,
    "text.parse_math": False,
    "axes.titlesize": "medium",
    "axes.titley": 1.0,  # A fixed place is much faster to lay out.
    "axes.titlepad": 4,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.edgecolor": "0.6",
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "grid.color": "0.88",
    "grid.linewidth": 0.6,
    "xtick.bottom": False,
    "ytick.left": False,
    "xtick.major.pad": 0,
    "ytick.major.pad": 0,
    "lines.linewidth": 1,
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.borderaxespad": 0,
    "legend.labelspacing": 0.25,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.5,
    "figure.dpi": DPI,
    "pdf.fonttype": 42,
    "pdf.compression": 1,
}


class Chart(NamedTuple):
    name: str
    """The name of its files."""
    caption: str
    draw: Callable[[float], Figure]
    """Makes the figure at a width in inches. `save` sets the style and adds any notice."""
    widths: tuple[float, ...] = (PAGE, COLUMN)
    """Without `COLUMN` for a figure that cannot be read in one."""
    shows_tissue: bool = False

    def save(self, width: float, notice: str | None, stem: Path) -> None:
        """As PNG and as PDF."""
        with styled():
            figure = self.finished(width, notice)
            pixels, size = figure.canvas.print_to_buffer()  # type: ignore[attr-defined]
            with atomic_write(stem.with_name(f"{stem.name}.png")) as draft:
                image = Image.frombytes("RGB", size, pixels, "raw", "RGBX")
                image.save(draft, dpi=(DPI, DPI), compress_level=1)
            with atomic_write(stem.with_name(f"{stem.name}.pdf")) as draft:
                figure.savefig(draft, metadata={"CreationDate": None})

    def finished(self, width: float, notice: str | None) -> Figure:
        """Laid out once for all its files, under the notice."""
        figure, text = self.draw(width), wrapped(notice or "", width, 5)
        FigureCanvasAgg(figure)  # Its renderer measures each text once, for layout and PNG.
        height = figure.get_figheight()
        whole = height + (LINE * (lines_in([text]) + 0.5) if notice else 0)
        figure.set_figheight(whole)
        if engine := figure.get_layout_engine():
            engine.set(rect=(0, 0, 1, height / whole))  # type: ignore[call-arg]
            engine.execute(figure)
            figure.set_layout_engine(None)
        figure.text(0.5, 1 - 0.03 / whole, text, ha="center", va="top", color="#8a5a00")
        return figure


def styled() -> AbstractContextManager[None]:
    """The report's style, whatever the user's own is."""
    return matplotlib.style.context(STYLE | {"font.family": plain_font()}, after_reset=True)


def new_figure(
    width: float, height: float, rows: int = 1, columns: int = 1, **options: Any
) -> tuple[Figure, Any]:
    """A figure, and its panels as an array of rows. `options` are those of `Figure.subplots`."""
    figure = Figure((width, min(height, MAX_HEIGHT)), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def widths_for(height: Callable[[float], float]) -> tuple[float, ...]:
    """Both widths, unless the figure's `height` in a column is more than a page has."""
    return (PAGE, COLUMN) if height(COLUMN) <= MAX_HEIGHT else (PAGE,)


def parts[Item](
    name: str, items: Sequence[Item], most: int
) -> Iterator[tuple[str, Sequence[Item]]]:
    """Items shared evenly among as few figures as can hold them, each with its name."""
    for number, batch in enumerate(batches(items, most), 1):
        yield name if number == 1 else f"{name}-{number}", batch


def batches[Item](items: Sequence[Item], most: int) -> list[Sequence[Item]]:
    size = -(-len(items) // -(-len(items) // most)) if items else 1
    return [items[start : start + size] for start in range(0, len(items), size)]


class Legend(NamedTuple):
    """At the foot of a figure, in as many columns as fit."""

    labels: list[str]
    columns: int

    @classmethod
    def of(cls, labels: Sequence[str], width: float) -> Legend:
        texts = [wrapped(each, width - 0.5) for each in labels]
        return cls(texts, max(min(int(width / (width_of(texts) + 0.4)), len(texts)), 1))

    @property
    def height(self) -> float:
        return 0.1 + 1.05 * LINE * lines_in(self.labels) * -(-len(self.labels) // self.columns)

    def draw(self, figure: Figure, handles: Sequence[Artist]) -> None:
        place: Any = "outside lower center" if figure.get_layout_engine() else "lower center"
        figure.legend(handles, self.labels, loc=place, ncols=self.columns)


def wrapped(text: str, width: float, lines: int = 2) -> str:
    """`text` in at most `lines` lines of about `width` inches."""
    most, found = max(int(width / CHARACTER), 2), [""]
    for piece in _pieces(" ".join(filter(None, re.split(r"[ \t\r\n]", text))), most, BREAKS):
        if len((found[-1] + piece).rstrip()) > most:
            found.append("")
        found[-1] += piece
    if len(found) > lines:
        found[lines - 1 :] = [f"{''.join(found[lines - 1 :])[: most - 1]}…"]
    return "\n".join(each.strip() for each in found)


def width_of(texts: Sequence[str]) -> float:
    """In inches, of their longest line."""
    return CHARACTER * max((len(each) for text in texts for each in text.split("\n")), default=0)


def lines_in(texts: Sequence[str]) -> int:
    return max((text.count("\n") + 1 for text in texts), default=0)


def _pieces(text: str, most: int, breaks: Sequence[str]) -> Iterator[str]:
    for piece in filter(None, re.split(breaks[0], text)):
        yield from [piece] if len(piece.rstrip()) <= most else _pieces(piece, most, breaks[1:])
