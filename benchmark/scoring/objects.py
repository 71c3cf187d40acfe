"""Objects: connected regions of any foreground class, joined across patch borders."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse

from benchmark.labels.class_map import IGNORE
from benchmark.labels.outlines import Floats, Mask
from benchmark.scoring.metrics import MATCH_IOU, Counts
from benchmark.slides.pyramid import Box

Numbers = NDArray[np.int64]
UNITS_PER_PATCH = 1024
"""Corners are compared in this fraction of a patch, which rounding errors do not reach."""

OBJECT = np.dtype(
    [
        ("is_true", "?"),  # Labelled, and not predicted.
        ("stage", "u1"),
        ("matched_stage", "u1"),  # The stage of its match; 0 if it has none.
        ("area_um2", "<f8"),
        ("iou", "<f4"),  # Its highest with any object of the other side, however small.
        ("box", "<f4", 4),  # Left, top, right and bottom, in level-0 pixels.
    ]
)
ObjectRows = NDArray[np.void]
"""An array of `OBJECT`."""


class Objects(NamedTuple):
    of_piece: Numbers
    pixels: Counts
    """Of each class, in each object."""
    boxes: Floats
    """In level-0 pixels."""

    @property
    def areas(self) -> Counts:
        return self.pixels.sum(axis=1)

    @property
    def stages(self) -> Numbers:
        """Each object's majority class."""
        return self.pixels.argmax(axis=1)


class Pieces:
    """The connected components of each patch, numbered across the slide. No masks are kept."""

    def __init__(self, classes: int) -> None:
        self._classes, self._count = classes, 0
        self._pixels = [np.zeros((0, classes), np.int64)]
        self._boxes = [np.zeros((0, 4))]
        self._links = [np.zeros((2, 0), np.int64)]
        self._open_borders: dict[tuple[int, int], Numbers] = {}

    def add(self, box: Box, mask: Mask) -> Numbers | None:
        """Each pixel's piece, or -1; None if the patch holds no foreground."""
        if not mask.any() or not (foreground := (mask > 0) & (mask != IGNORE)).any():
            return None
        local, count = ndimage.label(foreground, output=np.int64)
        codes = (local[foreground] - 1) * self._classes + mask[foreground]
        self._pixels.append(np.bincount(codes, minlength=count * self._classes).reshape(count, -1))
        spans = [(x.start, y.start, x.stop, y.stop) for y, x in ndimage.find_objects(local)]
        self._boxes.append(np.multiply(spans, (box.right - box.left) / len(mask)) + box[:2] * 2)
        pieces = np.where(foreground, local + (self._count - 1), -1)
        self._count += count
        self._link(box, pieces)
        return pieces

    def join(self) -> Objects:
        links = np.hstack(self._links)
        graph = sparse.coo_array((np.ones(links.shape[1]), links), (self._count, self._count))
        count, of_piece = sparse.csgraph.connected_components(graph, directed=False)
        pixels = np.zeros((count, self._classes), np.int64)
        np.add.at(pixels, of_piece, np.vstack(self._pixels))
        pieces, boxes = np.vstack(self._boxes), np.tile([np.inf] * 2 + [-np.inf] * 2, (count, 1))
        np.minimum.at(boxes[:, :2], of_piece, pieces[:, :2])
        np.maximum.at(boxes[:, 2:], of_piece, pieces[:, 2:])
        return Objects(of_piece.astype(np.int64), pixels, boxes)

    def _link(self, box: Box, pieces: Numbers) -> None:
        """Link pieces across patch borders, each kept by its midpoint until its neighbour comes."""
        left, top = (round(edge / (box.right - box.left) * UNITS_PER_PATCH) for edge in box[:2])
        half, whole = UNITS_PER_PATCH // 2, UNITS_PER_PATCH
        for midpoint, border in (
            ((left + half, top), pieces[0]),
            ((left + half, top + whole), pieces[-1]),
            ((left, top + half), pieces[:, 0]),
            ((left + whole, top + half), pieces[:, -1]),
        ):
            if (other := self._open_borders.pop(midpoint, None)) is not None:
                self._links.append(overlaps(border, other)[:2])
            elif border.max() >= 0:
                self._open_borders[midpoint] = border.copy()


def overlaps(first: Numbers, second: Numbers) -> Numbers:
    """Three rows: a piece of `first`, a piece of `second`, and how many places they share."""
    both = (first >= 0) & (second >= 0)
    pairs, shared = np.unique(first[both] << 32 | second[both], return_counts=True)
    return np.array([pairs >> 32, pairs & 0xFFFFFFFF, shared], np.int64)


def list_objects(
    truth: Objects, predicted: Objects, shared: Numbers, pixel_um2: float, min_um2: float
) -> ObjectRows:
    """A row for each true and each predicted object of at least `min_um2`, matched one to one.
    `shared` holds the `overlaps` of their pieces.

    An object has at most one match above an IoU of one half, so no assignment is needed.
    """
    sides, least = (truth, predicted), min_um2 / pixel_um2
    pieces = truth.of_piece[shared[0]], predicted.of_piece[shared[1]]
    common = sparse.coo_array((shared[2], pieces), (len(truth.pixels), len(predicted.pixels)))
    common.sum_duplicates()
    pairs = common.row, common.col
    true_areas, predicted_areas = truth.areas[common.row], predicted.areas[common.col]
    union = true_areas + predicted_areas - common.data
    matched = (common.data > MATCH_IOU * union) & (np.minimum(true_areas, predicted_areas) >= least)

    listed = []
    for own, other in ((0, 1), (1, 0)):
        objects = sides[own]
        iou, partners = np.zeros(len(objects.pixels)), np.zeros(len(objects.pixels), np.uint8)
        np.maximum.at(iou, pairs[own], common.data / union)
        partners[pairs[own][matched]] = sides[other].stages[pairs[other][matched]]
        counted = objects.areas >= least
        rows = np.zeros(counted.sum(), OBJECT)
        rows["is_true"], rows["area_um2"] = objects is truth, objects.areas[counted] * pixel_um2
        rows["stage"], rows["matched_stage"] = objects.stages[counted], partners[counted]
        rows["box"], rows["iou"] = objects.boxes[counted], iou[counted]
        listed.append(rows)
    return np.concatenate(listed)


def count_matches(rows: ObjectRows, classes: int) -> Counts:
    """Matched objects by true and predicted stage. Column 0 holds those that were missed, and
    row 0 the false detections."""
    true, false = rows[rows["is_true"]], rows[~rows["is_true"] & (rows["matched_stage"] == 0)]
    matrix = np.zeros((classes, classes), np.int64)
    np.add.at(matrix, (true["stage"], true["matched_stage"]), 1)
    np.add.at(matrix[0], false["stage"], 1)
    return matrix
