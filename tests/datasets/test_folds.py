from support.files import make_cohort

from benchmark.datasets.card import find_card
from benchmark.datasets.loading import load_valid_cohorts
from benchmark.scoring.cohorts import describe_cohort


def folds_of(root, workspace, folds=None, splits=()):
    return load_valid_cohorts([find_card(str(root))], splits, workspace, folds=folds)


def test_folds_are_frozen_and_have_their_own_keys(tmp_path, workspace):
    root = make_cohort(tmp_path / "mine", 6)
    cohorts = folds_of(root, workspace, 3)
    assert [(each.fold, each.folds) for each in cohorts] == [(1, 3), (2, 3), (3, 3)]
    [fixed] = folds_of(root, workspace)
    assert (fixed.fold, fixed.folds) == (None, None)
    assert len({each.key for each in (*cohorts, fixed)}) == 4
    again = folds_of(root, workspace, 3)
    assert again[0].given and [each.key for each in again] == [each.key for each in cohorts]
    assert len({describe_cohort(each).pooled().digest for each in cohorts}) == 1
