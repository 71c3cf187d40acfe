"""Boards' entries and stored results as rows of a report's tables."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from benchmark.errors import UserError
from benchmark.leaderboard.boards import ENTRIES, read_boards
from benchmark.leaderboard.entries import Entry
from benchmark.reporting.results_table import (
    ResultsRow,
    ResultsTable,
    RunEntry,
    table_of,
    with_remark,
)
from benchmark.scoring.cohort_record import CohortRecord
from benchmark.scoring.folds import group_folds, is_fold, pool_folds
from benchmark.scoring.results import (
    INFERENCE_FIELDS,
    HeldOut,
    Result,
    RunRecord,
    read_result,
    result_file,
)
from benchmark.studies.comparison import rows_called
from benchmark.text import first_few

RECORDED = {"notice", "model", "scale", "saw_tcga", "settings", "changed", "search", "encoder"}
RECORDED |= {"weights", "revision", "parameters", "encoder_cost", *INFERENCE_FIELDS}
"""What an entry keeps of its runs' records."""


def add_rows(tables: Sequence[ResultsTable], paths: Sequence[Path] = ()) -> None:
    """Give each table the rows that its suite adds, and those at `paths` that are on its cohorts.

    Each path is an entry, a board, or a folder with results in or below it.
    """
    scored = [table for table in tables if table.scored_columns]
    for table in scored:
        for path in table.add:
            _add(path, [table])
    for path in paths:
        if not scored:
            raise UserError(f"{path} cannot be added, since no row has all its results yet.")
        _add(path, scored)


def stored_rows(path: Path, subset: HeldOut) -> list[ResultsRow]:
    """A row for each model and cohort at `path`, with its results."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Give an entry, a board, or a folder of results.")
    name = result_file(path, subset).name
    if _is_entry(path) or _is_board(path):
        return entry_rows(path)
    folder = path.parent if path.name == name else path
    if not (folders := sorted(file.parent for file in folder.rglob(name))):
        raise UserError(f"{path} holds no entry, and no result on {subset} slides.")
    by_cohort: dict[str, list[tuple[Path, Result]]] = defaultdict(list)
    folds: dict[Path, list[RunEntry]] = {}
    for own, results in group_folds((each, read_result(each, subset)) for each in folders):
        result = results[0]
        if is_fold(result):
            result = pool_folds(results)
            folds[own[0]] = list(map(_fold, own, results, strict=True))
        by_cohort[result.cohort.digest].append((own[0], result))
    rows = [row for scored in by_cohort.values() for row in table_of("", "", scored).rows]
    for row in rows:  # Times, objects and pictures are each fold's own.
        row.runs = [fold for run in row.runs for fold in folds.get(run.folder, [run])]
    return rows


def entry_rows(path: Path) -> list[ResultsRow]:
    """A row for each entry of a board, or for one entry. All are verified first."""
    if not (_is_entry(path) or _is_board(path)):
        raise UserError(f"{path} is neither a board, with a folder {ENTRIES}/, nor an entry.")
    boards, faults = read_boards(Path("leaderboards"), [path])
    if faults:
        raise UserError(f"{faults[0]} `leaderboard verify {path}` lists every fault.")
    return [
        _row(file, entry, each.cohort) for each in boards for file, entry in each.entries.items()
    ]


def require_fit(row: ResultsRow, table: ResultsTable, cohorts: Collection[CohortRecord]) -> None:
    """Refuse a stored row unless it was scored on one of these cohorts, as the table's rows are."""
    result, where = first_result(row), row.runs[0].folder
    own, run = result.cohort, result.run
    if not any(_is_same(own, cohort) for cohort in cohorts):
        alike = [each for each in cohorts if each.slides.keys() & own.slides.keys()]
        if not alike:
            cause = f"{own.title}, and the table has {first_few({c.title: 0 for c in cohorts})}"
        elif all(each.split_hash != own.split_hash for each in alike):
            cause = f"another split: {own.split_hash}, not the table's {alike[0].split_hash}"
        else:
            cause = "other slides, labels or patches than the table's rows"
    elif result.subset != table.subset:
        cause = f"{result.subset} slides, and the table's rows on {table.subset} slides"
    elif run.scale != table.scale and not (run.is_external and table.notice):
        cause = f"the same slides, but at {run.scale} scale, and the table is not"
    elif result.notice and not table.notice:
        cause = "the same slides, but it is a demo, and the table is not"
    else:
        return
    raise UserError(f"{where} ({row.label}) cannot join {table.suite}: it was scored on {cause}.")


def first_result(row: ResultsRow) -> Result:
    return next(result for _, result in row.finished())


def _fold(folder: Path, result: Result) -> RunEntry:
    cohort, seed = result.cohort, result.run.seed
    return RunEntry(dataset=cohort.name, seed=seed, fold=cohort.fold, folder=folder, result=result)


def _add(path: Path, tables: Sequence[ResultsTable]) -> None:
    for row in stored_rows(path, tables[0].subset):
        places = [(table, each) for table in tables for each in table.scored_columns]
        cohort = first_result(row).cohort
        fitting = [(t, column) for t, column in places if _is_same(cohort, t.cohort(column))]
        for table, _ in fitting or places[:1]:
            require_fit(row, table, [each.cohort(column) for each, column in places])
        for table, column in fitting:
            _join(table, row, column.name)


def _join(table: ResultsTable, row: ResultsRow, dataset: str) -> None:
    """A row that the table has already is left out. One model's cohorts share a row."""
    if any(_keys(each, dataset) == _keys(row, row.runs[0].dataset) for each in table.rows):
        return
    runs = [run.model_copy(update={"dataset": dataset}) for run in row.runs]
    label, method = row.label, first_result(row).run.method
    for number in range(1, len(table.rows) + 2):
        if not (taken := next((each for each in table.rows if _takes(each, label)), None)):
            break
        is_open = taken.is_added and not taken.results(dataset)
        if is_open and first_result(taken).run.method == method:
            taken.runs += runs
            return
        label = with_remark(row.label, "added" if number == 1 else f"added {number}")
    fields = row.model_dump(include={"id", "model", "is_from_board"})
    table.rows.append(ResultsRow(**fields, label=label, is_added=True, runs=runs))


def _takes(row: ResultsRow, label: str) -> bool:
    """A suite's row keeps every name that a comparison may call it by."""
    return bool(rows_called(label, [(row.label,) if row.is_added else row.names]))


def _keys(row: ResultsRow, dataset: str) -> set[tuple[str, str, bytes]]:
    """A key says nothing of `evaluate`'s inference, and another machine can give other counts."""
    return {
        (each.run.public_key, str(each.run.inference_changes), each.pooled("tissue").tobytes())
        for each in row.results(dataset)
    }


def _is_entry(path: Path) -> bool:
    return path.is_file() and path.suffix == ".json" and not path.match("result-*.json")


def _is_board(path: Path) -> bool:
    return path.is_dir() and (path.name == ENTRIES or (path / ENTRIES).is_dir())


def _is_same(one: CohortRecord, other: CohortRecord) -> bool:
    return one.digest == other.digest and len({one.content, other.content} - {None}) < 2


def _row(file: Path, entry: Entry, cohort: CohortRecord) -> ResultsRow:
    recorded, trained_on = entry.model_dump(include=RECORDED), cohort
    if entry.trained_on:  # An entry holds no slides of that cohort, and so no encoder's time.
        recorded["encoder_cost"] = None
        trained_on = CohortRecord(
            **cohort.model_dump(include={"classes", "mpp", "patch_size"}),
            **dict.fromkeys(("name", "title", "stands_for"), entry.trained_on),
            synthetic=entry.trained_on_synthetic,
            split_hash="",
            slides={},
        )
    runs = []
    for seed in entry.seeds:
        run = RunRecord(
            **recorded,
            **seed.model_dump(include={"seed", "key", "hardware", "versions"}),
            title=entry.name,
            cohort=trained_on,
            seconds=seed.hours and 3600 * seed.hours / (trained_on.folds or 1),
        )
        tested_on = cohort if entry.trained_on else None
        result = Result(run=run, subset="test", tested_on=tested_on, counts=seed.counts, objects={})
        runs.append(RunEntry(dataset=cohort.name, seed=seed.seed, folder=file, result=result))
    label = f"{entry.name}, trained on {entry.trained_on}" if entry.trained_on else entry.name
    return ResultsRow(id=entry.model, label=label, model=entry.model, is_from_board=True, runs=runs)
