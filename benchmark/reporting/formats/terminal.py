"""Tables as aligned text."""

from itertools import islice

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
    """Each cohort is laid out alone, so that its title can span its columns."""
    lines = table.body + table.footer
    cells = [(f"{cell}{'↑' if cell.arrow else ' '}" for cell in line.cells) for line in lines]
    blocks = [["", table.corner, *(line.label for line in lines)]]
    for title, headings in table.groups:
        rows = [[f"{each} " for each in headings], *(islice(row, len(headings)) for row in cells)]
        blocks.append(
            [f"  {title}", *columns([["", *row] for row in rows], right=True).split("\n")]
        )
    text = columns(list(zip(*blocks, strict=True))).split("\n")
    rule = "─" * max(map(len, text))
    if table.footer:
        text.insert(-len(table.footer), rule)
    return "\n".join([*text[:2], rule, *text[2:]])
