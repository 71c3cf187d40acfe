import inspect

import pytest

import benchmark
from benchmark.api.cohorts import LoadedCohort
from benchmark.api.running import Results


@pytest.mark.parametrize(
    ("function", "returned"),
    [
        (benchmark.load_results, "DataFrame"),
        (Results.scores.fget, "DataFrame"),
        (LoadedCohort.dataset, "PatchDataset"),
    ],
)
def test_a_signature_that_names_a_late_import_can_be_inspected(function, returned):
    assert inspect.signature(function).return_annotation == returned
