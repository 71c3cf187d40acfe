"""Figures made of square pictures of tissue, placed by the inch so that they line up exactly."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from matplotlib.transforms import Bbox, Transform
from PIL import Image

from benchmark.labels.class_map import IGNORE
from benchmark.labels.outlines import Mask
from benchmark.palette import class_colours, outlined
from benchmark.reporting.chart import (
    DPI,
    LINE,
    MAX_HEIGHT,
    Legend,
    lines_in,
    width_of,
    wrapped,
)
from benchmark.scoring.examples import SIDE, Example
from benchmark.slides.pyramid import Box, Pixels

GAP = 9
"""Between tiles, in pixels."""
LABEL_ROOM, MARGIN = 1.4, 0.04
"""In inches."""
MAX_LEGEND_CLASSES = 12
WHITE = 245
BAR_LENGTHS_UM = [step * 10**power for power in range(6) for step in (1, 2, 5)]


class Tile(NamedTuple):
    example: Example
    mask: Mask | None = None
    """Without one, it is the bare image, which has the scale bar."""
    mark: Box | None = None
    """Framed, and given in the pixels of the example's box."""


class Band(NamedTuple):
    """Rows of tiles, with titles over the columns and labels beside the rows, or none."""

    titles: Sequence[str]
    labels: Sequence[str]
    rows: Sequence[Sequence[Tile]]

    def transposed(self) -> Band:
        return Band(self.labels, self.titles, list(zip(*self.rows, strict=True)))


class _Picture(Artist):
    """Pixels that are at `DPI` already. Matplotlib's images would take long to resample them."""

    def __init__(self, image: Pixels, square: Bbox, inches: Transform) -> None:
        super().__init__()
        self._rgba = np.dstack([image[::-1], np.full(image.shape[:2], 255, np.uint8)])
        self._corner = square.x0, square.y0
        self.set_transform(inches)

    def draw(self, renderer: RendererBase) -> None:
        x, y = self.get_transform().transform(self._corner)
        renderer.draw_image(renderer.new_gc(), x, y, self._rgba)


def draw_bands(bands: Sequence[Band], classes: Sequence[str], width: float) -> Figure:
    colours = _legend_colours(classes, [tile for b in bands for row in b.rows for tile in row])
    legend = Legend.of(list(colours), width)
    labels = [[wrapped(each, LABEL_ROOM, 3) for each in band.labels] for band in bands]
    indent = width_of([each for own in labels for each in own]) + 2 * MARGIN * any(labels)
    across, down = max(len(b.rows[0]) for b in bands), sum(len(b.rows) for b in bands)
    step = min((width - indent) / across, (SIDE + GAP) / DPI)
    for _ in range(2):  # Narrower tiles may need more lines for their titles.
        titles = [[wrapped(each, step, 6) for each in band.titles] for band in bands]
        heads = [LINE * lines_in(each) + 2 * MARGIN for each in titles]
        step = min(step, (MAX_HEIGHT - legend.height - sum(heads)) / down)
    pixels = int(step * DPI)
    step, side = pixels / DPI, (pixels - GAP) / DPI

    top = legend.height + sum(heads) + down * step
    figure = Figure((width, top))
    left = _on_a_pixel((width + indent - across * step + GAP / DPI) / 2)
    for band, head, over, beside in zip(bands, heads, titles, labels, strict=True):
        top = _on_a_pixel(top - head)
        for place, title in enumerate(over):
            _write(figure, left + place * step + side / 2, top + MARGIN, title, "center", "bottom")
        for place, label in enumerate(beside):
            _write(figure, left - MARGIN, top - place * step - side / 2, label, "right", "center")
        for row in band.rows:
            for place, tile in enumerate(row):
                square = Bbox.from_bounds(left + place * step, top - side, side, side)
                _draw_tile(figure, tile, square, classes)
            top -= step
    legend.draw(figure, [Patch(facecolor=each, edgecolor="grey") for each in colours.values()])
    return figure


def _on_a_pixel(inches: float) -> float:
    return round(inches * DPI) / DPI


def _write(figure: Figure, x: float, y: float, text: str, ha: str, va: str, **style: Any) -> None:
    figure.text(x, y, text, ha=ha, va=va, transform=figure.dpi_scale_trans, **style)


def _draw_tile(figure: Figure, tile: Tile, square: Bbox, classes: Sequence[str]) -> None:
    inches, side = figure.dpi_scale_trans, round(square.width * DPI)
    image = _resized(tile.example.image, side, Image.Resampling.BICUBIC)
    if tile.mask is not None:
        mask = _resized(tile.mask, side, Image.Resampling.NEAREST)
        is_off_the_slide = (mask == IGNORE) & (image[..., 1] > WHITE)
        image = outlined(image, np.where(is_off_the_slide, 0, mask), classes)
    figure.add_artist(_Picture(image, square, inches))
    for bounds, style in _rectangles(tile, square):
        figure.add_artist(Rectangle(bounds[:2], *bounds[2:], transform=inches, **style))
    if tile.mask is None:
        length = _bar_length(tile.example)
        text = f"{length} µm" if length < 1000 else f"{length // 1000} mm"
        behind = {"facecolor": "white", "linewidth": 0, "pad": 0.5, "alpha": 0.85}
        _write(figure, square.x0 + 0.03, square.y0 + 0.075, text, "left", "bottom", bbox=behind)


def _rectangles(tile: Tile, square: Bbox) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The bounds and style of a tile's edge, its mark and its scale bar."""
    yield square.bounds, {"fill": False, "edgecolor": "0.7", "linewidth": 0.3}
    own = tile.example.box
    if mark := tile.mark:
        scale = square.width / (own.right - own.left)
        x, y = (mark.left - own.left) * scale, (own.bottom - mark.bottom) * scale
        size = (mark.right - mark.left) * scale, (mark.bottom - mark.top) * scale
        dashed = {"fill": False, "edgecolor": "black", "linewidth": 0.7, "linestyle": "--"}
        yield (square.x0 + x, square.y0 + y, *size), dashed
    if tile.mask is None:
        length = square.width * _bar_length(tile.example) / tile.example.width_um
        bar = {"facecolor": "black", "edgecolor": "white", "linewidth": 0.3, "gid": "scale"}
        yield (square.x0 + 0.03, square.y0 + 0.03, length, 0.03), bar


def _bar_length(example: Example) -> int:
    return max((each for each in BAR_LENGTHS_UM if each <= example.width_um / 2), default=1)


def _resized(array: Pixels, side: int, method: Image.Resampling) -> Pixels:
    return np.asarray(Image.fromarray(array).resize((side, side), method))


def _legend_colours(classes: Sequence[str], tiles: Sequence[Tile]) -> dict[str, str]:
    """The colours of all classes or, if they are many, of those that the tiles show most."""
    colours = class_colours(classes)
    if len(colours) <= MAX_LEGEND_CLASSES:
        return colours
    masks = [tile.mask for tile in tiles if tile.mask is not None]
    pixels = np.sum([np.bincount(each.ravel(), minlength=256) for each in masks], axis=0)
    present = (value for value in range(1, len(classes)) if pixels[value])
    shown = sorted(present, key=lambda value: -pixels[value])
    return {classes[value]: colours[classes[value]] for value in sorted(shown[:MAX_LEGEND_CLASSES])}
