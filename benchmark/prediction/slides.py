"""`predict`: from a trained run and new slides to masks, outlines and tables."""

import json
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from benchmark.console import meter, say
from benchmark.datasets.card import Card
from benchmark.datasets.discovery import Entry
from benchmark.datasets.naming import folded, slide_id
from benchmark.datasets.survey import SurveyedSlide, survey_slide
from benchmark.errors import UserError, reading, some
from benchmark.prediction.exports import Findings
from benchmark.prediction.masks import MaskPyramid
from benchmark.prediction.outlines import Tracer
from benchmark.scoring.metrics import MIN_OBJECT_UM2
from benchmark.scoring.results import RECORD_FILE, RunRecord, Stored
from benchmark.scoring.tally import Patch
from benchmark.slides.slide import PLAUSIBLE_MPP, SLIDE_SUFFIXES, Slide
from benchmark.storage import fingerprint, key, lock, publish_text
from benchmark.text import csv_text
from benchmark.training.device import choose_devices
from benchmark.training.inference import Report
from benchmark.training.trained import TrainedRun, load_record

TABLE_FILE, DONE_FOLDER = "slides.csv", ".done"
SUFFIXES = MASK, OUTLINES, OBJECTS, OVERLAY = (
    "_mask.tif",
    ".geojson",
    "_objects.csv",
    "_overlay.jpg",
)


@dataclass
class Prediction:
    table: Path
    slides: list[dict[str, Any]] = field(default_factory=list)
    """The rows of `table` for the slides that were asked for."""
    failures: dict[Path, str] = field(default_factory=dict)


class Done(Stored):
    """Written last, to mark a slide as finished."""

    run: str
    fingerprint: str
    settings: str
    summary: dict[str, Any]


def predict(
    run: Path | str,
    slides: Iterable[Path | str],
    out: Path | str,
    *,
    mpp: float | None = None,
    min_area: float = MIN_OBJECT_UM2,
    device: str | None = None,
    plugins: Sequence[Path | str] = (),
) -> Prediction:
    """Segment `slides` (files, or folders of them) and write each one's results to `out`.

    `mpp` serves the slides that state no resolution. Objects under `min_area` µm² stay in the
    mask, and are left out of the outlines and tables. A slide that fails does not stop the rest.
    """
    run, out, record = Path(run), Path(out), load_record(Path(run))
    card, settings = _card(record, mpp), key(mpp, float(min_area))
    paths = _named([slides] if isinstance(slides, Path | str) else slides, card, out)
    if record.model.endswith("+gncaf-shuffled"):
        raise UserError(
            f"{run} is a control that borrows other slides' neighbours. Use a +gncaf run."
        )
    if record.notice:
        say(record.notice, "bold yellow")
    result, trained = Prediction(out / TABLE_FILE), None
    with lock(out / DONE_FOLDER / "all"), meter() as progress:
        done = _finished(out, record)
        for number, (name, path) in enumerate(paths.items()):
            progress.show("Slides", number, len(paths))
            if not _is_current(done.get(name), name, path, settings, out):
                trained = trained or TrainedRun(
                    run,
                    choose_devices(device, record.scale == "demo")[0],
                    [Path(each) for each in plugins],
                )
                try:
                    report = partial(progress.show, name, total=1)
                    done[name] = _predict_slide(
                        trained, card, name, path, min_area, settings, out, done, report
                    )
                except UserError as error:
                    result.failures[path] = str(error)
                    say(f"Failed: {name}. {error}", "red")
                    continue
                finally:
                    progress.hide(name)
            result.slides.append(done[name].summary)
        _write_table(result.table, [each.summary for _, each in sorted(done.items())])
    return result


def export(
    slide: SurveyedSlide, patches: Iterable[Patch], min_area: float, provenance: str, out: Path
) -> dict[str, Any]:
    """Write one slide's files, and return its row of the table."""
    tracer, mask = Tracer(len(slide.card.classes)), MaskPyramid(slide)
    for patch in patches:
        tracer.add(patch)
        mask.add(patch)
    findings, name = (
        Findings(slide, tracer.objects(min_area / slide.pixel_um2), provenance),
        slide.entry.id,
    )
    mask.write(
        out / (name + MASK), json.dumps({"classes": slide.card.classes, "model": provenance})
    )
    findings.write_geojson(out / (name + OUTLINES))
    findings.write_table(out / (name + OBJECTS))
    findings.write_overlay(out / (name + OVERLAY))
    return findings.summary() | {"min_object_um2": min_area, "model": provenance}


def _predict_slide(
    trained: TrainedRun,
    card: Card,
    name: str,
    path: Path,
    min_area: float,
    settings: str,
    out: Path,
    done: dict[str, Done],
    report: Report,
) -> Done:
    record, marker = trained.record, out / DONE_FOLDER / f"{name}.json"
    with Slide(path) as opened:
        if not (opened.mpp or card.fallback_mpp):
            raise UserError(f"{path} states no usable resolution. Give its µm/px with --mpp.")
    if name in done and done[name].fingerprint != fingerprint(path):
        raise UserError(
            f"{out} holds the results of another slide called {name}. Choose another --out."
        )
    if not marker.exists() and (
        taken := [name + each for each in SUFFIXES if (out / (name + each)).exists()]
    ):
        raise UserError(
            f"{out / taken[0]} was not written by `predict`, and is kept. Choose another --out."
        )
    with tempfile.TemporaryDirectory() as cache:
        slide = survey_slide(card, Path(cache), Entry(name, path, name, negative=True))
        if isinstance(slide, list):
            raise UserError(" ".join(problem.message for problem in slide))
        for problem in slide.survey.problems:
            say(f"Note: {problem}", "yellow")
        # Until it is finished, a marker with no summary says that the slide's files are ours.
        finished = Done(
            run=record.key, fingerprint=slide.survey.fingerprint, settings=settings, summary={}
        )
        finished.save(marker)
        done.pop(name, None)
        model = f"{record.title}, seed {record.seed}, trained on {record.cohort.title}."
        provenance = " ".join(filter(None, [model, record.notice]))
        for _, patches in trained.predict([slide], report):
            finished.summary = export(slide, patches, min_area, provenance, out)
    finished.save(marker)
    return finished


def _card(record: RunRecord, mpp: float | None) -> Card:
    if mpp is not None and not PLAUSIBLE_MPP[0] <= mpp <= PLAUSIBLE_MPP[1]:
        raise UserError(
            f"--mpp {mpp:g} is not between {PLAUSIBLE_MPP[0]} and {PLAUSIBLE_MPP[1]} µm/px."
        )
    keys = record.cohort.model_dump(include={"name", "classes", "mpp", "patch_size"})
    return Card(**keys, slide_mpp=mpp, slides=(), labels=(), root=Path(), file=Path())


def _named(slides: Iterable[Path | str], card: Card, out: Path) -> dict[str, Path]:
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
    names = {path: slide_id(path.name, card) for path in paths.values()}
    counts = Counter(map(folded, names.values()))
    if twins := [str(path) for path, name in names.items() if counts[folded(name)] > 1]:
        raise UserError(
            f"These slides share a name, and so would share files in {out}: {some(twins)}."
        )
    if not names:
        raise UserError("No slide was given, or found in the folders given.")
    return {name: path for path, name in names.items()}


def _finished(out: Path, record: RunRecord) -> dict[str, Done]:
    done = {file.stem: Done.load(file) for file in (out / DONE_FOLDER).glob("[!.]*.json")}
    if any(each.run != record.key for each in done.values()):
        raise UserError(f"{out} holds the predictions of another run. Choose another --out.")
    if not done and (out / TABLE_FILE).exists():
        raise UserError(
            f"{out / TABLE_FILE} was not written by `predict`, and is kept. Choose another --out."
        )
    return {name: each for name, each in done.items() if each.summary}


def _is_current(done: Done | None, name: str, path: Path, settings: str, out: Path) -> bool:
    with suppress(UserError), reading(path, "a slide"):
        is_whole = all((out / (name + suffix)).exists() for suffix in SUFFIXES)
        return bool(
            done and is_whole and (done.fingerprint, done.settings) == (fingerprint(path), settings)
        )
    return False


def _write_table(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    if rows:
        cells = [["" if value is None else value for value in row.values()] for row in rows]
        publish_text(path, csv_text([rows[0], *cells]))
