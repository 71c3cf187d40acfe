"""An entry: one model's counts on one cohort, with their provenance, and the checks on them."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from benchmark.errors import UserError
from benchmark.recipes import briefly
from benchmark.scoring import format1
from benchmark.scoring.cohort_record import CohortRecord
from benchmark.scoring.metrics import Counts, mean_scores
from benchmark.scoring.names import METRICS, SCOPES, Inference, Metric, Scope
from benchmark.scoring.results import (
    INFERENCE_FIELDS,
    EncoderCost,
    Result,
    RunRecord,
    Search,
    WeightsRecord,
    demo_notice,
)
from benchmark.scoring.stored import Stored
from benchmark.settings import ScaleName
from benchmark.text import first_few

DECIMALS = 4
Matrix = list[list[Annotated[int, Field(ge=0, lt=2**48, strict=True)]]]


class Seed(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    seed: int
    key: str
    hours: float | None
    """Of all its folds together, in a cross-validation."""
    hardware: dict[str, str]
    versions: dict[str, str]
    counts: dict[str, dict[Scope, Matrix]]
    """By slide."""


class TrainingCohort(BaseModel):
    """The cohort that an entry was trained on, if `evaluate` scored it."""

    model_config = ConfigDict(extra="forbid")

    name: str
    split_hash: str
    folds: int | None
    fold: int | None
    patches: int


class Entry(Stored):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    format: int = 2
    name: str = Field(min_length=1, max_length=120)
    link: str | None = Field(None, pattern=r"^https?://[^\s<>\"]+$")
    citation: str | None = Field(None, min_length=1, max_length=1000)
    """The work to cite for its method."""
    notice: str | None
    scale: ScaleName
    cohort: str
    """The digest of its board's cohort file."""
    content: str | None = None
    """The digest of all the slides' bytes; None for a result of format 1."""
    split_hash: str
    damage: dict[str, Annotated[float, Field(gt=0, le=1)]] = Field(default_factory=dict)
    """The share that each damaged slide has lost, which a cohort file of format 1 lacks."""
    trained_on: str | None
    """Given for external validation."""
    trained_on_synthetic: bool = Field(alias="trained_on_drawn")
    training_cohort: TrainingCohort | None = None
    model: str
    plugins: list[str | None] | None = None
    """Each plugin's file name, or None for an installed package. 0.2.0 did not record them."""
    revision: str | None = None
    settings: dict[str, Any]
    """Empty for the predictions of another program."""
    changed: dict[str, Any] = Field(default_factory=dict)
    """The settings that are not its scale's defaults."""
    search: Search | None = None
    """Given if settings were chosen by `--tune`."""
    inference: Inference = "grid"
    flips: bool = False
    members: list[str] = Field(default_factory=list)
    """For an ensemble, the checksums of its members' weights."""
    encoder: str | None
    saw_tcga: bool | None
    weights: dict[str, WeightsRecord]
    parameters: int | None
    """Without those of a frozen encoder whose features it reads."""
    encoder_cost: EncoderCost | None = None
    scores: dict[Scope, dict[Metric, float]]
    seeds: list[Seed] = Field(min_length=1, max_length=100)

    @model_validator(mode="after")
    def _migrate(self) -> Self:
        if self.format == 1:
            self.changed = format1.changed_settings(self.settings, self.scale)
        return self

    @property
    def brief_changes(self) -> dict[str, Any]:
        return briefly(self.settings, self.changed, self.scale)

    @property
    def is_mixed(self) -> bool:
        """Whether it is an ensemble of several models. Its settings are then only one member's."""
        return bool(self.members) and self.model == "ensemble"

    def shares_runs(self, other: Entry) -> bool:
        """Whether both hold a run of one key, scored in one way. Its counts may differ."""
        one, two = ({(s.key, e.inference, e.flips) for s in e.seeds} for e in (self, other))
        return bool(self.settings and one & two)

    @property
    def seeds_share_initial_weights(self) -> bool:
        """In 0.1.0, which recorded no revision, every seed began with the same weights."""
        return len(self.seeds) > 1 and bool(self.settings) and not self.revision


def make_entry(
    results: Sequence[Result], name: str, link: str | None, citation: str | None = None
) -> Entry:
    """Make an entry from the seeds of one model, recipe and cohort."""
    first, run = results[0], results[0].run
    seeds = [
        Seed(
            **each.run.model_dump(include={"seed", "hardware", "versions"}),
            key=each.run.public_key,
            hours=each.run.seconds and round(each.run.seconds / 3600, DECIMALS),
            counts=each.counts,
        )
        for each in sorted(results, key=lambda result: result.run.seed)
    ]
    if len({each.seed for each in seeds}) < len(seeds):
        raise UserError(f"Two results of {run.title} have one seed. Give each its own, or add one.")
    fold = f", fold {run.cohort.fold} of {run.cohort.folds}" if run.cohort.fold else ""
    training_cohort = TrainingCohort(
        **run.cohort.model_dump(include={"name", "split_hash", "folds", "fold"}),
        patches=sum(slide.patches for slide in run.cohort.slides.values()),
    )
    return Entry(
        **run.model_dump(
            include={"scale", "model", "encoder", "saw_tcga", "weights", "parameters"}
            | {"encoder_cost", *INFERENCE_FIELDS}
        ),
        name=name,
        link=link,
        citation=citation,
        plugins=_plugin_files(run),
        revision=run.revision,
        settings=run.stated_settings,
        changed=run.changed,
        search=Search.joined(each.run for each in sorted(results, key=lambda r: r.run.seed)),
        content=first.cohort.content,
        damage=first.cohort.damage,
        notice=first.notice,
        cohort=first.cohort.digest,
        split_hash=first.cohort.split_hash,
        trained_on=run.cohort.title + fold if first.tested_on else None,
        trained_on_synthetic=run.cohort.synthetic,
        training_cohort=training_cohort if first.tested_on else None,
        scores=recomputed(seeds),
        seeds=seeds,
    )


def _plugin_files(run: RunRecord) -> list[str | None]:
    plugins = [run.plugin, *run.plugin.others] if run.plugin else []
    return [each.file and PurePosixPath(each.file).name for each in plugins]


def recomputed(
    seeds: Sequence[Seed], rule: Callable[[Counts], dict[Metric, float]] = mean_scores
) -> dict[Scope, dict[Metric, float]]:
    scores: dict[Scope, dict[Metric, float]] = {}
    for scope in SCOPES:
        pooled = [
            np.sum([slide[scope] for slide in each.counts.values()], axis=0) for each in seeds
        ]
        by_seed = [rule(counts) for counts in pooled]
        scores[scope] = {
            m: round(float(np.mean([each[m] for each in by_seed])), DECIMALS) for m in METRICS
        }
    return scores


def migrated(entry: Entry, cohort: CohortRecord) -> Entry:
    """A valid entry as it would be written today."""
    hashes = {"cohort": cohort.digest, "split_hash": cohort.split_hash}
    return entry.model_copy(update={"format": 2, "scores": recomputed(entry.seeds), **hashes})


def faults(entry: Entry, cohort: CohortRecord, old: format1.Hashes | None) -> Iterator[str]:
    """Every way in which the entry disagrees with itself or with the cohort file.

    `old` holds the cohort file's hashes as format 1 made them, for the entries of that format.
    """
    split, digest = old if old and entry.format == 1 else (cohort.split_hash, cohort.digest)
    if entry.format == 1 and not old:
        yield "It has format 1, and the board format 2. Make it again with `leaderboard add`."
        return
    if entry.split_hash != split:
        yield f"It has a foreign split: {entry.split_hash}, not the board's {split}."
        return
    if entry.cohort != digest:
        yield "It was scored on other slides, labels or patches than the board's cohort file has."
        return
    if bool(entry.notice) != bool(
        demo_notice(cohort.synthetic or entry.trained_on_synthetic, entry.scale)
    ):
        yield "Its demo notice does not agree with its scale and cohort."
    if len({each.seed for each in entry.seeds}) < len(entry.seeds):
        yield "It lists a seed twice."
    if len({each.key for each in entry.seeds}) < len(entry.seeds):
        yield "It lists one run as two seeds."
    miscounted = [
        f"Seed {each.seed}: {fault}"
        for each in entry.seeds
        for fault in _count_faults(each, cohort)
    ]
    yield from miscounted
    if not miscounted:
        rule = format1.mean_scores if entry.format == 1 else mean_scores
        for scope, scores in recomputed(entry.seeds, rule).items():
            for metric, score in scores.items():
                stated = entry.scores.get(scope, {}).get(metric)
                if stated is None or not abs(stated - score) <= 2 * 10**-DECIMALS:
                    yield f"Its {scope} {metric} is given as {stated}, and its counts give {score}."


def _count_faults(seed: Seed, cohort: CohortRecord) -> Iterator[str]:
    slides, classes = cohort.subset("test"), len(cohort.classes)
    if missing := sorted(slides.keys() - seed.counts.keys()):
        yield f"test slides are missing: {first_few(missing)}."
    if unexpected := sorted(seed.counts.keys() - slides.keys()):
        yield f"it counts slides that are not test slides: {first_few(unexpected)}."
    for name in sorted(slides.keys() & seed.counts.keys()):
        counts = seed.counts[name]
        if any(
            [len(row) for row in counts.get(scope, [])] != [classes] * classes for scope in SCOPES
        ):
            yield f"{name} needs a matrix of {classes} × {classes} for each scope."
            continue
        annotated, tissue = (np.array(counts[scope]) for scope in SCOPES)
        if {scope: [sum(row) for row in counts[scope]] for scope in SCOPES} != slides[name].truth:
            yield f"the counts of {name} do not add up to its labelled pixels."
        elif (annotated[1:] != tissue[1:]).any() or (annotated > tissue).any():
            yield f"the two scopes of {name} cannot come from one prediction."
