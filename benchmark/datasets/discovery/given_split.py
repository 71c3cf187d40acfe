"""The split that a cohort is given: where it comes from, and what to do if it leaks."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmark.datasets.card import Card
from benchmark.datasets.discovery.files import Discovery
from benchmark.datasets.discovery.patients import leaks
from benchmark.datasets.naming import folded, patient_key, slide_id
from benchmark.datasets.splits import Placement, Split, read_split
from benchmark.datasets.validation.problems import Problem
from benchmark.errors import UserError
from benchmark.text import some
from benchmark.workspace import Workspace


class GivenSplit(NamedTuple):
    split: Split
    """As its file has it, but with the cohort's names for the slides."""
    path: Path


def find_split(
    card: Card, found: Discovery, workspace: Workspace, asked: str | None
) -> GivenSplit | None:
    """The split that is asked for, else the manifest's, the card's, or the one frozen earlier."""
    if not asked and found.manifest.path and any(entry.subset for entry in found.entries):
        listed = {e.id: Placement("", e.subset) for e in found.entries if e.subset}
        return GivenSplit(Split(listed), found.manifest.path)
    if asked and asked not in card.splits and not Path(asked).is_file():
        named = f", nor one of the card's splits ({some(card.splits)})" if card.splits else ""
        raise UserError(f"The split {asked} is not a file{named}.")
    path = card.splits.get(asked, Path(asked)) if asked else card.split
    if asked and path and Path(asked).is_file() and Path(asked).resolve() != path.resolve():
        raise UserError(
            f"The split {asked} is both a file and one of the card's splits. "
            f"Write ./{asked} for the file, or {path} for the card's."
        )
    if path is None:
        path = workspace.split(card.name)
        if not path.exists():
            return None
    return GivenSplit(read_for(card, found, path), path)


def read_for(card: Card, found: Discovery, path: Path) -> Split:
    """A split file, with the ids of the slides that were found in place of its names for them."""
    by_id: dict[str, Placement] = {}
    ids = {folded(entry.id): entry.id for entry in found.entries}
    for name, (patient, subset) in read_split(path).slides.items():
        # pandas writes slide 12 as 12.0 in a column that has empty cells.
        forms = (name, slide_id(name, card), re.sub(r"^(\d+)\.0$", r"\1", name))
        slide = next((ids[folded(form)] for form in forms if folded(form) in ids), name)
        placement = Placement(
            slide if patient_key(patient) == patient_key(name) else patient, subset
        )
        earlier = by_id.setdefault(slide, placement)
        if earlier.subset != subset:
            raise UserError(f"{path} puts {slide} in two parts.")
        if patient_key(earlier.patient) != patient_key(placement.patient):
            raise UserError(f"{path} gives {slide} two patients.")
    return Split(by_id)


def leak_problems(
    split: Split, source: Path, card: Card, found: Discovery, workspace: Workspace
) -> Iterator[Problem]:
    """One for each patient whom the split in `source` puts in several parts."""
    if source.resolve() == workspace.split(card.name).resolve():
        afresh = "move that file away"
    elif source == found.manifest.path:
        afresh = "remove its `split` column"
    elif source == card.split:
        afresh = "set `split = false` in the card"
    else:
        afresh = "leave out --split"
    for slide, leak in leaks(split):
        yield Problem(
            slide,
            f"{source} puts {leak}. Keep a patient in one part: edit the file, or {afresh} to "
            "have a split made by patient. Scores on the present split may be too high.",
        )
