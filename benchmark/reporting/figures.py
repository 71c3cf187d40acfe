"""A report's charts of scores. Colour is never the only thing that tells two series apart."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from benchmark.reporting.chart import (
    COLOURS,
    LINE,
    PAGE,
    Chart,
    Legend,
    lines_in,
    new_figure,
    parts,
    width_of,
    widths_for,
    wrapped,
)
from benchmark.reporting.comparisons import Analysis
from benchmark.reporting.confusion import confusion_charts
from benchmark.reporting.pairs import Pair
from benchmark.reporting.results_table import Column, ResultsRow
from benchmark.reporting.series import Panels, Points, rows_left_out, series_charts, shown_rows
from benchmark.scoring.names import Scope
from benchmark.scoring.statistics import Interval

MOST_COHORTS, MOST_LABELS = 2, 24
"""In one figure."""
SCOPE_STYLES: dict[Scope, tuple[float, dict[str, Any]]] = {
    "annotated": (-0.17, {"marker": "o", "markersize": 3.5, "color": COLOURS[0]}),
    "tissue": (0.17, {"marker": "s", "markersize": 3.5, "color": COLOURS[5], "mfc": "white"}),
}
"""How far each scope's points are shifted, and how they look."""
SCOPE_LEGEND = {f"Scope {s}": Line2D([], [], **style) for s, (_, style) in SCOPE_STYLES.items()}
BARS = {False: ("Backbone alone", COLOURS[4]), True: ("With a context method", COLOURS[1])}


class Listing(NamedTuple):
    """A panel for each cohort, with labels down its side. In a column, the panels are stacked."""

    labels: Sequence[str]
    columns: Sequence[Column]

    def texts(self, width: float) -> list[str]:
        room, lines = (3.3, 2) if width == PAGE else (1.9, 5)
        return [wrapped(each, room, lines) for each in self.labels]

    def height(self, width: float) -> float:
        step = LINE * lines_in(self.texts(width)) + (0.07 if width == PAGE else 0.005)
        return 0.7 + (0.3 + step * len(self.labels)) * (1 if width == PAGE else len(self.columns))

    def new_figure(self, width: float, x: str) -> tuple[Figure, Iterator[tuple[Any, Column]]]:
        shape = (1, len(self.columns)) if width == PAGE else (len(self.columns), 1)
        figure, grid = new_figure(width, self.height(width), *shape, sharex=True)
        for axes, column in zip(grid.flat, self.columns, strict=True):
            axes.set(ylim=(len(self.labels) - 0.4, -0.6), yticks=[])
            axes.set_title(wrapped(column.title, 1.5 if width == PAGE else 1.1))
            axes.grid(visible=False, axis="y")
            axes.locator_params(axis="x", nbins=5 if width == PAGE else 3, steps=[1, 2, 5, 10])
        for axes in grid[:, 0]:  # Texts are laid out several times faster than ticks.
            beside = {"transform": axes.get_yaxis_transform(), "ha": "right", "va": "center"}
            for place, text in enumerate(self.texts(width)):
                axes.text(-0.025, place, text, **beside)
        for axes in grid[-1]:
            axes.set_xlabel(wrapped(x, 1.7 if width == PAGE else 1.1))
        return figure, zip(grid.flat, self.columns, strict=True)


def charts(analysis: Analysis) -> Iterator[Chart]:
    table = analysis.table
    intervals = f"with 95% intervals that count {table.noise}."

    def by_cohort(name: str) -> Iterator[tuple[str, Sequence[Column]]]:
        return parts(f"{table.suite}-{name}", table.scored_columns, MOST_COHORTS)

    def listed(name: str, items: Sequence[Any]) -> Iterator[tuple[str, Any, Sequence[Column]]]:
        for number, (_, columns) in enumerate(by_cohort(name), 1):
            stem = f"{table.suite}-{name}" + (f"-cohorts-{number}" if number > 1 else "")
            yield from ((*part, columns) for part in parts(stem, items, MOST_LABELS))

    if sweep := _sweep(analysis):
        for name, columns in by_cohort(sweep[0]):
            draw = partial(_by_setting, analysis, *sweep, columns)
            yield Chart(name, f"mF1 by {sweep[0]}, {intervals}", draw)
    for name, rows, columns in listed("models", shown_rows(table)):
        listing = Listing([row.label for row in rows], columns)
        caption = f"mF1 of each model on annotated patches, {intervals}{rows_left_out(table)}"
        draw = partial(_models, analysis, rows, listing)
        yield Chart(name, caption, draw, widths_for(listing.height))
    compared = list(dict.fromkeys(map(_pair_label, analysis.pairs["annotated"])))
    for name, labels, columns in listed("differences", compared):
        listing, caption = Listing(labels, columns), f"Paired differences in mF1, {intervals}"
        draw = partial(_differences, analysis, listing)
        yield Chart(name, caption, draw, widths_for(listing.height))
    yield from confusion_charts(analysis)
    yield from series_charts(
        table,
        "learning",
        "Training loss and validation mF1, as the mean over runs. "
        "Dashed lines have a context method.",
        Panels([("Step", "Training loss"), ("Step", "Validation mF1 (%)")]),
        _learning,
    )


def _errors(intervals: Sequence[Interval]) -> Any:
    value, low, high = np.reshape(intervals, (-1, 3)).T
    return np.nan_to_num([value - low, high - value]).clip(min=0)


def _add_legend(figure: Figure, entries: dict[str, Any]) -> None:
    Legend.of(list(entries), figure.get_figwidth()).draw(figure, list(entries.values()))


def _models(
    analysis: Analysis, rows: Sequence[ResultsRow], panels: Listing, width: float
) -> Figure:
    figure, placed = panels.new_figure(width, "mF1 (%)")
    legend: dict[str, Any] = {}
    for axes, column in placed:
        ran = {place: row for place, row in enumerate(rows) if row.results(column.name)}
        samples = {place: analysis.sample(row, column, "annotated") for place, row in ran.items()}
        intervals = [sample.interval() for sample in samples.values()]
        kinds = [BARS["+" in row.model] for row in ran.values()]
        values, colours = [each.value for each in intervals], [colour for _, colour in kinds]
        axes.barh(list(ran), values, 0.76, color=colours, xerr=_errors(intervals))
        legend |= {name: Patch(color=colour) for name, colour in kinds}
        for place, value in zip(ran, values, strict=True):
            axes.text(101, place, f" {value:.1f}", va="center_baseline")
        if seeds := [(s, p) for p, each in samples.items() if each.seeds > 1 for s in each.by_seed]:
            [legend["Each seed"]] = axes.plot(*np.transpose(seeds), "k.", markersize=3.5)
        axes.set(xlim=(0, 100), xticks=range(0, 101, 25 if width == PAGE else 50))
    _add_legend(figure, legend)
    return figure


def _pair_label(pair: Pair) -> str:
    """A remark in brackets that both rows have is given once."""
    _, bracket, remark = pair.against.label.partition(" (")
    return f"{pair.row.label.removesuffix(bracket + remark)} vs {pair.against.label}"


def _differences(analysis: Analysis, panels: Listing, width: float) -> Figure:
    figure, placed = panels.new_figure(width, "Difference in mF1 (points)")
    for axes, column in placed:
        axes.axvline(0, color="black", linewidth=0.8)
        for scope, (shift, style) in SCOPE_STYLES.items():
            own = {_pair_label(p): p.interval for p in analysis.pairs[scope] if p.column is column}
            found = {i + shift: own[name] for i, name in enumerate(panels.labels) if name in own}
            values, errors = [each.value for each in found.values()], _errors([*found.values()])
            axes.errorbar(values, list(found), xerr=errors, linestyle="", **style)
    _add_legend(figure, SCOPE_LEGEND)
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


def _by_setting(
    analysis: Analysis,
    name: str,
    rows: dict[str, ResultsRow],
    columns: Sequence[Column],
    width: float,
) -> Figure:
    figure, [panels] = new_figure(width, 2.5, 1, len(columns), sharey=True)
    room = (width - 0.6) / len(columns)
    for axes, column in zip(panels, columns, strict=True):
        ran = {place: row for place, row in enumerate(rows.values()) if row.results(column.name)}
        for scope, (shift, style) in SCOPE_STYLES.items():
            intervals = [analysis.sample(row, column, scope).interval() for row in ran.values()]
            values = [each.value for each in intervals]
            axes.errorbar(np.add(list(ran), shift / 2), values, _errors(intervals), **style)
        axes.set(title=wrapped(column.title, room), xlabel=wrapped(name, room))
        is_tight = width_of(list(rows)) > room / len(rows)
        axes.set_xticks(range(len(rows)), list(rows), rotation=90 * is_tight)
    panels[0].set_ylabel("mF1 (%)")
    _add_legend(figure, SCOPE_LEGEND)
    return figure


def _learning(row: ResultsRow, column: Column) -> Points:
    curves = [
        [(at.step, at.loss, at.mf1) for at in run.curve] for run in row.trainings(column.name)
    ]
    if not all(curves):
        return []
    shared = min(map(len, curves))  # Tuned runs may differ in length.
    steps, *series = np.mean([curve[:shared] for curve in curves], axis=0).T
    return [(steps, values) for values in series]
