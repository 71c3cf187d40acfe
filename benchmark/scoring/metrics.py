"""Pixel counts, and the scores that are made from them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from benchmark.scoring.names import METRICS, Metric

MATCH_IOU, MIN_OBJECT_UM2 = 0.5, 2_000
"""Two objects match above this IoU. Those smaller than a disc of 50 µm are not counted."""

Counts = NDArray[np.int64]
"""Confusion matrices in the last two axes: truth down, prediction across."""
Scores = NDArray[np.float64]


def confusion(truth: NDArray[Any], prediction: NDArray[Any], classes: int) -> Counts:
    """Pixels whose truth is not a class are ignored."""
    codes = np.minimum(truth, classes).astype(np.uint16) * classes + prediction
    return np.bincount(codes.ravel(), minlength=classes**2)[: classes**2].reshape(classes, classes)


def class_scores(counts: ArrayLike, metrics: Iterable[Metric] = METRICS) -> dict[Metric, Scores]:
    """Each class's scores in percent; NaN for one absent from both truth and prediction."""
    matrix = np.asarray(counts, np.int64)
    right = matrix.diagonal(0, -2, -1)
    true, predicted = np.einsum("...tp->...t", matrix), np.einsum("...tp->...p", matrix)
    both = true + predicted
    wholes = {"mF1": both / 2, "mIoU": both - right, "mP": predicted, "mR": true}
    return {
        metric: np.where(both > 0, 100.0 * right / np.maximum(wholes[metric], 0.5), np.nan)
        for metric in metrics
    }


def mean_of_present(scores: Scores) -> Scores:
    """The mean over the last axis, leaving out NaN; NaN if nothing is left."""
    present = (~np.isnan(scores)).sum(-1)
    return np.where(present > 0, np.nansum(scores, -1) / np.maximum(present, 1), np.nan)


def mean_scores(counts: ArrayLike) -> dict[Metric, float]:
    """Means over the classes of one matrix, background included."""
    return {metric: float(mean_of_present(each)) for metric, each in class_scores(counts).items()}


def detection_f1(counts: ArrayLike) -> float:
    """The F1 of any foreground against background, whatever its class."""
    merged = np.add.reduceat(np.add.reduceat(np.asarray(counts), [0, 1], 0), [0, 1], 1)
    return float(class_scores(merged)["mF1"][1])


def object_scores(matches: ArrayLike) -> dict[str, float]:
    """From a matrix of `match_objects`, in percent. With nothing to divide by, a score is NaN."""
    matrix = np.asarray(matches, np.int64)
    matched, true, predicted = matrix[1:, 1:].sum(), matrix[1:].sum(), matrix[:, 1:].sum()
    shares = {
        "precision": (matched, predicted),
        "recall": (matched, true),
        "F1": (2 * matched, true + predicted),
        "right stage": (matrix[1:, 1:].trace(), matched),
    }
    return {name: 100 * part / whole if whole else np.nan for name, (part, whole) in shares.items()}
