"""`predict`: from a trained run and new slides to masks, outlines and tables."""

import math
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from benchmark.console import ProgressCallback, meter, say
from benchmark.datasets.card import Card
from benchmark.datasets.discovery.files import Entry
from benchmark.datasets.indexing.cache import index_slide, slide_content
from benchmark.datasets.indexing.measuring import lack_of_resolution, resolution
from benchmark.datasets.naming import folded, slide_id
from benchmark.errors import UserError
from benchmark.inference.run_folder import check_can_predict, load_record
from benchmark.inference.trained import TrainedRun
from benchmark.prediction.finding import find_slides
from benchmark.prediction.folder import Marker, OutputFolder
from benchmark.scoring.metrics import MIN_OBJECT_UM2
from benchmark.scoring.results import RunRecord
from benchmark.slides.slide import PLAUSIBLE_MPP, Slide
from benchmark.storage import DIGESTS, DISK_FULL, ChangedError, fingerprint, key, lock
from benchmark.text import first_few
from benchmark.training.device import choose_devices


@dataclass
class Prediction:
    table: Path
    slides: list[dict[str, Any]] = field(default_factory=list)
    """The rows of `table` for the slides that were asked for."""
    failures: dict[Path, str] = field(default_factory=dict)


def predict(
    run: Path | str,
    slides: Iterable[Path | str] | Path | str,
    out: Path | str,
    *,
    mpp: float | None = None,
    slide_mpp: Mapping[str, float] | None = None,
    min_area: float = MIN_OBJECT_UM2,
    device: str | None = None,
    plugins: Sequence[Path | str] = (),
) -> Prediction:
    """Segment `slides` (files, or folders of them) and write each one's results to `out`.

    `mpp` serves the slides that state no resolution, and `slide_mpp` overrides those of the
    slides that it names. Objects under `min_area` µm² stay in the mask and the GeoJSON, but are
    not counted. A slide that fails does not stop the rest.
    """
    if not 0 <= min_area < math.inf:
        raise UserError(f"--min-area {min_area:g} is no area. Give a number of µm², 0 or more.")
    record = load_record(Path(run))
    check_can_predict(Path(run), record)
    card = card_of(record, mpp)
    entries = _entries([slides] if isinstance(slides, Path | str) else slides, card)
    entries = _with_resolutions(entries, slide_mpp or {}, card)
    if record.notice:
        say(record.notice, "bold yellow")

    @cache
    def trained() -> TrainedRun:
        [chosen, *_] = choose_devices(device, record.scale == "demo")
        return TrainedRun(Path(run), chosen, [Path(each) for each in plugins])

    with lock(OutputFolder.markers_in(Path(out)) / "all"), meter() as progress:
        folder = OutputFolder(Path(out), record.key)
        result, scratch = Prediction(folder.table), folder.markers_in(folder.path) / "cache"

        for number, entry in enumerate(entries):
            progress.show("Slides", number, len(entries))
            row = None
            with _recording_failure(entry, result):
                marker = _marker(entry, record, mpp, min_area, scratch)
                row = folder.finished(entry.id, marker)
            if not row and entry.path not in result.failures:
                model = trained()  # A failure here is not the slide's, so it stops the command.
                with _recording_failure(entry, result), _emptying(scratch):
                    report = progress.callback(entry.id)
                    row = _segment(model, card, entry, marker, folder, scratch, report)
                progress.hide(entry.id)
            if row:
                result.slides.append(row)
        folder.write_table()
    return result


@contextmanager
def _recording_failure(entry: Entry, result: Prediction) -> Iterator[None]:
    try:
        yield
    except (UserError, OSError) as error:
        if isinstance(error, OSError) and error.errno in DISK_FULL:
            raise
        result.failures[entry.path] = str(error)
        say(f"Failed: {entry.id}. {error}", "red")


@contextmanager
def _emptying(scratch: Path) -> Iterator[None]:
    """Empty the cache after a slide, except for the slides' hashes."""
    try:
        yield
    finally:
        for folder in set(scratch.glob("*")) - {scratch / DIGESTS}:
            shutil.rmtree(folder)


def _marker(
    entry: Entry, record: RunRecord, fallback: float | None, min_area: float, scratch: Path
) -> Marker:
    # Hashed first, so that an edit from here on cannot match the check.
    content = slide_content(entry.path, scratch)
    with Slide(entry.path) as slide:
        if not (mpp := resolution(slide, entry.mpp, fallback)):
            option = f"--slide-mpp {entry.id}=MPP" if slide.mpp_conflict else "--mpp"
            raise UserError(f"{lack_of_resolution(slide)} Give its µm/px with {option}.")
    return Marker(
        run=record.key,
        fingerprint=fingerprint(entry.path),
        content=content,
        place=key(str(entry.path.resolve()), entry.path.stat().st_size),
        mpp=mpp,
        min_area=min_area,
    )


def _segment(
    run: TrainedRun,
    card: Card,
    entry: Entry,
    marker: Marker,
    folder: OutputFolder,
    scratch: Path,
    report: ProgressCallback,
) -> dict[str, Any]:
    record = run.record
    model = f"{record.title}, seed {record.seed}, trained on {record.cohort.title}."
    slide = index_slide(card, scratch, entry)
    problems = slide if isinstance(slide, list) else slide.index.problems
    if isinstance(slide, list) or any(problem.blocking for problem in problems):
        raise UserError(" ".join(problem.message for problem in problems if problem.blocking))
    if slide.index.content != marker.content:
        raise ChangedError(entry.path)
    for problem in problems:
        say(f"Note: {problem}", "yellow")
    patches = (patch for _, each in run.predict([slide], report) for patch in each)
    return folder.write(slide, patches, marker, " ".join(filter(None, [model, record.notice])))


def card_of(record: RunRecord, mpp: float | None) -> Card:
    """The card for new slides: the run's classes and patches, and `mpp` where they state none."""
    if mpp is not None:
        check_resolution("--mpp", mpp)
    keys = record.cohort.model_dump(include={"name", "classes", "mpp", "patch_size", "all_tissue"})
    return Card(**keys, slide_mpp=mpp, slides=(), labels=(), root=Path(), file=Path())


def check_resolution(option: str, mpp: float) -> None:
    low, high = PLAUSIBLE_MPP
    if not low <= mpp <= high:
        raise UserError(f"{option} {mpp:g} is not between {low} and {high} µm/px.")


def _entries(slides: Iterable[Path | str], card: Card) -> list[Entry]:
    if not (paths := find_slides(map(Path, slides))):
        raise UserError("No slide was given, or found in the folders given.")
    entries = [Entry(slide_id(p.absolute().name, card), p, "", negative=True) for p in paths]
    counts = Counter(folded(entry.id) for entry in entries)
    if duplicates := [str(entry.path) for entry in entries if counts[folded(entry.id)] > 1]:
        raise UserError(
            f"These slides share a name, and so would share files: {first_few(duplicates)}."
        )
    return entries


def _with_resolutions(entries: list[Entry], given: Mapping[str, float], card: Card) -> list[Entry]:
    for mpp in given.values():
        check_resolution("--slide-mpp", mpp)
    own = {folded(slide_id(name, card)): mpp for name, mpp in given.items()}
    if unknown := sorted(own.keys() - {folded(entry.id) for entry in entries}):
        raise UserError(f"--slide-mpp names slides that were not given: {first_few(unknown)}.")
    return [replace(entry, mpp=own.get(folded(entry.id))) for entry in entries]
