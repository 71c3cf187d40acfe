"""Work that overlaps in threads."""

import multiprocessing
import sys
import threading
import time
from itertools import count

import pytest

from benchmark.parallel import MOST_WAITING, behind, between_forks, made_ahead


def test_the_next_item_is_made_while_this_one_is_used_and_no_more():
    made = [threading.Event() for _ in range(4)]
    items = made_ahead(each.set() or number for number, each in enumerate(made))
    assert next(items) == 0 and made[1].wait(60)
    items.close()
    assert not made[2].is_set()
    with pytest.raises(ZeroDivisionError):
        list(made_ahead(1 / number for number in (1, 0)))


def test_work_keeps_its_order_and_an_error_stops_the_making():
    done, numbers = [], count()
    behind(done.append, range(100))
    assert done == list(range(100))
    with pytest.raises(ZeroDivisionError):
        behind(lambda number: 1 / number, numbers)
    assert next(numbers) == MOST_WAITING + 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_inherits_no_lock_that_a_thread_holds():
    lock, held = threading.Lock(), threading.Event()

    def hold(seconds):
        with lock:
            held.set()
            time.sleep(seconds)

    (thread := threading.Thread(target=between_forks, args=(hold, 0.2))).start()
    held.wait()
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(lock.locked()))
    child.start()
    child.join()
    thread.join()
    assert child.exitcode == 0
