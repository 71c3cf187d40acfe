import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as oracle

from benchmark.scoring.metrics import (
    absent_classes,
    class_scores,
    confusion,
    detection_f1,
    mean_scores,
)

pixels = st.lists(st.tuples(st.sampled_from([0, 0, 1, 2, 3, 255]), st.integers(0, 3)), max_size=60)


@pytest.mark.filterwarnings("ignore:A single label")
@given(pixels)
def test_counts_and_scores_are_scikit_learns(pairs):
    truth, prediction = np.array([(1, 1), *pairs], np.uint8).T
    counts = confusion(truth, prediction, 4)
    known = truth[truth != 255], prediction[truth != 255]
    assert counts.dtype == np.int64
    np.testing.assert_array_equal(counts, oracle.confusion_matrix(*known, labels=range(4)))
    functions = {
        "mF1": oracle.f1_score,
        "mIoU": oracle.jaccard_score,
        "mP": oracle.precision_score,
        "mR": oracle.recall_score,
    }
    expected = {
        name: 100 * score(*known, labels=np.unique(known[0]), average="macro", zero_division=0)
        for name, score in functions.items()
    }
    assert mean_scores(counts) == pytest.approx(expected)
    assert detection_f1(counts) == pytest.approx(100 * oracle.f1_score(known[0] > 0, known[1] > 0))


def test_a_class_that_the_truth_lacks_is_left_out_and_reported():
    never_predicted, only_predicted, absent = 1, 2, 3
    counts = [[8, 0, 1, 0], [1, 0, 0, 0], [0] * 4, [0] * 4]
    for by_class in class_scores(counts).values():
        assert by_class[never_predicted] == 0
        assert np.isnan(by_class[[only_predicted, absent]]).all()
    assert absent_classes(counts) == {only_predicted: 1, absent: 0}


def test_counts_past_float32_stay_exact():
    assert class_scores([[2**40, 1], [1, 2**40]])["mF1"][0] == pytest.approx(
        100 - 100 / 2**40, abs=1e-12
    )
