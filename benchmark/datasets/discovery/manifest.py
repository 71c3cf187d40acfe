"""A cohort's manifest: for each slide, any of its patient, resolution, split and flags."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmark.datasets.card import Card
from benchmark.datasets.naming import folded, patient_key, slide_id
from benchmark.datasets.sheets import BLANK, read_sheet
from benchmark.datasets.splits import Subset, parse_subset
from benchmark.datasets.validation.problems import Problem, notice
from benchmark.errors import UserError, reading
from benchmark.slides.slide import PLAUSIBLE_MPP
from benchmark.storage import sha256
from benchmark.text import first_few

NAMES = ("manifest.csv", "manifest.tsv", "manifest.xlsx")
YES, NO = ("yes", "y", "x", "1", "true"), ("no", "n", "0", "false")


@dataclass(frozen=True)
class Listing:
    slide: str
    patient: str | None = None
    mpp: float | None = None
    subset: Subset | None = None
    excluded: bool = False
    negative: bool = False
    partial: bool = False
    fold: str | None = None
    instance_class: int | None = None


@dataclass
class Manifest:
    path: Path | None = None
    columns: set[str] = field(default_factory=set)
    listings: dict[str, Listing] = field(default_factory=dict)
    """By folded slide id."""
    problems: list[Problem] = field(default_factory=list)


def read_manifest(card: Card, matches: Sequence[Path] = ()) -> Manifest:
    """The card's manifest. `matches` are the files that match its `manifest_pattern`."""
    named: dict[str, str] = {"class": "class"} if card.instance_masks else {}
    named.update(card.columns.items())
    try:
        if not (path := card.manifest or _find(card, matches)):
            return Manifest()
        sheet = read_sheet(path, named=named)
        if lacking := [name for key, name in card.columns.items() if key not in sheet.columns]:
            raise UserError(
                f"{path} has no column headed {lacking[0]!r}, which `columns` in {card.file} names."
            )
    except UserError as error:
        return Manifest(problems=[Problem(None, str(error))])

    manifest = Manifest(sheet.path, sheet.columns)
    if sheet.unused:
        manifest.problems.append(
            notice(None, f"{sheet.path}: columns not used: {first_few(sheet.unused)}.")
        )
    for number, row in sheet.rows.items():
        name = slide_id(row["slide"], card)
        try:
            listing = _listing(name, row, card)
            earlier = manifest.listings.setdefault(folded(name), listing)
            if earlier != _listing(earlier.slide, row, card):
                raise ValueError("the slide is listed twice, with different values")
        except ValueError as error:
            manifest.problems.append(Problem(name, str(sheet.error(number, str(error)))))
    return manifest


def _find(card: Card, matches: Sequence[Path]) -> Path | None:
    if not card.manifest_pattern:
        found = [path for path in card.root.iterdir() if path.name.lower() in NAMES]
    elif matches:
        with reading(first_few(map(str, matches)), "a manifest"):
            found = list({sha256(path): path for path in matches}.values())
    else:
        raise UserError(
            f"{card.root} has no manifest that matches {first_few(card.manifest_pattern)}. "
            "Put it there, or give the folder that holds it and the slides."
        )
    if len(found) > 1:
        raise UserError(
            f"{card.root} has two manifests: {first_few(sorted(map(str, found)))}. "
            'Keep one, or name it in the card: manifest = "…".'
        )
    return found[0] if found else None


def _listing(name: str, row: dict[str, str], card: Card) -> Listing:
    given = {column: cell for column, cell in row.items() if patient_key(cell) not in BLANK}

    def flag(column: str) -> bool:
        answer = row.get(column, "").casefold()
        if answer not in (*YES, *NO, ""):
            raise ValueError(f"{column} is {row[column]!r}; write yes or no")
        return answer in YES

    return Listing(
        name,
        given.get("patient"),
        _resolution(given["mpp"]) if "mpp" in given else None,
        parse_subset(given["split"]) if "split" in given else None,
        excluded=flag("exclude") or ("include" in row and not flag("include")),
        negative=flag("negative"),
        partial=flag("partial"),
        fold=given.get("fold"),
        instance_class=_foreground_class(given["class"], card) if "class" in given else None,
    )


def _foreground_class(cell: str, card: Card) -> int:
    value = card.class_map().find(cell)
    if not value or value >= len(card.classes):
        raise ValueError(
            f"class is {cell!r}; write one of {first_few(card.classes[1:], 20)}, "
            "or map it to one under [aliases] in the card"
        )
    return value


def _resolution(cell: str) -> float:
    low, high = PLAUSIBLE_MPP
    try:
        if low <= (mpp := float(cell.replace(",", "."))) <= high:
            return mpp
    except ValueError:
        pass
    raise ValueError(f"mpp is {cell!r}; write a number of µm/px from {low} to {high:g}")
