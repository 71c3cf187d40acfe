"""Coverage on real patients: cohorts are drawn from GlaS's 16, whose own score is the truth.

`PYTHONPATH=tests python -m support.glas_trials` prints the figures of docs/statistics.md.
"""

from itertools import combinations
from pathlib import Path

import numpy as np

from benchmark.leaderboard.boards import read_boards
from benchmark.scoring.statistics import Sample, difference

BOARD = Path(__file__).parents[2] / "leaderboards/glas-5-folds"


def coverage(trials):
    """Of each entry's first seed, and of each two's difference."""
    [board], _ = read_boards(BOARD.parent, [BOARD])
    _, patient_of = np.unique(
        [s.patient for s in board.cohort.slides.values()], return_inverse=True
    )
    by_slide = [
        [entry.seeds[0].counts[slide]["tissue"] for slide in board.cohort.slides]
        for entry in board.entries.values()
    ]
    counts = np.einsum(
        "sp,estq->eptq", np.eye(patient_of.max() + 1, dtype=int)[patient_of], by_slide
    )
    truths, rng = [Sample([each]).by_seed[0] for each in counts], np.random.default_rng(0)
    scores, gaps = [], []
    for _ in range(trials):
        drawn = rng.choice(counts, counts.shape[1], axis=1)
        samples = list(zip((Sample([each]) for each in drawn), truths, strict=True))
        scores += [holds(sample.interval(), truth) for sample, truth in samples]
        gaps += [
            holds(difference(a, b).interval, x - y) for (a, x), (b, y) in combinations(samples, 2)
        ]
    return 100 * np.mean(scores), 100 * np.mean(gaps)


def holds(interval, truth):
    return interval.low <= truth <= interval.high


if __name__ == "__main__":
    print("Scores: {:.1f}%. Differences: {:.1f}%.".format(*coverage(400)))
