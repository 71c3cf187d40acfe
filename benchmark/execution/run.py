"""One run: a model, a cohort, a seed and a recipe, from its first step to its result file."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from filelock import Timeout

from baselines.segmenter import Segmenter
from baselines.user_code import LIBRARY_DIGEST
from benchmark.datasets.cohort import Cohort
from benchmark.errors import UserError
from benchmark.inference.model import Predictor, ProgressCallback
from benchmark.inference.trained import (
    keep_encoder,
    keep_plugin,
    load_trained_weights,
    save_trained_weights,
)
from benchmark.scoring.cohorts import describe_cohort, save_seen_patients
from benchmark.scoring.results import (
    CHECKPOINT_FILE,
    RECORD_FILE,
    WEIGHTS_FILE,
    DamagedError,
    HeldOut,
    PluginRecord,
    RunRecord,
    demo_notice,
    has_result,
)
from benchmark.scoring.tally import save_result
from benchmark.settings import ScaleName, changed_settings, departures
from benchmark.storage import key, lock, sha256
from benchmark.training.batches import PatchSet
from benchmark.training.checkpoints import History
from benchmark.training.device import Device, versions
from benchmark.training.features import stored_precision
from benchmark.training.loop import train
from benchmark.training.model_config import ModelConfig
from benchmark.training.probe import agree, initial_outputs
from benchmark.training.seeds import INITIAL_WEIGHTS, stream
from benchmark.workspace import Workspace

VERSION = 2
"""Raise it with any change to the loop that changes results. Models have their revisions."""
TRAINING_SHARE = 0.95


@dataclass
class Run:
    cohort: Cohort
    blueprint: ModelConfig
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
        assert plan.identity
        return key(
            *(VERSION, self.cohort.key, plan.model_name, plan.identity.revision),
            *(architecture.plugin and architecture.plugin.digest, architecture.version),
            *(self.seed, self.scale, plan.recipe),
            *(plan.start and plan.start.record.sha256, plan.encoder and plan.encoder.key),
        )

    @property
    def folder(self) -> Path:
        name = self.cohort.card.name
        return self.workspace.run(name, self.blueprint.model_name, self.seed, self.key)

    @property
    def has_its_weights(self) -> bool:
        """Its key, and so its folder, can be known without a download."""
        return all(file.is_cached for file in self.blueprint.weights)

    @property
    def is_trained(self) -> bool:
        with suppress(FileNotFoundError, DamagedError):
            if self.has_its_weights and (self.folder / WEIGHTS_FILE).exists():
                return RunRecord.load(self.folder / RECORD_FILE).key == self.key
        return False

    def is_finished(self, subset: HeldOut) -> bool:
        return self.has_its_weights and has_result(self.folder, subset)

    def execute(
        self, subset: HeldOut, wait: bool, device: Device, report: ProgressCallback
    ) -> bool:
        """Do whatever is left. If another command is doing it, `wait` for that or return False."""
        try:
            with lock(self.folder, wait), self.blueprint.model.architecture.running():
                if not self.is_finished(subset):
                    self._finish(subset, device.set_up(self.blueprint.settings), report)
        except Timeout:
            return False
        return True

    def _finish(self, subset: HeldOut, device: Device, report: ProgressCallback) -> None:
        self.folder.mkdir(exist_ok=True)
        for draft in self.folder.glob(".tmp*"):  # safetensors leaves these when it is killed.
            draft.unlink()
        self._check_code(device)
        device.seed(stream(self.seed, INITIAL_WEIGHTS))
        model = device.place(self.blueprint.build())
        if self.is_trained:
            load_trained_weights(self.folder, model)
        else:
            self._train(model, device, lambda done: report(TRAINING_SHARE * done))
        (self.folder / CHECKPOINT_FILE).unlink(missing_ok=True)

        slides = self.cohort.subset(subset)
        predictions = Predictor(model, device).slides(
            PatchSet(slides, "tissue", self.blueprint.inputs()),
            lambda done: report(1 - (1 - TRAINING_SHARE) * (1 - done)),
        )
        record = RunRecord.load(self.folder / RECORD_FILE)
        save_result(self.folder, record, subset, slides, predictions)

    def _check_code(self, device: Device) -> None:
        """Stop if the model is no longer the one that the key was made from."""
        identity = self.blueprint.identity
        assert identity
        if identity.library != LIBRARY_DIGEST:
            raise UserError(
                "The code of baselines or gncaf has changed since the run was planned. Run the "
                "command again, or restart Python."
            )
        if identity.initial_weights:
            device.seed(0)
            model = self.blueprint.for_probing().build(pretrained=False)
            if not agree(initial_outputs(model), identity.initial_weights):
                raise UserError(
                    f"{self.blueprint.model_name} starts from other weights than when the run was "
                    "planned. If a file that it loads has changed, run the command again."
                )

    def _train(self, model: Segmenter, device: Device, report: ProgressCallback) -> None:
        inputs, settings = self.blueprint.inputs(), self.blueprint.settings
        training = PatchSet(self.cohort.subset("train"), "pool", inputs)
        validation = PatchSet(self.cohort.subset("validation"), "annotated", inputs)
        checkpoint = self.folder / CHECKPOINT_FILE
        plugin = keep_plugin(self.blueprint, self.folder)
        keep_encoder(self.blueprint, self.folder, self.workspace)
        history = train(
            model, training, validation, settings, self.seed, device, checkpoint, report
        )
        save_trained_weights(self.folder, model, self.blueprint)
        save_seen_patients(self.cohort, self.folder, self.workspace.cache)
        self._record(model, history, plugin, device).save(self.folder / RECORD_FILE)

    def _record(
        self, model: Segmenter, history: History, plugin: PluginRecord | None, device: Device
    ) -> RunRecord:
        plan, encoder = self.blueprint, self.blueprint.encoder
        hardware = device.describe() | {"step": history.execution_mode}
        if plan.frozen_encoder and plan.frozen_encoder.encoder:
            hardware["feature_precision"] = stored_precision(
                self.cohort.slides, plan.frozen_encoder
            )
        return RunRecord(
            notice=demo_notice(self.cohort.synthetic, self.scale),
            key=self.key,
            model=plan.model_name,
            title=plan.model.title,
            seed=self.seed,
            scale=self.scale,
            cohort=describe_cohort(self.cohort),
            saw_tcga=plan.saw_tcga,
            settings=plan.recipe,
            changed=changed_settings(plan.recipe, self.scale),
            encoder=encoder.label if encoder else None,
            weights={file.label: file.record for file in plan.weights},
            plugin=plugin,
            revision=plan.identity and plan.identity.revision,
            weights_sha256=sha256(self.folder / WEIGHTS_FILE),
            parameters=sum(parameter.numel() for parameter in model.parameters()),
            curve=history.curve,
            best_step=history.best.step,
            still_improving=history.still_improving,
            seconds=history.seconds,
            versions=versions(),
            hardware=hardware,
        )
