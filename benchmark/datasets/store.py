"""A slide's patches: stored once by view and shared by all runs, or read from the slide."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.datasets.indexing.imported_features import read_features
from benchmark.datasets.indexing.measuring import inspect_patches
from benchmark.labels.truth import Truth
from benchmark.slides.pyramid import DamagedTileError
from benchmark.slides.slide import Slide
from benchmark.storage import ArrayFile, ChangedError, Watch, digest, key

VERSION = 1
BACKGROUND_PER_SLIDE = 256

Selection = Literal["pool", "annotated", "tissue"]
"""What training draws from; the patches that hold foreground; all patches."""
WIDER: dict[Selection, Selection] = {"annotated": "pool", "pool": "tissue"}
"""The next selection that holds all of this one's patches."""


class View(NamedTuple):
    """`size` pixels across the square that is `zoom` patches wide and centred on the patch."""

    size: int
    zoom: int = 1


class SlidePatches:
    """Some of one slide's patches, and any within `reach` cells of them.

    A view of `None` stands for their masks.
    """

    def __init__(self, slide: IndexedSlide, selection: Selection, reach: int = 0) -> None:
        self.slide, self._selection, self._reach = slide, selection, reach
        self.grid, counts = slide.layout()
        foreground = counts[:, 1:].sum(axis=1) > 0
        chosen = np.full(len(self.grid), selection == "tissue") | foreground
        if selection == "pool":
            background = np.flatnonzero(~foreground & (counts[:, 0] > 0))
            # Seeded by the slide's name alone, so that every run shares one pool.
            rng = np.random.default_rng(int(key(slide.entry.id), 16))
            chosen[rng.permutation(background)[:BACKGROUND_PER_SLIDE]] = True
        if slide.chosen is not None:
            chosen &= slide.chosen
        if reach and chosen.any() and not chosen.all():
            chosen = KDTree(self.grid.cells[chosen]).query(self.grid.cells, p=1)[0] <= reach
        self.indices = np.flatnonzero(chosen)
        self.foreground = foreground[chosen]
        # For each patch that is all of one class, that class. Its mask needs no painting.
        self._sole = np.where(counts.max(1) == slide.card.patch_size**2, counts.argmax(1), -1)
        self._digest = digest(self.indices.tobytes())
        self._rows: dict[View | None, ArrayFile] = {}
        self._stored: dict[View | None, tuple[ArrayFile, NDArray[np.intp]] | None] = {}
        self._reader: tuple[Watch, Slide] | None = None
        self._truth: tuple[Watch, Truth] | None = None

    def __len__(self) -> int:
        return len(self.indices)

    def rows(self, view: View | None) -> ArrayFile:
        if view not in self._rows:
            slide_index, side = self.slide.index, self.slide.card.patch_size
            name = key(
                VERSION, slide_index.pixels_key if view else slide_index.key, self._digest, view
            )
            shape = (view.size, view.size, 3) if view else (side, side)
            self._rows[view] = ArrayFile(
                self.slide.cache / "patches" / f"{name}.bin", len(self), shape
            )
        return self._rows[view]

    def missing(self, views: Sequence[View | None]) -> list[View | None]:
        return [view for view in views if not self._find(view)]

    def read(self, rows: Iterable[int], view: View | None) -> NDArray[Any]:
        """From the store if it has this view, and otherwise from the slide."""
        if view not in self._stored:
            found = self._find(view)
            self._stored[view] = found and (found[0], np.searchsorted(found[1], self.indices))
        if stored := self._stored[view]:
            file, places = stored
            return file.read(places[row] for row in rows)
        return np.array([self.extract(row, view) for row in rows])

    def _find(self, view: View | None) -> tuple[ArrayFile, NDArray[np.intp]] | None:
        """A stored file with these patches, and all the patches that it holds.

        A wider selection's will do, so a slide that folds use in several ways is stored once.
        """
        if self.rows(view).is_complete():
            return self.rows(view), self.indices
        return self._wider._find(view) if self._wider is not None else None

    @cached_property
    def _wider(self) -> SlidePatches | None:
        wider = WIDER.get(self._selection)
        return wider and SlidePatches(self.slide, wider, self._reach)

    def extract(self, row: int, view: View | None) -> NDArray[Any]:
        """One patch from the slide and label files, which stay open until `close`."""
        try:
            return self._extract(int(self.indices[row]), view)
        except ChangedError:  # A file that was only touched passes when it is opened anew.
            self.close()
            return self._extract(int(self.indices[row]), view)

    def expect(self, row: int, view: View | None) -> None:
        """Announce an `extract`, so that its tiles are kept until then and no longer."""
        if view:
            self._open()[1].expect(self.grid.box(self.indices[row], view.zoom), view.size)

    def has_damage(self) -> bool:
        """Whether a tile fails to decode: one that was read, or any under the slide's patches."""
        watch, reader = self._open()
        with watch:
            inspect_patches(reader, self.grid, self.slide.card)
        return bool(reader.damage)

    def close(self) -> None:
        if self._reader:
            self._reader[1].close()
        if self._truth:
            self._truth[1].labels.close()
        self._reader = self._truth = None

    def _extract(self, patch: int, view: View | None) -> NDArray[Any]:
        slide = self.slide
        if view is None:
            if (value := self._sole[patch]) >= 0:
                return np.full((slide.card.patch_size,) * 2, value, np.uint8)
            self._truth = self._truth or (slide.watch_labels(), slide.truth(self.grid))
            watch, truth = self._truth
            with watch:
                return truth.mask(patch)
        watch, reader = self._open()
        with watch:
            pixels = reader.read(self.grid.box(patch, view.zoom), view.size, view.size)
        if slide.draft_for and reader.damage:
            raise DamagedTileError
        return pixels

    def _open(self) -> tuple[Watch, Slide]:
        self._reader = self._reader or (self.slide.watch_slide(), Slide(self.slide.entry.path))
        return self._reader


class ExtractionJob(NamedTuple):
    """Patches to be stored."""

    slide: IndexedSlide
    selection: Selection
    views: Sequence[View | None]
    reach: int = 0

    def unfilled(self) -> list[tuple[ExtractionJob, int]]:
        """A job for each view that is not stored yet, with its size in bytes."""
        patches = SlidePatches(self.slide, self.selection, self.reach)
        sizes = {view: patches.rows(view).size for view in patches.missing(self.views)}
        return [(self._replace(views=[view]), size) for view, size in sizes.items() if size]

    def fill(self) -> None:
        fill_slide([self])


def fill_slide(jobs: Sequence[ExtractionJob]) -> None:
    with suppress(DamagedTileError):
        deque(one_pass(jobs[0].slide, jobs), 0)


def one_pass(
    slide: IndexedSlide, jobs: Sequence[ExtractionJob], streamed: View | None = None
) -> Iterator[NDArray[Any]]:
    """Do a slide's jobs, and yield each tissue patch in the view `streamed`, in one pass that
    decodes each tile once.

    The same pass tests the tiles of a slide whose index is a draft. If one is damaged, the draft
    is wrong: nothing is stored, and it ends with `DamagedTileError`.
    """
    files: dict[ArrayFile, tuple[View | None, NDArray[np.intp]]] = {}
    for job in jobs:
        patches = SlidePatches(job.slide, job.selection, job.reach)
        files |= {patches.rows(v): (v, patches.indices) for v in patches.missing(job.views)}
    with ExitStack() as stack:
        source = stack.enter_context(closing(SlidePatches(slide, "tissue")))
        steps: list[tuple[int, View | None, Callable[[NDArray[Any]], None] | None]] = [
            (patch, streamed, None) for patch in range(len(source)) if streamed
        ]
        # All processes take the locks in one order, so that no two wait for each other.
        for file in sorted(files, key=lambda file: file.path):
            if append := stack.enter_context(file.writing()):
                view, indices = files[file]
                steps += [(patch, view, append) for patch in indices.tolist()]
        for patch, view, _ in steps:
            source.expect(patch, view)
        for patch, view, append in sorted(steps, key=lambda step: step[0]):
            if append:
                append(source.extract(patch, view))
            else:
                yield source.extract(patch, view)
        if slide.draft_for:
            if source.has_damage():
                raise DamagedTileError
            slide.confirm()


def feature_file(slide: IndexedSlide, encoder_key: str, width: int) -> ArrayFile:
    """Where the features of all of a slide's patches are stored."""
    name = key(VERSION, slide.index.pixels_key, encoder_key)
    return ArrayFile(
        slide.cache / "features" / f"{name}.bin", slide.index.patches, (width,), "float32"
    )


def imported_features(slide: IndexedSlide) -> Iterator[NDArray[np.float32]]:
    """The blocks of the slide's feature file, as it was when it was checked."""
    assert slide.entry.features
    with slide.watch_features():
        yield from read_features(slide.entry.features)
