"""Intervals and tests, checked by simulation and against SciPy."""

import tracemalloc

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score
from support import invented

from benchmark.scoring import statistics
from benchmark.scoring.metrics import class_totals, mean_scores
from benchmark.scoring.statistics import (
    Sample,
    effect_over_seeds,
    holm,
    paired_interval,
    permutation_test,
    rank_intervals,
)


def patients(rng, count):
    """Each one's pixels of each class, which vary a hundredfold, and how hard they are."""
    return rng.lognormal(8, 0.8, (count, 3)) * [8, 1, 0.5], rng.normal(0, 0.6, (count, 1))


def counts(rng, people, skill, seeds=1, seed_spread=0.0):
    sizes, hardness = people
    luck = rng.normal(0, seed_spread, (seeds, 1, 1)) + rng.normal(0, 0.3, (seeds, *sizes.shape))
    right = (1 / (1 + np.exp(hardness - skill - luck)))[..., None]
    return np.rint(sizes[..., None] * np.where(np.eye(3), right, (1 - right) / 2))


def test_intervals_cover_the_populations_score_and_difference():
    rng = np.random.default_rng(0)
    everyone = patients(rng, 200_000)
    first, second = (mean_scores(counts(rng, everyone, s).sum((0, 1)))["mF1"] for s in (1.5, 1))
    covered = []
    for _ in range(400):
        people = patients(rng, 45)
        a, b = (Sample(counts(rng, people, skill)) for skill in (1.5, 1))
        intervals = (a.interval(), first), (paired_interval(a, b), first - second)
        covered.append([each.low <= true <= each.high for each, true in intervals])
    print("coverage", np.mean(covered, axis=0))
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=0.03)


def test_the_permutation_test_holds_its_level_and_finds_a_real_gap():
    rng, rejected = np.random.default_rng(1), []
    for _ in range(400):
        people = patients(rng, 20)
        a, b = (Sample(counts(rng, people, 1)) for _ in range(2))
        rejected.append(permutation_test(a, b) < 0.05)
    print("level", np.mean(rejected))
    assert np.mean(rejected) == pytest.approx(0.05, abs=0.025)
    assert permutation_test(a, Sample(counts(rng, people, 2))) < 0.001


def test_the_permutation_test_is_scipys_exact_one():
    rng = np.random.default_rng(2)
    people = patients(rng, 8)
    both = np.concatenate([counts(rng, people, skill)[0] for skill in (1, 1.15)])

    def difference(*chosen):
        first, second = (mean_scores(both[each].sum(0))["mF1"] for each in chosen)
        return first - second

    indices = np.arange(16).reshape(2, 8)
    exact = stats.permutation_test(
        indices, lambda a, b: difference(a.astype(int), b.astype(int)), permutation_type="samples"
    )
    assert permutation_test(Sample([both[:8]]), Sample([both[8:]])) == pytest.approx(
        exact.pvalue, abs=0.02
    )


@pytest.mark.parametrize("seeds", [2, 3])
def test_two_sets_of_seeds_of_one_model_are_inconclusive(seeds):
    rng, verdicts, blind_to_seeds = np.random.default_rng(3), [], []
    for _ in range(1000):
        people = patients(rng, 45)
        a, b = (Sample(counts(rng, people, 1, seeds, seed_spread=0.25)) for _ in range(2))
        verdicts.append(effect_over_seeds(a, b)[1] < 0.05)
        interval = paired_interval(a, b)
        blind_to_seeds.append(not interval.low < 0 < interval.high)
    print("verdicts", seeds, np.mean(verdicts), np.mean(blind_to_seeds))
    assert np.mean(verdicts) <= 0.065 and np.mean(blind_to_seeds) > 0.3


def test_one_seed_gives_no_answer():
    rng = np.random.default_rng(4)
    a, b = (Sample(counts(rng, patients(rng, 45), skill)) for skill in (3, 0))
    effect, p = effect_over_seeds(a, b)
    assert effect.value > 30 and np.isnan(p)


def test_a_patients_slides_are_resampled_together():
    cohort = invented.cohort(slides=6)
    result = invented.result(cohort)
    for number, slide in enumerate(cohort.slides.values()):
        slide.patient = "Ab"[number % 2] if number < 4 else "a"
    sample = Sample.by_patient([result.counts], cohort, "tissue")
    assert sample.patients == 2
    np.testing.assert_array_equal(
        sample.totals[0, 1], sum(class_totals(result.counts[s]["tissue"]) for s in ("s1", "s3"))
    )
    assert sample.interval().value == pytest.approx(mean_scores(result.pooled("tissue"))["mF1"])


def test_each_resample_is_scored_over_the_classes_of_its_own_truth(monkeypatch):
    monkeypatch.setattr(statistics, "BLOCK", 100)
    matrices = np.random.default_rng(6).integers(1, 50, (5, 4, 4))
    matrices[:, 3] = matrices[1:, 2] = 0
    truth, prediction = np.indices((4, 4)).reshape(2, -1)
    found, draws = Sample([matrices]).resampled["mF1"], statistics._resamples(5)
    assert 0 < np.mean(draws[::67, 0] == 0) < 1
    for score, synthetic in zip(found[::67], draws[::67], strict=True):
        labels, pixels = range(3 if synthetic[0] else 2), synthetic @ matrices.reshape(5, -1)
        assert score == pytest.approx(
            100 * f1_score(truth, prediction, labels=labels, average="macro", sample_weight=pixels)
        )


def test_neither_a_stray_pixel_nor_one_patients_class_makes_a_significant_difference():
    clean = np.tile(np.diag([9000, 1000, 0, 0]), (2, 20, 1, 1))
    clean[:, 0, 2, 2] = 500
    stray, blind = clean.copy(), clean.copy()
    stray[:, :, 0] = 8999, 0, 0, 1
    blind[:, 0, 2] = 500, 0, 0, 0
    assert paired_interval(Sample(clean), Sample(stray)) == pytest.approx([0, 0, 0], abs=0.01)
    effect, p = effect_over_seeds(Sample(clean), Sample(blind))
    assert effect.value > 33 and p > 0.05
    assert permutation_test(Sample(clean), Sample(blind)) == 1


def test_statistics_of_a_hundred_classes_take_little_memory():
    first, second = np.random.default_rng(7).integers(10**6, size=(2, 1, 45, 100, 100))
    tracemalloc.start()
    a, b = Sample(first), Sample(second)
    paired_interval(a, b), permutation_test(a, b)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 30e6


def test_close_models_share_their_ranks():
    rng = np.random.default_rng(5)
    people = patients(rng, 30)
    assert rank_intervals([Sample(counts(rng, people, s)) for s in (1, 3, 1, -1)]) == [
        (2, 3),
        (1, 1),
        (2, 3),
        (4, 4),
    ]


def test_holm_by_hand():
    assert holm([0.01, 0.04, np.nan, 0.03, 0.6]) == pytest.approx(
        [0.04, 0.09, np.nan, 0.09, 0.6], nan_ok=True
    )
