"""One run: a model, a cohort, a seed and a recipe, from its first step to its result file."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from filelock import FileLock
from safetensors.torch import load_file

from baselines.plugins import load_plugins, source_digest
from baselines.registry import Model, find_model
from baselines.scale import Scale
from baselines.segmenter import ContextOptions, Segmenter
from benchmark.datasets.cohort import Cohort
from benchmark.datasets.store import View
from benchmark.scoring.results import (
    RECORD_FILE,
    WEIGHTS_FILE,
    CohortRecord,
    HeldOut,
    Result,
    RunRecord,
    demo_notice,
    result_file,
)
from benchmark.settings import ENCODER_SETTINGS, GNCAF_SETTINGS, ScaleName, Settings, departures
from benchmark.storage import key
from benchmark.training.batches import Inputs, PatchSet
from benchmark.training.checkpoints import History, save_tensors, snapshot
from benchmark.training.device import Device, versions
from benchmark.training.inference import Report, count
from benchmark.training.loop import train
from benchmark.training.neighbourhoods import Context, Features
from benchmark.training.sources import FeatureSource, WeightsFile
from benchmark.workspace import Workspace
from gncaf import GraphOptions

VERSION = 1
"""Raise it with any change to the loop or to a built-in model that changes results."""
CHECKPOINT_FILE = "checkpoint.safetensors"
TRAINING_SHARE = 0.95


@dataclass
class Run:
    cohort: Cohort
    model_name: str
    seed: int
    scale: ScaleName
    settings: Settings
    start: WeightsFile | None
    encoder: FeatureSource | None
    plugins: tuple[Path, ...]
    workspace: Workspace

    def __str__(self) -> str:
        changes = departures(self.recipe, self.scale)
        name = f"{self.model_name} on {self.cohort.card.name}, seed {self.seed}"
        return f"{name} ({changes})" if changes else name

    @property
    def model(self) -> Model:
        load_plugins(self.plugins)
        return find_model(self.model_name)

    @property
    def recipe(self) -> dict[str, object]:
        """The settings that this model reads."""
        unread = set() if self.encoder else ENCODER_SETTINGS
        return self.settings.model_dump(
            exclude=unread if self.model.variant else unread | GNCAF_SETTINGS
        )

    @property
    def weights(self) -> list[WeightsFile]:
        return [file for file in (self.start, self.encoder and self.encoder.weights) if file]

    @property
    def has_its_weights(self) -> bool:
        return all(file.is_at_hand for file in self.weights)

    @cached_property
    def key(self) -> str:
        return key(
            *(VERSION, self.cohort.key, self.model_name, source_digest(self.model.architecture)),
            *(self.model.architecture.version, self.seed, self.scale, self.recipe),
            *(self.start and self.start.record.sha256, self.encoder and self.encoder.key),
        )

    @property
    def folder(self) -> Path:
        return self.workspace.run(self.cohort.card.name, self.model_name, self.seed, self.key)

    @property
    def views(self) -> dict[str, View]:
        return views_of(self.model, self.settings)

    @property
    def is_trained(self) -> bool:
        return (self.folder / RECORD_FILE).exists() and (self.folder / WEIGHTS_FILE).exists()

    def is_finished(self, part: HeldOut) -> bool:
        return result_file(self.folder, part).exists()

    def build(self) -> Segmenter:
        settings, source = self.settings, self.encoder
        context = ContextOptions(
            source.width if source else 0,
            graph_options(settings),
            settings.fusion,
            settings.fine_tune_encoder,
        )
        runs_encoder = self.model.architecture.accepts("encoder") or settings.fine_tune_encoder
        return Segmenter(
            self.model,
            len(self.cohort.card.classes),
            Scale(settings.size, settings.thinning),
            context,
            self.start.path if self.start else None,
            source.build() if source and runs_encoder else None,
        )

    def inputs(self) -> Inputs:
        variant, source = self.model.variant, self.encoder
        if not (variant and source):
            return Inputs(self.views)
        nodes = (
            View(source.size)
            if self.settings.fine_tune_encoder
            else Features(source.key, source.width)
        )
        return Inputs(self.views, Context(variant, graph_options(self.settings).reach, nodes))

    def execute(self, part: HeldOut, device: Device, report: Report) -> None:
        """Do whatever is left. A second command waits here, and then finds it done."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder.with_name(f".{self.folder.name}.lock")):
            if self.is_finished(part):
                return
            for draft in self.folder.glob(".*"):
                draft.unlink()
            device.set_up(self.settings.deterministic)
            device.seed(self.seed << 32)
            model = self.build().to(device.name, memory_format=torch.channels_last)  # type: ignore[call-overload]
            inputs = self.inputs()
            if self.is_trained:
                model.load_state_dict(load_file(self.folder / WEIGHTS_FILE))
            else:
                self._train(model, inputs, device, lambda done: report(TRAINING_SHARE * done))
            (self.folder / CHECKPOINT_FILE).unlink(missing_ok=True)

            held_out = PatchSet(self.cohort.part(part), "tissue", inputs)
            counts = count(
                model, held_out, device, lambda done: report(1 - (1 - TRAINING_SHARE) * (1 - done))
            )
            plain = {
                slide: {scope: each[scope].tolist() for scope in each}
                for slide, each in counts.items()
            }
            record = RunRecord.load(self.folder / RECORD_FILE)
            Result(run=record, part=part, counts=plain).save(result_file(self.folder, part))

    def _train(self, model: Segmenter, inputs: Inputs, device: Device, report: Report) -> None:
        training = PatchSet(self.cohort.part("train"), "pool", inputs)
        validation = PatchSet(self.cohort.part("validation"), "annotated", inputs)
        checkpoint = self.folder / CHECKPOINT_FILE
        history = train(
            model, training, validation, self.settings, self.seed, device, checkpoint, report
        )
        save_tensors(self.folder / WEIGHTS_FILE, snapshot(model), {"format": "1"})
        self._record(model, history, device).save(self.folder / RECORD_FILE)

    def _record(self, model: Segmenter, history: History, device: Device) -> RunRecord:
        return RunRecord(
            notice=demo_notice(self.cohort.drawn, self.scale),
            key=self.key,
            model=self.model_name,
            seed=self.seed,
            scale=self.scale,
            settings=self.recipe,
            encoder=self.encoder.name if self.encoder else None,
            encoder_saw_tcga=self.encoder.saw_tcga if self.encoder else None,
            weights={file.name: file.record for file in self.weights},
            cohort=describe_cohort(self.cohort),
            parameters=sum(parameter.numel() for parameter in model.parameters()),
            curve=history.curve,
            best_step=history.best.step,
            still_improving=history.still_improving,
            seconds=history.seconds,
            versions=versions(),
            hardware=device.describe(),
        )


def graph_options(settings: Settings) -> GraphOptions:
    return GraphOptions(
        settings.aggregation, settings.hops, settings.graph_width, settings.graph_dropout
    )


def views_of(model: Model, settings: Settings) -> dict[str, View]:
    zoom = model.architecture.wide_view
    return {"image": View(settings.size)} | ({"wide": View(settings.size, zoom)} if zoom else {})


def describe_cohort(cohort: Cohort) -> CohortRecord:
    return CohortRecord(
        **cohort.card.model_dump(include={"name", "title", "classes", "mpp", "patch_size"}),
        drawn=cohort.drawn,
        key=cohort.key,
        split_hash=cohort.split.hash,
        split=dict(sorted(cohort.split.slides.items())),
    )
