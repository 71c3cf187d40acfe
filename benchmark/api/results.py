"""Reading what a work directory holds. It needs neither slides nor torch."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from benchmark.console import say
from benchmark.errors import UserError
from benchmark.reporting.experiments import experiments, named_experiment
from benchmark.reporting.records import Level, Record, records
from benchmark.scoring.compact import compact
from benchmark.scoring.folds import group_folds, is_fold, pool_folds
from benchmark.scoring.results import HeldOut, Result, read_result
from benchmark.scoring.stored import DamagedError
from benchmark.workspace import Workspace

if TYPE_CHECKING:
    from pandas import DataFrame

COLUMNS = ["dataset", "model", "seed", "scope", "mF1", "mIoU", "mP", "mR", "run"]


def load_results(
    workdir: str | Path = "work_dirs", by: Level = "run", name: str | None = None
) -> "DataFrame":
    """Every finished result, once, as a tidy data frame. Folds are pooled; scores are in percent.

    The candidates of a search are left out, unless an experiment asked for them by themselves.

    Args:
        workdir: A work directory.
        by: "run" gives a row for each result and scope. "class" divides each of those by class,
            and "slide" by slide and class.
        name: Only the results of this experiment.

    Example:
        >>> table = benchmark.load_results("work_dirs", name="table1")
        >>> table[table.scope == "tissue"].groupby("model").mF1.agg(["mean", "std"])
    """
    if by not in get_args(Level):
        raise UserError(f"by={by!r}: choose from {', '.join(get_args(Level))}.")
    workspace = Workspace.existing(workdir)
    names: dict[tuple[Path, HeldOut], list[str]] = defaultdict(list)
    candidates: set[tuple[Path, HeldOut]] = set()
    for experiment in [named_experiment(name, workspace)] if name else experiments(workspace):
        for _, run in (pair for table in experiment.tables for pair in table.runs):
            candidates |= {(run.folder.with_name(each), "validation") for each in run.candidates}
        for folder in {folder for cell in experiment.cells for folder in cell}:
            names[folder, experiment.first.subset].append(experiment.name)
    everything = [(f, subset) for f in workspace.run_folders() for subset in get_args(HeldOut)]
    everything = [each for each in everything if each in names or each not in candidates]
    return data_frame(
        {"experiment": ", ".join(sorted(names[folders[0], result.subset]))} | record
        for folders, result in _pooled(sorted(names) if name else everything, names)
        for record in records(result, folders, by)
    )


def data_frame(rows: Iterable[Record]) -> "DataFrame":
    """The records as a data frame, without nested values, which have tables of their own."""
    import pandas as pd

    flat = [{k: v for k, v in row.items() if not isinstance(v, dict | list)} for row in rows]
    return pd.DataFrame(flat, columns=None if flat else COLUMNS)


def _pooled(
    places: Iterable[tuple[Path, HeldOut]], names: Mapping[tuple[Path, HeldOut], list[str]]
) -> Iterator[tuple[list[Path], Result]]:
    for folders, results in group_folds(_read(places)):
        if not is_fold(results[0]):
            yield folders, results[0]
            continue
        # Renaming patients, for one, trains the same folds again for another experiment.
        repeats: dict[frozenset[str], dict[int | None, tuple[Path, Result]]] = defaultdict(dict)
        for folder, result in zip(folders, results, strict=True):
            listed_in = frozenset(names.get((folder, result.subset), ()))
            repeats[listed_in].setdefault(result.cohort.fold, (folder, result))
        for folds in repeats.values():
            runs = dict(folds.values())
            if len(runs) == results[0].cohort.folds:
                yield list(runs), pool_folds(list(runs.values()))
            else:
                say(f"Left out: {min(runs)}, whose other folds are not all finished.", "yellow")


def _read(places: Iterable[tuple[Path, HeldOut]]) -> Iterator[tuple[Path, Result]]:
    for folder, subset in places:
        try:
            result = read_result(folder, subset)
            # A fold is scored on its validation slides only as a candidate of a search.
            if subset == "test" or not is_fold(result):
                yield folder, compact(result)
        except FileNotFoundError:
            continue
        except DamagedError as error:
            say(f"Left out: {error}", "yellow")
