"""Messages and progress. They go to standard error, which leaves standard output to results."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Protocol

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

LOG_EVERY_SECONDS = 30

console = Console(stderr=True, markup=False, highlight=False, emoji=False)


class ProgressCallback(Protocol):
    def __call__(self, done: float, detail: str = "", /) -> None:
        """Take the share of the work that is done, and any text to show beside it."""


def say(message: str, style: str | None = None) -> None:
    console.print(message, style=style, soft_wrap=True)


class Meter:
    """Progress with time left: bars on a terminal, and a line now and then in a log."""

    def __init__(self, bars: Progress) -> None:
        self._bars = bars
        self._tasks: dict[str, TaskID] = {}
        self._logged = time.monotonic()

    def show(self, label: str, done: float, total: float, detail: str = "") -> None:
        if label not in self._tasks:
            self._tasks[label] = self._bars.add_task(
                label, total=total, completed=int(done), detail=""
            )
        self._bars.update(self._tasks[label], completed=done, total=total, detail=detail)
        if not console.is_terminal and time.monotonic() - self._logged > LOG_EVERY_SECONDS:
            self._logged = time.monotonic()
            say("; ".join(self._lines()))

    def callback(self, label: str) -> ProgressCallback:
        return lambda done, detail="": self.show(label, done, 1, detail)

    def hide(self, label: str) -> None:
        if label in self._tasks:
            self._bars.remove_task(self._tasks.pop(label))

    def _lines(self) -> Iterator[str]:
        for task in self._bars.tasks:
            left = task.time_remaining
            eta = "" if left is None else f", {timedelta(seconds=round(left))} left"
            detail = f" ({task.fields['detail']})" if task.fields["detail"] else ""
            yield f"{task.description}: {task.percentage:.0f}%{eta}{detail}"


@contextmanager
def meter() -> Iterator[Meter]:
    label, detail = (
        TextColumn(f"{{task.{n}}}", markup=False) for n in ("description", "fields[detail]")
    )
    with Progress(
        *(label, BarColumn(), TimeRemainingColumn(), detail),
        console=console,
        transient=True,
        redirect_stdout=False,
        speed_estimate_period=1800,
        disable=not console.is_terminal,
    ) as bars:
        yield Meter(bars)


def share_of(progress: ProgressCallback, start: float, end: float) -> ProgressCallback:
    """The callback of a stage that takes the work from `start` to `end`."""
    return lambda done, detail="": progress(start + (end - start) * done, detail)
