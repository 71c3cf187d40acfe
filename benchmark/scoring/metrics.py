"""Pixel counts, and the scores that are made from them."""

from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

Scope = Literal["annotated", "tissue"]
SCOPES: tuple[Scope, ...] = get_args(Scope)
Metric = Literal["mF1", "mIoU", "mP", "mR"]
METRICS: tuple[Metric, ...] = get_args(Metric)

Counts = NDArray[np.int64]
"""Confusion matrices in the last two axes: truth down, prediction across."""
Scores = NDArray[np.float64]


def confusion(truth: NDArray[Any], prediction: NDArray[Any], classes: int) -> Counts:
    """Pixels whose truth is not a class are ignored."""
    codes = np.minimum(truth, classes).astype(np.uint16) * classes + prediction
    return np.bincount(codes.ravel(), minlength=classes**2)[: classes**2].reshape(classes, classes)


def class_scores(counts: ArrayLike) -> dict[Metric, Scores]:
    """Each class's scores in percent; NaN for one absent from both truth and prediction."""
    matrix = np.asarray(counts, np.int64)
    right, true, predicted = matrix.diagonal(0, -2, -1), matrix.sum(-1), matrix.sum(-2)

    def percent(part: Counts, whole: Counts) -> Scores:
        return np.where(true + predicted > 0, 100.0 * part / np.maximum(whole, 1), np.nan)

    return {
        "mF1": percent(2 * right, true + predicted),
        "mIoU": percent(right, true + predicted - right),
        "mP": percent(right, predicted),
        "mR": percent(right, true),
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
