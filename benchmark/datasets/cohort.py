"""From a card to a checked and split cohort: the one way in for every dataset."""

import filecmp
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from benchmark.console import say
from benchmark.datasets.card import Card
from benchmark.datasets.discovery import Discovery, Entry
from benchmark.datasets.naming import folded, slide_id
from benchmark.datasets.problems import Problem, notice
from benchmark.datasets.splits import PARTS, Member, Part, Placement, Split, make_split, read_split
from benchmark.datasets.survey import SurveyedSlide, survey_slide
from benchmark.errors import UserError
from benchmark.parallel import for_each
from benchmark.storage import key
from benchmark.text import counted, some
from benchmark.workspace import Workspace


@dataclass
class Cohort:
    card: Card
    discovery: Discovery
    slides: list[SurveyedSlide]
    problems: list[Problem]
    split: Split = field(default_factory=lambda: Split({}))

    @property
    def drawn(self) -> bool:
        return any(slide.survey.drawn for slide in self.slides)

    @property
    def blocked(self) -> bool:
        return any(problem.blocking for problem in self.problems)

    @property
    def entries(self) -> list[Entry]:
        """The slides that belong to the cohort, whether or not they could be read."""
        found = self.discovery
        return [entry for entry in found.entries if folded(entry.id) not in found.excluded]

    @cached_property
    def key(self) -> str:
        return key(self.split.hash, [slide.survey.key for slide in self.slides])

    def part(self, part: Part) -> list[SurveyedSlide]:
        placed = self.split.slides
        return [s for s in self.slides if s.entry.id in placed and placed[s.entry.id].part == part]

    def members(self) -> list[Member]:
        return [Member(s.entry.id, s.entry.patient, s.survey.classes) for s in self.slides]

    def obstacles(self) -> str:
        blocking = [f"  {problem}" for problem in self.problems if problem.blocking]
        return "\n".join([f"{self.card.name} in {self.card.root} cannot be used yet:", *blocking])


def survey_cohort(card: Card, workspace: Workspace) -> Cohort:
    """Every slide found and looked at, with all problems but those of the split."""
    found = Discovery(card, workspace.root)
    cohort = Cohort(card, found, [], list(found.problems))
    work = partial(survey_slide, card, workspace.cache)
    without_foreground: list[str] = []
    for outcome in for_each(f"Checking {card.name}", work, found.entries):
        if isinstance(outcome, list):
            cohort.problems += outcome
            continue
        cohort.problems += outcome.survey.problems
        if card.drop_without_foreground and not outcome.survey.classes:
            without_foreground.append(outcome.entry.id)
        else:
            cohort.slides.append(outcome)
    if without_foreground:
        found.excluded.update(map(folded, without_foreground))
        message = f"Slides without foreground are dropped: {some(without_foreground)}."
        cohort.problems.append(notice(None, message))
    cohort.slides.sort(key=lambda slide: folded(slide.entry.id))
    cohort.problems += _copies(cohort.slides)
    if len(widths := {slide.survey.feature_width for slide in cohort.slides}) > 1:
        cohort.problems.append(
            Problem(None, f"The feature files in {card.root} differ in width: {widths}.")
        )
    return cohort


def load_cohort(
    card: Card, workspace: Workspace, split: str | None = None, freeze: bool = True
) -> Cohort:
    """`split` is a file, or the name of one of the card's splits. If nothing gives a split, one
    is made and, with `freeze`, kept in the work directory."""
    cohort = survey_cohort(card, workspace)
    try:
        if given := find_split(cohort, workspace, split):
            cohort.problems += _apply(cohort, *given)
        elif not cohort.blocked:
            cohort.split = make_split(cohort.members())
    except UserError as error:
        cohort.problems.append(Problem(None, f"{card.name}: {error}"))
        return cohort
    if cohort.split.slides:
        cohort.problems += _balance(cohort)
    if freeze and not given and not cohort.blocked:
        cohort.split.write(path := workspace.split(card.name))
        sizes = ", ".join(f"{len(cohort.part(part))} {part}" for part in PARTS)
        say(f"Made a split of {card.name} ({sizes}) and froze it in {path}.")
    return cohort


def find_split(
    cohort: Cohort, workspace: Workspace, asked: str | None
) -> tuple[Split, Path] | None:
    """The split that is asked for, else the manifest's, the card's, or the one frozen earlier."""
    card, found = cohort.card, cohort.discovery
    if not asked and found.manifest.path and any(entry.part for entry in found.entries):
        listed = {e.id: Placement(e.patient, e.part) for e in found.entries if e.part}
        return Split(listed), found.manifest.path
    if asked and asked not in card.splits and not Path(asked).is_file():
        named = f", nor one of the card's splits ({some(card.splits)})" if card.splits else ""
        raise UserError(f"The split {asked} is not a file{named}.")
    path = card.splits.get(asked, Path(asked)) if asked else card.split
    if path is None:
        path = workspace.split(card.name)
        if not path.exists():
            return None
    by_id: dict[str, Placement] = {}
    ids = {folded(entry.id): entry.id for entry in found.entries}
    for name, placement in read_split(path).slides.items():
        slide = ids.get(folded(name)) or ids.get(folded(slide_id(name, card)), name)
        if by_id.setdefault(slide, placement).part != placement.part:
            raise UserError(f"{path} puts {slide} in two parts.")
    return Split(by_id), path


def _apply(cohort: Cohort, given: Split, source: Path) -> Iterator[Problem]:
    """Take over the parts of `given`, reporting every way in which the cohort has changed."""
    found = cohort.discovery
    entries = {entry.id: entry for entry in cohort.entries}
    cohort.split = Split(
        {
            name: Placement(entries[name].patient, placed.part)
            for name, placed in given.slides.items()
            if name in entries
        }
    )
    mend = (
        "`split --extend --out FILE` brings it up to date and moves no patient; "
        "then pass `--split FILE`"
    )
    for name in sorted(entries.keys() - given.slides.keys()):
        yield Problem(name, f"The split in {source} does not place it. {mend}.")
    absent = sorted(given.slides.keys() - entries.keys())
    if lost := [
        name for name in absent if folded(name) not in found.excluded and not found.leaves_out(name)
    ]:
        yield Problem(
            None,
            f"The split in {source} has slides that were not found: {some(lost)}. "
            f"If that is meant, {mend}.",
        )
    elif absent:
        yield notice(
            None,
            f"Excluding {counted(len(absent), 'slide')} changes the hash of the split in {source}.",
        )

    # A patient named in the split file counts as well as the one that the cohort names.
    for placements in (cohort.split.slides, {n: given.slides[n] for n in cohort.split.slides}):
        parts: dict[str, dict[Part, str]] = defaultdict(dict)
        for name, (patient, part) in placements.items():
            parts[folded(patient or name)].setdefault(part, name)
        if leaks := [slides for slides in parts.values() if len(slides) > 1]:
            for slides in leaks:
                first = next(iter(slides.values()))
                places = " and ".join(f"{part} ({name})" for part, name in slides.items())
                yield Problem(
                    first,
                    f"{source} puts patient {placements[first].patient} in {places}. "
                    "Keep a patient in one part.",
                )
            break


def _balance(cohort: Cohort) -> Iterator[Problem]:
    if len(cohort.slides) < len(cohort.split.slides):
        return  # Some slides could not be read, so what each part holds is not known.
    for part in PARTS:
        slides = cohort.part(part)
        if not any(sum(slide.survey.pixels[1:]) for slide in slides):
            lack = "labelled foreground on tissue" if slides else "slides"
            yield Problem(
                None, f"The {part} part of {cohort.card.name} has no {lack}. Every part needs some."
            )
            continue
        present = frozenset().union(*(slide.survey.classes for slide in slides))
        if missing := [
            name for value, name in enumerate(cohort.card.classes) if value and value not in present
        ]:
            yield notice(
                None, f"The {part} part of {cohort.card.name} is missing the class {some(missing)}."
            )


def _copies(slides: list[SurveyedSlide]) -> Iterator[Problem]:
    first: dict[str, SurveyedSlide] = {}
    for slide in slides:
        original = first.setdefault(slide.survey.fingerprint, slide).entry
        if original is not slide.entry and filecmp.cmp(
            original.path, slide.entry.path, shallow=False
        ):
            message = f"{slide.entry.path} is a duplicate of {original.path}."
            if slide.survey.patches:
                yield Problem(slide.entry.id, f"{message} Exclude one of them.")
            else:
                yield notice(slide.entry.id, message)
