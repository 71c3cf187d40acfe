import pytest
from support import invented
from support.invented_folds import fold_results

from benchmark.errors import UserError
from benchmark.scoring.folds import pool_all, pool_folds
from benchmark.scoring.results import read_result


def test_pooled_folds_are_one_result_on_every_slide(tmp_path):
    folds, whole = fold_results(), invented.result(invented.cohort(slides=12))
    pooled = pool_folds(folds)
    assert (pooled.counts, pooled.objects) == (whole.counts, whole.objects)
    assert (pooled.pooled("tissue") == sum(each.pooled("tissue") for each in folds)).all()
    assert (pooled.cohort.folds, pooled.cohort.fold) == (3, None)
    assert [each.fold for each in pooled.cohort.subset("test").values()] == [1, 2, 3] * 4
    assert pooled.run.seconds == pytest.approx(3 * whole.run.seconds)
    assert pool_folds(folds[::-1]).model_dump() == pooled.model_dump()
    assert read_result(invented.saved(pooled, tmp_path), "test").kind == pooled.kind


def test_other_folds_of_the_same_slides_are_another_cohort():
    cohorts = [invented.cohort(slides=12)]
    cohorts += [
        pool_folds(fold_results(**each)).cohort for each in ({}, {"shift": 1}, {"folds": 4})
    ]
    assert len({each.digest for each in cohorts}) == len({each.split_hash for each in cohorts}) == 4


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"model": "segnet"}, "models differ"),
        ({"seed": 1}, "seeds differ"),
        ({"settings": {"steps": 7}}, "settings, weights or code differ"),
        ({"revision": "other"}, "settings, weights or code differ"),
        ({"shift": 1}, "folds differ"),
    ],
)
def test_a_mixed_set_is_refused(other, message):
    mixed = [*fold_results()[:2], fold_results(**other)[2]]
    with pytest.raises(UserError, match=message):
        pool_folds(mixed)
    with pytest.raises(UserError, match="no result for fold 3 of 3"):
        pool_all(mixed)


def test_only_a_whole_set_of_test_results_is_pooled():
    one, two, three = fold_results()
    for results, message in [
        ([one, three], "no result for fold 2 of 3"),
        ([one, two, two, three], "several results for fold 2"),
        ([one, two, three.model_copy(update={"counts": two.counts})], "other slides"),
        ([one, two, three.model_copy(update={"subset": "validation"})], "--validate-only"),
        ([invented.result(invented.cohort())], "Only results on the folds"),
    ]:
        with pytest.raises(UserError, match=message):
            pool_folds(results)
