"""`predict`: segmenting new slides with trained runs."""

from itertools import takewhile
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from benchmark.cli import options as flags
from benchmark.errors import UserError
from benchmark.text import columns
from benchmark.training.heap import freeze_objects, keep_freed_memory, without_collections


def predict(
    run: Annotated[
        Path, Argument(metavar="RUN...", help="A run's folder; several for an ensemble.")
    ],
    slides: Annotated[list[Path], Argument(metavar="SLIDE", help="Slides, or folders of them.")],
    out: Annotated[Path, Option(help="The folder to write to.")],
    inference: flags.InferenceName = None,
    flips: flags.Flips = False,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Also write each class's probabilities as a pyramid.")
    ] = False,
    roi: Annotated[
        Path | None,
        Option(help="Predict only within this GeoJSON, or those of this folder, one a slide."),
    ] = None,
    mpp: Annotated[float | None, Option(help="µm/px of the slides that state none.")] = None,
    slide_mpp: Annotated[
        list[str] | None,
        Option(metavar="SLIDE=MPP", help="µm/px of one slide, whatever it states. Repeatable."),
    ] = None,
    min_area: Annotated[
        float | None, Option(min=0, help="The smallest object, in µm².", show_default="2000")
    ] = None,
    device: flags.DeviceName = None,
    gpus: Annotated[
        str | None, Option(metavar="all|0,1", help="Share the slides out among these GPUs.")
    ] = None,
    jobs: Annotated[int | None, Option(min=1, help="How many slides go at a time.")] = None,
    plugins: flags.Plugins = None,
    as_json: flags.Json = False,
) -> None:
    """Segment new slides: masks, QuPath outlines, tables and a page of overlays.

    The inference is blend, unless --out holds another kind. Exits 1 if a slide fails.
    """
    with without_collections():
        from benchmark import prediction
        from benchmark.console import say
        from benchmark.prediction.finding import is_run
        from benchmark.scoring.metrics import MIN_OBJECT_UM2

        freeze_objects()
    keep_freed_memory()

    others = list(takewhile(is_run, slides))
    with flags.stdout_to_stderr():
        done = prediction.predict(
            [run, *others],
            slides[len(others) :],
            out,
            inference=inference,
            flips=flips,
            probabilities=probabilities,
            roi=roi,
            mpp=mpp,
            slide_mpp=_resolutions(slide_mpp or []),
            min_area=MIN_OBJECT_UM2 if min_area is None else min_area,
            device=device,
            gpus=gpus,
            jobs=jobs,
            plugins=plugins or (),
        )
    if as_json:
        failures = [{"slide": path, "message": message} for path, message in done.failures.items()]
        flags.print_json(
            {"table": done.table, "page": done.page, "slides": done.slides, "failures": failures}
        )
    elif done.slides:
        names = [
            name
            for name in done.slides[0]
            if name.endswith("_count") or name in ("slide", "tissue_mm2")
        ]
        print(columns([names, *([str(row[name]) for name in names] for row in done.slides)]))
        say(f"Wrote {done.table}, and each slide's files beside it.")
        if done.page:
            say(f"Open {done.page} to see the overlays.")
    if done.failures:
        raise Exit(1)


def _resolutions(pairs: list[str]) -> dict[str, float]:
    found: dict[str, float] = {}
    for pair in pairs:
        name, _, value = pair.rpartition("=")
        try:
            if not name or found.setdefault(name, float(value)) != float(value):
                raise ValueError
        except ValueError:
            raise UserError(f"--slide-mpp {pair}: give each slide once, as SLIDE=0.25.") from None
    return found
