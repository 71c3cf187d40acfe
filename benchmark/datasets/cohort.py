"""From a card to a checked and split cohort: the one way in for every dataset."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from benchmark.console import say
from benchmark.datasets.card import Card, built_in_card, built_in_names
from benchmark.datasets.discovery.files import Discovery, Entry
from benchmark.datasets.discovery.given_split import (
    GivenSplit,
    find_split,
    frozen_file,
    leak_problems,
    read_for,
)
from benchmark.datasets.discovery.patients import identify
from benchmark.datasets.folds import fold_numbers, make_folds, with_validation, write_splits
from benchmark.datasets.indexing.cache import IndexedSlide, index_slide
from benchmark.datasets.naming import folded
from benchmark.datasets.splits import SUBSETS, Member, Placement, Split, Subset, make_split
from benchmark.datasets.validation.problems import Problem, notice
from benchmark.datasets.validation.rescaled import rescaled_labels
from benchmark.datasets.validation.resolutions import doubtful_resolutions
from benchmark.errors import UserError, reading
from benchmark.parallel import for_each
from benchmark.slides.files import slide_files
from benchmark.storage import file_digest, key
from benchmark.text import counted, first_few
from benchmark.workspace import Workspace


@dataclass
class Cohort:
    card: Card
    discovery: Discovery
    slides: list[IndexedSlide]
    problems: list[Problem]
    split: Split = field(default_factory=lambda: Split({}))
    given: GivenSplit | None = None
    fold: int | None = None
    """In a cross-validation, the fold that `split` is for, counted from 1."""
    fold_splits: list[Split] = field(default_factory=list)
    """In a cross-validation, the split of every fold."""

    @property
    def folds(self) -> int | None:
        return len(self.fold_splits) or None

    @property
    def synthetic(self) -> bool:
        return any(slide.index.synthetic for slide in self.slides)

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
        folds = [[self.fold, *(split.hash for split in self.fold_splits)]] if self.fold else []
        return key(self.split.hash, [slide.index.key for slide in self.slides], *folds)

    def use(self, splits: list[Split]) -> None:
        """Take over a fixed split, or the splits of all folds."""
        if splits:
            self.split = splits[0]
        if len(splits) > 1:
            self.fold, self.fold_splits = 1, splits

    def each_fold(self) -> list[Cohort]:
        """A cohort for each fold, all sharing their slides. With a fixed split, only itself."""
        splits = enumerate(self.fold_splits, 1)
        return [replace(self, fold=fold, split=split) for fold, split in splits] or [self]

    def subset(self, subset: Subset) -> list[IndexedSlide]:
        placed = self.split.slides
        return [
            s for s in self.slides if s.entry.id in placed and placed[s.entry.id].subset == subset
        ]

    def members(self) -> list[Member]:
        return [Member(s.entry.id, s.entry.patient, s.index.classes) for s in self.slides]

    def obstacles(self) -> str:
        blocking = [f"  {problem}" for problem in self.problems if problem.blocking]
        return "\n".join([f"{self.card.name} in {self.card.root} cannot be used yet:", *blocking])


def index_cohort(
    card: Card,
    workspace: Workspace,
    split: str | None = None,
    folds: int | None = None,
    draft: bool = False,
) -> Cohort:
    """Every slide found, given its patient and looked at. The split is read, but not applied."""
    found = Discovery(card, workspace.root)
    card = _marked_if_subset(card, found)
    cohort = Cohort(card, found, [], list(found.problems))
    files: dict[Path, Split] = {}
    try:
        cohort.given = find_split(card, found, workspace, split, folds)
        if cohort.given and cohort.given.path != found.manifest.path:
            files[cohort.given.path] = cohort.given.splits[0]
        if card.split and card.split not in files and card.split.is_file():
            files[card.split] = read_for(card, found, card.split)[0]  # For its patients alone.
    except UserError as error:
        cohort.problems.append(Problem(None, f"{card.name}: {error}"))
    found.entries, problems = identify(found.entries, card, found.manifest, files)
    cohort.problems += [*problems, *_namesakes(found, workspace.cache)]

    work = partial(index_slide, card, workspace.cache, draft=draft)
    without_foreground: list[str] = []
    for outcome in for_each(f"Checking {card.name}", work, found.entries):
        if isinstance(outcome, list):
            cohort.problems += outcome
            continue
        cohort.problems += outcome.index.problems
        if card.drop_without_foreground and not outcome.index.classes:
            without_foreground.append(outcome.entry.id)
        else:
            cohort.slides.append(outcome)
    if without_foreground:
        found.excluded.update(map(folded, without_foreground))
        message = f"Slides without foreground are dropped: {first_few(without_foreground)}."
        cohort.problems.append(notice(None, message))
    cohort.slides.sort(key=lambda slide: folded(slide.entry.id))
    cohort.problems += [*_copies(cohort.slides), *doubtful_resolutions(cohort.slides)]
    cohort.problems += rescaled_labels(card, cohort.slides)
    if len(widths := {slide.index.feature_width for slide in cohort.slides}) > 1:
        cohort.problems.append(
            Problem(None, f"The feature files in {card.root} differ in width: {widths}.")
        )
    return cohort


def load_cohort(
    card: Card,
    workspace: Workspace,
    split: str | None = None,
    freeze: bool = True,
    folds: int | None = None,
    draft: bool = False,
) -> Cohort:
    """The cohort with its split, or with the first of its folds: `each_fold` gives them all.

    `split` is a file, or the name of one of the card's splits. If nothing gives a split, or the
    `folds` that are asked for, they are made and, with `freeze`, kept in the work directory.
    For `draft`, see `index_slide`.
    """
    cohort, splits = index_cohort(card, workspace, split, folds, draft), []
    members = cohort.members()
    if cohort.given:
        given, source = cohort.given
        cohort.problems += _changes(cohort, cohort.given)
        patients = {entry.id: entry.patient for entry in cohort.entries}
        splits = [
            Split(
                {
                    s: Placement(patients[s], p.subset)
                    for s, p in each.slides.items()
                    if s in patients
                }
            )
            for each in given
        ]
        cohort.problems += leak_problems(splits, source, card, cohort.discovery, workspace)
        if len(given) > 1 and not any(each.has("validation") for each in given):
            splits = [with_validation(each, members) for each in splits]
        if source == cohort.discovery.manifest.path:
            cohort.problems += _fold_column_notes(cohort.entries, source, len(given) > 1)
    elif not cohort.blocked:
        try:
            splits = make_folds(members, folds) if folds else [make_split(members)]
        except UserError as error:
            cohort.problems.append(Problem(None, f"{card.name}: {error}"))
    cohort.use(splits)
    if cohort.split.slides:
        cohort.problems += [problem for each in cohort.each_fold() for problem in _balance(each)]
    if freeze and not cohort.given and not cohort.blocked:
        write_splits(splits, path := frozen_file(card, workspace, folds))
        if folds:
            say(f"Made {folds} folds of {card.name} and froze them in {path}.")
        else:
            say(f"Made a split of {card.name} ({cohort.split.sizes()}) and froze it in {path}.")
    return cohort


def _marked_if_subset(card: Card, found: Discovery) -> Card:
    """Some of the slides that a built-in card's split lists must not pass for all of them."""
    if card.is_subset or card.stands_for not in built_in_names():
        return card
    if not (shipped := built_in_card(card.stands_for).split):
        return card
    listed = read_for(card, found, shipped)[0].slides.keys()
    if not 0 < (count := len(listed & {entry.id for entry in found.entries})) < len(listed):
        return card
    title = f"{card.title} ({count} of {len(listed)} slides)"
    return card.model_copy(update={"title": title, "is_subset": True})


def _changes(cohort: Cohort, frozen: GivenSplit) -> Iterator[Problem]:
    """Every way in which the cohort has changed since the split was made."""
    (given, *other_folds), source = frozen
    found = cohort.discovery
    entries = {entry.id: entry for entry in cohort.entries}
    option = f" --split {source}" if other_folds else ""
    fix = (
        f"`split{option} --extend --out FILE` brings it up to date and moves no patient; "
        "then pass `--split FILE`"
    )
    for name in sorted(entries.keys() - given.slides.keys()):
        yield Problem(name, f"The split in {source} does not place it. {fix}.")
    absent = sorted(given.slides.keys() - entries.keys())
    if lost := [
        name for name in absent if folded(name) not in found.excluded and not found.leaves_out(name)
    ]:
        yield Problem(
            None,
            f"The split in {source} has slides that were not found: {first_few(lost)}. "
            f"If that is meant, {fix}.",
        )
    elif absent:
        yield notice(
            None,
            f"Excluding {counted(len(absent), 'slide')} changes the hash of the split in {source}.",
        )


def _fold_column_notes(entries: list[Entry], manifest: Path, is_used: bool) -> Iterator[Problem]:
    names = [entry.fold for entry in entries if entry.fold]
    if names and not is_used:
        yield notice(None, f"{manifest} has a `split` column, so its `fold` column needs --folds.")
    elif names:
        first = min(numbers := fold_numbers(names, manifest), key=numbers.__getitem__)
        if first != "1":
            yield notice(None, f"Folds are numbered from 1, which is {first} in {manifest}.")


def _balance(cohort: Cohort) -> Iterator[Problem]:
    if len(cohort.slides) < len(cohort.split.slides):
        return  # Some slides could not be read, so what each subset holds is not known.
    name = f"fold {cohort.fold} of {cohort.card.name}" if cohort.fold else cohort.card.name
    for subset in SUBSETS:
        slides = cohort.subset(subset)
        if cohort.fold and subset == "test" and slides:
            continue  # The folds' test slides are scored together.
        if not any(sum(slide.index.pixels[1:]) for slide in slides):
            lack = "labelled foreground on tissue" if slides else "slides"
            yield Problem(
                None,
                f"The {subset} subset of {name} has no {lack}. Every subset needs some.",
            )
            continue
        present = frozenset().union(*(slide.index.classes for slide in slides))
        if missing := [
            each for value, each in enumerate(cohort.card.classes) if value and value not in present
        ]:
            yield notice(
                None,
                f"The {subset} subset of {name} is missing the class {first_few(missing)}.",
            )


def _namesakes(found: Discovery, cache: Path) -> Iterator[Problem]:
    def content(path: Path) -> str:
        with reading(path, "a slide"):
            return key([file_digest(file, cache) for file in slide_files(path)])

    for slide, paths in found.namesakes.items():
        files = first_few(map(str, paths))
        try:
            if len(set(map(content, paths))) > 1:
                yield Problem(slide, f"Several files have this slide's name: {files}. Keep one.")
            else:  # The GDC holds some slides twice, under two UUIDs.
                yield notice(slide, f"One of its duplicates is used: {files}.")
        except UserError as error:
            yield Problem(slide, str(error))


def _copies(slides: list[IndexedSlide]) -> Iterator[Problem]:
    first: dict[str, IndexedSlide] = {}
    for slide in slides:
        original = first.setdefault(slide.index.content, slide).entry
        if original is not slide.entry:
            message = f"{slide.entry.path} is a duplicate of {original.path}."
            if slide.index.patches:
                yield Problem(slide.entry.id, f"{message} Exclude one of them.")
            else:
                yield notice(slide.entry.id, message)
