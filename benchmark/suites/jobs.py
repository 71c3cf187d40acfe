"""Running jobs in processes of their own, so that no failure of one can touch another."""

import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

from benchmark.console import meter
from benchmark.errors import is_users_mistake
from benchmark.training.device import Device
from benchmark.training.inference import Report

REPORT_EVERY_SECONDS = 0.5
PRELOADED = ["benchmark.suites.preload"]


class Job(NamedTuple):
    label: str
    work: Callable[[Device, Report], object]


class Failure(NamedTuple):
    message: str
    trace: str = ""


class _Progress(NamedTuple):
    done: float


@dataclass
class _Running:
    index: int
    device: Device
    process: Any
    done: float = 0.0


def run_jobs(
    title: str, jobs: Sequence[Job], devices: Sequence[Device]
) -> Iterator[tuple[int, Any]]:
    """Run one job a device at a time. As each ends, yield its index and its value or `Failure`."""
    if not jobs:
        return
    context: Any = multiprocessing.get_context("spawn")
    if sys.platform == "linux" and all(device.name == "cpu" for device in devices):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(PRELOADED)
    waiting, free, ended = deque(enumerate(jobs)), list(devices), 0
    running: dict[Any, _Running] = {}
    with meter() as progress:
        try:
            while waiting or running:
                while waiting and free:
                    (index, job), device = waiting.popleft(), free.pop()
                    receiver, sender = context.Pipe(duplex=False)
                    process = context.Process(target=_work, args=(job, device, sender))
                    process.start()
                    sender.close()
                    running[receiver] = _Running(index, device, process)
                progress.show(title, ended + sum(each.done for each in running.values()), len(jobs))
                for receiver in wait(list(running)):
                    state = running[receiver]
                    if isinstance(message := _receive(receiver, state.process), _Progress):
                        state.done = message.done
                        progress.show(jobs[state.index].label, message.done, 1)
                        continue
                    state.process.join()
                    free.append(running.pop(receiver).device)
                    ended += 1
                    progress.hide(jobs[state.index].label)
                    yield state.index, message
        finally:
            for state in running.values():
                state.process.terminate()
                state.process.join()


def _receive(receiver: Any, process: Any) -> object:
    try:
        return receiver.recv()
    except EOFError:
        process.join()
        hint = " Was memory short?" if process.exitcode == -signal.SIGKILL else ""
        return Failure(f"Its process ended with code {process.exitcode}.{hint}")


def _work(job: Job, device: Device, sender: Connection) -> None:
    # Ctrl-C and requeueing are the parent's.
    for name in {"SIGINT", "SIGUSR2"} & signal.Signals.__members__.keys():
        signal.signal(signal.Signals[name], signal.SIG_IGN)
    device.take_over_process()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A model's prints must not spoil --json.
    last = 0.0

    def report(done: float) -> None:
        nonlocal last
        if time.monotonic() - last > REPORT_EVERY_SECONDS:
            last = time.monotonic()
            sender.send(_Progress(done))

    try:
        outcome = job.work(device, report)
    except Exception as error:
        message = str(error) if is_users_mistake(error) else f"{type(error).__name__}: {error}"
        outcome = Failure(message, traceback.format_exc())
    with suppress(BrokenPipeError):  # The parent was killed.
        sender.send(outcome)
