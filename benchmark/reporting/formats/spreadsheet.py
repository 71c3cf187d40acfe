"""Tables as CSV. Every row carries the caveats, since rows get copied alone."""

from benchmark.reporting.document import Table
from benchmark.reporting.methods import scope_caption
from benchmark.reporting.results_table import ResultsTable
from benchmark.reporting.tables import score_notes, score_table
from benchmark.scoring.names import SCOPES
from benchmark.text import csv_text


def table_as_csv(table: Table, notice: str | None) -> str:
    remarks = " ".join(filter(None, [notice, table.caption]))
    rows = [[label, *map(str, cells), remarks] for label, cells in table.body + table.footer]
    return csv_text([[table.corner.lower(), *table.headings, "notes"], *rows])


def scores_as_csv(results: ResultsTable) -> str:
    """Both scopes of a table in one file."""
    rows, notes = [], score_notes(results)
    for scope in SCOPES:
        table = score_table(results, scope)
        remarks = filter(None, [results.notice, scope_caption(results, scope), *notes])
        ending = results.subset, results.scale, " ".join(remarks)
        rows += [[name, scope, *cells, *ending] for name, cells in table.body + table.footer]
    return csv_text([["method", "scope", *table.headings, "slides", "scale", "notes"], *rows])
