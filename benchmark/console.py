"""Messages and progress. They go to standard error, which leaves standard output to results."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

LOG_EVERY_SECONDS = 30

console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def say(message: str, style: str | None = None) -> None:
    console.print(message, style=style, soft_wrap=True)


class Meter:
    """Progress with time left: bars on a terminal, and a line now and then in a log."""

    def __init__(self, bars: Progress) -> None:
        self._bars = bars
        self._tasks: dict[str, TaskID] = {}
        self._logged = time.monotonic()

    def show(self, label: str, done: float, total: float) -> None:
        if label not in self._tasks:
            self._tasks[label] = self._bars.add_task(label, total=total, completed=int(done))
        self._bars.update(self._tasks[label], completed=done, total=total)
        if not console.is_terminal and time.monotonic() - self._logged > LOG_EVERY_SECONDS:
            self._logged = time.monotonic()
            say("; ".join(self._lines()))

    def hide(self, label: str) -> None:
        if label in self._tasks:
            self._bars.remove_task(self._tasks.pop(label))

    def _lines(self) -> Iterator[str]:
        for task in self._bars.tasks:
            left = task.time_remaining
            eta = "" if left is None else f", {timedelta(seconds=round(left))} left"
            yield f"{task.description}: {task.percentage:.0f}%{eta}"


@contextmanager
def meter() -> Iterator[Meter]:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeRemainingColumn()
    with Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        speed_estimate_period=1800,
        disable=not console.is_terminal,
    ) as bars:
        yield Meter(bars)
