"""Running a suite."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmark.api.results import data_frame
from benchmark.api.state import api_call
from benchmark.console import say
from benchmark.errors import UserError
from benchmark.execution.launch import (
    Executor,
    check_added_rows,
    launch,
    store_experiment,
    unfinished,
)
from benchmark.execution.local import Local
from benchmark.execution.site import read_site
from benchmark.execution.slurm import Slurm
from benchmark.experiment.options import RunOptions
from benchmark.experiment.plan import make_plans
from benchmark.experiment.suite import find_suite
from benchmark.leaderboard.rows import add_rows
from benchmark.recipes import RecipeName
from benchmark.reporting.experiments import check_name
from benchmark.reporting.records import Record, failure_records, table_records
from benchmark.reporting.report import write_report
from benchmark.reporting.results_table import ResultsTable
from benchmark.scoring.names import Inference
from benchmark.settings import ScaleName
from benchmark.training.device import choose_devices
from benchmark.workspace import Workspace

if TYPE_CHECKING:
    from pandas import DataFrame

Location = str | Path


@dataclass(frozen=True, repr=False)
class Results:
    """An experiment's tables and report files, as `run` returns them."""

    name: str
    """The experiment's name."""
    tables: list[ResultsTable]
    files: list[Path]

    def __repr__(self) -> str:
        return f"Results(name={self.name!r}, report={str(self.report)!r})"

    @property
    def report(self) -> Path:
        """The report's page."""
        return self.files[0]

    @property
    def scores(self) -> "DataFrame":
        """A row for each model, cohort, seed and scope that was asked for."""
        return data_frame(table_records(self.tables))

    @property
    def failures(self) -> list[Record]:
        return failure_records(self.tables)


class RunsFailedError(UserError):
    """Some runs failed. `results` has the others, and the report."""

    def __init__(self, results: Results) -> None:
        failed = {each["run"] for each in results.failures}
        super().__init__(f"Runs that failed: {len(failed)}. The same command tries them again.")
        self.results = results


@api_call()
def run(
    suite: Location = "table1",
    *,
    data: Location | Sequence[Location] = (),
    models: str | Sequence[str] = (),
    rows: str | Sequence[str] = (),
    seeds: int | Sequence[int] = (),
    scale: ScaleName | None = None,
    recipe: RecipeName | None = None,
    settings: Mapping[str, Any] | None = None,
    tune: Mapping[str, Sequence[Any]] | None = None,
    inference: Inference = "grid",
    weights: Mapping[str, Location] | None = None,
    plugins: Location | Sequence[Location] = (),
    split: Location | Sequence[Location] = (),
    folds: int | None = None,
    validate_only: bool = False,
    authors_labels: str | Sequence[str] = (),
    name: str | None = None,
    device: str | None = None,
    jobs: int | None = None,
    gpus: str | None = None,
    slurm: Location | None = None,
    workdir: Location = "work_dirs",
    cache: Location | None = None,
) -> Results:
    """Check, prepare, train, score and report. Finished runs are kept, interrupted ones resumed.

    Args:
        suite: A built-in suite or a TOML file.
        data: Cohorts, as `--data` takes them. With none, the demo runs on synthetic slides.
        models: Only these models.
        rows: Only these rows, by the first word of their label.
        seeds: By default, three at paper scale and one at demo scale.
        scale: By default, "paper" with `data` and "demo" without.
        recipe: "paper" (the default) or "strong". Rows that name the other are left out.
        settings: Changes to the recipe and other defaults, such as `{"steps": 200}`.
        tune: Values to choose from on validation slides, such as `{"learning_rate": [1e-4, 3e-4]}`.
        inference: "grid" (the paper's), "blend" or "screen". Changing it trains nothing again.
        weights: Local files of pretrained weights, by encoder or model.
        plugins: Python files that register models.
        split: Split files or a card's named splits, as `--split` takes them.
        folds: Cross-validate in this many folds, and pool them.
        validate_only: Score validation slides, and never touch test slides.
        authors_labels: The cohorts whose labels are those of the paper's authors.
        name: The name of the experiment and its report. By default, the suite's.
        device: "cpu", "mps", "cuda" or "cuda:N". By default, a GPU if there is one.
        jobs: How many runs go at a time.
        gpus: "all" or, say, "0,1", to run one job on each.
        slurm: A site file, to submit the work to SLURM.
        workdir: Where splits, runs and reports are kept.
        cache: Where patches and features are kept. By default, in `workdir`.

    Raises:
        UserError: For bad input; or, once the report is written, if any run failed.

    Example:
        >>> results = benchmark.run("table1", data="/data/mine", models=["unet"], scale="demo")
        >>> results.scores[["model", "scope", "mF1"]]
    """
    options = RunOptions.of(
        scale=scale,
        data=data,
        split=split,
        models=models,
        rows=rows,
        seeds=seeds,
        recipe=recipe,
        settings=settings,
        tune=tune,
        inference=inference,
        weights=weights,
        plugins=plugins,
        folds=folds,
        validate_only=validate_only,
        authors_labels=authors_labels,
    )
    check_name(name)
    workspace, chosen_suite = Workspace.at(workdir, cache), find_suite(str(suite))
    executor = _executor(options.scale, device, jobs, gpus, slurm)
    plans = make_plans(str(suite), options, workspace)
    check_added_rows(plans)
    if isinstance(executor, Local) and (left := unfinished(plans)):
        if options.scale == "paper" and not all(each.is_trained for each in left):
            choose_devices(device, False, jobs, gpus, trains_at_paper_scale=True)
        places = " and ".join(dict.fromkeys(each.title for each in executor.devices))
        say(f"Running on {places}, {executor.at_a_time} at a time.")
    # Stored first, so that `status` and `report` can follow the work.
    say(f"The experiment is {store_experiment(chosen_suite, plans, name).name}.")
    tables = launch(plans, executor)
    # Again, for the rows that other commands have filled in since.
    experiment = store_experiment(chosen_suite, plans, name).with_results()
    add_rows([*tables, *experiment.tables])
    force = any(table.add for table in tables)  # An entry can change under its name.
    files = write_report(experiment.name, chosen_suite.title, experiment.tables, workspace, force)
    if (results := Results(experiment.name, tables, files)).failures:
        raise RunsFailedError(results)
    return results


def _executor(
    scale: ScaleName, device: str | None, jobs: int | None, gpus: str | None, site: Location | None
) -> Executor:
    if not site:
        return Local(choose_devices(device, scale == "demo", jobs, gpus))
    if device or jobs or gpus:
        raise UserError("--slurm: its site file takes the place of --device, --jobs and --gpus.")
    return Slurm(read_site(Path(site)))
