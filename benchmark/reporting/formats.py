"""Tables as terminal text, Markdown and CSV. Names from users stay text in each."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path

from benchmark.reporting.outcome import Outcome
from benchmark.reporting.tables import Cell, Table, all_tables, notes, score_table
from benchmark.scoring.metrics import SCOPES
from benchmark.storage import publish_text
from benchmark.text import as_text

LEGEND = "↑ marks the largest gain over the same backbone, relative to that backbone's score."


def as_terminal_text(outcome: Outcome) -> str:
    tables = [score_table(outcome, scope) for scope in SCOPES]
    remarks = "\n".join([LEGEND] * bool(tables[0].footer) + notes(outcome))
    blocks = [outcome.title, outcome.notice, *map(_plain, tables), remarks, outcome.notice]
    return "\n\n".join(block for block in blocks if block)


def as_markdown(outcome: Outcome) -> str:
    blocks = [f"# {_markdown_text(outcome.title)}"]
    for table in all_tables(outcome):
        blocks.append(f"## {table.title}")
        blocks += [f"> **{outcome.notice}**"] if outcome.notice else []
        rows = [
            ["Method", *map(_markdown_text, table.headings)],
            ["---", *["---:"] * len(table.headings)],
        ]
        rows += [
            [_markdown_text(label), *map(_markdown_cell, cells)]
            for label, cells in table.body + table.footer
        ]
        blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
    remarks = [f"Bold marks the best score. {LEGEND}", *map(_markdown_text, notes(outcome))]
    return "\n\n".join([*blocks, "## Notes", "\n".join(f"- {remark}" for remark in remarks)]) + "\n"


def as_csv(outcome: Outcome) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    tables = [score_table(outcome, scope) for scope in SCOPES]
    writer.writerow(
        ["method", "scope", *map(as_text, tables[0].headings), "slides", "scale", "notes"]
    )
    remarks = as_text(" ".join(filter(None, [outcome.notice, *notes(outcome)])))
    for table in tables:
        for label, cells in table.body + table.footer:
            writer.writerow(
                [
                    as_text(label),
                    table.scope,
                    *map(str, cells),
                    outcome.part,
                    outcome.scale,
                    remarks,
                ]
            )
    return text.getvalue()


def write_tables(outcome: Outcome, folder: Path) -> list[Path]:
    files = {
        folder / f"{folder.name}.md": as_markdown(outcome),
        folder / f"{folder.name}.csv": as_csv(outcome),
    }
    for path, text in files.items():
        publish_text(path, text)
    return list(files)


def _plain(table: Table) -> str:
    lines = table.body + table.footer
    first = max(len(line.label) for line in lines)
    width = max(6, *(len(str(cell)) for line in lines for cell in line.cells)) + 1
    spans = [max(len(headings) * (width + 1), len(group) + 2) for group, headings in table.groups]

    def row(label: str, cells: Iterable[str]) -> str:
        rest = iter(cells)
        groups = [
            "".join(next(rest).rjust(width + 1) for _ in headings) for _, headings in table.groups
        ]
        return (label.ljust(first) + "".join(map(str.rjust, groups, spans))).rstrip()

    def rows(part: Iterable[tuple[str, list[Cell]]]) -> list[str]:
        return [
            row(label, (f"{cell}{'↑' if cell.arrow else ' '}" for cell in cells))
            for label, cells in part
        ]

    rule = "─" * (first + sum(spans))
    cohorts = " " * first + "".join(
        group.center(span) for (group, _), span in zip(table.groups, spans, strict=True)
    )
    header = row("Method", (f"{heading} " for _, headings in table.groups for heading in headings))
    footer = [rule, *rows(table.footer)] if table.footer else []
    return "\n".join([table.title, cohorts.rstrip(), header, rule, *rows(table.body), *footer])


def _markdown_cell(cell: Cell) -> str:
    return (f"**{cell}**" if cell.best else str(cell)) + "↑" * cell.arrow


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", " ".join(text.split()))
