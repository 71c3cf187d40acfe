"""The files of a run: how it was trained, and its counts on held-out slides."""

from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ValidationError

from benchmark.errors import UserError, explain
from benchmark.scoring.metrics import Counts, Scope
from benchmark.settings import ScaleName
from benchmark.storage import publish_text

HeldOut = Literal["validation", "test"]
RECORD_FILE, WEIGHTS_FILE = "run.json", "model.safetensors"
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


class CohortRecord(BaseModel):
    name: str
    title: str
    drawn: bool
    classes: list[str]
    mpp: float
    patch_size: int
    key: str
    split_hash: str
    split: dict[str, tuple[str, str]]
    """Each slide's patient and part."""


class RunRecord(Stored):
    notice: str | None
    key: str
    model: str
    seed: int
    scale: ScaleName
    settings: dict[str, Any]
    encoder: str | None
    encoder_saw_tcga: bool | None
    """Whether it was pretrained on TCGA slides; None if that is not known."""
    weights: dict[str, WeightsRecord]
    cohort: CohortRecord
    parameters: int
    curve: list[Checkpoint]
    best_step: int
    still_improving: bool
    seconds: float
    versions: dict[str, str]
    hardware: dict[str, str]


class Result(Stored):
    run: RunRecord
    part: HeldOut
    counts: dict[str, dict[Scope, list[list[int]]]]
    """By slide."""

    def pooled(self, scope: Scope) -> Counts:
        return np.sum([slide[scope] for slide in self.counts.values()], axis=0, dtype=np.int64)


def result_file(run_folder: Path, part: HeldOut) -> Path:
    return run_folder / f"result-{part}.json"


def demo_notice(drawn: bool, scale: ScaleName) -> str | None:
    return DRAWN_NOTICE if drawn else SMALL_NOTICE if scale == "demo" else None
