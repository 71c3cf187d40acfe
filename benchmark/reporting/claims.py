"""A study's claims, each tested on the runs that are relevant to it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from benchmark.reporting.caveats import patients_remark, resampled
from benchmark.reporting.comparisons import Analysis, nearest_to_default, pairs_table
from benchmark.reporting.document import Record, Table, line
from benchmark.reporting.pairs import Pair, correct
from benchmark.reporting.published import obstacles, other_settings, study_of
from benchmark.reporting.results_table import Column, ResultsRow
from benchmark.scoring.names import SCOPES, Scope
from benchmark.scoring.statistics import LEVEL
from benchmark.studies.study import Claim, Contrast, Study, built_in_studies

Place = tuple[Analysis, Column]


@dataclass
class Verdict:
    """The result of testing one claim, on one cohort and scope."""

    claim: str
    cohort: str = "–"
    resampled: str = ""
    sample: str = ""
    """How many were resampled, in words."""
    caveats: str = ""
    comparisons: list[Pair] = field(default_factory=list)
    reasons: dict[str, None] = field(default_factory=dict)
    """Why it cannot be supported, whatever the scores."""
    is_comparable: bool = True

    def record(self, scope: Scope) -> Record:
        return {
            "claim": self.claim,
            "cohort": self.comparisons[0].column.name if self.comparisons else None,
            "scope": scope,
            "verdict": self.outcome,
            "comparable": int(self.is_comparable) if self.comparisons else None,
            "reasons": ", ".join(self.reasons),
        }

    @property
    def outcome(self) -> str:
        if not self.comparisons:
            return "not run"
        effects = [each.gap.value for each in self.comparisons if each.is_significant]
        if any(effect < 0 for effect in effects):
            return "contradicted"
        is_supported = len(effects) == len(self.comparisons) and not self.reasons
        return "supported" if is_supported else "inconclusive"

    def __str__(self) -> str:
        where = "" if self.is_comparable else " on this cohort"
        return self.outcome + where + (f" ({', '.join(self.reasons)})" if self.reasons else "")


def judge(analyses: Sequence[Analysis]) -> dict[Scope, list[Verdict]]:
    """Test the claims of the tables' studies, and any built-in claim that other tables test."""
    own = [study_of(each.table) for each in analyses]
    studies = {study.model_dump_json(): study for study in (*own, *built_in_studies()) if study}
    judged: dict[Scope, list[Verdict]] = {scope: [] for scope in SCOPES}
    for scope, verdicts in judged.items():
        for study in studies.values():
            relevant = [a for a, its in zip(analyses, own, strict=True) if its in (study, None)]
            for claim in study.claims:
                tested = [_judge(study, claim, each, scope) for each in _cohorts(claim, relevant)]
                untested = [Verdict(claim.text)] if study in own else []
                verdicts += [each for each in tested if each.comparisons] or untested
        correct(_family(verdicts))
    return judged


def verdict_tables(judged: dict[Scope, list[Verdict]]) -> list[Table]:
    both = list(zip(*judged.values(), strict=True))
    tested = [each for each, _ in both if each.comparisons]
    samples = " ".join(dict.fromkeys(f"{each.cohort}: {each.sample}." for each in tested))
    units = " or ".join(dict.fromkeys(each.resampled for each in tested))
    caveats = "".join(dict.fromkeys(each.caveats for each in tested))
    verdicts = Table(
        "verdicts",
        "Verdicts",
        [("", ["Cohort", *(f"Scope {scope}" for scope in SCOPES)])],
        [line(first.claim, first.cohort, str(first), str(second)) for first, second in both],
        corner="Claim",
        caption=(
            "A claim is supported if all its comparisons are, and contradicted if any is, at a "
            f"level of {LEVEL} after Holm's correction within a scope. Variation over both "
            f"{units or 'cases'} and seeds is counted, so one seed settles nothing. "
            f"“On this cohort” marks runs that are not comparable with published ones.{caveats}"
        ),
        is_text=True,
        data=[each.record(scope) for scope, found in judged.items() for each in found],
    )
    effects = pairs_table(
        "effects",
        "The comparisons behind the verdicts",
        {scope: _family(found) for scope, found in judged.items()},
        f"Each 95% interval counts {units} and, if there are several, seeds. {samples}{caveats}",
    )
    return [table for table in (verdicts, effects) if table.body]


def _family(verdicts: Sequence[Verdict]) -> list[Pair]:
    return [pair for verdict in verdicts for pair in verdict.comparisons]


def _cohorts(claim: Claim, analyses: Sequence[Analysis]) -> list[list[Place]]:
    """The columns that the claim is about, grouped by cohort."""
    groups: dict[tuple[str, str], list[Place]] = {}
    for analysis in analyses:
        for column in analysis.table.scored_columns:
            if column.stands_for in set(claim.only_on or [column.stands_for]) - set(claim.not_on):
                cohort = column.name, analysis.table.cohort(column).digest
                groups.setdefault(cohort, []).append((analysis, column))
    return [groups[cohort] for cohort in sorted(groups)]


def _judge(study: Study, claim: Claim, places: list[Place], scope: Scope) -> Verdict:
    contrasts = list(claim.contrasts)
    for row in (row for analysis, column in places for row in analysis.rows(column)):
        backbone, _, context = row.model.partition("+")
        further = Contrast(better=row.model, worse=backbone)
        is_paired = row.backbone is not None and not row.is_added
        if context == claim.context and is_paired and further not in contrasts:
            contrasts.append(further)
    table, column = places[0][0].table, places[0][1]
    cohort = table.cohort(column)
    unit, sample = resampled([cohort], table.subset), patients_remark(cohort, table.subset)
    verdict = Verdict(claim.text, column.title, unit, sample, table.caveats(column))
    for contrast in contrasts:
        if not (found := next(_pairs(study, claim, contrast, places), None)):
            continue
        analysis, column, better, worse = found
        pair = analysis.pair(better, worse, column, scope)
        verdict.comparisons.append(pair)
        for row in (better, worse):
            verdict.is_comparable &= not obstacles(study, analysis.table, column, row)
        if math.isnan(pair.p):
            verdict.reasons[f"one {'seed' if pair.gap.noise.patients else pair.unit}"] = None
    if len(verdict.comparisons) < len(contrasts):
        verdict.reasons["partly run"] = None
    return verdict


def _pairs(
    study: Study, claim: Claim, contrast: Contrast, places: list[Place]
) -> Iterator[tuple[Analysis, Column, ResultsRow, ResultsRow]]:
    """The better and the worse row of each table that holds both."""
    ablated = {name for claim in study.claims for each in claim.contrasts for name in each.change}
    for analysis, column in places:
        runs = [(row, row.results(column.name)[0].run) for row in analysis.rows(column)]
        runs = [(row, run) for row, run in runs if claim.recipe in (None, run.recipe)]
        runs = [(row, run) for row, run in runs if not row.is_added]
        # A row that is itself an ablation cannot stand for the study's model.
        whole = [row for row, run in runs if ablated.isdisjoint(other_settings(study, run))]
        if better := nearest_to_default(contrast.better, whole, column):
            ours = better.results(column.name)[0].run
            own = ours.stated_settings
            # The usual form first: `change` leaves out the settings that only the worse row reads.
            for row, run in sorted(runs, key=lambda each: len(each[1].changed)):
                change = {
                    n: value
                    for n, value in run.stated_settings.items()
                    if own.get(n, value) != value
                }
                is_alike = run.inference_changes == ours.inference_changes
                if row.model == contrast.worse and change == contrast.change and is_alike:
                    yield analysis, column, better, row
