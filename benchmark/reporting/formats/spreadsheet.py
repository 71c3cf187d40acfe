"""Tables as CSV. Every row carries the caveats, since rows get copied alone."""

import math
from collections.abc import Sequence
from numbers import Integral

import numpy as np

from benchmark.reporting.document import Record, Table
from benchmark.reporting.methods import scope_caption
from benchmark.reporting.results_table import ResultsTable
from benchmark.reporting.tables import score_notes, score_table
from benchmark.scoring.names import SCOPES
from benchmark.text import csv_text


def table_as_csv(table: Table, notice: str | None) -> str:
    remarks = " ".join(filter(None, [notice, None if table.is_long else table.caption]))
    return _records_as_csv([{**each, "notes": remarks} for each in table.data or _records(table)])


def _records(table: Table) -> list[Record]:
    names = table.corner.lower(), *table.headings
    return [
        dict(
            zip(names, (label, *(None if c.value == "–" else c.value for c in cells)), strict=True)
        )
        for label, cells in table.body
    ]


def _records_as_csv(records: Sequence[Record]) -> str:
    names = list(dict.fromkeys(name for each in records for name in each))
    return csv_text([names, *([_field(each.get(name)) for name in names] for each in records)])


def _field(value: float | str | None) -> str:
    if isinstance(value, str):
        return value
    if value is None or math.isnan(value):
        return ""
    if isinstance(value, Integral) and value >= 0:
        return str(value)
    # With a point and no exponent, a negative number is not mistaken for a formula.
    return np.format_float_positional(float(value), 6, fractional=bool(abs(value) >= 1), trim="0")


def scores_as_csv(results: ResultsTable) -> str:
    """Both scopes of a table in one file."""
    records, notes = list[Record](), score_notes(results)
    for scope in SCOPES:
        remarks = filter(None, [results.notice, scope_caption(results, scope), *notes])
        ending = {"slides": results.subset, "scale": results.scale, "notes": " ".join(remarks)}
        records += [{**each, **ending} for each in score_table(results, scope).data]
    return _records_as_csv(records)
