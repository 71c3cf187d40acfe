"""The same work for many slides, over the processor's cores."""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

from benchmark.console import meter

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
WORTH_A_POOL_SECONDS = 3
MOST_FORKS = 8


def cores() -> int:
    """The cores that this process may use, which under SLURM is fewer than the node has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def for_each(label: str, work: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
    """Apply `work` in order. Workers take a second to start, so short jobs stay in this process."""
    outcomes: list[Outcome] = []
    started = time.monotonic()
    with meter() as progress:
        for item in items:
            outcomes.append(work(item))
            progress.show(label, len(outcomes), len(items))
            spent, left = time.monotonic() - started, len(items) - len(outcomes)
            if (
                min(cores(), left) > 1
                and spent > 0.5
                and spent * left / len(outcomes) > WORTH_A_POOL_SECONDS
            ):
                break
        if rest := items[len(outcomes) :]:
            context = multiprocessing.get_context("spawn")
            with ProcessPoolExecutor(min(cores(), len(rest)), context) as pool:
                for outcome in pool.map(work, rest):
                    outcomes.append(outcome)
                    progress.show(label, len(outcomes), len(items))
    return outcomes


def side_by_side(work: Callable[[Item], None], items: Sequence[Item]) -> None:
    """For brief work on what is in memory already. Where forking is not safe, it goes in turn."""
    if sys.platform != "linux" or (count := min(cores(), len(items), MOST_FORKS)) < 2:
        for item in items:
            work(item)
        return

    def do_share(number: int) -> None:
        for item in items[number::count]:
            work(item)

    fork = multiprocessing.get_context("fork")
    helpers = {number: fork.Process(target=do_share, args=[number]) for number in range(1, count)}
    for helper in helpers.values():
        helper.start()
    do_share(0)
    for number, helper in helpers.items():
        helper.join()
        if helper.exitcode:
            do_share(number)  # So that its error is raised here.
