"""Writing a cohort's split to a portable file, as it is or brought up to date."""

from pathlib import Path

from benchmark.console import say
from benchmark.datasets.card import Card
from benchmark.datasets.cohort import Cohort, find_split, load_cohort, survey_cohort
from benchmark.datasets.naming import folded
from benchmark.datasets.request import require_sound
from benchmark.datasets.sheets import read_sheet
from benchmark.datasets.splits import Part, Split, make_split, read_split
from benchmark.errors import UserError
from benchmark.text import counted, some
from benchmark.workspace import Workspace


def freeze_split(
    card: Card, workspace: Workspace, out: Path, source: str | None, extend: bool
) -> Split:
    if extend:
        source = source or (str(out) if out.exists() else None)
        split = _extended(require_sound([survey_cohort(card, workspace)])[0], workspace, source)
    else:
        split = require_sound([load_cohort(card, workspace, source, freeze=False)])[0].split
    in_place = extend and source and out.exists() and Path(source).resolve() == out.resolve()
    if out.exists() and not in_place and read_split(out).hash != split.hash:
        raise UserError(
            f"{out} holds another split, and is left as it is. "
            "Write to a new file, or update it with --extend."
        )
    if out.exists():
        sheet = read_sheet(out)
        if sheet.unused or sheet.columns - {"slide", "patient", "split"}:
            raise UserError(f"{out} has other columns, which would be lost. Write to a new file.")
    if out.suffix.lower() == ".xlsx":
        raise UserError(
            f"{out}: a split is written as CSV. Give the file a name that ends in .csv."
        )
    split.write(out)
    return split


def _extended(cohort: Cohort, workspace: Workspace, source: str | None) -> Split:
    if not (found := find_split(cohort, workspace, source)):
        raise UserError(f"{cohort.card.name} has no split to extend. Name one with --split FILE.")
    earlier, path = found
    members = {member.slide: member for member in cohort.members()}
    settled: dict[str, Part] = {}
    # A dropped slide still settles its patient, who may have been trained on.
    for slide, (patient, part) in earlier.slides.items():
        for name in filter(None, {patient, members[slide].patient if slide in members else ""}):
            if settled.setdefault(folded(name), part) != part:
                raise UserError(
                    f"{path} puts patient {name} in two parts. Keep a patient in one part."
                )
    for verb, slides in (
        ("Adding", members.keys() - earlier.slides.keys()),
        ("Dropping", earlier.slides.keys() - members.keys()),
    ):
        if slides:
            say(f"{verb} {counted(len(slides), 'slide')}: {some(sorted(slides))}.")
    return make_split(list(members.values()), settled)
