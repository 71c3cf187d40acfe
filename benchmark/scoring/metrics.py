"""Pixel counts, and the scores that are made from them."""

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


def class_totals(counts: ArrayLike) -> Counts:
    """Each class's correct, true and predicted pixels, as (..., 3, classes): all a score needs."""
    matrix = np.asarray(counts, np.int64)
    return np.stack([matrix.diagonal(0, -2, -1), matrix.sum(-1), matrix.sum(-2)], axis=-2)


def score_of_totals(totals: NDArray[Any], metric: Metric) -> Scores:
    """Each class's score in percent. One that the truth lacks is NaN, whatever was predicted, so
    that every model is averaged over the same classes."""
    correct, true, predicted = np.moveaxis(totals, -2, 0)
    match metric:
        case "mF1":
            whole = (true + predicted) / 2
        case "mIoU":
            whole = true + predicted - correct
        case "mP":
            whole = predicted
        case "mR":
            whole = true
    return np.where(true > 0, 100.0 * correct / np.maximum(whole, 0.5), np.nan)


def class_scores(counts: ArrayLike) -> dict[Metric, Scores]:
    """Each class's scores in percent; NaN for one that the truth lacks."""
    totals = class_totals(counts)
    return {metric: score_of_totals(totals, metric) for metric in METRICS}


def absent_classes(counts: ArrayLike) -> dict[int, int]:
    """For each class that one matrix's truth lacks, the pixels predicted as it."""
    _, true, predicted = class_totals(counts)
    return {index: int(predicted[index]) for index in np.flatnonzero(true == 0).tolist()}


def mean_of_present(scores: Scores) -> Scores:
    """The mean over the last axis, leaving out NaN; NaN if nothing is left."""
    present = (~np.isnan(scores)).sum(-1)
    return np.where(present > 0, np.nansum(scores, -1) / np.maximum(present, 1), np.nan)


def mean_scores(counts: ArrayLike) -> dict[Metric, float]:
    """Means over the classes that one matrix's truth holds, background included."""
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
    return {
        name: float(100 * part / whole) if whole else np.nan
        for name, (part, whole) in shares.items()
    }
