"""Finding a card's slides, and giving each its labels and what the manifest says of it."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from wcmatch import glob

from benchmark.datasets.card import BUILT_IN, CARD_FILE, Card, built_in_card
from benchmark.datasets.discovery.manifest import NAMES as MANIFEST_NAMES
from benchmark.datasets.discovery.manifest import Listing, read_manifest
from benchmark.datasets.discovery.unpacking import unpack
from benchmark.datasets.naming import Selection, folded, slide_id, without_label_word
from benchmark.datasets.splits import Subset
from benchmark.datasets.validation.problems import Problem, notice
from benchmark.errors import UserError
from benchmark.labels.files import IMAGE_SUFFIXES, OUTLINE_SUFFIXES, LabelFile, archive_members
from benchmark.slides.files import group_slides
from benchmark.slides.slide import SLIDE_SUFFIXES
from benchmark.text import first_few

GLOB_FLAGS = glob.GLOBSTAR | glob.FOLLOW | glob.IGNORECASE | glob.BRACE | glob.NEGATE
LABEL_SUFFIXES = (*OUTLINE_SUFFIXES, *IMAGE_SUFFIXES)
NEVER_DATA = (CARD_FILE, *MANIFEST_NAMES, "thumbs.db", "desktop.ini")
UNPACKED = "unpacked"


@dataclass(frozen=True)
class Entry:
    """One slide as the card and manifest describe it, before any file is opened."""

    id: str
    path: Path
    patient: str
    labels: tuple[LabelFile, ...] = ()
    features: Path | None = None
    mpp: float | None = None
    subset: Subset | None = None
    negative: bool = False
    partial: bool = False
    has_patient: bool = False
    """If no file says who the patient is, `patient` holds the slide's own id."""
    fold: str | None = None
    instance_class: int | None = None
    """The class of all the objects in its instance mask."""


class Discovery:
    """Nothing under `workdir` is taken for data, unless the data folder itself lies there."""

    def __init__(self, card: Card, workdir: Path) -> None:
        self.entries: list[Entry] = []
        self.excluded: set[str] = set()
        """Folded ids of the slides that are left out on purpose."""
        self.namesakes: dict[str, list[Path]] = {}
        """For each id that several files have, those files. Its entry has the first."""
        self._card, self._workdir = card, workdir.resolve()
        if archive := self._archive():
            root = unpack(archive, workdir / UNPACKED)
            self._card = card = card.model_copy(update={"root": root})
        self.manifest = read_manifest(card, self._glob(card.manifest_pattern, skipped=()))
        self.problems = list(self.manifest.problems)
        self._lists = {
            key: Selection(getattr(card, key), card)
            for key in ("include", "exclude", "negative", "partial")
        }
        stated = card.slide_mpp if isinstance(card.slide_mpp, dict) else {}
        self._lists["slide_mpp"] = Selection(stated, card)
        self._resolutions: dict[str, set[float]] = defaultdict(set)
        for name, mpp in stated.items():
            self._resolutions[folded(name)].add(mpp)

        label_files = list(self._label_files())
        slides = self._by_slide(self._slides({file.path for file in label_files}))
        label_files = self._loose_or_outlines(self._within(label_files))
        labels = self._by_slide(self._readable(label_files, LABEL_SUFFIXES, "label"), slides)
        features = self._by_slide(self._glob(card.features.files) if card.features else [])
        for name, copies in slides.items():
            self._add(name, copies, labels.get(name, []), features.get(name, []))
        self._report_leftovers(slides, labels)

    def leaves_out(self, name: str) -> bool:
        """Whether the card or manifest excludes the slide of this name, present or not."""
        slide = folded(slide_id(name, self._card))
        listing = self.manifest.listings.get(slide)
        included = self._lists["include"].holds(name) or not self._card.include
        listed_out = listing.excluded if listing else "include" in self.manifest.columns
        return self._lists["exclude"].holds(name) or listed_out or not included

    def _archive(self) -> Path | None:
        """The zip that is the data, or the card's archive in a folder that has no slides."""
        card = self._card
        if card.root.is_file():
            return card.root
        if not (found := self._glob(card.archive)) or self._glob(card.slides, flags=0):
            return None
        if len(found) > 1:
            raise UserError(
                f"{card.root} has several archives: {first_few(map(str, found))}. Give one."
            )
        return found[0]

    def _glob(
        self, patterns: Iterable[str], flags: int = glob.NODIR, skipped: Container[str] = NEVER_DATA
    ) -> list[Path]:
        root = self._card.root
        guarded = not root.resolve().is_relative_to(self._workdir)
        found: dict[tuple[Path, str], Path] = {}
        for name in sorted(glob.glob(list(patterns), root_dir=root, flags=GLOB_FLAGS | flags)):
            real = (root / name).resolve()
            if not (guarded and real.is_relative_to(self._workdir)):
                found.setdefault((real, Path(name).name), root / name)
        return [path for path in found.values() if path.name.lower() not in skipped]

    def _slides(self, labels: set[Path]) -> list[Path]:
        """Files, and the folders that each hold the levels of one DICOM slide."""
        paths = [path for path in self._glob(self._card.slides, flags=0) if path not in labels]
        try:
            paths = group_slides(paths)
        except UserError as error:
            self.problems.append(Problem(None, str(error)))
            paths = [path for path in paths if path.is_file()]
        folders = set(filter(Path.is_dir, paths))
        files = self._readable([p for p in paths if p not in folders], SLIDE_SUFFIXES, "slide")
        return sorted([*files, *folders], key=str)

    def _label_files(self) -> Iterator[LabelFile]:
        for path in self._glob(self._card.labels):
            if path.suffix.lower() != ".zip":
                yield LabelFile(path)
                continue
            try:
                yield from archive_members(path)
            except UserError as error:
                self.problems.append(Problem(None, str(error)))

    def _within(self, files: list[LabelFile]) -> list[LabelFile]:
        """The files that the card's `labels_within` allows."""
        card = self._card
        if not (card.labels_within and files):
            return files

        def place(file: LabelFile) -> str:
            if file.member:
                return posixpath.normpath(file.member.replace("\\", "/")).lstrip("/")
            return os.path.relpath(file.path, card.root)

        flags = GLOB_FLAGS | glob.NEGATEALL | glob.DOTGLOB
        kept = [f for f in files if glob.globmatch(place(f), card.labels_within, flags=flags)]
        if not kept:
            message = (
                f"No label file is within {first_few(card.labels_within)}, as `labels_within` in "
                f"{card.file} requires, so these are not used: {first_few(map(str, files))}. "
                "Keep the labels in the folders that they came in."
            )
            self.problems.append(Problem(None, message))
        return kept

    def _loose_or_outlines(self, files: list[LabelFile]) -> list[LabelFile]:
        for path in dict.fromkeys(file.path for file in files if file.member and file.is_image):
            self.problems.append(notice(None, f"Images in {path} are not read. Unpack them."))
        return [file for file in files if not (file.member and file.is_image)]

    def _readable[File: (Path, LabelFile)](
        self, files: list[File], suffixes: tuple[str, ...], kind: str
    ) -> list[File]:
        if others := [str(file) for file in files if not file.name.lower().endswith(suffixes)]:
            self.problems.append(
                notice(None, f"Not of any {kind} format, and so not used: {first_few(others)}.")
            )
        return [file for file in files if file.name.lower().endswith(suffixes)]

    def _by_slide[File: (Path, LabelFile)](
        self, files: list[File], slides: Iterable[str] | None = None
    ) -> dict[str, list[File]]:
        known, grouped = set(slides or ()), defaultdict(list)
        for file in files:
            name = folded(slide_id(file.name, self._card))
            if slides is not None and name not in known:
                name = without_label_word(name)
            grouped[name].append(file)
        return grouped

    def _add(
        self, name: str, copies: list[Path], labels: list[LabelFile], features: list[Path]
    ) -> None:
        card = self._card
        copies = [path for path in copies if not self.leaves_out(path.name)]
        if not copies:
            self.excluded.add(name)
            return
        path, slide = copies[0], slide_id(copies[0].name, card)
        listing = self.manifest.listings.get(name, Listing(slide))

        def refuse(message: str) -> None:
            self.problems.append(Problem(slide, message))

        if len(copies) > 1:
            self.namesakes[slide] = copies
        if card.features and len(features) != 1:
            refuse(
                f"It needs one feature file, and {len(features)} match "
                f"{first_few(card.features.files)}."
            )
        names = self._lists["slide_mpp"].matches(path.name)
        stated = {mpp for each in names for mpp in self._resolutions[each]}
        if len(stated) > 1:
            refuse(f"[slide_mpp] in {card.file} gives it several resolutions: {sorted(stated)}.")
        elif listing.mpp and name in names and stated != {listing.mpp}:
            refuse(
                f"{self.manifest.path} gives it {listing.mpp:g} µm/px, and [slide_mpp] in "
                f"{card.file} {min(stated):g}. Keep one."
            )
        instance_class = listing.instance_class
        if card.instance_masks and not instance_class:
            instance_class = 1
            is_known = len(card.classes) == 2 or not any(file.is_image for file in labels)
            # A manifest that could not be read has been reported, and that is enough.
            if not is_known and (self.manifest.path or not self.manifest.problems):
                refuse(
                    "The class of the objects in its instance mask is not known. Give it in the "
                    f"{card.columns.get('class', 'class')!r} column of "
                    f"{self.manifest.path or 'a manifest'}."
                )
        self.entries.append(
            Entry(
                slide,
                path,
                listing.patient or slide,
                tuple(labels),
                features[0] if features else None,
                listing.mpp or min(stated, default=None),
                listing.subset,
                negative=self._lists["negative"].holds(path.name) or listing.negative,
                partial=self._lists["partial"].holds(path.name) or listing.partial,
                has_patient=bool(listing.patient),
                fold=listing.fold,
                instance_class=instance_class,
            )
        )

    def _report_leftovers(
        self, slides: dict[str, list[Path]], labels: dict[str, list[LabelFile]]
    ) -> None:
        card, report = self._card, self.problems.append
        if not self.entries:
            cause = "are all excluded" if slides else "do not exist"
            report(
                Problem(None, f"Slides that match {first_few(card.slides)} in {card.root} {cause}.")
            )
        for name in sorted(labels.keys() - slides.keys()):
            if not self.leaves_out((file := labels[name][0]).name):
                message = f"{file} is an orphan: no slide has its name."
                report(notice(slide_id(file.name, card), message))
        for name, listing in self.manifest.listings.items():
            if name not in slides and not self.leaves_out(listing.slide):
                message = f"{self.manifest.path} lists it, but no such slide was found."
                report(Problem(listing.slide, f"{message} Fix the name, or exclude it."))
        if self.entries:
            self.problems += self._unmatched_names()
        if self.excluded:
            report(
                notice(None, f"Slides that the card or manifest excludes: {len(self.excluded)}.")
            )

    def _unmatched_names(self) -> Iterator[Problem]:
        card = self._card
        base_name = card.name if card.file.is_relative_to(BUILT_IN) else card.extends
        base = built_in_card(base_name) if base_name else None
        for key, selection in self._lists.items():
            # A built-in card's lists cover the whole dataset, and hold no typing errors.
            inherited = getattr(base, key, None) or ()
            if names := first_few(n for n in selection.unmatched.values() if n not in inherited):
                place = f"`{key}` in {card.file}"
                yield notice(None, f"{place} names slides that are not in the cohort: {names}.")
