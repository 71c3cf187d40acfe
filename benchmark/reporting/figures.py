"""A report's charts. Colour is never the only thing that tells two series apart."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from benchmark.reporting.comparisons import Analysis
from benchmark.reporting.results_table import Column, ResultsRow, ResultsTable
from benchmark.reporting.tables import FEW_CLASSES
from benchmark.scoring.metrics import Counts
from benchmark.scoring.names import SCOPES, Scope
from benchmark.scoring.statistics import Interval

WIDTH = 10.0
MOST_ROWS = 24
"""A chart of more could not be read. Tables always hold them all."""
PALETTE = sns.color_palette("colorblind")
PLAIN, WITH_GNCAF = PALETTE[0], PALETTE[1]
MARKERS: dict[Scope, str] = {"annotated": "o", "tissue": "s"}


class Chart(NamedTuple):
    name: str
    caption: str
    draw: Callable[[], Figure]


def charts(analysis: Analysis) -> Iterator[Chart]:
    outcome = analysis.outcome
    cut = f" Only the first {MOST_ROWS} rows are drawn." if len(outcome.rows) > MOST_ROWS else ""

    def chart(name: str, draw: Callable[[Analysis], Figure], caption: str) -> Chart:
        return Chart(f"{outcome.suite}-{name}", caption + cut, partial(draw, analysis))

    if len(_hop_rows(analysis, outcome.scored_columns[0])) > 2:
        yield chart(
            "hops",
            _hops,
            f"mF1 by hops of context, with 95% intervals over {outcome.resampled}. "
            "Zero hops is the backbone alone.",
        )
    yield chart(
        "models",
        _models,
        f"mF1 of each model on annotated patches, with 95% intervals over {outcome.resampled}. "
        "Dots, if any, are seeds.",
    )
    if analysis.pairs["annotated"]:
        yield chart(
            "differences",
            _differences,
            f"Paired differences in mF1, with 95% intervals over {outcome.resampled}.",
        )
    yield chart(
        "confusion",
        _confusion,
        "Confusion of the best model and of its backbone, pooled over seeds: pixels of all "
        "tissue, and objects. Shading is the share of a row. "
        "For objects, “none” is a missed or a false detection.",
    )
    if any(record.curve for _, record in outcome.records):
        yield chart(
            "learning",
            _learning,
            "Training loss and validation mF1, as the mean over seeds. Dashed lines have GNCAF.",
        )
        yield chart(
            "cost",
            _cost,
            "mF1 on annotated patches against size and training time. "
            "A frozen encoder's parameters and hours are not counted.",
        )


def new_figure(height: float, rows: int, columns: int, **options: Any) -> tuple[Figure, Any]:
    figure = Figure((WIDTH, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def shown_rows(analysis: Analysis) -> list[ResultsRow]:
    columns = analysis.outcome.scored_columns
    return [r for r in analysis.outcome.rows if any(r.results(c.name) for c in columns)][:MOST_ROWS]


def _placed(analysis: Analysis, column: Column) -> list[tuple[int, ResultsRow]]:
    return [(i, row) for i, row in enumerate(shown_rows(analysis)) if row.results(column.name)]


def _errors(intervals: Sequence[Interval]) -> Any:
    value, low, high = np.transpose(intervals)
    return np.nan_to_num([value - low, high - value]).clip(min=0)


def _by_row(
    analysis: Analysis, labels: Sequence[str]
) -> tuple[Figure, Iterator[tuple[Any, Column]]]:
    """A panel for each cohort, with the labels down its side."""
    columns = analysis.outcome.scored_columns
    figure, [panels] = new_figure(
        1.5 + 0.27 * len(labels), 1, len(columns), sharey=True, sharex=True
    )
    panels[0].set(yticks=range(len(labels)), yticklabels=labels, ylim=(len(labels) - 0.4, -0.6))
    for axes, column in zip(panels, columns, strict=True):
        axes.set_title(column.title)
        axes.grid(visible=False, axis="y")
    return figure, zip(panels, columns, strict=True)


def _models(analysis: Analysis) -> Figure:
    figure, panels = _by_row(analysis, [row.label for row in shown_rows(analysis)])
    for axes, column in panels:
        for place, row in _placed(analysis, column):
            sample = analysis.sample(row, column, "annotated")
            interval, colour = sample.interval(), WITH_GNCAF if "+" in row.model else PLAIN
            axes.barh(
                place,
                interval.value,
                0.72,
                color=colour,
                xerr=_errors([interval]),
                error_kw={"lw": 1},
            )
            axes.text(
                1,
                place,
                f"{interval.value:.1f}",
                va="center",
                color="black" if "+" in row.model else "white",
            )
            if sample.seeds > 1:
                axes.plot(sample.by_seed, [place] * sample.seeds, "k.", markersize=4)
        axes.set(xlim=(0, 100), xlabel="mF1 (%)")
    return figure


def _differences(analysis: Analysis) -> Figure:
    def label(pair: Any) -> str:
        return f"{pair.row.label} vs {pair.against.label}"

    labels = list(dict.fromkeys(map(label, analysis.pairs["annotated"])))[:MOST_ROWS]
    figure, panels = _by_row(analysis, labels)
    for axes, column in panels:
        axes.axvline(0, color="black", linewidth=0.8)
        for shift, scope, colour in zip((-0.16, 0.16), SCOPES, PALETTE[2:4], strict=True):
            pairs = [p for p in analysis.pairs[scope] if p.column is column and label(p) in labels]
            if intervals := [pair.interval for pair in pairs]:
                places = [labels.index(label(pair)) + shift for pair in pairs]
                values = [each.value for each in intervals]
                axes.errorbar(
                    values,
                    places,
                    xerr=_errors(intervals),
                    fmt=MARKERS[scope],
                    color=colour,
                    markersize=4,
                    label=scope,
                )
        axes.set_xlabel("Difference in mF1 (points)")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower right", ncols=2)
    return figure


def _hop_rows(analysis: Analysis, column: Column) -> dict[int, ResultsRow]:
    """The rows of one model that differ in hops alone, with its backbone at zero."""
    rows = [(row, row.results(column.name)[0].run.settings) for row in analysis.rows(column)]
    first, recipe = next(((row, each) for row, each in rows if "hops" in each), (None, {}))
    found = {
        each["hops"]: row
        for row, each in rows
        if first and row.model == first.model and each == recipe | {"hops": each["hops"]}
    }
    plain = first and analysis.outcome.backbone_of(first)
    if plain and plain.results(column.name):
        found[0] = plain
    return dict(sorted(found.items()))


def _hops(analysis: Analysis) -> Figure:
    columns = analysis.outcome.scored_columns
    figure, [panels] = new_figure(3.4, 1, len(columns), sharey=True)
    for axes, column in zip(panels, columns, strict=True):
        rows = _hop_rows(analysis, column)
        for shift, scope, colour in zip((-0.06, 0.06), SCOPES, PALETTE[2:4], strict=True):
            if intervals := [
                analysis.sample(row, column, scope).interval() for row in rows.values()
            ]:
                values = [each.value for each in intervals]
                axes.errorbar(
                    np.add(list(rows), shift),
                    values,
                    _errors(intervals),
                    fmt=f"{MARKERS[scope]}-",
                    color=colour,
                    label=scope,
                )
        axes.set(title=column.title, xlabel="Hops", xticks=list(rows))
    panels[0].set_ylabel("mF1 (%)")
    panels[0].legend()
    return figure


def _confusion(analysis: Analysis) -> Figure:
    columns = analysis.outcome.scored_columns
    matrices = [_confusion_matrices(analysis, column) for column in columns]
    is_small = all(len(analysis.outcome.cohort(each).classes) <= FEW_CLASSES for each in columns)
    across, height = (4, 2.7) if is_small else (2, 4.8)
    lines = [
        (column, found[start : start + across])
        for column, found in zip(columns, matrices, strict=True)
        for start in range(0, len(found), across)
    ]
    figure, grid = new_figure(0.4 + height * len(lines), len(lines), across)
    for panels, (column, found) in zip(grid, lines, strict=True):
        for axes, matrix in zip(panels, found, strict=False):
            _draw_matrix(axes, *matrix)
        panels[0].set_ylabel(f"{column.title}: truth")
        for axes in panels[len(found) :]:
            axes.remove()
    return figure


def _confusion_matrices(
    analysis: Analysis, column: Column
) -> list[tuple[str, str, Counts, list[str]]]:
    """The label, unit, counts and class names of each matrix of the best row and its backbone."""
    best = max(analysis.rows(column), key=lambda row: row.score(column.name, "tissue", "mF1") or 0)
    classes, matrices = analysis.outcome.cohort(column).classes, []
    for row in filter(None, (analysis.outcome.backbone_of(best), best)):
        if results := row.results(column.name):
            pixels = np.sum([each.pooled("tissue") for each in results], axis=0)
            objects = np.sum([np.sum(list(each.objects.values()), 0) for each in results], axis=0)
            matrices += [
                (row.label, "% of pixels", pixels, classes),
                (row.label, "objects", objects, ["none", *classes[1:]]),
            ]
    return matrices


def _draw_matrix(axes: Any, label: str, unit: str, counts: Counts, names: list[str]) -> None:
    shares, places = 100 * counts / counts.sum(axis=1, keepdims=True).clip(min=1), range(len(names))
    is_large = len(names) > MOST_ROWS
    axes.pcolormesh(places, places, shares, cmap="Blues", vmin=0, vmax=100, rasterized=is_large)
    axes.invert_yaxis()
    if len(names) <= FEW_CLASSES:
        for (y, x), number in np.ndenumerate(counts if unit == "objects" else shares):
            colour = "white" if shares[y, x] > 55 else "black"
            axes.text(x, y, f"{number:.0f}", ha="center", va="center", color=colour)
    if not is_large:
        axes.set_xticks(places, names, rotation=30 if len(names) <= FEW_CLASSES else 60, ha="right")
        axes.set_yticks(places, names)
        axes.set_xlabel("Predicted")
    else:
        axes.set_xlabel("Predicted class, by its number in the table of classes")
    axes.grid(visible=False)
    axes.set_title(f"{label}\n{unit}", fontsize="medium")


def _styles(rows: Sequence[ResultsRow], outcome: ResultsTable) -> list[dict[str, Any]]:
    """A row shares its backbone's colour, unless that backbone has several rows to tell apart."""
    backbones = [row.backbone for row in rows]
    kin = [
        id((backbones.count(row.backbone) == 1 and outcome.backbone_of(row)) or row) for row in rows
    ]
    numbers = [list(dict.fromkeys(kin)).index(each) for each in kin]
    return [
        {
            "color": PALETTE[number % len(PALETTE)],
            "marker": "osD^vP<X>*hp"[number % 12],
            "markersize": 6,
            "linestyle": "--" if "+" in row.model else "-",
            "markerfacecolor": "white" if "+" in row.model else PALETTE[number % len(PALETTE)],
        }
        for row, number in zip(rows, numbers, strict=True)
    ]


def _two_by_cohort(
    analysis: Analysis, draw: Callable[[Any, Column, ResultsRow, dict[str, Any]], None]
) -> Figure:
    """Two panels for each cohort, with one legend for all."""
    columns, rows = analysis.outcome.scored_columns, shown_rows(analysis)
    figure, grid = new_figure(max(0.6 + 2.6 * len(columns), 0.8 + 0.2 * len(rows)), len(columns), 2)
    styles = _styles(rows, analysis.outcome)
    for panels, column in zip(grid, columns, strict=True):
        for place, row in _placed(analysis, column):
            if row.results(column.name)[0].run.curve:
                draw(panels, column, row, styles[place])
        for axes in panels:
            axes.set_title(column.title)
    handles = [Line2D([], [], **style) for style in styles]
    figure.legend(handles, [row.label for row in rows], loc="outside right center", handlelength=3)
    return figure


def _learning(analysis: Analysis) -> Figure:
    def draw(panels: Any, column: Column, row: ResultsRow, style: dict[str, Any]) -> None:
        curves = [
            [(c.step, c.loss, c.mf1) for c in each.run.curve] for each in row.results(column.name)
        ]
        steps, *series = np.mean(curves, axis=0).T
        for axes, values, name in zip(
            panels, series, ("Training loss", "Validation mF1 (%)"), strict=True
        ):
            axes.plot(steps, values, **style, markevery=max(len(steps) // 5, 1))
            axes.set(xlabel="Step", ylabel=name)

    return _two_by_cohort(analysis, draw)


def _cost(analysis: Analysis) -> Figure:
    def draw(panels: Any, column: Column, row: ResultsRow, style: dict[str, Any]) -> None:
        runs = [each.run for each in row.results(column.name)]
        costs = np.mean(
            [((run.parameters or 0) / 1e6, (run.seconds or 0) / 3600) for run in runs], axis=0
        )
        for axes, cost, name in zip(
            panels, costs, ("Parameters (millions)", "Hours of training"), strict=True
        ):
            axes.plot(cost, row.score(column.name, "annotated", "mF1"), **style)
            axes.set(xlabel=name, ylabel="mF1 (%)")

    figure = _two_by_cohort(analysis, draw)
    for axes in figure.axes:
        axes.set_xlim(0, 1.08 * axes.get_xlim()[1])
        axes.locator_params(axis="x", nbins=5)
    return figure
