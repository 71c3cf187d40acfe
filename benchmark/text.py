"""Text for people and for spreadsheets. Users' text is escaped, so it never runs as a formula."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def first_few(names: Iterable[str], most: int = 8) -> str:
    """The first few names, and how many more there are."""
    listed = list(names)
    more = f" and {len(listed) - most} more" if len(listed) > most else ""
    separator = "; " if any(", " in name for name in listed) else ", "
    return separator.join(listed[:most]) + more


def format_settings(settings: Mapping[str, object]) -> str:
    """Settings as they are given to --set."""
    return ", ".join(
        f"{name}={str(value).lower() if isinstance(value, bool) else value}"
        for name, value in settings.items()
    )


def columns(rows: Sequence[Sequence[str]], right: bool = False) -> str:
    """Rows as aligned text. With `right`, all columns but the first are aligned as numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pad = str.rjust if right else str.ljust
    lines = (
        [first.ljust(widths[0]), *map(pad, rest, widths[1:], strict=True)] for first, *rest in rows
    )
    return "\n".join("  ".join(line).rstrip() for line in lines)


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([as_text(str(c)) for c in row] for row in rows)
    return text.getvalue()


def as_text(cell: str) -> str:
    return "'" + cell if _looks_like_a_formula(cell) else cell


def from_text(cell: str) -> str:
    return cell.removeprefix("'") if _looks_like_a_formula(cell) else cell


def _looks_like_a_formula(cell: str) -> bool:
    is_number = re.fullmatch(r"[-+]\d+\.\d+", cell)
    return cell.lstrip("'").startswith(FORMULA_STARTS) and not is_number
