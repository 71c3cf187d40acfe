"""Tables as aligned text."""

from collections.abc import Iterable

from benchmark.reporting.document import Line, Table
from benchmark.reporting.methods import scope_caption
from benchmark.reporting.results_table import ResultsTable
from benchmark.reporting.tables import LEGEND, score_notes, score_table
from benchmark.scoring.names import SCOPES


def as_terminal_text(outcome: ResultsTable) -> str:
    tables = {scope: score_table(outcome, scope) for scope in SCOPES}
    shown = [f"{scope_caption(outcome, scope)}\n{_plain(each)}" for scope, each in tables.items()]
    legend = [LEGEND] if tables["tissue"].footer else []
    remarks = "\n".join(legend + score_notes(outcome))
    return "\n\n".join(
        filter(None, [outcome.title, outcome.notice, *shown, remarks, outcome.notice])
    )


def _plain(table: Table) -> str:
    lines = table.body + table.footer
    first = max(len(table.corner), *(len(line.label) for line in lines))
    width = max(6, *(len(str(cell)) for line in lines for cell in line.cells)) + 2
    spans = [max(len(headings) * width, len(group) + 2) for group, headings in table.groups]

    def row(label: str, cells: Iterable[str]) -> str:
        rest = iter(cells)
        groups = ["".join(next(rest).rjust(width) for _ in each) for _, each in table.groups]
        return (label.ljust(first) + "".join(map(str.rjust, groups, spans))).rstrip()

    def rows(part: list[Line]) -> list[str]:
        return [
            row(label, (f"{c}{'↑' if c.arrow else ' '}" for c in cells)) for label, cells in part
        ]

    rule = "─" * (first + sum(spans))
    cohorts = " " * first + "".join(map(str.center, (group for group, _ in table.groups), spans))
    header = row(table.corner, (f"{each} " for _, headings in table.groups for each in headings))
    footer = [rule, *rows(table.footer)] if table.footer else []
    return "\n".join([cohorts.rstrip(), header, rule, *rows(table.body), *footer])
