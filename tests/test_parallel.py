import os
import time

import pytest

from benchmark import parallel
from benchmark.errors import UserError


@pytest.fixture(autouse=True, params=[1, 2], ids=["alone", "beside another thread"])
def worth_a_pool(request, monkeypatch):
    monkeypatch.setattr(parallel, "WORTH_A_POOL_SECONDS", 0)
    monkeypatch.setattr(parallel, "cores", lambda: 2)
    monkeypatch.setattr(parallel.threading, "active_count", lambda: request.param)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_workers_give_their_values_in_order_and_their_errors_whole():
    def work(number):
        time.sleep(0.51 * (number == 0))
        if number == 9:
            raise UserError("Nine is wrong.")
        return number, os.getpid()

    numbers, processes = zip(*parallel.for_each("", work, range(6)), strict=True)
    assert numbers == tuple(range(6)) and len(set(processes)) == 3
    with pytest.raises(UserError, match=r"^Nine is wrong\.$"):
        parallel.for_each("", work, [0, 9, 1])
