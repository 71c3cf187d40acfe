"""The state of each run of a stored plan. It needs neither slides nor torch."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from filelock import Timeout
from safetensors import SafetensorError, safe_open

from benchmark.execution.site import job_of, queued_jobs_of
from benchmark.reporting.results_table import ResultsRow, ResultsTable, RunEntry
from benchmark.scoring.results import CHECKPOINT_FILE
from benchmark.scoring.training_log import latest, read_log
from benchmark.storage import lock

State = Literal["done", "running", "queued", "failed", "to do"]


class Status(NamedTuple):
    state: State
    dataset: str
    model: str
    label: str
    seed: int
    fold: int | None
    detail: str
    run: Path

    @property
    def repeat(self) -> str:
        return f"seed {self.seed}" + (f", fold {self.fold}" if self.fold else "")


def statuses(tables: list[ResultsTable]) -> list[Status]:
    runs = {
        each.folder: (row, each)
        for table in tables
        for planned, run in table.runs
        for row, each in (*_candidates(planned, run), (planned, run))
    }
    queued = queued_jobs_of(runs)
    found = []
    for row, run in runs.values():
        state, detail = state_of(run, queued)
        found.append(
            Status(state, run.dataset, row.model, row.label, run.seed, run.fold, detail, run.folder)
        )
    return found


def _candidates(row: ResultsRow, run: RunEntry) -> Iterator[tuple[ResultsRow, RunEntry]]:
    """Those that a tuned run still waits for or chooses from."""
    for number, name in enumerate(() if run.result else run.candidates, 1):
        folder = run.folder.with_name(name)
        candidate = RunEntry(dataset=run.dataset, seed=run.seed, fold=run.fold, folder=folder)
        candidate.gather("validation")
        label = f"{row.label}, candidate {number} of {len(run.candidates)}"
        yield row.model_copy(update={"label": label}), candidate


def state_of(run: RunEntry, queued: set[str]) -> tuple[State, str]:
    if run.result:
        return "done", "; ".join(filter(None, [latest(read_log(run.folder)), str(run.folder)]))
    try:
        with lock(run.folder, wait=False):
            pass
    except Timeout:
        return "running", _progress(run.folder)
    if (job := job_of(run.folder)) in queued:
        return "queued", f"job {job}"
    return ("failed", run.failure) if run.failure else ("to do", _progress(run.folder))


def _progress(folder: Path) -> str:
    try:
        with safe_open(folder / CHECKPOINT_FILE, "np") as file:
            history = json.loads(file.metadata()["history"])
            saved = (
                f"saved at step {(history.get('unvalidated') or history['curve'][-1])['step']:,}"
            )
    except FileNotFoundError:
        saved = ""
    except SafetensorError, LookupError, TypeError, ValueError:
        return f"{folder / CHECKPOINT_FILE} is damaged; delete it to train afresh"
    return "; ".join(filter(None, [latest(read_log(folder)), saved]))
