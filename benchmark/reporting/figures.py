"""A report's charts. Colour is never the only thing that tells two series apart."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from benchmark.reporting.chart import PAGE, Chart
from benchmark.reporting.comparisons import Analysis
from benchmark.reporting.results_table import Column, ResultsRow, ResultsTable
from benchmark.reporting.tables import FEW_CLASSES
from benchmark.scoring.metrics import Counts
from benchmark.scoring.names import Scope
from benchmark.scoring.results import RunRecord
from benchmark.scoring.statistics import Interval

WIDTH = 10.0
MAX_ROWS = 24
"""The most rows that a chart can show legibly. Tables show all."""
PALETTE = sns.color_palette("colorblind")
SCOPE_STYLES: dict[Scope, tuple[float, dict[str, Any]]] = {
    "annotated": (-0.16, {"label": "annotated", "marker": "o", "ms": 4, "color": PALETTE[2]}),
    "tissue": (0.16, {"label": "tissue", "marker": "s", "ms": 4, "color": PALETTE[3]}),
}
"""How far each scope's points are shifted, and how they look."""


def charts(analysis: Analysis) -> Iterator[Chart]:
    table = analysis.table
    cut = f" Only the first {MAX_ROWS} rows are drawn." if len(table.rows) > MAX_ROWS else ""

    def chart(name: str, draw: Callable[[Analysis], Figure], caption: str) -> Chart:
        return Chart(f"{table.suite}-{name}", caption + cut, lambda _=PAGE: draw(analysis))

    if sweep := _sweep(analysis):
        caption = f"mF1 by {sweep[0]}, with 95% intervals over {table.resampled}."
        yield chart(sweep[0], partial(_by_setting, *sweep), caption)
    yield chart(
        "models",
        _models,
        f"mF1 of each model on annotated patches, with 95% intervals over {table.resampled}. "
        "Dots, if any, are seeds.",
    )
    if analysis.pairs["annotated"]:
        yield chart(
            "differences",
            _differences,
            f"Paired differences in mF1, with 95% intervals over {table.resampled}.",
        )
    yield chart(
        "confusion",
        _confusion,
        "Confusion of the best model and of its backbone, pooled over seeds: pixels of all "
        "tissue, and objects. Shading is the share of a row. "
        "For objects, “none” is a missed or a false detection.",
    )
    if any(record.curve for _, record in table.records):
        yield chart(
            "learning",
            _learning,
            "Training loss and validation mF1, as the mean over runs. Dashed lines have context.",
        )
        yield chart(
            "cost",
            _cost,
            "mF1 on annotated patches against size and the training time of one run. "
            "A frozen encoder's parameters and hours are not counted.",
        )


def new_figure(height: float, rows: int, columns: int, **options: Any) -> tuple[Figure, Any]:
    figure = Figure((WIDTH, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def shown_rows(analysis: Analysis) -> list[ResultsRow]:
    columns = analysis.table.scored_columns
    return [r for r in analysis.table.rows if any(r.results(c.name) for c in columns)][:MAX_ROWS]


def _placed(analysis: Analysis, column: Column) -> list[tuple[int, ResultsRow]]:
    return [(i, row) for i, row in enumerate(shown_rows(analysis)) if row.results(column.name)]


def _errors(intervals: Sequence[Interval]) -> Any:
    value, low, high = np.reshape(intervals, (-1, 3)).T
    return np.nan_to_num([value - low, high - value]).clip(min=0)


def _by_row(
    analysis: Analysis, labels: Sequence[str]
) -> tuple[Figure, Iterator[tuple[Any, Column]]]:
    """A panel for each cohort, with the labels down its side."""
    columns = analysis.table.scored_columns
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
            value, errors = sample.interval().value, _errors([sample.interval()])
            colour, ink = (PALETTE[1], "black") if "+" in row.model else (PALETTE[0], "white")
            axes.barh(place, value, 0.72, color=colour, xerr=errors, error_kw={"lw": 1})
            axes.text(1, place, f"{value:.1f}", va="center", color=ink)
            if sample.seeds > 1:
                axes.plot(sample.by_seed, [place] * sample.seeds, "k.", markersize=4)
        axes.set(xlim=(0, 100), xlabel="mF1 (%)")
    return figure


def _differences(analysis: Analysis) -> Figure:
    def label(pair: Any) -> str:
        return f"{pair.row.label} vs {pair.against.label}"

    labels = list(dict.fromkeys(map(label, analysis.pairs["annotated"])))[:MAX_ROWS]
    figure, panels = _by_row(analysis, labels)
    for axes, column in panels:
        axes.axvline(0, color="black", linewidth=0.8)
        for scope, (shift, style) in SCOPE_STYLES.items():
            pairs = [p for p in analysis.pairs[scope] if p.column is column and label(p) in labels]
            places = [labels.index(label(pair)) + shift for pair in pairs]
            values, errors = [p.interval.value for p in pairs], _errors([p.interval for p in pairs])
            axes.errorbar(values, places, xerr=errors, linestyle="", **style)
        axes.set_xlabel("Difference in mF1 (points)")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower right", ncols=2)
    return figure


def _sweep(analysis: Analysis) -> tuple[str, dict[str, ResultsRow]] | None:
    """The longest sweep of one numeric setting: its name, and the rows by its value, after any
    backbone. None if it has under three points."""
    column, groups = analysis.table.scored_columns[0], defaultdict[Any, dict[Any, ResultsRow]](dict)
    for row in analysis.rows(column):
        settings = row.results(column.name)[0].run.stated_settings
        for name in (name for name, value in settings.items() if type(value) in (int, float)):
            groups[name, row.model, str(settings | {name: None})][settings[name]] = row
    if not (longest := max(groups, key=lambda group: len(groups[group]), default=None)):
        return None
    rows = {f"{value:g}": row for value, row in sorted(groups[longest].items())}
    if plain := analysis.table.backbone_of(next(iter(rows.values()))):
        rows = {"backbone": plain} | rows
    return (longest[0], rows) if len(rows) > 2 else None


def _by_setting(name: str, rows: dict[str, ResultsRow], analysis: Analysis) -> Figure:
    columns = analysis.table.scored_columns
    figure, [panels] = new_figure(3.4, 1, len(columns), sharey=True)
    for axes, column in zip(panels, columns, strict=True):
        ran = {place: row for place, row in enumerate(rows.values()) if row.results(column.name)}
        for scope, (shift, style) in SCOPE_STYLES.items():
            intervals = [analysis.sample(row, column, scope).interval() for row in ran.values()]
            values = [each.value for each in intervals]
            axes.errorbar(np.add(list(ran), shift / 2), values, _errors(intervals), **style)
        axes.set(title=column.title, xlabel=name, xticks=range(len(rows)), xticklabels=list(rows))
    panels[0].set_ylabel("mF1 (%)")
    panels[0].legend()
    return figure


def _confusion(analysis: Analysis) -> Figure:
    columns = analysis.table.scored_columns
    matrices = [_confusion_matrices(analysis, column) for column in columns]
    is_small = all(len(analysis.table.cohort(each).classes) <= FEW_CLASSES for each in columns)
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
    classes, matrices = analysis.table.cohort(column).classes, []
    for row in filter(None, (analysis.table.backbone_of(best), best)):
        if results := row.results(column.name):
            pixels = np.sum([each.pooled("tissue") for each in results], axis=0)
            matrices.append((row.label, "% of pixels", pixels, classes))
            if objects := [matrix for each in results for matrix in each.objects.values()]:
                matrices.append((row.label, "objects", np.sum(objects, 0), ["none", *classes[1:]]))
    return matrices


def _draw_matrix(axes: Any, label: str, unit: str, counts: Counts, names: list[str]) -> None:
    shares, places = 100 * counts / counts.sum(axis=1, keepdims=True).clip(min=1), range(len(names))
    is_large = len(names) > MAX_ROWS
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


def _styles(rows: Sequence[ResultsRow], table: ResultsTable) -> list[dict[str, Any]]:
    """A row shares its backbone's colour, unless that backbone has several rows to tell apart."""
    backbones = [row.backbone for row in rows]
    bases = [
        id((backbones.count(row.backbone) == 1 and table.backbone_of(row)) or row) for row in rows
    ]
    numbers = [list(dict.fromkeys(bases)).index(each) for each in bases]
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
    analysis: Analysis,
    labels: Sequence[tuple[str, str]],
    points: Callable[[list[RunRecord], float | None], Sequence[tuple[Any, Any]]],
) -> Figure:
    """Two panels for each cohort. `points` gives each panel's x and y from a row's runs, one for
    each seed and fold, and its score."""
    columns, rows = analysis.table.scored_columns, shown_rows(analysis)
    figure, grid = new_figure(max(0.6 + 2.6 * len(columns), 0.8 + 0.2 * len(rows)), len(columns), 2)
    styles = _styles(rows, analysis.table)
    for panels, column in zip(grid, columns, strict=True):
        for place, row in _placed(analysis, column):
            runs = [r.result.run for r in row.runs if r.dataset == column.name and r.result]
            if runs[0].curve:
                score = row.score(column.name, "annotated", "mF1")
                for axes, (x, y) in zip(panels, points(runs, score), strict=True):
                    axes.plot(x, y, **styles[place], markevery=max(np.size(x) // 5, 1))
        for axes, (xlabel, ylabel) in zip(panels, labels, strict=True):
            axes.set(title=column.title, xlabel=xlabel, ylabel=ylabel)
    handles = [Line2D([], [], **style) for style in styles]
    figure.legend(handles, [row.label for row in rows], loc="outside right center", handlelength=3)
    return figure


def _learning(analysis: Analysis) -> Figure:
    def points(runs: list[RunRecord], _score: float | None) -> list[tuple[Any, Any]]:
        steps, *series = np.mean([[(c.step, c.loss, c.mf1) for c in r.curve] for r in runs], 0).T
        return [(steps, values) for values in series]

    labels = [("Step", "Training loss"), ("Step", "Validation mF1 (%)")]
    return _two_by_cohort(analysis, labels, points)


def _cost(analysis: Analysis) -> Figure:
    def points(runs: list[RunRecord], score: float | None) -> list[tuple[Any, Any]]:
        costs = [((r.parameters or np.nan) / 1e6, (r.seconds or np.nan) / 3600) for r in runs]
        return [(cost, score) for cost in np.mean(costs, axis=0)]

    labels = [("Parameters (millions)", "mF1 (%)"), ("Hours of training", "mF1 (%)")]
    figure = _two_by_cohort(analysis, labels, points)
    for axes in figure.axes:
        axes.set_visible(any(np.isfinite(line.get_xdata()).any() for line in axes.lines))
        axes.set_xlim(0, 1.08 * axes.get_xlim()[1])
        axes.locator_params(axis="x", nbins=5)
    return figure
