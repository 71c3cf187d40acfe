"""`slides.csv`, in which people keep notes. Nothing that they typed is lost when it is renewed."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from benchmark.console import say
from benchmark.storage import atomic_write, atomic_write_text
from benchmark.text import as_text

Row = Mapping[str, Any]


def write_table(path: Path, rows: Sequence[Row], earlier: Iterable[Row]) -> None:
    """Write `rows` with the columns that were added to the table of `earlier` rows.

    If the table holds anything else that would be lost, a copy of it is kept.
    """
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    written: dict[str, list[Row]] = defaultdict(list)
    ours = set(headings)
    for row in [*earlier, *rows]:
        written[_cell(row["slide"])].append(row)
        ours.update(row)
    added: list[str] = []
    notes: dict[str, list[str]] = {}
    if path.exists():
        added, notes, is_unedited = _additions(_read(path), ours, written)
        if not (is_unedited and notes.keys() <= {_cell(row["slide"]) for row in rows}):
            _keep_copy(path)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*map(_cell, headings), *added])
    for row in rows:
        own = [_cell(row.get(heading)) for heading in headings]
        writer.writerow(own + notes.get(_cell(row["slide"]), [""] * len(added)))
    atomic_write_text(path, text.getvalue())


def _cell(value: object) -> str:
    return "" if value is None else as_text(str(value))


def _value(cell: str) -> float | str:
    """A cell's value, which is the same for 2000.0, 2000 and 2000,0, and for True and TRUE."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return cell.casefold()


def _read(path: Path) -> list[list[str]]:
    """As a spreadsheet may have saved it; nothing if it cannot be parsed."""
    with suppress(UnicodeError, csv.Error):
        text = path.read_bytes().decode("utf-8-sig")
        for delimiter in ",;\t":
            lines = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))
            if lines and "slide" in lines[0]:
                return lines
    return []


def _additions(
    lines: list[list[str]], ours: set[str], written: Mapping[str, list[Row]]
) -> tuple[list[str], dict[str, list[str]], bool]:
    """The added headings, each slide's cells under them, and whether nothing else was changed."""
    if not lines:
        return [], {}, False
    width = max(map(len, lines))
    header, *body = (line + [""] * (width - len(line)) for line in lines if any(line))
    own = {header.index(_cell(name)): name for name in ours if _cell(name) in header}
    added = [place for place in range(width) if place not in own]
    notes: dict[str, list[str]] = {}
    is_unedited = True
    for line in body:
        slide = line[header.index("slide")]
        cells = [_value(line[place]) for place in own]
        known = (
            [_value(_cell(row.get(name))) for name in own.values()]
            for row in written.get(slide, [])
        )
        if slide in notes or cells not in known:
            is_unedited = False
        notes.setdefault(slide, [line[place] for place in added])
    return [header[place] for place in added], notes, is_unedited


def _keep_copy(path: Path) -> None:
    names = (path.with_stem(f"{path.stem}-edited-{number}") for number in count(1))
    copy = next(name for name in names if not name.exists())
    with atomic_write(copy) as draft:
        draft.write_bytes(path.read_bytes())
    say(f"Note: {path} has edits that cannot be carried over. It is kept as {copy.name}.", "yellow")
