"""A suite's tables from boards' entries alone, with no runs, slides or torch."""

from collections.abc import Sequence
from pathlib import Path

from benchmark.console import say
from benchmark.errors import UserError
from benchmark.experiment.suite import Row, Suite
from benchmark.leaderboard.rows import entry_rows, first_result
from benchmark.recipes import recipe_settings
from benchmark.reporting.results_table import Column, ResultsRow, ResultsTable
from benchmark.scoring.cohort_record import CohortRecord
from benchmark.scoring.results import Result, demo_notice
from benchmark.settings import ScaleName
from benchmark.text import counted, first_few


def board_tables(
    suites: Sequence[Suite], boards: Sequence[Path], scale: ScaleName | None
) -> list[ResultsTable]:
    """Each board is a column, and each row the entry with that row's model and settings.

    By default the scale is the paper's, if any row has an entry at it.
    """
    entries = {row.runs[0].folder.resolve(): row for each in boards for row in entry_rows(each)}
    cohorts: dict[str, CohortRecord] = {}
    for cohort in (first_result(row).cohort for row in entries.values()):
        if cohorts.setdefault(cohort.name, cohort).digest != cohort.digest:
            raise UserError(f"--board: two of them have {cohort.title}, but differ. Give one.")
    if len({each.synthetic for each in cohorts.values()}) > 1:
        raise UserError("--board: drawn and real cohorts cannot share a table.")
    scales: list[ScaleName] = [scale] if scale else ["paper", "demo"]
    for chosen in scales:
        tables = [_table(suite, list(entries.values()), chosen) for suite in suites]
        if any(table.rows for table in tables):
            for suite, table in zip(suites, tables, strict=True):
                if lacking := len(suite.rows) - len(table.rows):
                    say(f"Left out of {suite.name}, with no entry: {counted(lacking, 'row')}.")
            return [table for table in tables if table.rows]
    raise UserError(
        f"No entry in {first_few(map(str, boards))} has the model and the settings of a row of "
        f"{first_few(each.name for each in suites)}{f' at {scale} scale' if scale else ''}."
    )


def _table(suite: Suite, entries: Sequence[ResultsRow], scale: ScaleName) -> ResultsTable:
    rows = []
    for row in suite.rows:
        if found := [each for each in entries if _is_row(first_result(each), suite, row, scale)]:
            rows.append((row, _joined(row, found)))
    forms = [(row.model.lower(), row.recipe or "paper") for row, _ in rows]
    for (model, recipe), (row, made) in zip(forms, rows, strict=True):
        plain = [i for i, form in enumerate(forms) if form == (model.partition("+")[0], recipe)]
        alike = (i for i in plain if _is_backbone(first_result(rows[i][1]), first_result(made)))
        made.backbone = next(alike, None) if "+" in row.model else None
    results = [run.result for _, made in rows for run in made.runs if run.result]
    cohorts = {each.cohort.name: each.cohort for each in results}.values()
    synthetic = any(each.synthetic for each in cohorts)
    return ResultsTable(
        suite=suite.name,
        study=suite.study,
        title=suite.title,
        notice=demo_notice(synthetic, scale),
        synthetic=synthetic,
        scale=scale,
        subset="test",
        seeds=sorted({each.run.seed for each in results}),
        metrics=list(suite.metrics),
        across=suite.across,
        comparisons=list(suite.comparisons),
        add=list(suite.add),
        columns=[Column(name=c.name, title=c.title, stands_for=c.stands_for) for c in cohorts],
        rows=[made for _, made in rows],
    )


def _is_row(result: Result, suite: Suite, row: Row, scale: ScaleName) -> bool:
    """Whether `run` with no further options would have made this result for the row."""
    run = result.run
    if (run.model, run.scale) != (row.model.lower(), scale) or run.is_external:
        return False
    if result.tested_on or run.search or run.inference_changes:
        return False
    # A suite's settings apply only to the models that read them.
    shared = {name: value for name, value in suite.settings.items() if name in run.settings}
    own = row.settings | (row.demo if scale == "demo" else {})
    wanted = recipe_settings(row.recipe, scale) | shared | own
    has_wanted = all(run.settings.get(name) == value for name, value in wanted.items())
    return has_wanted and run.changed.keys() <= wanted.keys()


def _is_backbone(plain: Result, other: Result) -> bool:
    """Whether the two have the same values of all the settings that the plain model reads."""
    return plain.run.changed == {
        name: value for name, value in other.run.changed.items() if name in plain.run.settings
    }


def _joined(row: Row, entries: Sequence[ResultsRow]) -> ResultsRow:
    """One row from an entry on each board."""
    for cohort in {each.runs[0].dataset for each in entries}:
        if (
            len(files := [str(e.runs[0].folder) for e in entries if e.runs[0].dataset == cohort])
            > 1
        ):
            raise UserError(
                f"{first_few(files)} could each be the row {row.label or row.model!r}. "
                "Give the entries that you want, each with its own --board."
            )
    records = [first_result(each).run for each in entries]
    encoders = " / ".join(dict.fromkeys(each.encoder for each in records if each.encoder))
    return ResultsRow(
        id=row.id,
        label=row.label.replace("{encoder}", encoders) if row.label else entries[0].label,
        written=row.label,
        model=entries[0].model,
        # The source of a user's own file of weights is its bare name.
        is_unchanged=all("/" in w.source for each in records for w in each.weights.values()),
        is_from_board=True,
        runs=[run for each in entries for run in each.runs],
    )
