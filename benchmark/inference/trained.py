"""A finished run's folder, which holds all that it takes to use the model on another machine."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from safetensors import safe_open

from baselines.plugins import load_plugins
from baselines.registry import ModelSpec, RegistryError, find_model
from baselines.segmenter import Segmenter
from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.errors import UserError
from benchmark.inference.model import Predictor, ProgressCallback
from benchmark.scoring.results import RECORD_FILE, WEIGHTS_FILE, PluginRecord, RunRecord
from benchmark.scoring.tally import Predictions
from benchmark.settings import SCALES
from benchmark.storage import atomic_write, lock, sha256
from benchmark.training.batches import PatchSet
from benchmark.training.checkpoints import save_tensors, snapshot
from benchmark.training.device import Device
from benchmark.training.features import SlideEncoder
from benchmark.training.model_config import ModelConfig
from benchmark.training.probe import agree, trained_outputs
from benchmark.training.sources import IMPORTED, FeatureSource, Sources, encoder_name
from benchmark.workspace import Workspace
from gncaf.encoders.catalogue import CONFIG_FILES, NETWORK_CONFIG
from gncaf.weights import HubWeights, load_weights

ENCODER_FOLDER, PLUGIN_FOLDER = "encoder", "plugin"
CONFIG_SUFFIXES = (".py", ".json", ".yaml", ".yml", ".toml", ".ini", ".cfg")


def keep_encoder(blueprint: ModelConfig, folder: Path, workspace: Workspace) -> None:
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
            with atomic_write(shared, locked=True) as draft, weights.checked() as file:
                shutil.copyfile(file, draft)
    (link := kept / f"weights{weights.path.suffix}").unlink(missing_ok=True)
    try:
        link.hardlink_to(shared)
    except OSError:  # Not every file system has links.
        shutil.copyfile(shared, link)


def keep_plugin(blueprint: ModelConfig, folder: Path) -> PluginRecord | None:
    """Copy the modules and configuration files that lie near a plugin. Its data stays behind."""
    if not (plugin := blueprint.model.architecture.plugin):
        return None
    if not plugin.file:
        return PluginRecord(digest=plugin.digest, file=None)
    configs = [f for f in plugin.opened if f.suffix in CONFIG_SUFFIXES and f.name[0] != "."]
    # Within a job, opening one of these fails if it is not the one that was hashed.
    contents = plugin.sources | {file: file.read_bytes() for file in configs}
    files = sorted(file for file in contents if file.is_relative_to(plugin.root.parent))
    top = Path(os.path.commonpath([file.parent for file in files]))
    for file in files:
        with atomic_write(folder / PLUGIN_FOLDER / file.relative_to(top)) as draft:
            draft.write_bytes(contents[file])
    return PluginRecord(
        digest=_digest(contents[file] for file in files),
        file=(PLUGIN_FOLDER / plugin.file.relative_to(top)).as_posix(),
    )


def save_trained_weights(folder: Path, model: Segmenter, blueprint: ModelConfig) -> None:
    """With the model's outputs on a probe batch, by which other code is told from its own."""
    metadata = {"format": "1"}
    with suppress(Exception):  # Some models run on a GPU alone.
        metadata["probe"] = json.dumps(trained_outputs(model, blueprint.example_batch(1)))
    save_tensors(folder / WEIGHTS_FILE, snapshot(model), metadata)


def load_trained_weights(folder: Path, model: Segmenter) -> None:
    file = folder / WEIGHTS_FILE
    if load_record(folder).weights_sha256 not in (None, sha256(file)):
        raise UserError(f"{file} is not the file that this run trained. Copy it again.")
    load_weights(file, model.load_state_dict)


class TrainedRun:
    """Code in a run's folder is never run unless it is named in `plugins`."""

    def __init__(self, folder: Path, device: Device, plugins: Sequence[Path] = ()) -> None:
        self.folder, self.record = folder, load_record(folder)
        settings = SCALES[self.record.scale].changed(self.record.settings, folder / RECORD_FILE)
        self.blueprint = ModelConfig(
            self._model(plugins), len(self.record.cohort.classes), settings, None, self._source()
        )
        load_trained_weights(folder, model := self.blueprint.build(pretrained=False))
        self._check_outputs(model)
        frozen = self.blueprint.frozen_encoder
        self._encoder = SlideEncoder(frozen, device) if frozen else None
        device = device.set_up(settings)
        self._predictor = Predictor(device.place(model), device)

    def predict(self, slides: Sequence[IndexedSlide], report: ProgressCallback) -> Predictions:
        share = 0.5 if self._encoder else 0.0
        if self._encoder:
            self._encoder.encode(slides, lambda done: report(share * done))
        patches = PatchSet(slides, "tissue", self.blueprint.inputs())
        return self._predictor.slides(patches, lambda done: report(share + (1 - share) * done))

    def _model(self, plugins: Sequence[Path]) -> ModelSpec:
        load_plugins(plugins)
        kept = self.record.plugin
        if not (kept and kept.file):
            return find_model(self.record.model)
        with suppress(RegistryError, FileNotFoundError):
            model, copy = find_model(self.record.model), self.folder / kept.file
            given = model.architecture.plugin
            if given and given.file:
                files = [
                    given.file if each == copy else given.root / os.path.relpath(each, copy.parent)
                    for each in sorted((self.folder / PLUGIN_FOLDER).rglob("[!.]*"))
                    if each.is_file() and each.suffix != ".pyc" and each.parent.name[0] != "."
                ]
                if _digest(file.read_bytes() for file in files) == kept.digest:
                    return model
        raise UserError(
            f"{self.folder} needs the plugin that it was trained with. If you trust its copy, "
            f"pass --plugin {self.folder / kept.file} in place of any other."
        )

    def _check_outputs(self, model: Segmenter) -> None:
        with safe_open(self.folder / WEIGHTS_FILE, "pt") as file:
            stored = (file.metadata() or {}).get("probe")
        if not stored:
            return
        with self.blueprint.model.architecture.running():
            outputs = trained_outputs(model, self.blueprint.example_batch(1))
        if not agree(outputs, json.loads(stored)):
            raise UserError(
                f"{self.record.model} no longer computes what it did when {self.folder} was "
                "trained. Restore its code and the files that it reads, or train it again."
            )

    def _source(self) -> FeatureSource | None:
        record, kept = self.record, self.folder / ENCODER_FOLDER
        if not record.encoder:
            return None
        if (name := record.settings["encoder"]) == IMPORTED:
            raise UserError(
                f"{self.folder} was trained on features of {record.encoder}, which cannot be made "
                "here for other slides. Train with --encoder NAME."
            )
        name = str(kept) if (kept / NETWORK_CONFIG).exists() else name
        settings = SCALES[record.scale].changed(record.settings | {"encoder": name}, self.folder)
        weights = next(kept.glob("weights*"), kept / "weights")
        source = Sources({encoder_name(name).lower(): weights}).encoder(settings)
        expected = record.weights[record.encoder].sha256
        if weights.exists() and source.weights and source.weights.record.sha256 != expected:
            raise UserError(f"{weights} is not the encoder that this run was trained with.")
        return source


def _digest(contents: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(contents)).hexdigest()


def load_record(folder: Path) -> RunRecord:
    for name in (RECORD_FILE, WEIGHTS_FILE):
        if not (folder / name).is_file():
            raise UserError(
                f"{folder} is not the folder of a trained run: it has no {name}. Runs lie in "
                "WORKDIR/runs/DATASET/MODEL/."
            )
    return RunRecord.load(folder / RECORD_FILE)
