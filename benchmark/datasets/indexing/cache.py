"""A slide's index, cached under the hash of its inputs, and reading only those inputs later."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from benchmark.datasets.card import Card
from benchmark.datasets.discovery.files import Entry
from benchmark.datasets.indexing.imported_features import feature_files
from benchmark.datasets.indexing.measuring import (
    Identity,
    measure,
    open_labels,
)
from benchmark.datasets.slide_index import SlideIndex
from benchmark.datasets.validation.problems import Problem
from benchmark.errors import UserError, reading
from benchmark.labels.class_map import BACKGROUND
from benchmark.labels.files import LabelFile
from benchmark.labels.truth import Truth
from benchmark.slides.files import slide_files
from benchmark.slides.grid import Grid
from benchmark.storage import (
    ArrayFile,
    Watch,
    digest,
    file_digest,
    key,
    lock,
    recall,
    remember,
    sha256,
)
from benchmark.text import first_few

VERSION = 2


@dataclass(frozen=True)
class IndexedSlide:
    """All that later stages need of one slide. It is small, and can be sent to a worker.

    Whoever reads its files does so under their watch.
    """

    card: Card
    entry: Entry
    index: SlideIndex
    cache: Path
    draft_for: Path | None = None
    """Set while its tiles are untested: where its index is to be cached if they are sound."""
    other_grid: Grid | None = field(default=None, compare=False)
    chosen: NDArray[np.bool_] | None = field(default=None, compare=False)
    """Which patches are to be predicted, if not all. The others still give context."""

    def within(self, chosen: NDArray[np.bool_]) -> IndexedSlide:
        return replace(self, chosen=chosen)

    def on(self, grid: Grid) -> IndexedSlide:
        """The same pixels as other patches, which have no labels."""
        name = key(self.index.pixels_key, digest(grid.boxes().tobytes()))
        index = self.index.model_copy(
            update={"key": name, "pixels_key": name, "patches": len(grid)}
        )
        return replace(self, index=index, other_grid=grid, chosen=None)

    @property
    def pixel_um2(self) -> float:
        """The area of one pixel of a mask."""
        return (self.index.step * self.index.mpp / self.card.patch_size) ** 2

    def table(self) -> ArrayFile:
        """As one array, for each patch: its corner, its cell, and its pixels of each class."""
        path, patches = self.cache / "indexes" / f"{self.index.key}.bin", self.index.patches
        return ArrayFile(path, min(patches, 1), (patches, 4 + len(self.card.classes)), "float64")

    def layout(self) -> tuple[Grid, NDArray[np.int64]]:
        """The grid, and each patch's pixels of each class."""
        if self.other_grid is not None:
            counts = np.zeros((len(self.other_grid), len(self.card.classes)), np.int64)
            counts[:, BACKGROUND] = self.card.patch_size**2
            return self.other_grid, counts
        rows = self.table()
        table = rows.read(range(rows.count)).reshape(rows.shape)
        grid = Grid(self.index.step, table[:, :2].copy(), table[:, 2:4].astype(np.int64))
        return grid, table[:, 4:].astype(np.int64)

    def truth(self, grid: Grid) -> Truth:
        frame = self.index.frame
        labels = open_labels(self.card, self.entry, frame)
        return Truth(labels, grid, frame[:2], self.card.patch_size, self.index.damage)

    def confirm(self) -> None:
        """Cache a draft as the slide's index, since no tile has proved to be damaged."""
        assert self.draft_for
        remember(self.draft_for, self.index.model_dump_json())

    def watch_slide(self) -> Watch:
        content = self.index.bytes_digest or self.index.content
        return _watch(slide_files(self.entry.path), content, self.cache)

    def watch_labels(self) -> Watch:
        return _watch_labels(self.entry, self.cache)

    def watch_features(self) -> Watch:
        files = feature_files(self.entry.features, self.card)
        return _watch(files, self.index.features_digest, self.cache)


def slide_content(path: Path, cache: Path) -> str:
    """A hash of all the bytes of all the slide's files, whatever their names."""
    with reading(path, "a slide"):
        return _content(slide_files(path), cache)


def index_slide(
    card: Card, cache: Path, entry: Entry, draft: bool = False
) -> IndexedSlide | list[Problem]:
    """The slide's index, or the problems that prevent one.

    With `draft`, a slide that is not known yet has its tiles tested only when its patches are
    read, which raises `DamagedTileError` if one fails. No run may be keyed by such a slide.
    """
    try:
        checked = (replace(file, checked=_label_digest(file, cache)) for file in entry.labels)
        entry = replace(entry, labels=tuple(checked))
        identity = _identify(card, entry, cache)
        record = cache / "indexes" / f"{identity.inputs}.txt"
        with lock(record):
            known = _recall(card, entry, cache, record)
            return known or _make(card, entry, cache, record, identity, draft)
    except UserError as error:
        return [Problem(entry.id, str(error))]


def _identify(card: Card, entry: Entry, cache: Path) -> Identity:
    if len({file.checked for file in entry.labels}) > 1:
        differing = f"It has label files that differ: {first_few(map(str, entry.labels))}."
        raise UserError(f"{differing} Narrow `labels` or `labels_within` in the card to one.")
    labels = entry.labels[0].checked if entry.labels else None
    content = slide_content(entry.path, cache)
    with reading(entry.features, "a feature file"):
        features = _content(feature_files(entry.features, card), cache)
    source = key(
        VERSION, entry.id, content, entry.mpp, card.fallback_mpp, card.mpp, card.patch_size
    )
    inputs = key(
        *(source, features, card.features and card.features.encoder, labels),
        *(card.label_rules(), card.max_off_tissue, card.drop_without_foreground),
        *(entry.negative, entry.partial),
    )
    # Hashed only where they are set, so that other cohorts' stored runs keep their keys.
    if card.all_tissue or entry.instance_class or card.identify_by != "bytes":
        inputs = key(inputs, card.all_tissue, entry.instance_class, card.identify_by)
    return Identity(inputs, source, content, labels, features)


def _recall(card: Card, entry: Entry, cache: Path, record: Path) -> IndexedSlide | None:
    with suppress(ValidationError):
        known = IndexedSlide(
            card, entry, SlideIndex.model_validate_json(recall(record) or ""), cache
        )
        # The message of a problem could name an old path.
        if known.table().is_complete() and not any(p.blocking for p in known.index.problems):
            return known
    return None


def _make(
    card: Card, entry: Entry, cache: Path, record: Path, identity: Identity, draft: bool
) -> IndexedSlide | list[Problem]:
    with (
        _watch(slide_files(entry.path), identity.content, cache),
        _watch(feature_files(entry.features, card), identity.features, cache),
        _watch_labels(entry, cache),
    ):
        if isinstance(measured := measure(card, entry, identity, draft), list):
            return measured
    slide_index, table = measured
    indexed = IndexedSlide(card, entry, slide_index, cache, record if draft else None)
    indexed.table().write([table] if slide_index.patches else [])
    if not draft:
        remember(record, slide_index.model_dump_json())
    return indexed


def _content(files: Sequence[Path], cache: Path) -> str:
    return key([file_digest(file, cache) for file in files])


def _label_digest(file: LabelFile, cache: Path) -> str:
    with reading(file, "labels"):
        return file_digest(file.path, cache, sha256) if file.is_image else file.digest()


def _watch(files: Sequence[Path], content: str, cache: Path) -> Watch:
    return Watch(files, lambda: _content(files, cache) == content)


def _watch_labels(entry: Entry, cache: Path) -> Watch:
    """Outlines need no watch: they are read at once, and `LabelFile` parses no other bytes."""
    images = [file for file in entry.labels[:1] if file.is_image]
    return Watch(
        [file.path for file in images],
        lambda: all(_label_digest(file, cache) == file.checked for file in images),
    )
