"""The paper's claims, each put to the runs that bear on it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Literal, NamedTuple

from benchmark.reporting.caveats import patients_remark, resampled
from benchmark.reporting.comparisons import Analysis, shown, shown_p
from benchmark.reporting.document import Table, line
from benchmark.reporting.published import obstacles
from benchmark.reporting.results_table import Column, ResultsRow
from benchmark.scoring.format1 import PAPER_SCALE
from benchmark.scoring.names import SCOPES, Scope
from benchmark.scoring.statistics import LEVEL, Interval, effect_over_seeds, holm

Verdict = Literal["supported", "contradicted", "inconclusive", "not run"]
OURS = "transunet+gncaf"
PAPER_BACKBONES = ("transunet", "swin-unet", "h2former")


class Contrast(NamedTuple):
    """`better` is claimed to beat `worse`, whose recipe is the same but for `change`."""

    better: str
    worse: str
    change: dict[str, Any] | None = None


class Claim(NamedTuple):
    text: str
    contrasts: list[Contrast]
    on_camelyon: bool = False


HELPS = Claim("GNCAF helps each backbone", [Contrast(f"{m}+gncaf", m) for m in PAPER_BACKBONES])
CLAIMS = [
    HELPS,
    Claim("GNCAF beats HookNet", [Contrast(OURS, "hooknet")]),
    Claim(
        "GCN aggregation beats ADD, MEAN and MSA",
        [Contrast(OURS, OURS, {"aggregation": kind}) for kind in ("add", "mean", "attention")],
    ),
    Claim(
        "Attention fusion beats CAT and DOT",
        [Contrast(OURS, OURS, {"fusion": kind}) for kind in ("concatenate", "multiply")],
    ),
    Claim("More hops help (3 against 1)", [Contrast(OURS, OURS, {"hops": 1})]),
    Claim("The gain carries over to CAMELYON16", [Contrast(OURS, "transunet")], on_camelyon=True),
    Claim(
        "The neighbours add to the encoder (our question)",
        [Contrast(OURS, f"{OURS}-self"), Contrast(OURS, f"{OURS}-shuffled")],
    ),
    Claim(
        "The encoder helps without neighbours (our question)",
        [Contrast(f"{OURS}-self", "transunet")],
    ),
]


@dataclass(frozen=True)
class Finding:
    better: str
    worse: str
    effect: Interval
    p: float
    """Corrected over all the findings of its scope; NaN with one seed or one patient."""

    @property
    def verdict(self) -> Verdict:
        if not self.p < LEVEL:
            return "inconclusive"
        return "supported" if self.effect.value > 0 else "contradicted"


@dataclass(frozen=True)
class Judgement:
    claim: str
    scope: Scope
    cohort: str = ""
    is_comparable: bool = False
    patients: int = 0
    findings: list[Finding] = field(default_factory=list)
    missing: int = 0
    """How many of the claim's contrasts were not run."""
    resampled: str = "patients"
    sample: str = ""
    """How many were resampled, in words."""

    @property
    def verdict(self) -> Verdict:
        verdicts = {finding.verdict for finding in self.findings}
        if not verdicts or "contradicted" in verdicts:
            return "contradicted" if verdicts else "not run"
        return "supported" if verdicts == {"supported"} and not self.missing else "inconclusive"

    def __str__(self) -> str:
        if not self.findings:
            return self.verdict
        untested = any(math.isnan(finding.p) for finding in self.findings)
        lone = "patient" if self.resampled == "patients" else "slide"
        reasons = [f"one {lone if self.patients < 2 else 'seed'}"] if untested else []
        if self.missing:
            reasons.append("partly run")
        where = "" if self.is_comparable else " on this cohort"
        return self.verdict + where + (f" ({', '.join(reasons)})" if reasons else "")


def judge(analyses: Sequence[Analysis]) -> dict[Scope, list[Judgement]]:
    judged = {}
    for scope in SCOPES:
        raw = [each for claim in CLAIMS for each in _judge(claim, analyses, scope)]
        adjusted = iter(holm([finding.p for each in raw for finding in each.findings]))
        judged[scope] = [
            replace(
                each, findings=[replace(finding, p=next(adjusted)) for finding in each.findings]
            )
            for each in raw
        ]
    return judged


def verdict_tables(judged: dict[Scope, list[Judgement]]) -> list[Table]:
    both = list(zip(*judged.values(), strict=True))
    samples = {each.cohort: each.sample for each, _ in both if each.findings}
    patients = " ".join(f"{name}: {sample}." for name, sample in samples.items())
    units = " or ".join(dict.fromkeys(each.resampled for each, _ in both if each.findings))
    verdicts = Table(
        "verdicts",
        "Verdicts",
        [("", ["Cohort", *(f"Scope {scope}" for scope in SCOPES)])],
        [line(first.claim, first.cohort or "–", str(first), str(second)) for first, second in both],
        corner="Claim",
        caption=(
            "A claim is supported if all its comparisons are, and contradicted if any is, at a "
            f"level of {LEVEL} after Holm's correction within a scope. Variation over both "
            f"{units or 'cases'} and seeds is counted, so one seed settles nothing. "
            "“On this cohort” marks runs that are not comparable with the paper's."
        ),
        is_text=True,
    )
    effects = Table(
        "effects",
        "The comparisons behind the verdicts",
        [("", ["cohort"]), *((scope, ["points of mF1", "p"]) for scope in SCOPES)],
        [
            line(
                f"{a.better} vs {a.worse}",
                first.cohort,
                shown(a.effect, "+"),
                shown_p(a.p),
                shown(b.effect, "+"),
                shown_p(b.p),
            )
            for first, second in both
            for a, b in zip(first.findings, second.findings, strict=True)
        ],
        corner="Comparison",
        caption=(
            f"Each 95% interval counts {units} and, if there are several, seeds. "
            "Only p is corrected. "
            f"{patients}"
        ),
    )
    return [verdicts, effects] if effects.body else [verdicts]


def _judge(claim: Claim, analyses: Sequence[Analysis], scope: Scope) -> list[Judgement]:
    places = [
        (analysis, column)
        for analysis in analyses
        for column in analysis.outcome.scored_columns
        if (column.stands_for == "camelyon16") == claim.on_camelyon
    ]

    def cohort(place: tuple[Analysis, Column]) -> tuple[str, str]:
        return place[1].name, place[0].outcome.cohort(place[1]).digest

    groups = (list(group) for _, group in groupby(sorted(places, key=cohort), cohort))
    judged = [_judge_cohort(claim, group, scope) for group in groups]
    return [each for each in judged if each.findings] or [Judgement(claim.text, scope)]


def _judge_cohort(claim: Claim, places: list[tuple[Analysis, Column]], scope: Scope) -> Judgement:
    contrasts = list(claim.contrasts)
    if claim is HELPS:  # Any further backbone that was run counts too.
        rows = [row for analysis, column in places for row in analysis.rows(column)]
        others = dict.fromkeys(row.model for row in rows if row.backbone is not None)
        extra = [Contrast(m, m.removesuffix("+gncaf")) for m in others if m.endswith("+gncaf")]
        contrasts += [each for each in extra if each not in contrasts]
    findings, comparable, patients = [], True, 0
    for contrast in contrasts:
        found = (
            (analysis, column, pair)
            for analysis, column in places
            for pair in _rows_for(contrast, analysis, column)
        )
        if first := next(found, None):
            analysis, column, pair = first
            samples = [analysis.sample(row, column, scope) for row in pair]
            findings.append(Finding(pair[0].label, pair[1].label, *effect_over_seeds(*samples)))
            comparable &= not any(obstacles(analysis.outcome, column, row) for row in pair)
            patients = samples[0].patients
    missing = len(contrasts) - len(findings)
    outcome, column = places[0][0].outcome, places[0][1]
    cohort = outcome.cohort(column)
    return Judgement(
        *(claim.text, scope, column.title, comparable, patients, findings, missing),
        resampled=resampled([cohort], outcome.subset),
        sample=patients_remark(cohort, outcome.subset),
    )


def _rows_for(
    contrast: Contrast, analysis: Analysis, column: Column
) -> Iterator[tuple[ResultsRow, ResultsRow]]:
    if not (better := analysis.reference(contrast.better, column)):
        return
    own = better.results(column.name)[0].run.settings
    default = PAPER_SCALE
    # A row that is itself an ablation cannot stand for the paper's model.
    if any(
        own.get(name, default[name]) != default[name] for name in ("aggregation", "fusion", "hops")
    ):
        return
    for row in analysis.rows(column):
        theirs = row.results(column.name)[0].run.settings
        differences = {
            name: value for name, value in theirs.items() if own.get(name, value) != value
        }
        if row.model == contrast.worse and differences == (contrast.change or {}):
            yield better, row
