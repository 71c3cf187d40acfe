"""Tables as aligned text."""

from benchmark.reporting.document import Table
from benchmark.reporting.methods import scope_caption
from benchmark.reporting.results_table import ResultsTable
from benchmark.reporting.tables import LEGEND, score_notes, score_table
from benchmark.scoring.names import SCOPES
from benchmark.text import columns


def as_terminal_text(results: ResultsTable) -> str:
    tables = {scope: score_table(results, scope) for scope in SCOPES}
    shown = [f"{scope_caption(results, scope)}\n{_plain(each)}" for scope, each in tables.items()]
    legend = [LEGEND] if tables["tissue"].footer else []
    remarks = "\n".join(legend + score_notes(results))
    return "\n\n".join(
        filter(None, [results.title, results.notice, *shown, remarks, results.notice])
    )


def _plain(table: Table) -> str:
    groups = ["" if n else f"{group} " for group, each in table.groups for n in range(len(each))]
    headings = [f"{each} " for _, headings in table.groups for each in headings]
    rows = [
        [label, *(f"{cell}{'↑' if cell.arrow else ' '}" for cell in cells)]
        for label, cells in table.body + table.footer
    ]
    first, second, *lines = columns(
        [["", *groups], [table.corner, *headings], *rows], right=True
    ).split("\n")
    rule = "─" * max(map(len, [first, second, *lines]))
    if table.footer:
        lines.insert(-len(table.footer), rule)
    return "\n".join([first, second, rule, *lines])
