"""The split that a cohort is given: where it comes from, and what to do if it leaks."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmark.datasets.card import Card
from benchmark.datasets.discovery.files import Discovery
from benchmark.datasets.discovery.patients import leaks
from benchmark.datasets.folds import folds_from, read_splits
from benchmark.datasets.naming import folded, patient_key, slide_id
from benchmark.datasets.splits import Placement, Split
from benchmark.datasets.validation.problems import Problem
from benchmark.errors import UserError
from benchmark.text import first_few
from benchmark.workspace import Workspace


class GivenSplit(NamedTuple):
    splits: list[Split]
    """One, or one for each fold. As the file has them, but with the cohort's names for slides."""
    path: Path


def frozen_file(card: Card, workspace: Workspace, folds: int | None) -> Path:
    """Where a work directory keeps the split, or the folds, that it made."""
    fixed = workspace.split(card.name)
    return fixed.with_suffix(f".{folds}-folds.csv") if folds else fixed


def is_frozen(path: Path, card: Card, workspace: Workspace, splits: Sequence[Split]) -> bool:
    folds = len(splits) if len(splits) > 1 else None
    return path.resolve() == frozen_file(card, workspace, folds).resolve()


def find_split(
    card: Card, found: Discovery, workspace: Workspace, asked: str | None, folds: int | None = None
) -> GivenSplit | None:
    """The split that is asked for, else the manifest's, the card's, or the one frozen earlier.
    With `folds`, fixed splits are passed over, and so is a card with another number of folds."""
    if asked and folds:
        raise UserError("Give either --folds or --split. A file of folds needs only --split.")
    given = _asked(card, found, asked) if asked else _own(card, found, workspace, folds)
    if given and folds and len(given.splits) != folds:
        raise UserError(
            f"--folds is {folds}, but the number of folds in {given.path} is {len(given.splits)}. "
            "Make them agree."
        )
    return given


def _own(
    card: Card, found: Discovery, workspace: Workspace, folds: int | None
) -> GivenSplit | None:
    if manifest := found.manifest.path:
        listed = {e.id: Placement("", e.subset) for e in found.entries if e.subset}
        if listed and not folds:
            return GivenSplit([Split(listed)], manifest)
        if tested := {e.id: ("", e.fold) for e in found.entries if e.fold}:
            if unplaced := [e.id for e in found.entries if not e.fold]:
                raise UserError(
                    f"{manifest} gives no fold for {first_few(unplaced)}. "
                    "Give every slide a fold, or exclude it."
                )
            return GivenSplit(folds_from(tested, manifest), manifest)
    if card.split:
        splits = read_for(card, found, card.split)
        if folds in (None, len(splits)):
            return GivenSplit(splits, card.split)
    path = frozen_file(card, workspace, folds)
    return GivenSplit(read_for(card, found, path), path) if path.exists() else None


def _asked(card: Card, found: Discovery, asked: str) -> GivenSplit:
    if asked not in card.splits and not Path(asked).is_file():
        named = f", nor one of the card's splits ({first_few(card.splits)})" if card.splits else ""
        raise UserError(f"The split {asked} is not a file{named}.")
    path = card.splits.get(asked, Path(asked))
    if Path(asked).is_file() and Path(asked).resolve() != path.resolve():
        raise UserError(
            f"The split {asked} is both a file and one of the card's splits. "
            f"Write ./{asked} for the file, or {path} for the card's."
        )
    return GivenSplit(read_for(card, found, path), path)


def read_for(card: Card, found: Discovery, path: Path) -> list[Split]:
    """A split file, with the ids of the slides that were found in place of its names for them."""
    return [_with_ids(split, card, found, path) for split in read_splits(path)]


def _with_ids(split: Split, card: Card, found: Discovery, path: Path) -> Split:
    by_id: dict[str, Placement] = {}
    ids = {folded(entry.id): entry.id for entry in found.entries}
    for name, (patient, subset) in split.slides.items():
        # pandas writes slide 12 as 12.0 in a column that has empty cells.
        forms = (name, slide_id(name, card), re.sub(r"^(\d+)\.0$", r"\1", name))
        slide = next((ids[folded(form)] for form in forms if folded(form) in ids), name)
        placement = Placement(
            slide if patient_key(patient) == patient_key(name) else patient, subset
        )
        earlier = by_id.setdefault(slide, placement)
        if earlier.subset != subset:
            raise UserError(f"{path} puts {slide} in two subsets.")
        if patient_key(earlier.patient) != patient_key(placement.patient):
            raise UserError(f"{path} gives {slide} two patients.")
    return Split(by_id)


def leak_problems(
    splits: Sequence[Split], source: Path, card: Card, found: Discovery, workspace: Workspace
) -> Iterator[Problem]:
    """A problem for each patient whom the split in `source` puts in several subsets, or folds."""
    if is_frozen(source, card, workspace, splits):
        remedy = "move that file away"
    elif source == found.manifest.path:
        remedy = f"remove its `{'fold' if len(splits) > 1 else 'split'}` column"
    elif source == card.split:
        remedy = "set `split = false` in the card"
    else:
        remedy = "leave out --split"
    tested: dict[str, dict[int, str]] = defaultdict(dict)
    for fold, split in enumerate(splits, 1):
        for slide, (patient, subset) in split.slides.items():
            if subset == "test":
                tested[patient].setdefault(fold, slide)
    divided = {
        min(slides.values()): f"patient {patient} in "
        + " and ".join(f"fold {fold} ({slide})" for fold, slide in slides.items())
        for patient, slides in tested.items()
        if len(slides) > 1
    }
    place = "fold" if divided else "subset"
    for slide, leak in (divided or dict(each for split in splits for each in leaks(split))).items():
        yield Problem(
            slide,
            f"{source} puts {leak}. Keep a patient in one {place}: edit the file, or {remedy} to "
            "have a split made by patient. Scores on the present split may be too high.",
        )
