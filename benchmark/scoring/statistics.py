"""Intervals, tests and ranks of methods, which count both the patients and the noise of training.

All come from `Noise.margin`, so they agree with each other. A resample of patients is scored as a
cohort would be: for every model, over the classes that its truth holds. So a gain on a class that
only one patient has vanishes from some resamples, and is not significant.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import optimize, special

from benchmark.scoring.cohort_record import CohortRecord
from benchmark.scoring.metrics import Counts, Scores, class_totals, mean_of_present, score_of_totals
from benchmark.scoring.names import Metric, Scope
from benchmark.scoring.results import Matrix
from benchmark.text import counted

RESAMPLES = 2_000
LEVEL = 0.05
FEW_PATIENTS = 10
"""With fewer, an interval means little."""
SMALLEST_P = 1e-12
BLOCK = 2**17
"""How many pooled totals are held at once."""
UNREACHABLE = f"no gap can reach the level of {LEVEL}"
ONE_SEED = (
    "With one seed the noise of training is unknown: the interval is over patients alone, and "
    "there is no rank interval, p-value or verdict."
)


class Interval(NamedTuple):
    value: float
    low: float
    high: float


class Variance(NamedTuple):
    value: float
    freedom: float
    """Its degrees of freedom."""

    def margin(self, level: float) -> float:
        return -float(special.stdtrit(self.freedom, level / 2)) * math.sqrt(self.value)


class Noise(NamedTuple):
    """The variances of a score or a difference. Either is None if there is only one to vary."""

    patients: Variance | None
    seeds: Variance | None

    @property
    def is_known(self) -> bool:
        return None not in self

    def margin(self, level: float = LEVEL) -> float:
        """Half an interval's width; over patients alone if the seeds' variance is unknown.

        Each variance has its own Student's t (Banerjee, 1961). Welch's single t covers as little
        as 87% with few seeds, which often agree by chance.
        """
        if not self.patients:
            return math.nan
        return math.hypot(*(each.margin(level) for each in self if each))


class Sample:
    """One method's counts, given as (seeds, patients, classes, classes)."""

    def __init__(self, counts: Iterable[ArrayLike]) -> None:
        # Floats are exact up to 9e15 pixels, and fast to multiply.
        self.totals = np.array([class_totals(seed) for seed in counts], np.float64)
        self.seeds, self.patients = self.totals.shape[:2]
        self._resampled: dict[Metric, Scores] = {}

    @classmethod
    def by_patient(
        cls,
        seeds: Sequence[Mapping[str, Mapping[Scope, Matrix]]],
        cohort: CohortRecord,
        scope: Scope,
    ) -> Sample:
        """From each seed's counts by slide. A patient's slides are pooled."""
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
        """Each seed's mF1."""
        return self._by_seed("mF1")

    @cached_property
    def effective_patients(self) -> float:
        """Kish's number, by each class's pixels. It is lower if a few patients hold most of one."""
        true = self.totals[0, :, 1]
        held = true[:, true.any(axis=0)]
        if not held.size:
            return self.patients
        return max(1 / float(np.square(held / held.sum(axis=0)).sum(axis=0).mean()), 2)

    def resampled(self, metric: Metric = "mF1") -> Scores:
        """Each seed's score on each resample. Samples of one size share their resamples."""
        if metric not in self._resampled:
            draws, totals = _resamples(self.patients), self.totals
            rows = max(BLOCK // totals[:, 0].size, 1)
            flat, shape = totals.reshape(self.seeds, self.patients, -1), totals.shape[2:]
            self._resampled[metric] = np.hstack(
                [
                    _score((block @ flat).reshape(self.seeds, -1, *shape), metric)
                    for block in np.split(draws, range(rows, RESAMPLES, rows))
                ]
            )
        return self._resampled[metric]

    def interval(self, metric: Metric = "mF1") -> Interval:
        """The mean over seeds and its 95% interval, which with one seed is over patients alone."""
        scores = self._by_seed(metric)
        noise = Noise(_over_patients(self, self.resampled(metric)), _over_seeds(scores))
        value, margin = float(scores.mean()), noise.margin()
        return Interval(value, *np.clip([value - margin, value + margin], 0, 100).tolist())

    def _by_seed(self, metric: Metric) -> Scores:
        return _score(self.totals.sum(axis=1), metric)


class Difference(NamedTuple):
    """One method's mF1 minus another's, in points."""

    value: float
    noise: Noise

    @property
    def interval(self) -> Interval:
        """At 95%; over patients alone if either method has one seed."""
        margin = self.noise.margin()
        low, high = np.clip([self.value - margin, self.value + margin], -100, 100).tolist()
        return Interval(self.value, low, high)

    @property
    def p(self) -> float:
        """The level at which the interval reaches 0; NaN with one seed or one patient."""
        if not self.noise.is_known or math.isnan(self.value):
            return math.nan

        def excess(log_level: float) -> float:
            return self.noise.margin(math.exp(log_level)) - abs(self.value)

        if excess(0) >= 0:
            return 1.0
        if excess(math.log(SMALLEST_P)) <= 0:
            return SMALLEST_P
        return math.exp(optimize.brentq(excess, math.log(SMALLEST_P), 0))

    def is_significant(self, comparisons: int = 1) -> bool:
        """Whether it is, with Bonferroni's correction for this many comparisons."""
        return self.noise.is_known and abs(self.value) > self.noise.margin(LEVEL / comparisons)


def difference(first: Sample, second: Sample) -> Difference:
    """First minus second, on the same patients. Their numbers of seeds may differ."""
    over_patients = _over_patients(first, first.resampled(), -second.resampled())
    noise = Noise(over_patients, _over_seeds(first.by_seed, second.by_seed))
    # Rounded, or two equal methods that never vary would differ significantly in the last bit.
    return Difference(round(float(first.by_seed.mean() - second.by_seed.mean()), 9), noise)


def rank_intervals(samples: Sequence[Sample]) -> list[tuple[int, int] | None]:
    """The best and worst rank by mF1 that each method may have, at 95%.

    Only a significant difference, corrected for a method's comparisons with all the others, rules
    out a rank. A method with one seed has no interval, and rules out no rank for the others.
    """
    best, worst = [1] * len(samples), [len(samples)] * len(samples)
    for i, j in combinations(range(len(samples)), 2):
        if (gap := difference(samples[i], samples[j])).is_significant(len(samples) - 1):
            winner, loser = (i, j) if gap.value > 0 else (j, i)
            worst[winner] -= 1
            best[loser] += 1
    return [
        ranks if min(each.seeds, each.patients) > 1 else None
        for each, ranks in zip(samples, zip(best, worst, strict=True), strict=True)
    ]


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction of p-values. NaN stays NaN, and is not counted."""
    adjusted = np.array(p_values, np.float64)
    order = np.argsort(adjusted)[: np.sum(~np.isnan(adjusted))]
    adjusted[order] = np.maximum.accumulate(adjusted[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).tolist()


def lead_in_words(
    first_name: str,
    second_name: str,
    first: Sample,
    second: Sample,
    comparisons: int = 1,
    unit: str = "patient",
) -> str:
    """A sentence on whether one method beats the other, and if that is not shown, why.

    For two of n ranked methods, `comparisons` is n - 1, so that it agrees with `rank_intervals`.
    `unit` is what was resampled.
    """
    gap = difference(first, second)
    if gap.value < 0:
        return lead_in_words(second_name, first_name, second, first, comparisons, unit)
    if not gap.value:
        return f"{first_name} and {second_name} have the same mF1."
    points = f"{gap.value:.1f} points of mF1"
    if not gap.noise.is_known:
        cause = "seed the noise of training" if gap.noise.patients else f"{unit} the variation"
        return (
            f"{first_name} is ahead of {second_name} by {points}, but with one {cause} is "
            "unknown, so neither is shown to be better."
        )
    _, low, high = gap.interval
    points += f" (95% interval {low:z.1f} to {high:z.1f}, over {unit}s and seeds)"
    if gap.is_significant(comparisons):
        return f"{first_name} beats {second_name} by {points}."
    return (
        f"{first_name} is ahead of {second_name} by {points}, which is not significant: "
        f"{why_not_significant(first, second, comparisons, unit)}."
    )


def why_not_significant(first: Sample, second: Sample, comparisons: int, unit: str) -> str:
    """A clause on the gap that a test of these methods needs, and on what would narrow it."""
    noise, level = difference(first, second).noise, LEVEL / comparisons
    assert noise.patients and noise.seeds
    needed = noise.margin(level)
    facts = f"{counted(first.patients, unit)} and {min(first.seeds, second.seeds)} seeds"
    if comparisons > 1:
        facts += f", corrected for {comparisons} comparisons"
    gap = f"it takes a gap of {needed:.1f} points" if needed < 100 else UNREACHABLE
    scarce = "seed" if noise.seeds.margin(level) > noise.patients.margin(level) else unit
    return f"with {facts}, {gap}, and more {scarce}s would help most"


def _score(totals: Scores, metric: Metric) -> Scores:
    return mean_of_present(score_of_totals(totals, metric))


def _over_patients(sample: Sample, *terms: Scores) -> Variance | None:
    """The variance of a sum of methods' means, each given as (seeds, resamples)."""
    if sample.patients < 2:
        return None
    means = [each.mean(axis=0) for each in terms]
    variance = float(np.nanvar(np.sum(means, axis=0)))
    freedom = sample.effective_patients - 1
    if min(map(len, terms)) > 1:
        # One seed's luck with one patient is part of the variance over seeds, so it is taken out
        # here, as in Obuchowski and Rockette's model of readers and cases. With few patients that
        # would often leave nothing, so less is taken.
        for each, mean in zip(terms, means, strict=True):
            luck = float(np.nanvar(each - mean, axis=1).mean()) / (len(each) - 1)
            variance -= luck * (1 - 1 / freedom)
    return Variance(max(variance, 0) * (freedom + 1) / freedom, freedom)


def _over_seeds(*methods: Scores) -> Variance | None:
    """The variance of one method's mean over seeds, or of the difference of two methods' means."""
    fewest = min(map(len, methods)) - 1
    if not fewest:
        return None
    terms = [Variance(float(each.var(ddof=1)) / len(each), len(each) - 1) for each in methods]
    if not (total := sum(term.value for term in terms)):
        return Variance(0, fewest)
    welch = 1 / sum((term.value / total) ** 2 / term.freedom for term in terms)
    # Many seeds of one method say nothing about the noise of the other.
    return Variance(total, min(welch, len(methods) * fewest))


@cache
def _resamples(patients: int) -> NDArray[np.float64]:
    """How often each resample draws each patient."""
    rng = np.random.default_rng(0)
    return rng.multinomial(patients, np.full(patients, 1 / patients), RESAMPLES).astype(np.float64)
