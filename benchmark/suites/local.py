"""Doing the work on this machine."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from benchmark.console import say
from benchmark.parallel import Failure
from benchmark.scoring.results import FAILURE_FILE, HeldOut
from benchmark.storage import publish_text
from benchmark.suites.jobs import Job, run_jobs
from benchmark.suites.prepare import Preparation
from benchmark.text import counted
from benchmark.training.device import Device
from benchmark.training.run import Run


@dataclass
class Local:
    devices: Sequence[Device]

    @property
    def at_a_time(self) -> int:
        return len(self.devices)

    def carry_out(
        self, preparation: Preparation, runs: Sequence[Run], part: HeldOut
    ) -> Iterator[Run]:
        """Yield each run as it ends. Those that another command is doing are left until last."""
        preparation.carry_out(self.devices)
        for wait in (False, True):
            if wait and runs:
                say(f"Waiting for {counted(len(runs), 'run')} that another command is doing.")
            jobs = [Job(str(run), partial(run.execute, part, wait)) for run in runs]
            busy = []
            for index, outcome in run_jobs(counted(len(jobs), "run"), jobs, self.devices):
                if isinstance(outcome, Failure):
                    record_failure(runs[index], outcome)
                if outcome is False:
                    busy.append(runs[index])
                else:
                    yield runs[index]
            runs = busy


def record_failure(run: Run, failure: Failure) -> None:
    """The first line is the message."""
    publish_text(
        run.folder / FAILURE_FILE, f"{' '.join(failure.message.split())}\n\n{failure.trace}"
    )
