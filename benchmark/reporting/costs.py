"""What each row costs, with its frozen encoder."""

from statistics import fmean

from benchmark.reporting.document import Table, line
from benchmark.reporting.results_table import Column, ResultsTable
from benchmark.scoring.results import EncoderCost, RunRecord

PARTS = ["model", "encoder", "both"]
NO_ENCODER = EncoderCost(parameters=0, flops=0, seconds=0)
SCALES = {"Parameters (millions)": 1e6, "GFLOPs a patch": 1e9, "Minutes a run": 60}
Parts = tuple[float | None, float | None]


def cost_table(table: ResultsTable, column: Column) -> Table:
    body, devices = [], dict[str, None]()
    for row in (each for each in table.rows if each.results(column.name)):
        runs = [run.result.run for run in row.runs if run.result and run.dataset == column.name]
        devices |= dict.fromkeys(run.hardware.get("device", "(unknown)") for run in runs)
        cells: list[str] = []
        for costs, scale in zip(zip(*map(_costs, runs), strict=True), SCALES.values(), strict=True):
            model, encoder = (_mean(part) for part in zip(*costs, strict=True))
            both = None if model is None or encoder is None else model + encoder
            cells += ["–" if x is None else _rounded(x / scale) for x in (model, encoder, both)]
        body.append(line(row.label, *cells))
    return Table(
        f"{table.suite}-{column.name}-costs",
        f"Costs: {column.title}",
        [(title, PARTS) for title in SCALES],
        body,
        caption=(
            "The encoder is the frozen one whose features a model reads. FLOPs are of a forward "
            "pass. A model's time is that of training and validating one seed and fold, on "
            f"{', '.join(devices)}. The encoder's is for all the cohort's patches, estimated from "
            "a timed batch, and is spent once for all runs. “–” was not recorded."
        ),
    )


def _costs(run: RunRecord) -> tuple[Parts, Parts, Parts]:
    # Only a model that reads features has this setting.
    is_frozen = run.settings.get("fine_tune_encoder") is False
    if not (encoder := run.encoder_cost if is_frozen else NO_ENCODER):
        return (run.parameters, None), (run.flops, None), (run.seconds, None)
    seconds = encoder.seconds * sum(slide.patches for slide in run.cohort.slides.values())
    return (run.parameters, encoder.parameters), (run.flops, encoder.flops), (run.seconds, seconds)


def _mean(values: tuple[float | None, ...]) -> float | None:
    known = [each for each in values if each is not None]
    return fmean(known) if known else None


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
