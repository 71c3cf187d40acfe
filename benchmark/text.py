"""Keeping users' text from being run as a spreadsheet formula, in a way that can be undone."""

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_text(cell: str) -> str:
    return "'" + cell if _looks_like_a_formula(cell) else cell


def from_text(cell: str) -> str:
    return cell.removeprefix("'") if _looks_like_a_formula(cell) else cell


def _looks_like_a_formula(cell: str) -> bool:
    return cell.lstrip("'").startswith(FORMULA_STARTS)
