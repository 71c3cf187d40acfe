"""Doing the work on this machine."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from benchmark.console import say
from benchmark.execution.prepare import Preparation
from benchmark.execution.run import execute
from benchmark.experiment.config import Run
from benchmark.parallel import Failure
from benchmark.scoring.results import FAILURE_FILE, HeldOut
from benchmark.storage import atomic_write_text
from benchmark.text import counted
from benchmark.training.device import Device
from benchmark.training.jobs import Job, run_jobs


@dataclass
class Local:
    devices: Sequence[Device]

    @property
    def at_a_time(self) -> int:
        return len(self.devices)

    def run(self, preparation: Preparation, runs: Sequence[Run], subset: HeldOut) -> Iterator[Run]:
        """Yield each run as it ends. Those that another command is doing are left until last."""
        preparation.run(self.devices)
        for wait in (False, True):
            if wait and runs:
                say(f"Waiting for {counted(len(runs), 'run')} that another command is doing.")
            jobs = [Job(str(run), partial(execute, run, subset, wait)) for run in runs]
            busy = []
            for index, result in run_jobs(counted(len(jobs), "run"), jobs, self.devices):
                if isinstance(result, Failure):
                    record_failure(runs[index], result)
                if result is False:
                    busy.append(runs[index])
                else:
                    yield runs[index]
            runs = busy


def record_failure(run: Run, failure: Failure) -> None:
    """Write the run's failure file: the message on the first line, then the traceback."""
    atomic_write_text(
        run.folder / FAILURE_FILE, f"{' '.join(failure.message.split())}\n\n{failure.trace}"
    )
