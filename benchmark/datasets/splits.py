"""6:2:2 splits by slide, with each patient's slides together, and the file that freezes one."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from benchmark.datasets.naming import folded, patient_key
from benchmark.datasets.sheets import BLANK, SUBSET_HEADINGS, Sheet, read_sheet
from benchmark.errors import UserError
from benchmark.storage import atomic_write_text, key
from benchmark.text import csv_text

Subset = Literal["train", "validation", "test"]
SUBSETS: tuple[Subset, ...] = get_args(Subset)
SHARES: dict[Subset, float] = {"train": 0.6, "validation": 0.2, "test": 0.2}
SPELLINGS: dict[str, Subset] = {
    name: subset for subset in SUBSETS for name in SUBSET_HEADINGS[subset]
}
MARKS = {"true": True, "1": True, "false": False, "0": False}
FORMAT, FOLDS_FORMAT = 1, 2


class Member(NamedTuple):
    slide: str
    patient: str
    classes: frozenset[int]
    """The foreground classes in its labels."""


class Placement(NamedTuple):
    patient: str
    subset: Subset


@dataclass(frozen=True)
class Split:
    slides: dict[str, Placement]

    @property
    def hash(self) -> str:
        rows = self.slides.items()
        return key(
            sorted((folded(slide), folded(patient), subset) for slide, (patient, subset) in rows)
        )

    def has(self, subset: Subset) -> bool:
        return any(placed.subset == subset for placed in self.slides.values())

    def sizes(self) -> str:
        """As in "6 train, 2 validation, 2 test"."""
        counts = Counter(placed.subset for placed in self.slides.values())
        return ", ".join(f"{counts[subset]} {subset}" for subset in SUBSETS)

    def anonymous(self) -> Split:
        """With each patient named after their first slide, unless every slide's name shows them."""
        slides_of: dict[str, list[str]] = defaultdict(list)
        for slide in sorted(self.slides, key=folded):
            slides_of[patient_key(self.slides[slide].patient or slide)].append(slide)
        owners = {patient_key(slide): who for who, slides in slides_of.items() for slide in slides}
        names: dict[str, str] = {}
        for patient, slides in slides_of.items():
            word = re.compile(rf"(?<![^\W_]){re.escape(patient)}(?![^\W_])")
            shown = all(word.search(patient_key(slide)) for slide in slides)
            # Patient 1 cannot stay so if slide 1 is another's, who may be named after it.
            free = owners.get(patient, patient) == patient
            name = self.slides[slides[0]].patient if shown and free else ""
            names |= dict.fromkeys(slides, name or slides[0])
        return Split({s: Placement(names[s], placed.subset) for s, placed in self.slides.items()})

    def write(self, path: Path) -> None:
        rows = [(slide, *placed) for slide, placed in sorted(self.slides.items())]
        table = csv_text([("slide", "patient", "split"), *rows])
        atomic_write_text(path, f"# gncaf-bench split format {FORMAT}\n{table}")


def parse_subset(text: str) -> Subset:
    if text.casefold() not in SPELLINGS:
        raise ValueError(f"split is {text!r}; write train, validation or test")
    return SPELLINGS[text.casefold()]


def read_split(path: Path) -> Split:
    """A fixed split. `read_splits` also reads folds."""
    return split_in(read_split_sheet(path))


def read_split_sheet(path: Path) -> Sheet:
    sheet = read_sheet(path, by_subset=True)
    version = re.search(r"split format (\d+)", sheet.preamble)
    if version and int(version[1]) > FOLDS_FORMAT:
        raise UserError(f"{path} has split format {version[1]}. Upgrade gncaf-bench to read it.")
    return sheet


def split_in(sheet: Sheet, rows: Iterable[int] | None = None) -> Split:
    """From a table with `slide` and `split` columns, or one for each subset, as CLAM's."""
    if not sheet.columns & {"split", *SUBSETS}:
        raise UserError(f"{sheet.path} has no column headed 'split' or 'fold'.")
    slides: dict[str, Placement] = {}
    for number in sheet.rows if rows is None else rows:
        row = sheet.rows[number]
        patient = "" if patient_key(row.get("patient", "")) in BLANK else row["patient"]
        try:
            for slide, subset in _placed(row):
                if slides.setdefault(slide, Placement(patient, subset)) != (patient, subset):
                    raise ValueError(f"{slide} is listed twice, with different values")
        except ValueError as error:
            raise sheet.error(number, str(error)) from None
    return Split(slides)


def _placed(row: dict[str, str]) -> Iterator[tuple[str, Subset]]:
    """The slides in a row. A subset's column holds slide names, or true and false."""
    if "split" in row:
        yield row["slide"], parse_subset(row["split"])
        return
    cells = {
        subset: row[subset] for subset in SUBSETS if row.get(subset, "").casefold() not in BLANK
    }
    if "slide" in row or any(cell.casefold() in ("true", "false") for cell in cells.values()):
        slide = row.get("slide") or row.get("index")
        if not slide or any(cell.casefold() not in MARKS for cell in cells.values()):
            raise ValueError("write a slide, and then True or False under each subset")
        yield from ((slide, subset) for subset, cell in cells.items() if MARKS[cell.casefold()])
    elif "patient" in row:
        raise ValueError("with a column for each subset, give the patients in a manifest")
    else:
        yield from ((slide, subset) for subset, slide in cells.items())


def make_split(
    members: Sequence[Member],
    settled: Mapping[str, Subset] | None = None,
    shares: Mapping[Subset, float] = SHARES,
) -> Split:
    """Place patients one by one, those with the rarest class first, where they are most needed.

    `settled` maps patients, by their keys, to the subsets that they keep. Ties go by a hash of the
    patient, so the result depends on no seed or file order.
    """
    patients: dict[str, list[Member]] = defaultdict(list)
    for member in members:
        patients[patient_key(member.patient)].append(member)
    if len(patients) < len(SUBSETS):
        raise UserError(f"A split needs at least 3 patients, and there are {len(patients)}.")
    content = {patient: _content(slides) for patient, slides in patients.items()}
    totals = _content(members)
    room = {subset: max(round(share * len(members)), 1) for subset, share in shares.items()}
    room["train"] += len(members) - sum(room.values())
    held: dict[Subset, Counter[int]] = {subset: Counter() for subset in shares}
    subsets: dict[str, Subset] = {}

    def place(patient: str, subset: Subset) -> None:
        subsets[patient] = subset
        room[subset] -= len(patients[patient])
        held.setdefault(subset, Counter()).update(content[patient])

    def rarest(patient: str) -> int:
        return min(content[patient], key=lambda kind: (kind == 0, totals[kind], kind))

    def need(patient: str, subset: Subset) -> tuple[object, ...]:
        kind, size = rarest(patient), len(patients[patient])
        lacking = sum(not held[subset][each] for each in content[patient] if each)
        shortfall = shares[subset] * totals[kind] - held[subset][kind]
        return (
            min(room[subset] - size, 0),
            lacking,
            round(shortfall / shares[subset], 6),
            room[subset],
        )

    for patient, subset in (settled or {}).items():
        if patient in patients:
            room.setdefault(subset, 0)
            place(patient, subset)
    waiting = sorted(
        patients.keys() - subsets.keys(),
        key=lambda p: (rarest(p) == 0, totals[rarest(p)], -len(patients[p]), key(p)),
    )
    for index, patient in enumerate(waiting):
        empty = [subset for subset in shares if not held[subset]]
        choices = empty if len(empty) >= len(waiting) - index else list(shares)
        place(patient, max(choices, key=lambda subset: need(patient, subset)))
    return Split({m.slide: Placement(m.patient, subsets[patient_key(m.patient)]) for m in members})


def _content(members: Iterable[Member]) -> Counter[int]:
    """How many slides hold each class. Those without foreground count under 0."""
    return Counter(kind for member in members for kind in member.classes or {0})
