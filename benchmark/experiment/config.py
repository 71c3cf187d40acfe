"""What one run is, and where it is kept."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmark.datasets.cohort import Cohort
from benchmark.inference import blending, screen_training
from benchmark.recipes import briefly
from benchmark.scoring.names import Inference
from benchmark.scoring.results import RECORD_FILE, WEIGHTS_FILE, HeldOut, RunRecord, has_result
from benchmark.scoring.stored import DamagedError
from benchmark.settings import ScaleName
from benchmark.storage import key
from benchmark.text import format_settings
from benchmark.training.model_config import ModelConfig
from benchmark.training.recipe import Recipe
from benchmark.training.settings import EncoderOptions, Settings
from benchmark.workspace import Workspace

VERSION = 2
"""Raise it with any change to training that changes results. Models have their revisions."""


@dataclass(frozen=True)
class RunConfig:
    """Everything that determines a run's result, and so its key."""

    cohort: Cohort
    """The cohort, with its split or fold."""
    model: ModelConfig
    """The backbone and its context method, with their options, code and weights."""
    recipe: Recipe
    seed: int
    scale: ScaleName
    inference: Inference = field(default="grid", kw_only=True)
    """How it is scored. Runs that differ only in this share their training."""

    def __str__(self) -> str:
        name = f"{self.model.spec.name} on {self.cohort.card.name}, seed {self.seed}"
        name += f", fold {self.cohort.fold}" if self.cohort.fold else ""
        changes = briefly(self.settings.values(), self.changed, self.scale)
        if self.inference != "grid":
            changes["inference"] = self.inference
        return f"{name} ({format_settings(changes)})" if changes else name

    @property
    def changed(self) -> dict[str, Any]:
        return self.settings.changed(self.scale)

    @property
    def settings(self) -> Settings:
        return Settings(self.model.network, self.recipe, self.model.encoding, self.model.context)

    @cached_property
    def key(self) -> str:
        if self.inference == "grid":
            return self.training_key
        return key(self.training_key, self.inference, blending.VERSION, screen_training.VERSION)

    @cached_property
    def training_key(self) -> str:
        model, architecture = self.model, self.model.spec.architecture
        changed = self.settings.changed("paper")
        # An encoder counts by its weights and outputs, however it was named.
        settings = {name: changed[name] for name in changed.keys() - EncoderOptions.model_fields}
        return key(
            *(VERSION, self.cohort.key, self.seed, self.scale, settings),
            *(model.spec.name, model.identity.revision, architecture.version),
            model.plugins_digest,
            model.pretrained_weights and model.pretrained_weights.record.sha256,
            model.encoder and model.encoder.key,
        )


@dataclass(frozen=True)
class Run:
    """A configuration's folder in a work directory."""

    config: RunConfig
    workspace: Workspace

    def __str__(self) -> str:
        return str(self.config)

    @property
    def folder(self) -> Path:
        config = self.config
        name = config.cohort.card.name
        return self.workspace.run(name, config.model.spec.name, config.seed, config.key)

    @property
    def training(self) -> Run:
        """The run whose folder is trained in: itself, unless it is scored off the grid."""
        if self.config.inference == "grid":
            return self
        return Run(replace(self.config, inference="grid"), self.workspace)

    @property
    def has_key(self) -> bool:
        """Whether its key, and so its folder, can be known without a download."""
        return all(file.is_cached for file in self.config.model.weights)

    @property
    def is_trained(self) -> bool:
        with suppress(FileNotFoundError, DamagedError):
            if self.has_key and ((folder := self.training.folder) / WEIGHTS_FILE).exists():
                return RunRecord.load(folder / RECORD_FILE).key == self.config.training_key
        return False

    def is_finished(self, subset: HeldOut) -> bool:
        return self.has_key and has_result(self.folder, subset)
