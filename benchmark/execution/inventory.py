"""Every run that a work directory holds, whichever experiment asked for it."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from benchmark.execution.site import queued_jobs_of
from benchmark.execution.status import state_of
from benchmark.reporting.experiments import experiments
from benchmark.reporting.results_table import RunEntry
from benchmark.scoring.metrics import mean_scores
from benchmark.scoring.results import HeldOut, result_file
from benchmark.text import format_settings
from benchmark.workspace import Workspace


def list_runs(workspace: Workspace) -> list[dict[str, Any]]:
    """One record for each run, with its test score if it has one, or else its validation score."""
    names: dict[Path, list[str]] = defaultdict(list)
    planned: dict[Path, tuple[str, RunEntry]] = {}
    for experiment in experiments(workspace):
        for row, run in (pair for table in experiment.tables for pair in table.runs):
            names[run.folder].append(experiment.name)
            planned[run.folder] = row.model, run
    for folder in workspace.run_folders():
        with suppress(ValueError):  # It is not a run's folder.
            seed = int(folder.name.removeprefix("seed").partition("-")[0])
            run = RunEntry(dataset=folder.parents[1].name, seed=seed, folder=folder)
            planned.setdefault(folder, (folder.parent.name, run))
    queued = queued_jobs_of(planned)
    found = [
        {"experiments": sorted(set(names[folder]))} | _describe(model, run, queued)
        for folder, (model, run) in planned.items()
    ]
    order = "experiments", "dataset", "model", "seed"
    return sorted(found, key=lambda each: (*map(each.get, order), each["fold"] or 0))


def _describe(model: str, run: RunEntry, queued: set[str]) -> dict[str, Any]:
    scored = (each for each in get_args(HeldOut)[::-1] if result_file(run.folder, each).exists())
    run.gather(next(scored, "test"))
    result = run.result
    described = {
        "dataset": result.cohort.name if result else run.dataset,
        "model": result.run.model if result else model,
        "seed": run.seed,
        "fold": result.cohort.fold if result else run.fold,
        "state": state_of(run, queued)[0],
        "settings": result and format_settings(result.run.brief_changes),
        "demo": result and bool(result.notice),
        "part": result and result.subset,
        "tissue_mF1": result and mean_scores(result.pooled("tissue"))["mF1"],
        "run": run.folder,
    }
    run.result = None  # Thousands of results would not fit in memory at once.
    return described
