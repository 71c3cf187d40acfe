"""The files of a run: how it was trained, and its counts on held-out slides."""

from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ValidationError

from benchmark.errors import UserError, explain
from benchmark.scoring.metrics import Counts
from benchmark.scoring.names import SCOPES, Scope
from benchmark.settings import ScaleName
from benchmark.storage import key, publish_text

HeldOut = Literal["validation", "test"]
Matrix = list[list[int]]
RECORD_FILE, WEIGHTS_FILE = "run.json", "model.safetensors"
COHORT_FILE = "cohort.json"
MAX_BYTES = 128 << 20
CHECKPOINT_FILE, FAILURE_FILE = "checkpoint.safetensors", "failure.txt"
DRAWN_NOTICE = (
    "DEMO on drawn slides, where context matters by construction. It checks the mechanism, says "
    "nothing about patients, and is not comparable with the paper."
)
SMALL_NOTICE = "DEMO SCALE: small models on a short schedule. Not comparable with the paper."


class Stored(BaseModel):
    format: Literal[1] = 1

    def save(self, path: Path) -> None:
        publish_text(path, self.model_dump_json() + "\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB.")
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise UserError(
                f"{path} is damaged, or is from a later release: {explain(error)}."
            ) from None


class WeightsRecord(BaseModel):
    source: str
    sha256: str


class Checkpoint(BaseModel):
    step: int
    loss: float
    """The mean training loss since the checkpoint before."""
    mf1: float
    """On the validation slides' annotated patches."""


class SlideRecord(BaseModel):
    patient: str
    part: Literal["train", "validation", "test"]
    fingerprint: str
    labels: str | None
    """A digest of the label file."""
    grid: str
    """A digest of the patches' places."""
    patches: int
    truth: dict[Scope, list[int]]
    """The pixels of each class."""


class CohortRecord(Stored):
    """All that makes scores comparable. Saved alone, it is a leaderboard's cohort file."""

    name: str
    title: str
    stands_for: str
    drawn: bool
    classes: list[str]
    mpp: float
    patch_size: int
    split_hash: str
    slides: dict[str, SlideRecord]

    @cached_property
    def digest(self) -> str:
        return key(self.model_dump(exclude={"format", "name", "title", "stands_for"}))

    def part(self, part: str) -> dict[str, SlideRecord]:
        return {name: slide for name, slide in self.slides.items() if slide.part == part}


class PluginRecord(BaseModel):
    digest: str
    file: str | None
    """Its copy in the run's folder; None for an installed package."""


class RunRecord(Stored):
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

    settings: dict[str, Any] = {}
    encoder: str | None = None
    weights: dict[str, WeightsRecord] = {}
    plugin: PluginRecord | None = None
    revision: str | None = None
    """A digest of the model's outputs on a probe batch; None for the runs of 0.1.0."""
    weights_sha256: str | None = None
    """Of the trained weights beside it; None for the runs of 0.1.0."""
    parameters: int | None = None
    curve: list[Checkpoint] = []
    best_step: int | None = None
    still_improving: bool = False
    seconds: float | None = None
    versions: dict[str, str] = {}
    hardware: dict[str, str] = {}

    @property
    def is_external(self) -> bool:
        """Whether another program made the predictions."""
        return not self.settings


class Result(Stored):
    run: RunRecord
    part: HeldOut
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
        same = {"model", "scale", "settings", "encoder", "weights", "plugin", "revision"}
        same |= {"saw_tcga"}
        return key(self.run.model_dump(include=same), self.run.cohort.digest, self.cohort.digest)

    @property
    def notice(self) -> str | None:
        return demo_notice(self.cohort.drawn or self.run.cohort.drawn, self.run.scale)

    def pooled(self, scope: Scope) -> Counts:
        return self._pooled[scope]

    @cached_property
    def _pooled(self) -> dict[Scope, Counts]:
        slides = self.counts.values()
        return {s: np.sum([each[s] for each in slides], axis=0, dtype=np.int64) for s in SCOPES}


def examples_file(run_folder: Path, part: HeldOut) -> Path:
    return run_folder / f"examples-{part}.npz"


def result_file(run_folder: Path, part: HeldOut) -> Path:
    return run_folder / f"result-{part}.json"


def demo_notice(drawn: bool, scale: ScaleName) -> str | None:
    return DRAWN_NOTICE if drawn else SMALL_NOTICE if scale == "demo" else None
