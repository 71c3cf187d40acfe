"""Writing a cohort's split to a portable file, as it is or brought up to date."""

from pathlib import Path

from benchmark.console import say
from benchmark.datasets.card import Card
from benchmark.datasets.cohort import Cohort, index_cohort, load_cohort
from benchmark.datasets.discovery.given_split import is_frozen, leak_problems
from benchmark.datasets.discovery.patients import (
    Patients,
    barcode_patient,
    named_in,
    unknown_patients,
)
from benchmark.datasets.folds import make_folds, read_splits, write_splits
from benchmark.datasets.loading import require_valid
from benchmark.datasets.naming import folded, patient_key, slide_id
from benchmark.datasets.sheets import read_sheet
from benchmark.datasets.splits import Placement, Split, make_split
from benchmark.errors import UserError
from benchmark.text import counted, first_few
from benchmark.workspace import Workspace


def freeze_split(
    card: Card,
    workspace: Workspace,
    out: Path,
    source: str | None,
    extend: bool,
    folds: int | None = None,
) -> list[Split]:
    """Write the split, or that of each fold, to `out`. Return them as a run would use them."""
    if out.suffix.lower() == ".xlsx":
        raise UserError(
            f"{out}: a split is written as CSV. Give the file a name that ends in .csv."
        )
    if extend:
        if not source and out.exists():
            source = str(out)
            if folds and len(read_splits(out)) != folds:
                raise UserError(f"{out} does not hold {folds} folds. Write to a new file.")
            folds = None
        [cohort] = require_valid([index_cohort(card, workspace, source, folds)])
        cohort.use(_extended(cohort, workspace))
        if unknown := unknown_patients(cohort.entries):
            say(unknown, "yellow")
    else:
        [cohort] = require_valid([load_cohort(card, workspace, source, freeze=False, folds=folds)])
    written = splits = cohort.fold_splits or [cohort.split]
    # The work directory's split may hold names that the manifest has since replaced.
    if cohort.given and not is_frozen(cohort.given.path, card, workspace, splits):
        written = [_renamed(split, named_in(cohort.given.splits[0])) for split in splits]
    if out.exists():
        in_place = extend and source and Path(source).resolve() == out.resolve()
        old = read_splits(out)
        if not in_place and not (
            len(old) == len(written) and all(map(_is_contained, old, written, strict=True))
        ):
            raise UserError(
                f"{out} holds another split, and is left as it is. "
                "Write to a new file, or update it with --extend."
            )
        sheet = read_sheet(out, by_subset=True)
        kept = {"slide", "patient", "split"} | ({"fold"} if cohort.folds else set())
        if sheet.unused or sheet.columns - kept:
            raise UserError(f"{out} has other columns, which would be lost. Write to a new file.")
    write_splits(written, out)
    return splits


def _extended(cohort: Cohort, workspace: Workspace) -> list[Split]:
    if not cohort.given:
        raise UserError(f"{cohort.card.name} has no split to extend. Name one with --split FILE.")
    given, path = cohort.given
    earlier = given[0]
    members = {member.slide: member for member in cohort.members()}
    named = named_in(earlier)
    known_as = {patient_key(named[s]): members[s].patient for s in named.keys() & members.keys()}

    def patient(slide: str) -> str:
        """A dropped slide still fixes its patient's subset, as it may have been trained on."""
        if slide in members:
            return members[slide].patient
        listing = cohort.discovery.manifest.listings.get(folded(slide_id(slide, cohort.card)))
        name = (listing and listing.patient) or named.get(slide) or slide
        return known_as.get(patient_key(name)) or barcode_patient(name) or name

    placed = [
        Split({s: Placement(patient(s), p.subset) for s, p in each.slides.items()})
        for each in given
    ]
    if leaks := list(leak_problems(placed, path, cohort.card, cohort.discovery, workspace)):
        raise UserError("\n".join(leak.message for leak in leaks))
    for verb, slides in (
        ("Adding", members.keys() - earlier.slides.keys()),
        ("Dropping", earlier.slides.keys() - members.keys()),
    ):
        if slides:
            say(f"{verb} {counted(len(slides), 'slide')}: {first_few(sorted(slides))}.")
    if len(placed) > 1:
        return make_folds(list(members.values()), len(placed), placed)
    settled = {patient_key(name): subset for name, subset in placed[0].slides.values()}
    return [make_split(list(members.values()), settled)]


def _renamed(split: Split, named: Patients) -> Split:
    """With each patient called what `named` calls them, if it has any of their slides."""
    slides = split.slides
    names = {slides[slide].patient: name for slide, name in named.items() if slide in slides}
    return Split(
        {s: Placement(names.get(name, name), subset) for s, (name, subset) in slides.items()}
    )


def _is_contained(old: Split, new: Split) -> bool:
    """Whether writing `new` over `old` would keep every subset and every patient."""

    def facts(split: Split) -> set[tuple[str, str, str]]:
        subsets = {(folded(s), "subset", placed.subset) for s, placed in split.slides.items()}
        return {
            *subsets,
            *((folded(s), "patient", patient_key(p)) for s, p in named_in(split).items()),
        }

    return len(old.slides) == len(new.slides) and facts(old) <= facts(new)
