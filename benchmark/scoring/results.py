"""The files of a run: how it was trained, and its counts on held-out slides."""

import re
from collections.abc import Collection, Iterable
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import (
    BaseModel,
    Field,
    model_validator,
)

from benchmark.recipes import briefly
from benchmark.scoring import format1
from benchmark.scoring.cohort_record import CohortRecord
from benchmark.scoring.metrics import Counts
from benchmark.scoring.names import SCOPES, Inference, Scope
from benchmark.scoring.stored import DamagedError, Stored
from benchmark.settings import ScaleName
from benchmark.storage import key
from benchmark.text import first_few

HeldOut = Literal["validation", "test"]
Matrix = list[list[int]]
RECORD_FILE, WEIGHTS_FILE = "run.json", "model.safetensors"
COHORT_FILE = "cohort.json"
CHECKPOINT_FILE, FAILURE_FILE = "checkpoint.safetensors", "failure.txt"
INFERENCE_FIELDS = {"inference", "flips", "members"}
SYNTHETIC_NOTICE = (
    "DEMO on drawn slides, where context matters by construction. It checks the mechanism, says "
    "nothing about patients, and is not comparable with the paper."
)
SMALL_NOTICE = "DEMO SCALE: small models on a short schedule. Not comparable with the paper."


class WeightsRecord(BaseModel):
    source: str
    sha256: str


class ValidationPoint(BaseModel):
    step: int
    loss: float
    """The mean training loss since the checkpoint before."""
    mf1: float
    """On the validation slides, in the scope that `checkpoint_scope` names."""


class PluginRecord(BaseModel):
    digest: str
    file: str | None
    """Its copy in the run's folder; None for an installed package."""
    others: list[PluginRecord] = Field(default_factory=list, exclude_if=lambda each: not each)
    """The run's further plugins."""


class EncoderCost(Stored):
    """A frozen encoder's size, and its work on one patch."""

    parameters: int
    flops: int | None
    seconds: float


class Choice(BaseModel):
    seed: int
    fold: int | None
    values: dict[str, Any]
    """Those of the winner."""
    scores: list[float]
    """Each candidate's validation mF1 on all tissue. The last setting varies fastest."""


class Search(BaseModel):
    """How `--tune` chose settings: for each seed and fold, on its own validation slides."""

    candidates: dict[str, list[Any]]
    choices: list[Choice]

    @classmethod
    def joined(cls, runs: Iterable[RunRecord]) -> Self | None:
        """The search of runs that differ only in their seed or fold."""
        if not (searches := [run.search for run in runs if run.search]):
            return None
        choices = [choice for each in searches for choice in each.choices]
        return cls(candidates=searches[0].candidates, choices=choices)


class _HoldsCohorts(Stored):
    """Its cohorts migrate themselves, and all else that format 2 added has a default."""

    format: int = 2

    @model_validator(mode="after")
    def _migrate(self) -> Self:
        self.format = 2
        return self


class RunRecord(_HoldsCohorts):
    """Predictions that another program made have only the fields without a default."""

    notice: str | None
    key: str
    model: str
    title: str
    seed: int
    scale: ScaleName
    cohort: CohortRecord
    saw_tcga: bool | None
    """Whether any of its weights were pretrained on TCGA slides; None if that is not known."""

    settings: dict[str, Any] = Field(default_factory=dict)
    changed: dict[str, Any] = Field(default_factory=dict)
    """The settings that are not its scale's defaults. A tuned one names its candidates."""
    search: Search | None = None
    descriptions: dict[str, str] = Field(default_factory=dict)
    """Sentences for a methods paragraph, on its "training" and any "context"."""
    encoder: str | None = None
    weights: dict[str, WeightsRecord] = Field(default_factory=dict)
    plugin: PluginRecord | None = None
    revision: str | None = None
    """A digest of the model's outputs on a probe batch; None for the runs of 0.1.0."""
    weights_sha256: str | None = None
    """The checksum of the trained weights; None for the runs of 0.1.0."""
    parameters: int | None = None
    flops: int | None = None
    """Of the forward pass on one patch, without any frozen encoder."""
    encoder_cost: EncoderCost | None = None
    curve: list[ValidationPoint] = Field(default_factory=list)
    best_step: int | None = None
    still_improving: bool = False
    seconds: float | None = None
    versions: dict[str, str] = Field(default_factory=dict)
    hardware: dict[str, str] = Field(default_factory=dict)
    inference: Inference = "grid"
    flips: bool = False
    members: list[str] = Field(default_factory=list)
    """For an ensemble, the checksums of its members' weights."""

    @model_validator(mode="after")
    def _migrate(self) -> Self:
        if self.format == 1:
            self.changed = format1.changed_settings(self.settings, self.scale)
            self.format, self.descriptions = 2, format1.descriptions(self.settings)
        return self

    @property
    def public_key(self) -> str:
        """The key, unless it was hashed from patients' names, as in format 1."""
        if not self.cohort.had_names:
            return self.key
        return key(self.model_dump(mode="json", exclude={"key", *INFERENCE_FIELDS}))

    @property
    def stated_settings(self) -> dict[str, Any]:
        """Its settings, with a tuned one's candidates in place of the winner."""
        return (
            self.settings | {n: self.changed[n] for n in self.search.candidates}
            if self.search
            else self.settings
        )

    @property
    def brief_changes(self) -> dict[str, Any]:
        return briefly(self.settings, self.changed, self.scale) | self.inference_changes

    def changes_among(self, others: Collection[RunRecord]) -> dict[str, Any]:
        """What its name must say: its recipe and inference, and what sets it apart from others."""
        return {
            name: value
            for name, value in self.brief_changes.items()
            if name in ("recipe", *self.inference_changes)
            or any(other.brief_changes.get(name) != value for other in others)
        }

    def scored_by(self, inference: Inference, flips: bool = False) -> Self:
        return self.model_copy(update={"inference": inference, "flips": flips})

    @property
    def inference_changes(self) -> dict[str, Any]:
        """How it was scored, where that is not the paper's way."""
        stated = self.model_dump(include=INFERENCE_FIELDS, exclude_defaults=True)
        return stated | ({"members": len(self.members)} if self.members else {})

    @property
    def recipe(self) -> str:
        """The named recipe that its settings are nearest to."""
        return str(self.brief_changes.get("recipe", "paper"))

    @property
    def method(self) -> str:
        """The same for runs that differ only in their seed and their slides."""
        # By the changed settings, since a later release records more, at their defaults.
        recipe = {"model", "scale", "changed", "encoder", "weights", "saw_tcga"}
        scoring = self.model_dump(include=INFERENCE_FIELDS, exclude_defaults=True)
        return key(self.model_dump(include=recipe | {"plugin", "revision"}) | scoring)

    @property
    def is_external(self) -> bool:
        """Whether another program made the predictions."""
        return not self.settings


class Result(_HoldsCohorts):
    run: RunRecord
    subset: HeldOut = Field(alias="part")
    tested_on: CohortRecord | None = None
    """Given if it is not the cohort that the run was trained on."""
    counts: dict[str, dict[Scope, Matrix]]
    """By slide."""
    objects: dict[str, Matrix]
    """By slide, as `match_objects` gives them."""

    @property
    def cohort(self) -> CohortRecord:
        return self.tested_on or self.run.cohort

    @property
    def kind(self) -> str:
        """The same for results that differ only in their seed."""
        cohorts = [(each.digest, each.content) for each in (self.run.cohort, self.cohort)]
        return key(self.run.method, cohorts)

    @property
    def notice(self) -> str | None:
        return demo_notice(self.cohort.synthetic or self.run.cohort.synthetic, self.run.scale)

    def pooled(self, scope: Scope) -> Counts:
        return self._pooled[scope]

    @cached_property
    def _pooled(self) -> dict[Scope, Counts]:
        slides = self.counts.values()
        return {s: np.sum([each[s] for each in slides], axis=0, dtype=np.int64) for s in SCOPES}


def examples_file(run_folder: Path, subset: HeldOut) -> Path:
    return run_folder / f"examples-{subset}.npz"


def result_file(run_folder: Path, subset: HeldOut) -> Path:
    return run_folder / f"result-{subset}.json"


def read_result(run_folder: Path, subset: HeldOut) -> Result:
    """The folder's result, checked against the folder's name and the labelled pixels."""
    result = Result.load(file := result_file(run_folder, subset))
    named = re.fullmatch(r"seed\d+-([0-9a-f]{20})", run_folder.name)
    if result.subset != subset:
        raise DamagedError(f"{file} holds the {result.subset} slides' result.")
    if named and not result.tested_on and named[1] != result.run.key:
        raise DamagedError(f"{file} is the result of another run, {result.run.key}.")
    slides = result.cohort.subset(subset)
    totals = {
        name: {scope: [sum(row) for row in matrix] for scope, matrix in counts.items()}
        for name, counts in result.counts.items()
    }
    wrong = {name for name, slide in slides.items() if totals.get(name) != slide.truth}
    if wrong := wrong | (totals.keys() - slides.keys()):
        raise DamagedError(
            f"{file} has counts that do not add up to the labelled pixels of "
            f"{first_few(sorted(wrong))}."
        )
    return result


def has_result(run_folder: Path, subset: HeldOut) -> bool:
    """Whether `read_result` finds one. A file is read again only once it has changed."""
    try:
        status = result_file(run_folder, subset).stat()
    except FileNotFoundError:
        return False
    return _is_valid(run_folder, subset, status.st_ino, status.st_size, status.st_ctime_ns)


@lru_cache(4096)
def _is_valid(run_folder: Path, subset: HeldOut, *_version: int) -> bool:
    try:
        read_result(run_folder, subset)
    except DamagedError:
        return False
    return True


def demo_notice(synthetic: bool, scale: ScaleName) -> str | None:
    return SYNTHETIC_NOTICE if synthetic else SMALL_NOTICE if scale == "demo" else None
