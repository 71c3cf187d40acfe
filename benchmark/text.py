"""Keeping users' text from being run as a spreadsheet formula, in a way that can be undone."""

import csv
import io
import re
from collections.abc import Iterable

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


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
