from functools import partial

import pytest
from support.predicting import purple_run

from benchmark.prediction import predict


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    return purple_run(tmp_path_factory.mktemp("stored") / "run")


@pytest.fixture
def segment(run, tmp_path):
    return partial(predict, run, out=tmp_path / "out", plugins=[run / "plugin/tiny.py"], jobs=1)
