"""Windows that overlap by half, blended with weights that fall to zero at their borders."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice, product

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from baselines.context.modules import MAX_HOPS
from benchmark.console import ProgressCallback
from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.datasets.store import SlidePatches
from benchmark.errors import UserError
from benchmark.scoring.predictor import Patch, Predictions, Shares, SlidePredictor, without_ignored
from benchmark.slides.grid import Grid
from gncaf.graph import EMPTY, GridGraph, square

VERSION = 1
"""Raise it with any change to blending or flips that changes results."""
Places = NDArray[np.int64]
Logits = Callable[[Sequence[IndexedSlide], ProgressCallback], Iterator[Tensor]]
"""Yields (classes, side, side) for each chosen patch of each slide, in order."""


@dataclass(frozen=True)
class Windows:
    slide: IndexedSlide
    """The slide on a grid of windows, of which those to be segmented are chosen."""
    places: Places
    """Their (column, row) in half patches, row by row."""


def windows_of(slide: IndexedSlide, offsets: Places | None) -> Windows:
    """The windows over the slide's chosen patches, and those that lie at `offsets` from them.

    They make four grids: the slide's own, and its shifts by half a patch. Each window has its
    neighbours in its own grid, so a model sees context just as it did in training.
    """
    grid, side = slide.layout()[0], slide.card.patch_size
    origins = grid.corners - grid.cells * grid.step
    if len(grid) and np.ptp(origins, axis=0).max() > grid.step / side:
        raise UserError(
            f"The imported patches of {slide.entry.id} lie on no one grid, so windows cannot be "
            "laid between them. Use --inference grid."
        )
    places = _places_over(grid.cells)
    cells, is_shifted = np.divmod(places, 2)
    corners = origins[:1] + (cells + is_shifted * (side // 2) / side) * grid.step
    # Side by side, and too far apart for any neighbourhood to reach from one grid to the next.
    cells[:, 0] += is_shifted @ (1, 2) * (np.ptp(cells) + 2 * MAX_HOPS + 2 if len(cells) else 0)
    chosen = needed = np.ones(len(places), bool)
    if slide.chosen is not None:
        chosen = _reached(places, 2 * grid.cells[slide.chosen], square(1))
        needed = chosen if offsets is None else _reached(cells, cells[chosen], offsets)
    windows = Grid(grid.step, corners, cells).subset(needed)
    return Windows(slide.on(windows).within(chosen[needed]), places[chosen])


def _places_over(cells: Places) -> Places:
    """The nine windows that overlap each patch, each once."""
    places = (2 * cells[:, None] + square(1)).reshape(-1, 2)
    return np.unique(places[:, ::-1], axis=0)[:, ::-1]


def _reached(cells: Places, sources: Places, offsets: Places) -> NDArray[np.bool_]:
    """Which of `cells` lie at one of `offsets` from one of `sources`."""
    graph, reached = GridGraph(cells), np.zeros(len(cells), bool)
    for offset in offsets:
        found = graph.find(sources + offset)
        reached[found[found != EMPTY]] = True
    return reached


class Blend(SlidePredictor):
    """Each pixel gets the weighted mean of the probabilities of the four windows over it."""

    def __init__(self, logits: Logits, offsets: Places | None) -> None:
        """`offsets` are the places around a window whose features the model reads."""
        self._logits, self._offsets = logits, offsets

    def predict(self, slides: Sequence[IndexedSlide], progress: ProgressCallback) -> Predictions:
        windows = [windows_of(slide, self._offsets) for slide in slides]
        stream = self._logits([each.slide for each in windows], progress)
        for slide, each in zip(slides, windows, strict=True):
            yield slide, _blended(slide, each.places, islice(stream, len(each.places)))


def _blended(slide: IndexedSlide, places: Places, windows: Iterator[Tensor]) -> Iterator[Patch]:
    """Yield each patch once its last window is in. Only one row of patches is ever open."""
    side, sums, weights = slide.card.patch_size, dict[tuple[int, int], Tensor](), None
    with closing(SlidePatches(slide, "tissue")) as patches:
        cells = map(tuple, patches.grid.cells[patches.indices].tolist())
        row_of = {cell: row for row, cell in enumerate(cells)}
        for (x, y), logits in zip(places.tolist(), windows, strict=True):
            weights = _hann(side).to(logits.device) if weights is None else weights
            weighted = logits.softmax(0).mul_(weights)
            for (column, *xs), (row, *ys) in product(_overlaps(x, side), _overlaps(y, side)):
                if (cell := (column, row)) in row_of:
                    if cell not in sums:
                        sums[cell] = torch.zeros_like(weighted)
                    sums[cell][:, ys[0], xs[0]] += weighted[:, ys[1], xs[1]]
            if x % 2 and y % 2 and (done := (x // 2, y // 2)) in row_of:
                total, [truth] = sums.pop(done), patches.read([row_of[done]], None)
                classes = without_ignored(total.max(0).indices.byte().cpu().numpy(), truth)
                box = patches.grid.box(patches.indices[row_of[done]])
                yield Patch(box, truth, classes, partial(_normalised, total))


def _hann(side: int) -> Tensor:
    along = torch.sin(torch.pi * (torch.arange(side) + 0.5) / side).square()
    return along[:, None] * along


def _overlaps(place: int, side: int) -> list[tuple[int, slice, slice]]:
    """Along one axis, each patch under a window: its cell, its part, and the window's part."""
    cell, is_shifted = divmod(place, 2)
    if not is_shifted:
        return [(cell, slice(None), slice(None))]
    shift = side // 2
    return [
        (cell, slice(shift, None), slice(side - shift)),
        (cell + 1, slice(shift), slice(side - shift, None)),
    ]


def _normalised(total: Tensor) -> Shares:
    return (total / total.sum(0)).cpu().numpy()
