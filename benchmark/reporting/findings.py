"""The few sentences that open a report. Each says no more than a table below it shows."""

import math
from collections.abc import Iterator, Sequence

from benchmark.reporting.caveats import patients_remark, unit_of
from benchmark.reporting.claims import judge
from benchmark.reporting.comparisons import Analysis
from benchmark.reporting.pairs import Pair
from benchmark.reporting.results_table import Column
from benchmark.scoring.names import Scope
from benchmark.scoring.statistics import ONE_SEED, Interval, lead_in_words
from benchmark.text import counted, first_few

SCOPE: Scope = "tissue"
MOST_NAMED = 4
"""More named comparisons are counted, and not spelt out."""


def findings(analyses: Sequence[Analysis]) -> list[str]:
    """Plain text, one item for each bullet. Only the first table's leaders are named."""
    scored = [each for each in analyses if each.table.scored_columns]
    found = []
    for analysis in scored:
        where = f" in “{analysis.table.title}”" if len(scored) > 1 else ""
        if analysis is scored[0]:
            found += [_leader(analysis, each, where) for each in analysis.table.scored_columns]
        if analysis is scored[0] or analysis.table.comparisons:
            found += _comparisons(analysis, where)
    found += _verdicts(analyses)
    if limits := " ".join(dict.fromkeys(_limits(analyses))):
        found.append(limits)
    return found if scored else ["No row has all its results yet.", *found]


def _leader(analysis: Analysis, column: Column, where: str) -> str:
    table, cohort = analysis.table, analysis.table.cohort(column)
    ranked = [(row.label, analysis.sample(row, column, SCOPE)) for row in analysis.rows(column)]
    (name, best), *others = sorted(ranked, key=lambda each: -each[1].by_seed.mean())
    slides = f"{cohort.title}'s {table.subset} slides ({patients_remark(cohort, table.subset)})"
    score = _stated(best.interval())
    if not others:
        return f"On all tissue of {slides}, {name} has an mF1 of {score}."
    leader = f"On all tissue of {slides}, {name} has the highest mF1{where}: {score}."
    (second_name, second), unit = others[0], unit_of(cohort, table.subset)
    return f"{leader} {lead_in_words(name, second_name, best, second, len(others), unit)}"


def _comparisons(analysis: Analysis, where: str) -> Iterator[str]:
    pairs, has_cohorts = analysis.pairs[SCOPE], len(analysis.table.scored_columns) > 1
    tested = [pair for pair in pairs if not math.isnan(pair.p)]
    if analysis.table.comparisons and len(pairs) <= MOST_NAMED:
        yield from (_outcome(pair, has_cohorts) for pair in pairs)
    elif len(tested) > 1:
        shown = [pair for pair in tested if pair.is_significant]
        count = f"{len(shown) or 'none'} {'are' if len(shown) > 1 else 'is'} significant"
        summary = f"Of the {len(tested)} paired differences{where}, {count} after correction."
        largest = max(shown or tested, key=lambda pair: abs(pair.gap.value))
        which = "" if len(shown) == 1 else "The largest of these: " if shown else "The largest: "
        yield f"{summary} {which}{_outcome(largest, has_cohorts)}"
    if analysis.untested:
        yield f"Asked for{where}, and not run: {first_few(analysis.untested)}."


def _outcome(pair: Pair, has_cohorts: bool) -> str:
    value, low, high = pair.interval
    names = pair.row.label, pair.against.label
    if value < 0:
        names, value, low, high = names[::-1], -value, -high, -low
    verb = "beats" if pair.is_significant else "is ahead of"
    cohort = f" on {pair.column.title}" if has_cohorts else ""
    if not value:
        return f"{names[0]} and {names[1]} have the same mF1{cohort}."
    gap = _stated(Interval(value, low, high), " points of mF1")
    if math.isnan(pair.p):
        doubt = ", which cannot be tested"
    else:
        doubt = "" if pair.is_significant else ", which is not significant"
        doubt += " after correction" if doubt and low > 0 else ""
    return f"{names[0]} {verb} {names[1]}{cohort} by {gap}{doubt}."


def _verdicts(analyses: Sequence[Analysis]) -> Iterator[str]:
    """The claims by their outcome. One that the two scopes disagree on is set apart."""
    judged = [both for both in zip(*judge(analyses).values(), strict=True) if both[0].comparisons]
    has_cohorts = len({first.cohort for first, _ in judged}) > 1
    claims: dict[str, list[str]] = {}
    for first, second in judged:
        if all(math.isnan(pair.p) for pair in first.comparisons):
            continue
        outcome = first.outcome if first.outcome == second.outcome else "dependent on the scope"
        if outcome in ("supported", "contradicted") and not first.is_comparable:
            outcome += " here, in runs that are not comparable with published ones"
        remarks = [first.cohort] if has_cohorts else []
        remarks += first.reasons
        pairs = list(zip(first.comparisons, second.comparisons, strict=True))
        held = sum(all(p.is_significant and p.gap.value > 0 for p in both) for both in pairs)
        if 0 < held < len(pairs):
            remarks.append(f"shown in {held} of its {len(pairs)} comparisons")
        aside = f" ({', '.join(remarks)})" if remarks else ""
        claims.setdefault(outcome, []).append(f"“{first.claim}”{aside}")
    for outcome in sorted(claims, reverse=True):
        yield f"{outcome[0].upper()}{outcome[1:]}: {first_few(claims[outcome])}."


def _limits(analyses: Sequence[Analysis]) -> Iterator[str]:
    tables = [each.table for each in analyses]
    for table in tables:
        if any(len(r.results(c.name)) == 1 for r in table.rows for c in table.scored_columns):
            yield ONE_SEED
        if caveats := table.caveats().strip():
            yield caveats
    missing = {run.folder for table in tables for _, run in table.runs if not run.result}
    if missing:
        have = "has" if len(missing) == 1 else "have"
        yield f"{counted(len(missing), 'run')} {have} no result, so some scores are missing."


def _stated(interval: Interval, unit: str = "") -> str:
    value, low, high = (f"{each:z.1f}" for each in interval)
    return value + unit + ("" if math.isnan(interval.low) else f" (95% interval {low} to {high})")
