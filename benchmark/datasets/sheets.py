"""Tables of slides, as people and spreadsheets save them: manifests and split files."""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from benchmark.datasets.naming import patient_key
from benchmark.errors import UserError, reading
from benchmark.text import from_text

MAX_BYTES = 64 << 20
MAX_ROWS, MAX_COLUMNS = 200_000, 1_000
HEADINGS = {
    "slide": ("slide", "slideid", "slidename", "filename", "file"),
    "patient": (
        *("patient", "patientid", "patientno", "patientnumber", "patientname", "mrn"),
        *("subjectid", "subject", "participantid", "participant", "donorid", "donor"),
        *("caseid", "case", "casesubmitterid", "bcrpatientbarcode"),
    ),
    "mpp": ("mpp",),
    "split": ("split",),
    "fold": ("fold",),
    "include": ("include", "included"),
    "exclude": ("exclude", "excluded"),
    "negative": ("negative",),
    "partial": ("partial",),
}
"""For each column, the headings that mean it. The first that a table has is used."""
RECORD_HEADINGS = (
    *("patientid", "patientno", "patientnumber", "mrn"),
    *("subjectid", "participantid", "donorid"),
)
"""A number that stands beside a patient's name, and shows when the name is spelled in two ways."""
DELIMITERS = ",;\t|"
SUBSET_HEADINGS = {
    "train": ("train", "training"),
    "validation": ("validation", "val", "valid"),
    "test": ("test", "testing"),
}
UNHEADED = ("", "unnamed0")
BLANK = ("", "na", "n/a", "#n/a", "<na>", "nan", "none", "null", "-", "?", "unknown", "missing")

Cells = list[list[str]]
Meanings = Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class Sheet:
    path: Path
    columns: set[str]
    unused: list[str]
    preamble: str
    """Whatever stands above the header."""
    rows: dict[int, dict[str, str]]
    """By the line or row number that the user sees."""

    def error(self, row: int, cause: str) -> UserError:
        return UserError(f"{self.path}, row {row}: {cause}.")


def read_sheet(
    path: Path, by_subset: bool = False, named: Mapping[str, str] | None = None
) -> Sheet:
    """The table under the first row that has a `slide` heading. With `by_subset`, it may instead
    have a column for each subset. `named` overrides the usual headings of columns."""
    named = named or {}
    own = {column: (_plain(heading),) for column, heading in named.items()}
    meanings = {
        column: tuple(name for name in names if (name,) not in own.values())
        for column, names in (HEADINGS | {"record": RECORD_HEADINGS}).items()
        if column != "record" or "patient" not in own
    } | own
    with reading(path, "a table (CSV in UTF-8, or xlsx)"):
        _check_size(path.stat().st_size)
        is_workbook = path.suffix.lower() == ".xlsx"
        sheets = [
            sheet
            for cells in (_worksheets(path) if is_workbook else _delimited(path))
            if (sheet := _table(path, cells, by_subset, meanings))
        ]
    if not sheets:
        raise UserError(f"{path} has no column headed {named.get('slide', 'slide')!r}.")
    if is_workbook and len(sheets) > 1:
        raise UserError(f"{path} has {len(sheets)} worksheets with a 'slide' column. Keep one.")
    sheet = max(sheets, key=lambda sheet: len(sheet.columns) + len(sheet.unused))
    for number, row in sheet.rows.items():
        if "" in row:
            raise sheet.error(number, row[""])
        if row.get("slide") == "":
            raise sheet.error(number, "the slide is blank")
    _check_records(sheet)
    return sheet


def _check_records(sheet: Sheet) -> None:
    names: dict[str, str] = {}
    for number, row in sheet.rows.items():
        record, name = patient_key(row.get("record", "")), row.get("patient", "")
        if record in BLANK or patient_key(name) in BLANK:
            continue
        if patient_key(earlier := names.setdefault(record, name)) != patient_key(name):
            raise sheet.error(
                number,
                f"the patients {earlier!r} and {name!r} have one number, {row['record']}. "
                "Spell them alike, or correct the number",
            )


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.casefold())


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"it is over {MAX_BYTES >> 20} MiB")


def _delimited(path: Path) -> Iterator[Cells]:
    text = path.read_text(encoding="utf-8-sig")
    for delimiter in DELIMITERS:
        rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        yield list(islice(rows, MAX_ROWS + 1))


def _worksheets(path: Path) -> Iterator[Cells]:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        _check_size(sum(member.file_size for member in archive.infolist()))
    book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    for page in book.worksheets:
        page.reset_dimensions()  # Writers often misstate them.
        rows = islice(page.iter_rows(values_only=True), MAX_ROWS + 1)
        yield [["" if cell is None else str(cell) for cell in row[:MAX_COLUMNS]] for row in rows]


def _table(path: Path, cells: Cells, by_subset: bool, meanings: Meanings) -> Sheet | None:
    if len(cells) > MAX_ROWS:
        raise ValueError(f"it has over {MAX_ROWS:,} rows")
    sheet = _under_header(path, cells, partial(_slide_columns, meanings))
    if by_subset and not (sheet and "split" in sheet.columns):
        return _under_header(path, cells, _subset_columns) or sheet
    return sheet


def _places(headings: list[str], meanings: Meanings) -> dict[str, int]:
    return {
        column: headings.index(name)
        for column, names in meanings.items()
        for name in reversed(names)
        if name in headings
    }


def _slide_columns(meanings: Meanings, headings: list[str]) -> dict[str, int]:
    places = _places(headings, meanings)
    # A line above the table may say "File", too.
    if "slide" not in places or (headings[places["slide"]] == "file" and len(places) == 1):
        return {}
    return places


def _subset_columns(headings: list[str]) -> dict[str, int]:
    """The subsets, any other known columns, and the unheaded index that pandas writes."""
    subsets = _places(headings, SUBSET_HEADINGS)
    if len(subsets) < 2:
        return {}
    beside = (min(subsets.values()) - 1, max(subsets.values()) + 1)
    unheaded = [i for i in beside if 0 <= i < len(headings) and headings[i] in UNHEADED]
    index = {"index": unheaded[0]} if unheaded else {}
    return subsets | index | _places(headings, HEADINGS)


def _quoting_fault(path: Path, cells: list[str], width: int) -> str | None:
    if overflow := "".join(cell.strip() for cell in cells[width:]):
        return f"{overflow!r} lies under no heading. Is a comma unquoted?"
    if width > 1 and path.suffix.lower() != ".xlsx":
        for line in (line for cell in cells for line in cell.split("\n")[1:]):
            if width - 1 in map(line.count, DELIMITERS):
                return f'a quotation mark (") takes in the row {line!r}. Close or delete the mark'
    return None


def _under_header(
    path: Path, cells: Cells, columns_of: Callable[[list[str]], dict[str, int]]
) -> Sheet | None:
    for start, header in enumerate(cells):
        headings = [_plain(cell) for cell in header]
        if not (places := columns_of(headings)):
            continue
        named = [i for i in places.values() if headings[i]]
        if twice := [header[i] for i in named if headings.count(headings[i]) > 1]:
            raise ValueError(f"two columns are headed {twice[0]!r}")
        rows = {}
        for number, line in enumerate(cells[start + 1 :], start + 2):
            row = [from_text(cell).strip() for cell in line]
            if any(row) and row != [from_text(cell).strip() for cell in header]:
                rows[number] = {column: "".join(row[i : i + 1]) for column, i in places.items()}
                if fault := _quoting_fault(path, line, len(header)):
                    rows[number][""] = fault
        unused = [
            cell.strip()
            for i, cell in enumerate(header)
            if cell.strip() and i not in places.values()
        ]
        preamble = "\n".join(" ".join(line) for line in cells[:start])
        return Sheet(path, set(places), unused, preamble, rows)
    return None
