"""The experiments of a work directory. Each has a folder of its own, and none replaces another."""

import os
import re
import time
from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path

from pydantic import Field

from benchmark.errors import UserError
from benchmark.reporting.results_table import Cell, ResultsTable
from benchmark.scoring.results import FAILURE_FILE, HeldOut, result_file
from benchmark.scoring.stored import DamagedError, Stored
from benchmark.storage import lock
from benchmark.text import first_few
from benchmark.workspace import Workspace

EXPERIMENT_FILE = "experiment.json"
TABLE_FILE = "runs.json"
"""Release 0.1.0 stored one table, and no experiment."""
NAME = r"[A-Za-z0-9][A-Za-z0-9+_-]{0,79}"


class Experiment(Stored):
    """The tables that one command asked for. They point to the runs' folders, and so are small
    and never out of date."""

    suite: str
    title: str
    tables: list[ResultsTable] = Field(min_length=1)
    options: str = ""
    """What the user changed, as typed."""
    started: float = Field(default_factory=time.time)
    is_named: bool = False
    finished: list[Path] = Field(default_factory=list)
    """The runs that had a result when it was stored."""
    name: str = Field("", exclude=True)
    """The name of its folder."""

    @property
    def first(self) -> ResultsTable:
        """The first table with runs. All such tables have the same scale and subset."""
        return next((table for table in self.tables if table.runs), self.tables[0])

    @property
    def default_name(self) -> str:
        return self.suite + self.first.suffix

    @property
    def cells(self) -> set[Cell]:
        return {cell for table in self.tables for row in table.rows for cell in row.cells}

    @property
    def started_cells(self) -> set[Cell]:
        """The cells with a run that is queued, under way or finished."""
        begun = {
            run.folder
            for table in self.tables
            for _, run in table.runs
            for folder in (run.folder, *map(run.folder.with_name, run.candidates))
            if folder.exists() and not (folder / FAILURE_FILE).exists()
        }
        return {cell for cell in self.cells if not begun.isdisjoint(cell)}

    @property
    def deleted_runs(self) -> list[Path]:
        """Finished runs that are gone, so that only the report still has their scores."""
        return [folder for folder in self.finished if not folder.exists()]

    def is_part_of(self, other: Experiment) -> bool:
        """Whether `other` holds all of its work, and so may take its place."""
        deleted, cells = set(self.deleted_runs), other.cells
        work = self.started_cells | {cell for cell in self.cells if cell & deleted}
        return self.default_name == other.default_name and work <= cells

    def with_results(self) -> Experiment:
        for table in self.tables:
            for row in table.rows:
                row.gather(table.subset)
        return self

    def store(self, workspace: Workspace, name: str | None = None) -> None:
        """Under `name`, or under its suite's with a number if need be. It takes the place of an
        earlier experiment only if it holds all of that one's work."""
        with lock(workspace.reports):
            self.name, self.is_named = self._free_name(workspace, name), bool(name)
            tables = [ResultsTable(**table.model_dump()) for table in self.tables]
            finished = []
            for _, run in chain.from_iterable(table.runs for table in tables):
                has_result = result_file(run.folder, self.first.subset).exists()
                # Relative, so that a work directory can be moved.
                run.folder = Path(os.path.relpath(run.folder, workspace.root))
                if has_result:
                    finished.append(run.folder)
            folder = workspace.report(self.name)
            stored = self.model_copy(update={"tables": tables, "finished": finished})
            stored.save(folder / EXPERIMENT_FILE)
            (folder / TABLE_FILE).unlink(missing_ok=True)

    def _free_name(self, workspace: Workspace, name: str | None) -> str:
        continued = [each for each in experiments(workspace) if each.is_part_of(self)]
        if name:
            if name in {each.name for each in continued} or _is_free(workspace.report(name)):
                return name
            raise UserError(
                f"--name {name}: {workspace.report(name)} holds another experiment, which is left "
                "as it is. Choose another name, or delete that folder; its runs are kept."
            )
        if unnamed := [each for each in continued if not each.is_named]:
            return max(unnamed, key=lambda each: (len(each.started_cells), each.started)).name
        names = chain([self.default_name], (f"{self.default_name}-{n}" for n in count(2)))
        return next(folder for folder in map(workspace.report, names) if _is_free(folder)).name


def check_name(name: str | None) -> None:
    if name is not None and not re.fullmatch(NAME, name):
        raise UserError(f"--name {name!r}: use up to 80 letters, digits, '+', '_' and '-'.")


def require_no_experiment(name: str, workspace: Workspace) -> None:
    """For a report that has no runs, and so must not take the place of one that has."""
    folder = workspace.report(name)
    if any((folder / each).exists() for each in (EXPERIMENT_FILE, TABLE_FILE)):
        raise UserError(f"{folder} holds the report of runs, and is kept. Choose another --name.")


def load_experiment(name: str, workspace: Workspace) -> Experiment:
    """Load an experiment without its results, which `with_results` reads."""
    folder = workspace.report(name)
    if not (folder / EXPERIMENT_FILE).exists() and (file := folder / TABLE_FILE).exists():
        table, started = ResultsTable.load(file), file.stat().st_mtime
        found = Experiment(suite=table.suite, title=table.title, tables=[table], started=started)
        folders = [run.folder for _, run in table.runs]
        if not any((workspace.root / each).exists() for each in folders):
            found.finished = folders  # It does not say which had finished, so assume all.
    else:
        found = Experiment.load(folder / EXPERIMENT_FILE)
    found.name, found.finished = folder.name, [workspace.root / each for each in found.finished]
    for _, run in chain.from_iterable(table.runs for table in found.tables):
        run.folder = workspace.root / run.folder
    return found


def experiments(workspace: Workspace, strict: bool = False) -> list[Experiment]:
    """All experiments, latest first. A damaged one is an error only if `strict`."""
    found = []
    for folder in sorted(workspace.reports.glob("*/")):
        try:
            found.append(load_experiment(folder.name, workspace))
        except FileNotFoundError:
            continue
        except DamagedError as error:
            if strict:
                raise UserError(
                    f"{error} Delete it and repeat its `run` command, which keeps finished runs."
                ) from None
    return sorted(found, key=lambda each: -each.started)


def named_experiment(name: str, workspace: Workspace) -> Experiment:
    try:
        return load_experiment(name, workspace)
    except FileNotFoundError:
        names = first_few(each.name for each in experiments(workspace)) or "none"
        raise UserError(f"{workspace.root} has no experiment {name!r}. It has: {names}.") from None


def latest_experiment(
    suite: str,
    title: str,
    suites: Sequence[str],
    workspace: Workspace,
    scale: str | None = None,
    subset: HeldOut | None = None,
) -> Experiment:
    """The latest table of each of the suites `suites` that `scale` and `subset` allow. All are of
    one kind, so that no demo is set beside a real table. If no one command asked for just these,
    the experiment is new, and has no name until it is stored."""
    found = experiments(workspace, strict=True)
    stored = [
        (experiment, table)
        for experiment in found
        for table in experiment.tables
        if table.suite in suites and table.runs and subset in (None, table.subset)
        if scale in (None, "demo" if table.notice else "paper")
    ]
    if not stored:
        raise UserError(
            f"{workspace.root} holds no such runs of {', '.join(suites)}. "
            "Use `run` first, or give --workdir."
        )
    last, kind = stored[0][0], stored[0][1].suffix
    alike = [pair for pair in stored if pair[1].suffix == kind]
    alike.sort(key=lambda pair: pair[0].options != last.options)
    chosen = {table.suite: (experiment.started, table) for experiment, table in reversed(alike)}
    tables = [chosen[name][1] for name in suites if name in chosen]
    started = min(started for started, _ in chosen.values()) - 1  # Never later than its sources.
    new = Experiment(suite=suite, title=title, tables=tables, options=last.options, started=started)
    same = (e for e in found if (e.default_name, e.cells) == (new.default_name, new.cells))
    return next(same, new)


def _is_free(folder: Path) -> bool:
    return not any(folder.glob("[!.]*"))
