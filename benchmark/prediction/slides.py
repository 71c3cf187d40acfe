"""`predict`: from a trained run and new slides to masks, outlines and tables."""

import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

from benchmark.console import meter, say
from benchmark.datasets.card import Card
from benchmark.datasets.discovery import Entry
from benchmark.datasets.naming import folded, slide_id
from benchmark.datasets.survey import survey_slide
from benchmark.errors import UserError
from benchmark.prediction.folder import SUFFIXES, Marker, OutputFolder
from benchmark.scoring.metrics import MIN_OBJECT_UM2
from benchmark.scoring.results import RECORD_FILE, RunRecord
from benchmark.slides.slide import PLAUSIBLE_MPP, SLIDE_SUFFIXES, Slide
from benchmark.storage import fingerprint, lock
from benchmark.text import some
from benchmark.training.device import choose_devices
from benchmark.training.inference import Report
from benchmark.training.trained import TrainedRun, load_record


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
    min_area: float = MIN_OBJECT_UM2,
    device: str | None = None,
    plugins: Sequence[Path | str] = (),
) -> Prediction:
    """Segment `slides` (files, or folders of them) and write each one's results to `out`.

    `mpp` serves the slides that state no resolution. Objects under `min_area` µm² stay in the
    mask and the GeoJSON, but are not counted. A slide that fails does not stop the rest.
    """
    record = load_record(Path(run))
    if record.model.endswith("+gncaf-shuffled"):
        raise UserError(f"{run} is a control that needs other slides. Use a +gncaf run.")
    card = _card(record, mpp)
    entries = _entries([slides] if isinstance(slides, Path | str) else slides, card)
    if record.notice:
        say(record.notice, "bold yellow")

    @cache
    def trained() -> TrainedRun:
        [chosen, *_] = choose_devices(device, record.scale == "demo")
        return TrainedRun(Path(run), chosen, [Path(each) for each in plugins])

    with lock(OutputFolder.markers_in(Path(out)) / "all"), meter() as progress:
        folder = OutputFolder(Path(out), record.key)
        result = Prediction(folder.table)

        for number, entry in enumerate(entries):
            progress.show("Slides", number, len(entries))
            row = None
            with _noting_failure(entry, result):
                marker = _marker(entry, record, mpp, min_area)
                row = folder.finished(entry.id, marker)
            if not row and entry.path not in result.failures:
                model = trained()  # If this fails, it is no fault of the slide, and all stops.
                with _noting_failure(entry, result):
                    report = partial(progress.show, entry.id, total=1)
                    row = _segment(model, card, entry, marker, folder, report)
                progress.hide(entry.id)
            result.slides += [row] if row else []
        folder.write_table()
    return result


@contextmanager
def _noting_failure(entry: Entry, result: Prediction) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        result.failures[entry.path] = str(error)
        say(f"Failed: {entry.id}. {error}", "red")


def _marker(entry: Entry, record: RunRecord, fallback: float | None, min_area: float) -> Marker:
    with Slide(entry.path) as slide:
        if not (mpp := slide.mpp or fallback):
            raise UserError(f"{entry.path} states no usable resolution. Give its µm/px with --mpp.")
    return Marker(run=record.key, fingerprint=fingerprint(entry.path), mpp=mpp, min_area=min_area)


def _segment(
    run: TrainedRun, card: Card, entry: Entry, marker: Marker, folder: OutputFolder, report: Report
) -> dict[str, Any]:
    record = run.record
    model = f"{record.title}, seed {record.seed}, trained on {record.cohort.title}."
    with tempfile.TemporaryDirectory() as scratch:
        if isinstance(slide := survey_slide(card, Path(scratch), entry), list):
            raise UserError(" ".join(problem.message for problem in slide))
        for problem in slide.survey.problems:
            say(f"Note: {problem}", "yellow")
        patches = (patch for _, each in run.predict([slide], report) for patch in each)
        return folder.write(slide, patches, marker, " ".join(filter(None, [model, record.notice])))


def _card(record: RunRecord, mpp: float | None) -> Card:
    low, high = PLAUSIBLE_MPP
    if mpp is not None and not low <= mpp <= high:
        raise UserError(f"--mpp {mpp:g} is not between {low} and {high} µm/px.")
    keys = record.cohort.model_dump(include={"name", "classes", "mpp", "patch_size"})
    return Card(**keys, slide_mpp=mpp, slides=(), labels=(), root=Path(), file=Path())


def _entries(slides: Iterable[Path | str], card: Card) -> list[Entry]:
    paths: dict[Path, Path] = {}
    for given in map(Path, slides):
        if (given / RECORD_FILE).exists():
            raise UserError(f"{given} is a second run. Give one; `status` shows each row's folder.")
        inside = (
            path
            for path in sorted(given.rglob("[!.]*"))
            if path.name.lower().endswith(SLIDE_SUFFIXES) and not path.name.endswith(SUFFIXES)
        )
        paths |= {path.resolve(): path for path in (inside if given.is_dir() else [given])}
    if not paths:
        raise UserError("No slide was given, or found in the folders given.")
    entries = [Entry(slide_id(path.name, card), path, "", negative=True) for path in paths.values()]
    counts = Counter(folded(entry.id) for entry in entries)
    if twins := [str(entry.path) for entry in entries if counts[folded(entry.id)] > 1]:
        raise UserError(f"These slides share a name, and so would share files: {some(twins)}.")
    return entries
