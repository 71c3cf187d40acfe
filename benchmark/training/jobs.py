"""Running jobs on devices, each in a process of its own, so that no failure touches another."""

import multiprocessing
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from benchmark.console import ProgressCallback, meter
from benchmark.parallel import Progress, StartMethod, in_processes
from benchmark.training.device import Device

PRELOADED = ["benchmark.execution.preload"]


class Job(NamedTuple):
    label: str
    work: Callable[[Device, ProgressCallback], object]


def run_jobs(
    title: str, jobs: Sequence[Job], devices: Sequence[Device]
) -> Iterator[tuple[int, Any]]:
    """Run one job a device at a time. As each ends, yield its index and its value or `Failure`."""
    start: StartMethod = "spawn"
    if sys.platform == "linux" and all(device.name == "cpu" for device in devices):
        start = "forkserver"
        multiprocessing.set_forkserver_preload(PRELOADED)
    workers, done = [partial(_work, device) for device in devices], [0.0] * len(jobs)
    with meter() as progress:
        for index, message in in_processes(workers, jobs, start, isolate=True):
            done[index] = message.done if isinstance(message, Progress) else 1
            progress.show(title, sum(done), len(jobs))
            if isinstance(message, Progress):
                progress.show(jobs[index].label, message.done, 1, message.detail)
            else:
                progress.hide(jobs[index].label)
                yield index, message


def _work(device: Device, job: Job, progress: ProgressCallback) -> object:
    device.take_over_process()
    return job.work(device, progress)
