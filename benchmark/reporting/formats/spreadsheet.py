"""Tables as CSV. Every row carries the caveats, since rows get copied alone."""

from benchmark.reporting.document import Table
from benchmark.reporting.methods import notes
from benchmark.reporting.outcome import Outcome
from benchmark.reporting.tables import score_table
from benchmark.scoring.names import SCOPES
from benchmark.text import csv_text


def table_as_csv(table: Table, notice: str | None) -> str:
    remarks = " ".join(filter(None, [notice, table.caption]))
    rows = [[label, *map(str, cells), remarks] for label, cells in table.body + table.footer]
    return csv_text([[table.corner.lower(), *table.headings, "notes"], *rows])


def scores_as_csv(outcome: Outcome) -> str:
    """Both scopes of a table in one file."""
    tables = {scope: score_table(outcome, scope) for scope in SCOPES}
    remarks = " ".join(filter(None, [outcome.notice, *notes(outcome)]))
    rows = [
        [label, scope, *map(str, cells), outcome.part, outcome.scale, f"{remarks} {table.caption}"]
        for scope, table in tables.items()
        for label, cells in table.body + table.footer
    ]
    return csv_text(
        [["method", "scope", *tables["tissue"].headings, "slides", "scale", "notes"], *rows]
    )
