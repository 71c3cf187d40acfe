"""A study's published figures, and when results may be compared with them."""

from collections.abc import Iterator
from typing import Any

from benchmark.errors import UserError
from benchmark.reporting.document import Record, Table, line
from benchmark.reporting.methods import scope_caption
from benchmark.reporting.results_table import Column, ResultsRow, ResultsTable
from benchmark.reporting.tables import place_of, ranked_lines
from benchmark.scoring.results import INFERENCE_FIELDS, RunRecord
from benchmark.studies.study import Study, built_in_studies, built_in_suites, read_study
from benchmark.text import first_few, format_settings


def study_of(table: ResultsTable) -> Study | None:
    if table.study and not table.study.is_dir():
        raise UserError(
            f"{table.study}, the study of {table.suite}, is gone. Repeat the `run` command with "
            "the suite's new path, which keeps finished runs."
        )
    file = built_in_suites().get(table.suite)
    folder = table.study or (file and file.parents[1])
    return read_study(folder) if folder else None


def published_tables() -> Iterator[Table]:
    """The figures of the built-in studies."""
    for study in built_in_studies():
        for name, each in study.tables.items():
            ids = [row.id for row in each.rows]
            backbones = {i: ids.index(r.backbone) for i, r in enumerate(each.rows) if r.backbone}
            lines = ranked_lines([(row.label, row.scores) for row in each.rows], backbones)
            groups = [(dataset.upper(), list(map(str, each.metrics))) for dataset in each.datasets]
            caption = f"Reported in {study.source}, not verified."
            table = Table(name, each.title, groups, *lines, caption=caption)
            yield table.transposed() if each.across else table


def cohort_differences(study: Study, table: ResultsTable, column: Column) -> list[str]:
    cohort = table.cohort(column)
    is_other = cohort.synthetic or column.stands_for not in study.datasets
    is_undeclared = not (is_other or table.has_authors_labels(column))
    differences = {
        "it is not a cohort of the study": is_other,
        "it has only some of the cohort's slides": cohort.is_subset,
        "the labels are not declared to be the authors' (--authors-labels)": is_undeclared,
        "it is cross-validated, not scored on one split": cohort.folds,
        f"the patches are not {study.patch_size} px at {study.mpp:g} µm/px": (
            (cohort.mpp, cohort.patch_size) != (study.mpp, study.patch_size)
        ),
    }
    return [difference for difference, holds in differences.items() if holds]


def obstacles(study: Study, table: ResultsTable, column: Column, row: ResultsRow) -> list[str]:
    """Why a row is not comparable with the study's figures. Empty if it is."""
    suite = table.suite.removeprefix(f"{study.name}-") if table.study else table.suite
    reasons = {
        "it is a demo": table.notice,
        "it is not one of the study's tables": (
            suite not in (*study.tables, *study.comparable_suites) or study_of(table) != study
        ),
        "validation slides were scored": table.subset != "test",
        "the encoder or the settings were changed": not row.is_unchanged,
    }
    return cohort_differences(study, table, column) + [r for r, holds in reasons.items() if holds]


def beside_published(table: ResultsTable) -> Iterator[Table]:
    """A comparison for each cohort that the table's study has figures for. A demo gets none."""
    if table.notice or not (study := study_of(table)):
        return
    if not (published := study.tables.get(table.suite.removeprefix(f"{study.name}-"))):
        return
    scores = {row.id: row.scores for row in published.rows}
    for column in (each for each in table.scored_columns if each.stands_for in published.datasets):
        start = published.datasets.index(column.stands_for) * len(published.metrics)
        body, data, reasons = [], list[Record](), dict[str, None]()
        own = (each for each in table.rows if each.id in scores and not each.is_added)
        for row in (each for each in own if each.results(column.name)):
            reasons |= dict.fromkeys(found := obstacles(study, table, column, row))
            cells: list[float | str] = []
            for metric, reported in zip(published.metrics, scores[row.id][start:], strict=False):
                ours = row.score(column.name, study.scope, metric) or 0.0
                cells += [reported, ours, "not comparable" if found else f"{ours - reported:+z.2f}"]
                data.append(
                    {**place_of(row, column, study.scope), "metric": metric, "published": reported}
                    | {"here": ours, "difference": None if found else ours - reported}
                )
            body.append(line(row.label, *cells))
        why = f" Not comparable, since {'; '.join(reasons)}." if reasons else ""
        yield Table(
            f"{table.suite}-{column.name}-published",
            f"Published in {study.source}, beside reproduced: {column.title}",
            [(metric, ["published", "here", "difference"]) for metric in published.metrics],
            body,
            caption=f"{scope_caption(table, study.scope, column)}{why} {study.comparison_note}",
            data=data,
        )


def other_settings(study: Study, record: RunRecord) -> dict[str, Any]:
    """A run's settings that are not the study's or, where it states none, not the defaults."""
    return {
        name: value
        for name, value in record.stated_settings.items()
        if (value != study.settings[name] if name in study.settings else name in record.changed)
    }


def departures(study: Study, tables: list[ResultsTable]) -> list[str]:
    """Every way in which the tables' cohorts and settings differ from the study's."""
    found = [
        f"{column.title}: {difference}."
        for table in tables
        for column in table.scored_columns
        for difference in cohort_differences(study, table, column)
    ]
    records = [pair for table in tables for pair in table.records]
    rows: dict[tuple[str, str], list[str]] = {}
    for row, record in records:
        for name, value in (other_settings(study, record) | record.inference_changes).items():
            rows.setdefault((name, format_settings({name: value})), []).append(row.label)
    for (name, setting), labels in rows.items():
        applies = (name in INFERENCE_FIELDS or name in record.settings for _, record in records)
        is_general = len(labels) == sum(applies)
        where = "" if is_general else f", for {first_few(dict.fromkeys(labels))}"
        usual = str(study.settings.get(name, "the default")).lower()
        found.append(f"{setting} in place of {usual}{where}.")
    return [*dict.fromkeys(found), *study.departures]
