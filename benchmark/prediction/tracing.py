"""From spans of pixels to polygons, in time and memory that grow with the outlines' length.

A span is a stretch of one row. Its two ends are edges, one pixel high. Each edge leads on to one
other, so the edges fall into rings, and no geometry has to be cut or joined.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csgraph, csr_array

EDGES_AT_ONCE = 1 << 16
Integers = NDArray[np.int32]
Spans = NDArray[np.void]
"""With the fields `row`, `start` and `stop`, in reading order."""
Ring = Integers
"""The (x, y) of each corner, in half pixels. The first is not repeated."""
Polygon = list[Ring]
"""Its shell, and then its holes."""


@dataclass(frozen=True)
class Polygons:
    """One valid polygon for each region of pixels that share sides.

    Outlines run midway between pixel centres, so filling them gives the pixels back exactly.
    """

    of_span: Integers
    corners: Integers
    first_corners: list[int]
    """Where each ring starts, and where the last one ends."""
    first_rings: list[int]
    """The same for each polygon."""

    def __len__(self) -> int:
        return len(self.first_rings) - 1

    def __getitem__(self, polygon: int) -> Polygon:
        rings = range(self.first_rings[polygon], self.first_rings[polygon + 1])
        return [self.corners[self.first_corners[n] : self.first_corners[n + 1]] for n in rings]


def trace(spans: Spans) -> Polygons:
    if not len(spans):
        return Polygons(np.zeros(0, np.int32), np.zeros((0, 2), np.int32), [0], [0])
    begins = ~continues(spans)
    # Even edges are left ends, which run upwards. Odd ones are right ends, which run downwards.
    xs = np.column_stack([spans["start"][begins], spans["stop"][np.roll(begins, -1)]]).ravel()
    ys = spans["row"][begins].repeat(2)
    following = _following(xs, ys)
    count, ring_of = csgraph.connected_components(_graph(following), connection="strong")
    # A span ties the rings of its two ends together, and so each hole to its shell.
    ties = ring_of.reshape(-1, 2)[ring_of[::2] != ring_of[1::2]].T
    polygons, polygon_of = csgraph.connected_components(
        coo_array((np.ones(ties.shape[1]), ties), (count, count)), directed=False
    )
    firsts = np.full(count, len(xs), np.int32)
    np.minimum.at(firsts, ring_of, np.arange(len(xs), dtype=np.int32))
    rings = np.lexsort((firsts, polygon_of))  # A shell starts above its holes.
    path = _walk(following, firsts[rings])
    corners, ends = _corners(xs, ys, following, path)
    return Polygons(
        polygon_of[ring_of[::2]][begins.cumsum(dtype=np.int32) - 1],
        corners,
        [0, *ends[np.bincount(ring_of)[rings].cumsum() - 1].tolist()],
        np.searchsorted(polygon_of[rings], range(polygons + 1)).tolist(),
    )


def continues(spans: Spans) -> NDArray[np.bool_]:
    """Which spans start where the one before them stops."""
    found = np.zeros(len(spans), bool)
    found[1:] = (spans["row"][1:] == spans["row"][:-1]) & (spans["start"][1:] == spans["stop"][:-1])
    return found


def _following(xs: Integers, ys: Integers) -> Integers:
    """The edge that each leads on to. Between two rows, the edges' tips pair off from the left.

    Where pixels meet at a corner alone, the right end comes first, which keeps them apart.
    """
    following, line = np.empty(len(xs), np.int32), 2 * (int(xs.max()) + 1)
    rows = np.append(np.unique(ys[::EDGES_AT_ONCE]), ys[-1] + 2).astype(np.int32)
    tops, bottoms = (pairwise(np.searchsorted(ys, each)) for each in (rows, rows - 1))
    for top, bottom in zip(tops, bottoms, strict=True):
        edges = np.concatenate([np.arange(*top), np.arange(*bottom)])
        is_bottom, is_right = np.arange(len(edges)) >= top[1] - top[0], (edges & 1).astype(bool)
        tips = (ys[edges].astype(np.int64) + is_bottom) * line + 2 * xs[edges] + ~is_right
        order = tips.argsort(kind="stable")  # It merges two sorted halves in linear time.
        edges, is_exit = edges[order], (is_bottom == is_right)[order]
        following[edges[is_exit]] = edges[~is_exit]
    return following


def _graph(following: Integers) -> csr_array:
    count = len(following)
    rows = np.arange(count + 1, dtype=np.int32)
    return csr_array((np.broadcast_to(1.0, count), following, rows), (count, count))


def _walk(following: Integers, firsts: Integers) -> Integers:
    """The edges of the rings that start at `firsts`, in order: each ring's end is led on to the
    next ring's start, which makes them one path."""
    detour = np.arange(len(following), dtype=np.int32)
    detour[firsts] = np.roll(firsts, -1)
    path: Integers = csgraph.breadth_first_order(
        _graph(detour[following]), firsts[0], return_predecessors=False
    )
    return path


def _corners(
    xs: Integers, ys: Integers, following: Integers, path: Integers
) -> tuple[Integers, Integers]:
    """The points at which the path turns, and how many of them there are up to each edge.

    An edge can give three: its own middle, and the two ends of the level stretch after it.
    """
    arriving = np.empty(len(xs), np.int8)
    arriving[following] = np.sign(xs[following] - xs)
    corners, counts = bytearray(), []  # It grows in place.
    for edges in np.array_split(path, len(path) // EDGES_AT_ONCE + 1):
        after, x, y, is_right = following[edges], 2 * xs[edges], 2 * ys[edges], edges & 1
        gaps = 2 * xs[after] - x
        leaving, is_long = np.sign(gaps), np.abs(gaps) > 2
        turns = arriving[edges] != leaving, is_long | (is_right != after & 1), is_long
        kept = np.flatnonzero(np.column_stack(turns))
        across = np.column_stack([x, x + leaving, x + gaps - leaving]).take(kept)
        down = np.column_stack([y + 1, *[y + 2 * is_right] * 2]).take(kept)
        corners += np.column_stack([across, down]).tobytes()
        counts.append(np.add.reduce(turns, dtype=np.int8))
    return np.frombuffer(corners, np.int32).reshape(-1, 2), np.concatenate(counts).cumsum(
        dtype="i4"
    )
