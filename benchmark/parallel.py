"""The same work for many slides, over the processor's cores."""

import multiprocessing
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

from benchmark.console import meter

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
WORTH_A_POOL_SECONDS = 3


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
