"""Intervals, ranks and paired tests for the rows of one table."""

import math
from functools import cached_property
from typing import NamedTuple

from benchmark.reporting.caveats import patients_remark
from benchmark.reporting.document import Table, line
from benchmark.reporting.methods import scope_caption
from benchmark.reporting.results_table import Column, ResultsRow, ResultsTable
from benchmark.scoring.names import SCOPES, Scope
from benchmark.scoring.statistics import (
    RESAMPLES,
    Interval,
    Sample,
    difference,
    holm,
    rank_intervals,
)


class Pair(NamedTuple):
    column: Column
    row: ResultsRow
    against: ResultsRow
    interval: Interval
    p: float


class Analysis:
    """One table's samples, resampled once and shared by its tables and figures."""

    def __init__(self, table: ResultsTable) -> None:
        self.table = table
        self._samples: dict[tuple[int, str, Scope], Sample] = {}

    def rows(self, column: Column) -> list[ResultsRow]:
        return [row for row in self.table.rows if row.results(column.name)]

    def sample(self, row: ResultsRow, column: Column, scope: Scope) -> Sample:
        if (place := (id(row), column.name, scope)) not in self._samples:
            results = row.results(column.name)
            counts = [result.counts for result in results]
            self._samples[place] = Sample.by_patient(counts, results[0].cohort, scope)
        return self._samples[place]

    @cached_property
    def pairs(self) -> dict[Scope, list[Pair]]:
        """Each row against its comparator, with p-values corrected within each scope."""
        pairs: dict[Scope, list[Pair]] = {}
        for scope in SCOPES:
            found = []
            for column in self.table.scored_columns:
                for row in self.rows(column):
                    if (other := self._comparator(row, column)) is not row:
                        first, second = (self.sample(each, column, scope) for each in (row, other))
                        gap = difference(first, second)
                        found.append(Pair(column, row, other, gap.interval, gap.p))
            adjusted = holm([pair.p for pair in found])
            pairs[scope] = [pair._replace(p=p) for pair, p in zip(found, adjusted, strict=True)]
        return pairs

    def interval_table(self, column: Column) -> Table:
        rows, cells = self.rows(column), []
        for scope in SCOPES:
            samples = [self.sample(row, column, scope) for row in rows]
            cells.append(
                [
                    [
                        *(format_interval(sample.interval(metric)) for metric in ("mF1", "mIoU")),
                        f"{sample.by_seed.std(ddof=1):.2f}" if sample.seeds > 1 else "–",
                        format_ranks(*ranks) if ranks else "–",
                    ]
                    for sample, ranks in zip(samples, rank_intervals(samples), strict=True)
                ]
            )
        return Table(
            f"{self.table.suite}-{column.name}-intervals",
            f"Uncertainty: {column.title}",
            [(scope, ["mF1", "mIoU", "seed SD", "rank"]) for scope in SCOPES],
            [
                line(row.label, *first, *second)
                for row, first, second in zip(rows, *cells, strict=True)
            ],
            caption=(
                f"{scope_caption(self.table, None, column)} 95% intervals from {RESAMPLES:,} "
                "resamples of "
                f"{patients_remark(self.table.cohort(column), self.table.subset)}. "
                "Rank and the standard deviation over seeds are of mF1."
            ),
        )

    def pair_table(self) -> Table:
        return Table(
            f"{self.table.suite}-pairs",
            "Paired differences in mF1",
            [("", ["cohort"]), *((scope, ["points", "p"]) for scope in SCOPES)],
            [
                line(
                    f"{pairs[0].row.label} vs {pairs[0].against.label}",
                    pairs[0].column.title,
                    *(
                        cell
                        for pair in pairs
                        for cell in (format_interval(pair.interval, "+"), format_p(pair.p))
                    ),
                )
                for pairs in zip(*self.pairs.values(), strict=True)
            ],
            corner="Comparison",
            caption=(
                f"{scope_caption(self.table, None)} Each row is set against its backbone, else "
                "its model's default form, else the first row. Intervals (95%) and p-values "
                "(with Holm's correction within a scope) count "
                f"variation over {self.table.resampled} and seeds."
            ),
        )

    def _comparator(self, row: ResultsRow, column: Column) -> ResultsRow:
        if (plain := self.table.backbone_of(row)) and plain.results(column.name):
            return plain
        default = nearest_to_default(row.model, self.rows(column), column)
        if default and default is not row:
            return default
        first = self.rows(column)[0]
        return row if first.model == row.model else first


def nearest_to_default(model: str, rows: list[ResultsRow], column: Column) -> ResultsRow | None:
    """The last of this model's rows that change the fewest settings."""
    own = [row for row in reversed(rows) if row.model == model]
    return min(own, key=lambda row: len(row.results(column.name)[0].run.changed), default=None)


def format_interval(interval: Interval, sign: str = "") -> str:
    value, low, high = (f"{each:{sign}z.2f}" for each in interval)
    return value if math.isnan(interval.low) else f"{value} ({low} to {high})"


def format_p(p: float) -> str:
    return "–" if math.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.3f}"


def format_ranks(low: int, high: int) -> str:
    return str(low) if low == high else f"{low} to {high}"
