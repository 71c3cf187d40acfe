"""Intervals, ranks and paired tests for the rows of one table."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from benchmark.reporting.caveats import patients_remark, unit_of
from benchmark.reporting.document import Record, Table, line
from benchmark.reporting.methods import scope_caption
from benchmark.reporting.pairs import Pair, correct
from benchmark.reporting.results_table import Column, ResultsRow, ResultsTable
from benchmark.reporting.tables import place_of
from benchmark.scoring.names import METRICS, SCOPES, Scope
from benchmark.scoring.statistics import ONE_SEED, Interval, Sample, rank_intervals
from benchmark.text import counted, first_few

DEFAULT_PAIRS = (
    "Each row is set against its backbone, else its model's default form, else the first row."
)
UNEVEN = 0.75
"""A caption gives the effective number of patients if it is under this share of them."""
MOST_EXPLAINED = 3
"""A caption says of so many gaps why they are not significant."""


class Analysis:
    """One table's samples, resampled once and shared by its tables and figures."""

    def __init__(self, table: ResultsTable) -> None:
        self.table = table
        self._samples: dict[tuple[int, str, Scope], Sample] = {}

    def rows(self, column: Column) -> list[ResultsRow]:
        return [row for row in self.table.rows if row.results(column.name)]

    def sample(self, row: ResultsRow, column: Column, scope: Scope) -> Sample:
        if (place := (id(row), column.name, scope)) not in self._samples:
            counts = [result.counts for result in row.results(column.name)]
            # One record for all rows, since an added row may know the patients by other names.
            self._samples[place] = Sample.by_patient(counts, self.table.cohort(column), scope)
        return self._samples[place]

    def pair(self, row: ResultsRow, against: ResultsRow, column: Column, scope: Scope) -> Pair:
        samples = self.sample(row, column, scope), self.sample(against, column, scope)
        unit = unit_of(self.table.cohort(column), self.table.subset)
        return Pair(column, scope, row, against, samples, unit)

    @cached_property
    def pairs(self) -> dict[Scope, list[Pair]]:
        """The table's comparisons, with p-values corrected within each scope."""
        compared = [
            (*rows, column)
            for column in self.table.scored_columns
            for rows in self._compared(column)
        ]
        pairs = {scope: [self.pair(*each, scope) for each in compared] for scope in SCOPES}
        for family in pairs.values():
            correct(family)
        return pairs

    @property
    def untested(self) -> list[str]:
        """The named comparisons that no cohort has both rows of."""
        tested = {_either_way((pair.row, pair.against)) for pair in self.pairs["tissue"]}
        return [
            str(each)
            for each in self.table.comparisons
            if _either_way(self.table.rows_of(each) or ()) not in tested
        ]

    def interval_table(self, column: Column) -> Table:
        rows, cells, data = self.rows(column), [], list[Record]()
        for scope in SCOPES:
            samples = [self.sample(row, column, scope) for row in rows]
            ranked = list(zip(samples, rank_intervals(samples), strict=True))
            cells.append([_interval_cells(*each) for each in ranked])
            for row, each in zip(rows, ranked, strict=True):
                data.append({**place_of(row, column, scope), **_interval_record(*each)})
        effective, uneven = samples[0].effective_patients, ""
        if effective < UNEVEN * samples[0].patients:
            uneven = f"; they count as {effective:.1f}, since some hold more of a class than others"
        has_one_seed = any(len(row.results(column.name)) == 1 for row in rows)
        return Table(
            f"{self.table.suite}-{column.name}-intervals",
            f"Uncertainty: {column.title}",
            [(scope, ["mF1", "mIoU", "seed SD", "rank"]) for scope in SCOPES],
            [
                line(row.label, *first, *second)
                for row, first, second in zip(rows, *cells, strict=True)
            ],
            caption=(
                f"{scope_caption(self.table, None, column)} The 95% intervals count "
                f"{self.table.noise}. Resampled: "
                f"{patients_remark(self.table.cohort(column), self.table.subset)}{uneven}. "
                "Rank and the standard deviation over seeds are of mF1."
                + (f" {ONE_SEED}" if has_one_seed else "")
            ),
            data=data,
        )

    def pair_table(self) -> Table:
        chosen = DEFAULT_PAIRS
        if self.table.comparisons:
            chosen = "These are the comparisons that were asked for."
            chosen += f" Not run: {first_few(self.untested)}." if self.untested else ""
        return pairs_table(
            f"{self.table.suite}-pairs",
            "Paired differences in mF1",
            self.pairs,
            f"{scope_caption(self.table, None)} {chosen} "
            f"The 95% intervals count {self.table.noise}.",
        )

    def _compared(self, column: Column) -> Iterator[tuple[ResultsRow, ResultsRow]]:
        if self.table.comparisons:
            named = filter(None, map(self.table.rows_of, self.table.comparisons))
            found = list({_either_way(rows): rows for rows in named}.values())
        else:
            found = [(row, self._comparator(row, column)) for row in self.rows(column)]
        for row, against in found:
            if row is not against and row.results(column.name) and against.results(column.name):
                yield row, against

    def _comparator(self, row: ResultsRow, column: Column) -> ResultsRow:
        if (plain := self.table.backbone_of(row)) and plain.results(column.name):
            return plain
        default = nearest_to_default(row.model, self.rows(column), column)
        if default and default is not row:
            return default
        first = self.rows(column)[0]
        return row if first.model == row.model else first


def nearest_to_default(model: str, rows: list[ResultsRow], column: Column) -> ResultsRow | None:
    """The last of this model's rows that change the fewest settings. Added rows come after all."""

    def distance(row: ResultsRow) -> tuple[bool, int]:
        run = row.results(column.name)[0].run
        return row.is_added, len(run.changed | run.inference_changes)

    return min((row for row in reversed(rows) if row.model == model), key=distance, default=None)


def pairs_table(
    name: str, title: str, pairs: Mapping[Scope, Sequence[Pair]], caption: str
) -> Table:
    """`pairs` has the same comparisons for each scope, corrected within it."""
    lines = list(zip(*(pairs[scope] for scope in SCOPES), strict=True))
    has_cohorts = len({first.column.name for first, _ in lines}) > 1
    return Table(
        name,
        title,
        [(scope, ["points of mF1", "p"]) for scope in SCOPES],
        [
            line(
                both[0].label + (f", {both[0].column.title}" if has_cohorts else ""),
                *(cell for p in both for cell in (format_interval(p.interval, "+"), format_p(p.p))),
            )
            for both in lines
        ],
        corner="Comparison",
        caption=" ".join([caption, *_remarks(lines)]),
        data=[pair.record for both in lines for pair in both],
    )


def format_interval(interval: Interval, sign: str = "") -> str:
    value, low, high = (f"{each:{sign}z.2f}" for each in interval)
    return value if math.isnan(interval.low) else f"{value} ({low} to {high})"


def format_p(p: float) -> str:
    return "–" if math.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.3f}"


def format_ranks(low: int, high: int) -> str:
    return str(low) if low == high else f"{low} to {high}"


def _either_way(rows: Sequence[ResultsRow]) -> frozenset[int]:
    return frozenset(map(id, rows))


def _remarks(lines: Sequence[Sequence[Pair]]) -> Iterator[str]:
    """What the p-values are corrected for, and why any is missing or larger than it looks."""
    untested = [first for first, *_ in lines if math.isnan(first.p)]
    if (tested := len(lines) - len(untested)) > 1:
        yield (
            f"p has Holm's correction for each scope's {counted(tested, 'comparison')}; "
            "the intervals have none."
        )
    if any(not pair.gap.noise.seeds for pair in untested):
        yield ONE_SEED
    if alone := [pair for pair in untested if not pair.gap.noise.patients]:
        yield f"With one {alone[0].unit} there is no interval or p-value."
    puzzling = [pair for both in lines for pair in both if pair.needs_explaining]
    puzzling.sort(key=lambda pair: (pair.scope != "tissue", -abs(pair.gap.value)))
    once = {(p.label, p.column.name): p for p in reversed(puzzling)}
    puzzling = [pair for pair in puzzling if once[pair.label, pair.column.name] is pair]
    yield from (pair.explanation for pair in puzzling[:MOST_EXPLAINED])
    if len(puzzling) > MOST_EXPLAINED:
        yield "The CSV file has the gap that each of the others needs."


def _interval_cells(sample: Sample, ranks: tuple[int, int] | None) -> list[str]:
    return [
        *(format_interval(sample.interval(metric)) for metric in ("mF1", "mIoU")),
        f"{sample.by_seed.std(ddof=1):.2f}" if sample.seeds > 1 else "–",
        format_ranks(*ranks) if ranks else "–",
    ]


def _interval_record(sample: Sample, ranks: tuple[int, int] | None) -> Record:
    record: dict[str, float | None] = {"seeds": sample.seeds, "patients": sample.patients}
    for metric in METRICS[:2]:
        names = metric, f"{metric}_low", f"{metric}_high"
        record |= dict(zip(names, sample.interval(metric), strict=True))
    record["mF1_seed_sd"] = float(sample.by_seed.std(ddof=1)) if sample.seeds > 1 else None
    record["best_rank"], record["worst_rank"] = ranks or (None, None)
    return record
