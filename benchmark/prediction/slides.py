"""`predict`: from trained runs and new slides to masks, outlines, tables and a page."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmark.console import ProgressCallback, meter, say
from benchmark.datasets.card import Card
from benchmark.datasets.discovery.files import Entry
from benchmark.datasets.naming import folded, slide_id
from benchmark.errors import UserError
from benchmark.parallel import Failure, Progress, can_fork, in_processes
from benchmark.prediction.exports import Export
from benchmark.prediction.finding import find_slides
from benchmark.prediction.folder import OutputFolder
from benchmark.prediction.method import (
    DEFAULT_INFERENCE,
    Method,
    Paths,
    as_paths,
    check_resolution,
)
from benchmark.prediction.pipeline import Outcomes, Pipeline, Task
from benchmark.prediction.region import RegionFiles
from benchmark.scoring.metrics import MIN_OBJECT_UM2
from benchmark.scoring.names import Inference
from benchmark.storage import lock
from benchmark.text import first_few
from benchmark.training.device import Device, choose_devices


@dataclass
class Prediction:
    table: Path
    slides: list[dict[str, Any]] = field(default_factory=list)
    """The rows of `table` for the slides that were asked for."""
    failures: dict[Path, str] = field(default_factory=dict)
    page: Path | None = None


def predict(
    run: Paths,
    slides: Paths,
    out: Path | str,
    *,
    inference: Inference | None = None,
    flips: bool = False,
    probabilities: bool = False,
    roi: Path | str | None = None,
    mpp: float | None = None,
    slide_mpp: Mapping[str, float] | None = None,
    min_area: float = MIN_OBJECT_UM2,
    device: str | None = None,
    gpus: str | None = None,
    jobs: int | None = None,
    plugins: Paths = (),
) -> Prediction:
    """Segment `slides` (files, or folders of them) and write each one's results to `out`.

    `run` is a run's folder, or several for an ensemble. `inference` is "blend", unless `out` holds
    predictions of another kind. `roi` is one slide's outline file, or a folder with one for each.
    `mpp` serves the slides that state no resolution, and `slide_mpp` overrides those of the
    slides that it names. Objects under `min_area` µm² stay in the mask and the GeoJSON, but are
    not counted. A slide that fails does not stop the rest.
    """
    if not 0 <= min_area < math.inf:
        raise UserError(f"--min-area {min_area:g} is no area. Give a number of µm², 0 or more.")
    if jobs is not None and jobs < 1:
        raise UserError(f"--jobs {jobs} is too few. Give 1 or more.")
    method = Method.of(run, inference or DEFAULT_INFERENCE, flips, plugins)
    card, out = method.card(mpp), Path(out).expanduser()
    entries = _with_resolutions(_entries(slides, card), slide_mpp or {}, card)
    names = [entry.id for entry in entries]
    regions = None if roi is None else RegionFiles(Path(roi).expanduser(), names, card)
    devices = choose_devices(device, method.is_small, jobs, gpus)
    if not (jobs or gpus or can_fork()):  # New interpreters are slow to start.
        devices = devices[:1]

    with lock(OutputFolder.markers_in(out) / "all"):
        folder = OutputFolder(out)
        if not inference and (kept := folder.inference) and kept != method.inference:
            say(f"Note: the inference is {kept}, as for the slides that {out} holds.", "yellow")
            method = replace(method, inference=kept)
        folder.require_only(method)
        task = Task(Export(method, min_area, probabilities), card, folder, regions)
        outcomes = _segment(task, entries, devices[: len(entries)])
        result, failures = Prediction(folder.table), {}
        for entry in entries:
            if isinstance(outcome := outcomes[entry.path], str):
                result.failures[entry.path] = failures[entry.id] = outcome
            else:
                result.slides.append(outcome)
        result.page = folder.write_summaries(method, failures)
    return result


def _segment(task: Task, entries: Sequence[Entry], devices: Sequence[Device]) -> Outcomes:
    """With several devices, each has a process, which takes further slides as it gets free."""
    if len(devices) == 1:
        with meter() as progress:
            return Pipeline(task, devices[0], entries).run(
                lambda done, name="": progress.show("Slides", done, len(entries), name)
            )
    outcomes: Outcomes = {}
    done = [0.0] * len(devices)
    task.scratch.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=task.scratch) as claims:
        workers = [partial(_work, task, entries, devices, Path(claims))] * len(devices)
        forks = devices[0].name == "cpu" and can_fork()
        messages = in_processes(workers, range(len(devices)), "fork" if forks else "spawn")
        opening = list(islice(messages, 1))  # The workers start before the meter's thread does.
        with closing(messages), meter() as progress:
            for worker, message in chain(opening, messages):
                if isinstance(message, Failure):
                    raise message.error()
                if isinstance(message, Progress):
                    done[worker] = message.done
                    progress.show("Slides", sum(done), len(entries), message.detail)
                else:
                    outcomes |= message
    return outcomes


def _work(
    task: Task,
    entries: Sequence[Entry],
    devices: Sequence[Device],
    claims: Path,
    worker: int,
    report: ProgressCallback,
) -> Outcomes:
    def claimed() -> Iterator[Entry]:
        """A slide of its own, and then any for which it is the first to make a file."""
        yield entries[worker]
        for number in range(len(devices), len(entries)):
            with suppress(FileExistsError):
                (claims / str(number)).touch(exist_ok=False)
                yield entries[number]

    report(0)
    return Pipeline(task, devices[worker], claimed()).run(report)


def _entries(slides: Paths, card: Card) -> list[Entry]:
    if not (paths := find_slides(as_paths(slides))):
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
