"""A finished run's folder, which holds all that it takes to use the model on another machine."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from baselines.plugins import load_plugins, source_digest, source_files
from baselines.registry import RegistryError, find_model
from benchmark.console import say
from benchmark.datasets.survey import SurveyedSlide
from benchmark.errors import UserError
from benchmark.scoring.results import RECORD_FILE, WEIGHTS_FILE, PluginRecord, RunRecord
from benchmark.scoring.tally import Predictions
from benchmark.settings import SCALES
from benchmark.storage import lock, publishing
from benchmark.training.batches import PatchSet
from benchmark.training.blueprint import Blueprint
from benchmark.training.device import Device
from benchmark.training.features import SlideEncoder
from benchmark.training.inference import Predictor, Report
from benchmark.training.sources import IMPORTED, FeatureSource, Sources
from benchmark.workspace import Workspace
from gncaf.encoders.catalogue import CONFIG_FILES
from gncaf.weights import HubWeights, load_weights

ENCODER_FOLDER, PLUGIN_FOLDER = "encoder", "plugin"


def keep_encoder(blueprint: Blueprint, folder: Path, workspace: Workspace) -> None:
    """Hard links let all the runs of a work directory share one copy of a frozen encoder."""
    if not (blueprint.encoder and (weights := blueprint.encoder.weights)):
        return
    (kept := folder / ENCODER_FOLDER).mkdir(exist_ok=True)
    for name in CONFIG_FILES if "/" in blueprint.encoder.name else ():
        if found := HubWeights(weights.hub.repository, (name,)).cached():
            shutil.copyfile(found, kept / name)
    if not blueprint.frozen_encoder:
        return  # The model's own weights hold it.
    with lock(shared := workspace.encoder(weights.record.sha256)):
        if not shared.exists():
            with publishing(shared, locked=True) as draft:
                shutil.copyfile(weights.path, draft)
    (link := kept / f"weights{weights.path.suffix}").unlink(missing_ok=True)
    try:
        link.hardlink_to(shared)
    except OSError:  # Not every file system has links.
        shutil.copyfile(shared, link)


def keep_plugin(blueprint: Blueprint, folder: Path) -> PluginRecord | None:
    architecture = blueprint.model.architecture
    if not (digest := source_digest(architecture)):
        return None
    if not (files := source_files(architecture)):
        return PluginRecord(digest=digest, file=None)
    for file in files:
        with publishing(folder / PLUGIN_FOLDER / file.relative_to(files[0].parent)) as draft:
            shutil.copyfile(file, draft)
    return PluginRecord(digest=digest, file=f"{PLUGIN_FOLDER}/{files[0].name}")


class TrainedRun:
    """Code in a run's folder is never run unless it is named in `plugins`."""

    def __init__(self, folder: Path, device: Device, plugins: Sequence[Path] = ()) -> None:
        self.folder, self.record = folder, load_record(folder)
        settings = SCALES[self.record.scale].changed(self.record.settings, folder / RECORD_FILE)
        self._check_code(plugins)
        self.blueprint = Blueprint(
            self.record.model,
            len(self.record.cohort.classes),
            settings,
            None,
            self._source(),
            tuple(plugins),
        )
        model = self.blueprint.build(pretrained=False)
        load_weights(folder / WEIGHTS_FILE, model.load_state_dict)
        frozen = self.blueprint.frozen_encoder
        self._encoder = SlideEncoder(frozen, device) if frozen else None
        device = device.set_up(settings)
        self._predictor = Predictor(device.place(model), device)

    def predict(self, slides: Sequence[SurveyedSlide], report: Report) -> Predictions:
        share = 0.5 if self._encoder else 0.0
        if self._encoder:
            self._encoder.encode(slides, lambda done: report(share * done))
        patches = PatchSet(slides, "tissue", self.blueprint.inputs())
        return self._predictor.slides(patches, lambda done: report(share + (1 - share) * done))

    def _check_code(self, plugins: Sequence[Path]) -> None:
        load_plugins(plugins)
        plugin = self.record.plugin
        try:
            architecture = find_model(self.record.model).architecture
            same = not plugin or plugin.digest == source_digest(architecture)
        except RegistryError:
            if not (plugin and plugin.file):
                raise
            same = False
        if not same and plugin and plugin.file:
            raise UserError(
                f"{self.folder} needs the plugin that it was trained with. If you trust its copy, "
                f"pass --plugin {self.folder / plugin.file} in place of any other."
            )
        if not same:
            say(f"Note: the package of {self.record.model} has changed since this run.", "yellow")

    def _source(self) -> FeatureSource | None:
        record, kept = self.record, self.folder / ENCODER_FOLDER
        if not record.encoder:
            return None
        if (name := record.settings["encoder"]) == IMPORTED:
            raise UserError(
                f"{self.folder} was trained on features of {record.encoder}, which cannot be made "
                "here for other slides. Train with --encoder NAME."
            )
        name = str(kept) if "/" in record.encoder else name
        settings = SCALES[record.scale].changed(record.settings | {"encoder": name}, self.folder)
        weights = next(kept.glob("weights*"), kept / "weights")
        return Sources({record.encoder.lower(): weights, name.lower(): weights}).encoder(settings)


def load_record(folder: Path) -> RunRecord:
    for name in (RECORD_FILE, WEIGHTS_FILE):
        if not (folder / name).is_file():
            raise UserError(
                f"{folder} is not the folder of a trained run: it has no {name}. Runs lie in "
                "WORKDIR/runs/DATASET/MODEL/."
            )
    return RunRecord.load(folder / RECORD_FILE)
