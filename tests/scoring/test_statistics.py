"""Intervals, tests and ranks, checked by simulation and against SciPy."""

import tracemalloc

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score
from support import invented
from support.invented_trials import DESIGNS, Design, counts, patients, rates

from benchmark.scoring import statistics
from benchmark.scoring.metrics import class_totals, mean_scores
from benchmark.scoring.statistics import Sample, difference, holm, lead_in_words, rank_intervals


def methods(skills, seed=0, **design):
    rng, design = np.random.default_rng(seed), Design(**design)
    people = patients(rng, design.patients)
    return [Sample(counts(rng, people, s, design, min(i, 1))) for i, s in enumerate(skills)]


@pytest.mark.parametrize(
    "name",
    [
        "No training noise",
        "Mostly training noise",
        "2 noisy seeds against 5 steady ones",
        "5 folds, 16 patients",
    ],
)
def test_intervals_cover_and_tests_hold_their_level(name):
    found = rates(DESIGNS[name], trials=150)
    assert min(found["score"], found["difference"], found["rank"]) > 91
    assert max(found["false verdicts"], found["family"]) < 8 and found["power"] > 25


def test_two_patients_do_not_make_false_verdicts():
    rng, design = np.random.default_rng(0), Design(patients=2, training=(0, 0), interaction=0.2)
    cohorts = (patients(rng, 2) for _ in range(300))
    gaps = [difference(*(Sample(counts(rng, c, 1, design)) for _ in range(2))) for c in cohorts]
    assert np.mean([gap.is_significant(10) for gap in gaps]) < 0.01


def test_a_seeds_luck_with_a_patient_is_counted_once():
    rng, design = np.random.default_rng(0), Design(patients=30, training=(0, 0), interaction=0.8)
    gaps = []
    for _ in range(300):
        people = np.full((30, 3), 5000), np.zeros((30, 1))
        gaps.append(difference(*(Sample(counts(rng, people, 1, design)) for _ in range(2))))
    estimate = np.mean([sum(each.value for each in gap.noise) for gap in gaps])
    assert estimate == pytest.approx(np.var([gap.value for gap in gaps]), rel=0.2)


def test_patients_count_for_less_if_a_few_hold_most_of_a_class():
    even = np.tile([[90, 10], [10, 90]], (1, 20, 1, 1))
    uneven = even.copy()
    uneven[:, 2:, 1] = 0
    assert Sample(even).effective_patients == pytest.approx(20)
    assert Sample(uneven).effective_patients == pytest.approx(2 / (1 / 20 + 1 / 2))


def test_where_patients_are_all_alike_the_test_is_welchs():
    hits = np.array([[900, 930, 905], [820, 870, 800]])
    first, second = (Sample([[[[h, 1000 - h], [50, 950]]] * 9 for h in each]) for each in hits)
    welch = stats.ttest_ind(first.by_seed, second.by_seed, equal_var=False)
    gap, alone = difference(first, second), stats.ttest_1samp(first.by_seed, 0)
    assert gap.p == pytest.approx(welch.pvalue)
    assert gap.interval[1:] == pytest.approx(tuple(welch.confidence_interval()))
    assert first.interval()[1:] == pytest.approx(tuple(alone.confidence_interval()))


def test_where_seeds_are_all_alike_the_test_is_the_paired_t():
    hits = np.random.default_rng(0).integers(800, 950, (2, 12))
    first, second = (Sample([[[[h, 1000 - h], [1000 - h, h]] for h in each]] * 3) for each in hits)
    assert difference(first, second).p == pytest.approx(stats.ttest_rel(*hits).pvalue, rel=0.05)


def test_interval_p_value_ranks_and_sentence_agree():
    outcomes = set()
    for seed in range(30):
        first, second = methods([1.6, 1], seed, seeds=(3, 4))
        gap = difference(first, second)
        answers = {
            gap.interval.low > 0,
            gap.p < 0.05,
            rank_intervals([first, second]) == [(1, 1), (2, 2)],
            lead_in_words("B", "A", second, first).startswith("A beats B"),
        }
        assert len(answers) == 1
        outcomes |= answers
    assert outcomes == {True, False}


def test_one_seed_gives_no_test_and_no_rank_and_rules_out_none():
    lone, *others = methods([5, 2, -1], seeds=(1, 3))
    gap = difference(lone, others[1])
    assert gap.interval.low > 30 and np.isnan(gap.p) and not gap.is_significant()
    assert rank_intervals([lone, *others]) == [None, (1, 2), (2, 3)]
    assert "one seed the noise of training is unknown" in lead_in_words("A", "B", lone, others[1])


@pytest.mark.parametrize(
    ("design", "scarce"),
    [({"training": (1, 1)}, "seeds"), ({"patients": 2, "training": (0, 0)}, "patients")],
)
def test_a_large_gain_that_is_not_significant_is_explained(design, scarce):
    first, second = methods([2, 1], **design)
    words = lead_in_words("A", "B", first, second, comparisons=20)
    assert abs(difference(first, second).value) > 5 and "not significant" in words
    assert "corrected for 20 comparisons" in words and f"more {scarce} would help most" in words


def test_a_test_that_cannot_reach_its_level_says_so():
    first, second = methods([3, 0], patients=2, seeds=(2, 2))
    assert "no gap can reach the level of 0.05" in lead_in_words("A", "B", first, second, 20)


def test_equal_methods_that_never_vary_do_not_differ():
    same = [[[7, 3], [1, 5]]] * 4
    assert {difference(Sample([same] * 2), Sample([same] * n)).p for n in range(2, 12)} == {1}
    assert lead_in_words("A", "B", *[Sample([same] * 2)] * 2) == "A and B have the same mF1."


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
    found, draws = Sample([matrices]).resampled()[0], statistics._resamples(5)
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
    assert difference(Sample(clean), Sample(stray)).interval == pytest.approx([0, 0, 0], abs=0.01)
    gap = difference(Sample(clean), Sample(blind))
    assert gap.value > 33 and gap.p > 0.05


def test_statistics_of_a_hundred_classes_take_little_memory():
    first, second = np.random.default_rng(7).integers(10**6, size=(2, 1, 45, 100, 100))
    tracemalloc.start()
    a, b = Sample(first), Sample(second)
    difference(a, b)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 30e6


def test_close_models_share_their_ranks():
    assert rank_intervals(methods([1, 3, 1, -1])) == [(2, 3), (1, 1), (2, 3), (4, 4)]


def test_holm_by_hand():
    assert holm([0.01, 0.04, np.nan, 0.03, 0.6]) == pytest.approx(
        [0.04, 0.09, np.nan, 0.09, 0.6], nan_ok=True
    )
