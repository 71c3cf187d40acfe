"""One device's way through the slides. While its model works on one slide, the files of the one
before are written, and the one after is checked and searched for tissue."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

from benchmark.console import ProgressCallback, say
from benchmark.datasets.card import Card
from benchmark.datasets.discovery.files import Entry
from benchmark.datasets.indexing.cache import IndexedSlide, index_slide, slide_content
from benchmark.datasets.indexing.measuring import frame_of, lack_of_resolution, resolution
from benchmark.errors import UserError
from benchmark.parallel import behind, between_forks
from benchmark.prediction.exports import Export, SlideExport
from benchmark.prediction.folder import Marker, OutputFolder, Row
from benchmark.prediction.method import LoadedMethod
from benchmark.prediction.region import Region, RegionFiles
from benchmark.slides.pyramid import DamagedTileError
from benchmark.slides.slide import Slide
from benchmark.storage import DIGESTS, DISK_FULL, ChangedError, fingerprint, key
from benchmark.training.device import Device

Outcomes = dict[Path, Row | str]
"""Each slide's row, or why it failed."""


@dataclass(frozen=True)
class Task:
    """All that a device needs to know, besides its slides."""

    export: Export
    card: Card
    folder: OutputFolder
    regions: RegionFiles | None

    @property
    def scratch(self) -> Path:
        return self.folder.markers_in(self.folder.path) / "cache"


class _Ready(NamedTuple):
    slide: IndexedSlide
    marker: Marker
    region: Region | None


class Pipeline:
    def __init__(self, task: Task, device: Device, entries: Iterable[Entry]) -> None:
        self._task, self._device, self._entries = task, device, iter(entries)
        self._outcomes: Outcomes = {}

    @cached_property
    def _model(self) -> LoadedMethod:
        """Finished slides need none."""
        return LoadedMethod(self._task.export.method, self._device)

    def run(self, report: ProgressCallback) -> Outcomes:
        """`report` is told how many slides are done, and the name of the one in hand."""
        ready, write = self._prepare_next(), _nothing
        with ThreadPoolExecutor(1) as thread:
            while ready:
                # It starts once the model's loaders have, which would otherwise wait for it.
                aside = cache(partial(thread.submit, between_forks, self._meanwhile, write))
                done = len(self._outcomes) + (write is not _nothing)
                write = self._predict(ready, partial(_tell, aside, report, done, ready.slide.entry))
                ready = aside().result()
        write()
        return self._outcomes

    def _meanwhile(self, write: Callable[[], None]) -> _Ready | None:
        write()
        return self._prepare_next()

    def _prepare_next(self) -> _Ready | None:
        """The next slide that is neither finished nor bad."""
        export, folder = self._task.export, self._task.folder
        for entry in self._entries:
            with self._failing_alone(entry):
                marker, region = self._identify(entry)
                if row := folder.finished(entry.id, marker, export.probabilities):
                    self._outcomes[entry.path] = row
                else:
                    # A screen reads few tiles, and testing all would take longer than the rest.
                    return self._index(entry, marker, region, export.method.inference == "screen")
        return None

    def _identify(self, entry: Entry) -> tuple[Marker, Region | None]:
        export, regions = self._task.export, self._task.regions
        # Hashed first, so that an edit from here on cannot match the check.
        content = slide_content(entry.path, self._cache(entry))
        with Slide(entry.path) as slide:
            if not (mpp := resolution(slide, entry.mpp, self._task.card.fallback_mpp)):
                option = f"--slide-mpp {entry.id}=MPP" if slide.mpp_conflict else "--mpp"
                raise UserError(f"{lack_of_resolution(slide)} Give its µm/px with {option}.")
            region = Region.read(regions.of(entry.id), frame_of(slide, mpp)) if regions else None
        marker = Marker(
            run=export.method.key,
            weights=export.method.weights,
            inference=export.method.inference,
            flips=export.method.flips,
            fingerprint=fingerprint(entry.path),
            content=content,
            place=key(str(entry.path.resolve()), entry.path.stat().st_size),
            mpp=mpp,
            min_area=export.min_area,
            region=region.key if region else None,
        )
        return marker, region

    def _index(self, entry: Entry, marker: Marker, region: Region | None, draft: bool) -> _Ready:
        slide = index_slide(self._task.card, self._cache(entry), entry, draft)
        if draft and not isinstance(slide, list) and slide.index.damage:
            return self._index(entry, marker, region, draft=False)
        problems = slide if isinstance(slide, list) else slide.index.problems
        if isinstance(slide, list) or any(problem.blocking for problem in problems):
            raise UserError(" ".join(problem.message for problem in problems if problem.blocking))
        if slide.index.content != marker.content:
            raise ChangedError(entry.path)
        for problem in problems:
            say(f"Note: {problem}", "yellow")
        return _Ready(region.confine(slide) if region else slide, marker, region)

    def _predict(self, ready: _Ready, progress: ProgressCallback) -> Callable[[], None]:
        """Returns what writes the slide's files."""
        model = self._model  # A failure here is not the slide's, so it stops the command.
        with self._failing_alone(entry := ready.slide.entry):
            with suppress(DamagedTileError):  # Only a draft raises it.
                return self._segment(model, ready, progress)
            ready = self._index(entry, ready.marker, ready.region, draft=False)
            return self._segment(model, ready, progress)
        return _nothing

    def _segment(
        self, model: LoadedMethod, ready: _Ready, progress: ProgressCallback
    ) -> Callable[[], None]:
        slide, marker, region = ready
        files = SlideExport(self._task.export, slide, region)
        try:
            for _, patches in model.predict([slide], progress):
                behind(files.add, filter(files.needs, region.clip(patches) if region else patches))
        except BaseException:
            files.close()
            raise

        def write() -> None:
            with self._failing_alone(entry := slide.entry), closing(files):
                self._outcomes[entry.path] = self._task.folder.write(entry.id, marker, files.write)
            self._empty_cache(entry)

        return write

    @contextmanager
    def _failing_alone(self, entry: Entry) -> Iterator[None]:
        try:
            yield
        except (UserError, OSError) as error:
            self._empty_cache(entry)
            is_full = isinstance(error, OSError) and error.errno in DISK_FULL
            if is_full or isinstance(error, BrokenPipeError):  # No other slide would fare better.
                raise
            self._outcomes[entry.path] = str(error)
            say(f"Failed: {entry.id}. {error}", "red")

    def _cache(self, entry: Entry) -> Path:
        return self._task.scratch / key(entry.id)

    def _empty_cache(self, entry: Entry) -> None:
        """Except for the slide's hash."""
        for folder in self._cache(entry).glob("*"):
            if folder.name != DIGESTS:
                shutil.rmtree(folder)


def _nothing() -> None:
    pass


def _tell(
    start: Callable[[], object],
    report: ProgressCallback,
    done: int,
    entry: Entry,
    share: float,
    _detail: str = "",
) -> None:
    start()
    report(done + share, entry.id)
