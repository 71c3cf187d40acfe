"""Uncertainty of pooled scores. Patients are what is resampled, never slides or pixels.

A resample is scored as a cohort would be: for every model, over the classes that its truth holds.
So a gain on a class that only one patient has vanishes from some resamples, and is not significant.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from benchmark.scoring.cohort_record import CohortRecord
from benchmark.scoring.metrics import Counts, Scores, class_totals, mean_of_present, score_of_totals
from benchmark.scoring.names import METRICS, Metric, Scope
from benchmark.scoring.results import Matrix

RESAMPLES, PERMUTATIONS = 2_000, 9_999
LEVEL = 0.05
FEW_PATIENTS = 10
"""With fewer, an interval means little."""
BLOCK = 2**17
"""How many pooled totals are held at once."""


class Interval(NamedTuple):
    value: float
    low: float
    high: float


class Sample:
    """One model's counts, given as (seeds, patients, classes, classes)."""

    def __init__(self, counts: Iterable[ArrayLike]) -> None:
        # Floats are exact up to 9e15 pixels, and fast to multiply.
        self.totals = np.array([class_totals(seed) for seed in counts], np.float64)
        self.seeds, self.patients = self.totals.shape[:2]
        self._pooled = self.totals.sum(axis=1)

    @classmethod
    def by_patient(
        cls,
        seeds: Sequence[Mapping[str, Mapping[Scope, Matrix]]],
        cohort: CohortRecord,
        scope: Scope,
    ) -> "Sample":
        slides = sorted(seeds[0])
        patients = [cohort.slides[slide].patient.casefold() for slide in slides]
        names, patient_of = np.unique(patients, return_inverse=True)

        def pooled(seed: Mapping[str, Mapping[Scope, Matrix]]) -> Counts:
            counts = np.zeros((len(names), len(cohort.classes), len(cohort.classes)), np.int64)
            for slide, patient in zip(slides, patient_of, strict=True):
                counts[patient] += seed[slide][scope]
            return counts

        return cls(map(pooled, seeds))

    @cached_property
    def by_seed(self) -> Scores:
        return _score(self._pooled)

    @cached_property
    def resampled(self) -> dict[Metric, Scores]:
        """The mean over seeds, for each resample. Samples of one size share their resamples."""
        blocks = [
            [_score(totals, metric).mean(axis=0) for metric in METRICS]
            for totals in _weighted(self.totals, _resamples(self.patients))
        ]
        return dict(zip(METRICS, np.hstack(blocks), strict=True))

    def interval(self, metric: Metric = "mF1") -> Interval:
        value = float(_score(self._pooled, metric).mean())
        return Interval(value, *_bounds(self.resampled[metric], self.patients))


def paired_interval(first: Sample, second: Sample) -> Interval:
    """The bootstrap interval of the difference in mF1, over patients alone."""
    differences = first.resampled["mF1"] - second.resampled["mF1"]
    effect = float(first.by_seed.mean() - second.by_seed.mean())
    return Interval(effect, *_bounds(differences, first.patients))


def permutation_test(first: Sample, second: Sample) -> float:
    """The two-sided p-value of the difference in mF1, if each patient's two predictions could as
    well be swapped. Both need the same number of seeds."""
    ours, theirs = (each.totals.sum(axis=1, keepdims=True) for each in (first, second))
    blocks = [
        (_score(ours + moved) - _score(theirs - moved)).mean(axis=0)
        for moved in _weighted(second.totals - first.totals, _swaps(first.patients))
    ]
    differences = np.abs(np.concatenate(blocks))
    observed = abs(first.by_seed.mean() - second.by_seed.mean())
    return float((1 + np.sum(differences >= observed - 1e-9)) / (1 + PERMUTATIONS))


def effect_over_seeds(first: Sample, second: Sample) -> tuple[Interval, float]:
    """The difference in mF1 and its p-value, with the variances over patients and over seeds added.

    A few seeds are too few to resample, so this is Welch's t. With one seed there is no p-value,
    and the interval is over patients alone.
    """
    over_patients, patients = paired_interval(first, second), first.patients
    if min(first.seeds, second.seeds, patients) < 2:
        return over_patients, math.nan
    effect = over_patients.value
    differences = first.resampled["mF1"] - second.resampled["mF1"]
    variances = [(np.nanvar(differences) * patients / (patients - 1), patients - 1)]
    variances += [
        (each.by_seed.var(ddof=1) / each.seeds, each.seeds - 1) for each in (first, second)
    ]
    if not (variance := sum(term for term, _ in variances)):
        return Interval(effect, effect, effect), float(not effect)
    freedom = variance**2 / sum(term**2 / degrees for term, degrees in variances)
    half_width = float(special.stdtrit(freedom, 1 - LEVEL / 2) * math.sqrt(variance))
    p = 2 * special.stdtr(freedom, -abs(effect) / math.sqrt(variance))
    return Interval(effect, effect - half_width, effect + half_width), float(p)


def rank_intervals(samples: Sequence[Sample]) -> list[tuple[int, int]]:
    """The ranks by mF1 that each sample takes in the middle 95% of the resamples."""
    scores = np.nan_to_num([each.resampled["mF1"] for each in samples])
    ranks = [1 + (scores > own).sum(axis=0) for own in scores]
    tail = _tail(samples[0].patients)
    lows, highs = np.quantile(ranks, [tail, 1 - tail], axis=1, method="nearest").tolist()
    return list(zip(lows, highs, strict=True))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction of p-values. NaN stays NaN, and is not counted."""
    adjusted = np.array(p_values, np.float64)
    order = np.argsort(adjusted)[: np.sum(~np.isnan(adjusted))]
    adjusted[order] = np.maximum.accumulate(adjusted[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).tolist()


def _score(totals: Scores, metric: Metric = "mF1") -> Scores:
    return mean_of_present(score_of_totals(totals, metric))


def _weighted(totals: Scores, weights: Scores) -> Iterator[Scores]:
    """Totals pooled by each row of weights, in blocks of (seeds, rows, 3, classes)."""
    seeds, patients, *shape = totals.shape
    rows = max(BLOCK // totals[:, 0].size, 1)
    for start in range(0, len(weights), rows):
        pooled = weights[start : start + rows] @ totals.reshape(seeds, patients, -1)
        yield pooled.reshape(seeds, -1, *shape)


def _tail(patients: int) -> float:
    """Plain percentiles cover too little in a small sample. These are widened to Student's t."""
    if patients < 2:
        return 0.0
    half_width = special.stdtrit(patients - 1, LEVEL / 2) * math.sqrt(patients / (patients - 1))
    return float(special.ndtr(half_width))


def _bounds(resampled: Scores, patients: int) -> list[float]:
    if patients < 2:
        return [math.nan] * 2
    return np.nanquantile(resampled, [_tail(patients), 1 - _tail(patients)]).tolist()


@cache
def _resamples(patients: int) -> NDArray[np.float64]:
    """How often each resample draws each patient."""
    rng = np.random.default_rng(0)
    return rng.multinomial(patients, np.full(patients, 1 / patients), RESAMPLES).astype(np.float64)


@cache
def _swaps(patients: int) -> NDArray[np.float64]:
    return np.random.default_rng(1).integers(2, size=(PERMUTATIONS, patients)).astype(np.float64)
