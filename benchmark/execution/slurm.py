"""Doing the work as SLURM arrays. Runs are judged by their files, which need no accounting."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import submitit
from submitit.core.utils import FailedJobError

from benchmark.console import meter, say
from benchmark.errors import UserError
from benchmark.execution.local import Local, record_failure
from benchmark.execution.prepare import Preparation
from benchmark.execution.site import JOB_FILE, Site, job_of, queued_jobs
from benchmark.experiment.config import Run
from benchmark.parallel import Failure
from benchmark.scoring.results import FAILURE_FILE, HeldOut
from benchmark.storage import atomic_write_text, lock
from benchmark.text import counted
from benchmark.training.device import Device, choose_devices

PREPARING_JOBS = 8
MAX_TIMEOUTS = 100
POLL_SECONDS = (2, 60)
"""At first, and at most."""
GRACE_SECONDS = 20
"""A network file system may show a job's files only some time after the job has ended."""


class Requeueable(submitit.helpers.Checkpointable):
    """Started again when it is pre-empted or out of time. It resumes from what it stored."""

    def __call__(
        self, work: Callable[[list[Device]], object], device: str, small_models: bool
    ) -> None:
        work(choose_devices(device, small_models, jobs=1))


@dataclass
class Slurm:
    site: Site

    @property
    def at_a_time(self) -> int:
        return self.site.at_a_time

    def run(self, preparation: Preparation, runs: Sequence[Run], subset: HeldOut) -> Iterator[Run]:
        logs = preparation.workspace.slurm_logs
        with lock(logs):
            if (queued := queued_jobs()) is None:
                raise UserError("--slurm needs a SLURM cluster, and `squeue` does not answer here.")
            if new := [run for run in runs if job_of(run.folder) not in queued]:
                self._submit(preparation, new, subset)
        say(
            f"Submitted {counted(len(new), 'run')}; queued already: {len(runs) - len(new)}. "
            f"Logs go to {logs}. Ctrl-C leaves the jobs running: follow them with `status`."
        )
        yield from _watch(runs, subset)

    def _submit(self, preparation: Preparation, runs: Sequence[Run], subset: HeldOut) -> None:
        executor = submitit.SlurmExecutor(preparation.workspace.slurm_logs, MAX_TIMEOUTS)
        executor.update_parameters(**self.site.parameters())
        task = "cuda" if self.site.gpus else "cpu", runs[0].config.scale == "demo"

        requeueable = Requeueable()  # type: ignore[no-untyped-call]

        def submit(works: list[Any]) -> list[str]:
            try:
                with executor.batch():
                    jobs = [executor.submit(requeueable, work, *task) for work in works]
            except FailedJobError as error:
                raise UserError(f"SLURM refused the jobs. Check the site file. {error}") from None
            return [job.job_id for job in jobs]

        if shards := preparation.shards(PREPARING_JOBS):
            array = submit([shard.run for shard in shards])[0].partition("_")[0]
            executor.update_parameters(dependency=f"afterok:{array}")
        for run, job in zip(
            runs, submit([partial(_execute, run, subset) for run in runs]), strict=True
        ):
            atomic_write_text(run.folder / JOB_FILE, job)


def _execute(run: Run, subset: HeldOut, devices: list[Device]) -> None:
    (run.folder / FAILURE_FILE).unlink(missing_ok=True)  # Pre-emption may have left one.
    list(Local(devices).run(Preparation(run.workspace), [run], subset))


def _watch(runs: Sequence[Run], subset: HeldOut) -> Iterator[Run]:
    waiting, started = list(runs), time.monotonic()
    seconds_gone: Counter[str] = Counter()
    with meter() as progress:
        while waiting:
            progress.show("Runs on SLURM", len(runs) - len(waiting), len(runs))
            pause = round(
                min(max((time.monotonic() - started) / 30, POLL_SECONDS[0]), POLL_SECONDS[1])
            )
            time.sleep(pause)
            if (queued := queued_jobs()) is None:
                continue
            for run in [run for run in waiting if job_of(run.folder) not in queued]:
                if not (run.is_finished(subset) or (run.folder / FAILURE_FILE).exists()):
                    seconds_gone[run.config.key] += pause
                    if seconds_gone[run.config.key] <= max(GRACE_SECONDS, pause):
                        continue
                    record_failure(
                        run,
                        Failure(
                            f"SLURM job {job_of(run.folder)} ended with no result. See its log, "
                            f"and those of the preparation, in {run.workspace.slurm_logs}."
                        ),
                    )
                waiting = [each for each in waiting if each is not run]
                yield run
