"""What each row costs, with its frozen encoder."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchmark.reporting.chart import Chart
from benchmark.reporting.document import Record, Table, line
from benchmark.reporting.results_table import Column, ResultsRow, ResultsTable
from benchmark.reporting.series import Panels, Points, series_charts
from benchmark.scoring.metrics import Scores, mean_of_present
from benchmark.scoring.names import WINDOWS_A_PATCH
from benchmark.scoring.results import EncoderCost, RunRecord


class Cost(NamedTuple):
    title: str
    column: str
    """In the CSV file."""
    unit: float


COSTS = (
    Cost("Parameters (millions)", "million_parameters", 1e6),
    Cost("GFLOPs a patch", "gflops", 1e9),
    Cost("Minutes a run", "minutes", 60),
)
FLIPS = 4
PARTS = ["model", "encoder", "both"]
NO_ENCODER = EncoderCost(parameters=0, flops=0, seconds=0)
Parts = tuple[float | None, float | None]


def cost_table(table: ResultsTable, column: Column) -> Table:
    body, data, devices = [], list[Record](), dict[str, None]()
    for row in (each for each in table.rows if each.results(column.name)):
        runs, costs = row.trainings(column.name), _mean_costs(row, column)
        devices |= dict.fromkeys(run.hardware.get("device", "(unknown)") for run in runs)
        body.append(line(row.label, *map(_rounded, costs.flat)))
        data += [
            {"method": row.label, "cohort": column.name, "part": part}
            | {cost.column: value for cost, value in zip(COSTS, values, strict=True)}
            for part, values in zip(PARTS, costs.T, strict=True)
        ]
    return Table(
        f"{table.suite}-{column.name}-costs",
        f"Costs: {column.title}",
        [(cost.title, PARTS) for cost in COSTS],
        body,
        caption=(
            "The encoder is the frozen one whose features a model reads. FLOPs are those of "
            "inference, with every window and flip, and before any saving by a screen. "
            "A model's time is that of training and validating one seed and fold, on "
            f"{', '.join(devices)}. The encoder's is for all the cohort's patches, estimated from "
            "a timed batch, and is spent once for all runs. “–” was not recorded."
        ),
        data=data,
    )


def cost_charts(table: ResultsTable) -> Iterator[Chart]:
    totals = {
        (id(row), column.name): _mean_costs(row, column)[:, -1]
        for column in table.scored_columns
        for row in table.rows
        if row.results(column.name)
    }
    known = np.isfinite(np.array(list(totals.values())))
    shown = np.flatnonzero(known.any(axis=0))

    def points(row: ResultsRow, column: Column) -> Points:
        costs = totals[id(row), column.name][shown]
        score = row.score(column.name, "annotated", "mF1") or 0
        return [(cost, score) for cost in costs] if np.isfinite(costs).any() else []

    caption = (
        "mF1 on annotated patches against cost, with any frozen encoder counted. Time is that of "
        "one seed and fold, plus that of encoding the whole cohort. "
        "Hollow markers have a context method."
    )
    if not known[:, shown].all():
        caption += " A cost that was not wholly recorded is not drawn."
    panels = Panels([(COSTS[each].title, "mF1 (%)") for each in shown], from_zero=True)
    yield from series_charts(table, "cost", caption, panels, points)


def _mean_costs(row: ResultsRow, column: Column) -> Scores:
    """`COSTS` down and `PARTS` across, as the mean over runs. NaN was not recorded."""
    runs = np.array([_costs(run) for run in row.trainings(column.name)], float)
    means = mean_of_present(np.moveaxis(runs, 0, -1)) / [[cost.unit] for cost in COSTS]
    return np.column_stack([means, means.sum(axis=1)])


def _costs(run: RunRecord) -> tuple[Parts, Parts, Parts]:
    # Only a model that reads features has this setting. An ensemble has only one member's.
    is_frozen = run.settings.get("fine_tune_encoder") is False
    is_frozen |= bool(run.members and run.model == "ensemble" and run.encoder)
    windows = WINDOWS_A_PATCH[run.inference]
    flops = run.flops and run.flops * windows * (FLIPS if run.flips else 1)
    if not (encoder := run.encoder_cost if is_frozen else NO_ENCODER):
        return (run.parameters, None), (flops, None), (run.seconds, None)
    seconds = encoder.seconds * sum(slide.patches for slide in run.cohort.slides.values())
    encoder_flops = encoder.flops and encoder.flops * windows
    return (run.parameters, encoder.parameters), (flops, encoder_flops), (run.seconds, seconds)


def _rounded(value: float) -> str:
    return "–" if math.isnan(value) else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
