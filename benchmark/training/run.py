"""One run: a model, a cohort, a seed and a recipe, from its first step to its result file."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from filelock import Timeout
from safetensors.torch import load_file

from baselines.plugins import source_digest
from baselines.segmenter import Segmenter
from benchmark.datasets.cohort import Cohort
from benchmark.scoring.cohorts import describe_cohort
from benchmark.scoring.results import (
    CHECKPOINT_FILE,
    RECORD_FILE,
    WEIGHTS_FILE,
    HeldOut,
    RunRecord,
    demo_notice,
    result_file,
)
from benchmark.scoring.tally import save_result
from benchmark.settings import ScaleName, departures
from benchmark.storage import key, lock
from benchmark.training.batches import PatchSet
from benchmark.training.blueprint import Blueprint
from benchmark.training.checkpoints import History, save_tensors, snapshot
from benchmark.training.device import Device, versions
from benchmark.training.inference import Predictor, Report
from benchmark.training.loop import train
from benchmark.training.trained import keep_encoder, keep_plugin
from benchmark.workspace import Workspace

VERSION = 1
"""Raise it with any change to the loop or to a built-in model that changes results."""
TRAINING_SHARE = 0.95


@dataclass
class Run:
    cohort: Cohort
    blueprint: Blueprint
    seed: int
    scale: ScaleName
    workspace: Workspace

    def __str__(self) -> str:
        changes = departures(self.blueprint.recipe, self.scale)
        name = f"{self.blueprint.model_name} on {self.cohort.card.name}, seed {self.seed}"
        return f"{name} ({changes})" if changes else name

    @cached_property
    def key(self) -> str:
        plan, architecture = self.blueprint, self.blueprint.model.architecture
        return key(
            *(VERSION, self.cohort.key, plan.model_name, source_digest(architecture)),
            *(architecture.version, self.seed, self.scale, plan.recipe),
            *(plan.start and plan.start.record.sha256, plan.encoder and plan.encoder.key),
        )

    @property
    def folder(self) -> Path:
        name = self.cohort.card.name
        return self.workspace.run(name, self.blueprint.model_name, self.seed, self.key)

    @property
    def has_its_weights(self) -> bool:
        """Its key, and so its folder, can be known without a download."""
        return all(file.is_at_hand for file in self.blueprint.weights)

    @property
    def is_trained(self) -> bool:
        files = RECORD_FILE, WEIGHTS_FILE
        return self.has_its_weights and all((self.folder / name).exists() for name in files)

    def is_finished(self, part: HeldOut) -> bool:
        return self.has_its_weights and result_file(self.folder, part).exists()

    def execute(self, part: HeldOut, wait: bool, device: Device, report: Report) -> bool:
        """Do whatever is left. If another command is doing it, `wait` for that or return False."""
        try:
            with lock(self.folder, wait):
                if not self.is_finished(part):
                    self._finish(part, device.set_up(self.blueprint.settings), report)
        except Timeout:
            return False
        return True

    def _finish(self, part: HeldOut, device: Device, report: Report) -> None:
        self.folder.mkdir(exist_ok=True)
        for draft in self.folder.glob(".*"):
            draft.unlink()
        device.seed(self.seed << 32)
        model = device.place(self.blueprint.build())
        if self.is_trained:
            model.load_state_dict(load_file(self.folder / WEIGHTS_FILE))
        else:
            self._train(model, device, lambda done: report(TRAINING_SHARE * done))
        (self.folder / CHECKPOINT_FILE).unlink(missing_ok=True)

        slides = self.cohort.part(part)
        predictions = Predictor(model, device).slides(
            PatchSet(slides, "tissue", self.blueprint.inputs()),
            lambda done: report(1 - (1 - TRAINING_SHARE) * (1 - done)),
        )
        record = RunRecord.load(self.folder / RECORD_FILE)
        save_result(self.folder, record, part, slides, predictions)

    def _train(self, model: Segmenter, device: Device, report: Report) -> None:
        inputs, settings = self.blueprint.inputs(), self.blueprint.settings
        training = PatchSet(self.cohort.part("train"), "pool", inputs)
        validation = PatchSet(self.cohort.part("validation"), "annotated", inputs)
        checkpoint = self.folder / CHECKPOINT_FILE
        history = train(
            model, training, validation, settings, self.seed, device, checkpoint, report
        )
        save_tensors(self.folder / WEIGHTS_FILE, snapshot(model), {"format": "1"})
        keep_encoder(self.blueprint, self.folder, self.workspace)
        self._record(model, history, device).save(self.folder / RECORD_FILE)

    def _record(self, model: Segmenter, history: History, device: Device) -> RunRecord:
        plan, encoder = self.blueprint, self.blueprint.encoder
        sources = {
            plan.model.architecture.pretrained_on_tcga,
            encoder.saw_tcga if encoder else False,
        }
        return RunRecord(
            notice=demo_notice(self.cohort.drawn, self.scale),
            key=self.key,
            model=plan.model_name,
            title=plan.model.title,
            seed=self.seed,
            scale=self.scale,
            cohort=describe_cohort(self.cohort),
            saw_tcga=True in sources or (None if None in sources else False),
            settings=plan.recipe,
            encoder=encoder.name if encoder else None,
            weights={file.name: file.record for file in plan.weights},
            plugin=keep_plugin(plan, self.folder),
            parameters=sum(parameter.numel() for parameter in model.parameters()),
            curve=history.curve,
            best_step=history.best.step,
            still_improving=history.still_improving,
            seconds=history.seconds,
            versions=versions(),
            hardware=device.describe() | {"step": history.manner},
        )
