"""Simulated benchmarks whose true scores are known, to check intervals, tests and ranks.

`PYTHONPATH=tests python -m support.invented_trials` prints the table of docs/statistics.md.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from benchmark.scoring.metrics import class_totals, mean_of_present, score_of_totals
from benchmark.scoring.statistics import Sample, difference, rank_intervals


class Design(NamedTuple):
    """Noise is a standard deviation of the log-odds that a pixel is right."""

    patients: int = 45
    seeds: tuple[int, int] = (3, 3)
    training: tuple[float, float] = (0.15, 0.15)
    """Of a trained model, on all the patients that it is tested on."""
    interaction: float = 0.3
    """Of a trained model on one patient."""
    folds: int = 1
    training_set: float = 0.0
    """Of a method on one fold's training patients, whatever the seed."""
    collapse: float = 0.0
    """The share of trainings that end far worse than the rest."""


def patients(rng, count):
    """Each one's pixels of each class, which vary widely, and how hard they are."""
    return rng.lognormal(8, 0.8, (count, 3)) * [8, 1, 0.5], rng.normal(0, 0.6, (count, 1))


def counts(rng, people, skill, design=Design(), side=0):  # noqa: B008
    """One method's counts. It suits some patients better than others, whatever the seed."""
    sizes, hardness = people
    seeds, models = design.seeds[side], (design.seeds[side], design.folds, 1)
    trained = rng.normal(0, design.training[side], models)
    if design.training_set:
        trained += rng.normal(0, design.training_set, models[1:])
    trained -= 1.5 * (rng.random(models) < design.collapse)
    luck = trained[:, np.arange(len(sizes)) % design.folds] + rng.normal(0, 0.3, sizes.shape)
    luck += rng.normal(0, design.interaction, (seeds, *sizes.shape))
    right = (1 / (1 + np.exp(hardness - skill - luck)))[..., None]
    return np.rint(sizes[..., None] * np.where(np.eye(3), right, (1 - right) / 2))


def true_score(skill, design, side=0):
    """The mean, over very many trainings, of the score on very many patients."""
    rng, scores = np.random.default_rng(0), []
    for _ in range(100):
        pooled = counts(rng, patients(rng, 500), skill, design._replace(seeds=(8, 8)), side).sum(1)
        scores.append(mean_of_present(score_of_totals(class_totals(pooled), "mF1")))
    return np.mean(scores)


def rates(design, trials):
    """How often the intervals of a score, a difference and a rank hold the truth, how often two
    sets of seeds of one method differ significantly, how often any two of four sets do after
    correction, and how often a real gap is found.

    The ranked methods are equal but for a hair, which is the hardest case.
    """
    rng, alike = np.random.default_rng(1), design._replace(training=design.training[:1] * 2)
    better, worse = true_score(1.8, design), true_score(1, design, 1)
    found = []
    for _ in range(trials):
        people = patients(rng, design.patients)
        first, second = (Sample(counts(rng, people, s, design, i)) for i, s in enumerate([1.8, 1]))
        twins = [Sample(counts(rng, people, 1.8, alike, 1)) for _ in range(3)]
        score, gap = first.interval(), difference(first, second)
        pairs = list(combinations([first, *twins], 2))  # Holm's first step is Bonferroni's.
        found.append(
            {
                "score": score.low <= better <= score.high,
                "difference": gap.interval.low <= better - worse <= gap.interval.high,
                "rank": rank_intervals([first, *twins])[0][0] == 1,
                "false verdicts": difference(first, twins[0]).is_significant(),
                "family": any(difference(*each).is_significant(len(pairs)) for each in pairs),
                "power": gap.is_significant(),
            }
        )
    return {name: 100 * np.mean([each[name] for each in found]) for name in found[0]}


DESIGNS = {
    "45 patients, 3 seeds": Design(),
    "2 seeds": Design(seeds=(2, 2)),
    "5 seeds": Design(seeds=(5, 5)),
    "2 noisy seeds against 5 steady ones": Design(seeds=(2, 5), training=(0.3, 0.05)),
    "3 noisy seeds against 3 steady ones": Design(training=(0.5, 0.05)),
    "16 patients": Design(patients=16),
    "8 patients": Design(patients=8),
    "3 patients": Design(patients=3, training=(0, 0)),
    "No training noise": Design(training=(0, 0), interaction=0),
    "Mostly training noise": Design(training=(0.5, 0.5)),
    "Mostly seed × patient noise": Design(training=(0.05, 0.05), interaction=0.8),
    "5 folds, 16 patients": Design(patients=16, folds=5, training=(0.3, 0.3)),
    "5 folds, 100 patients": Design(patients=100, folds=5, training=(0.3, 0.3)),
    "5 folds, 100 patients, and the training set matters": Design(
        patients=100, folds=5, training=(0.3, 0.3), training_set=0.3
    ),
    "One training in five collapses": Design(collapse=0.2),
}

if __name__ == "__main__":
    for name, each in DESIGNS.items():
        print(f"| {name} |", *(f"{rate:.1f} |" for rate in rates(each, 1000).values()), flush=True)
