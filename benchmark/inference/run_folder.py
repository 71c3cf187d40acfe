"""A finished run's folder, which holds all that it takes to use the model on another machine."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import safe_open

from baselines.plugins import load_plugins
from baselines.registry import SHUFFLED, ModelSpec, RegistryError, find_model
from baselines.segmenter import Segmenter
from baselines.user_code import Plugin
from benchmark.errors import UserError
from benchmark.scoring.results import RECORD_FILE, WEIGHTS_FILE, PluginRecord, RunRecord
from benchmark.storage import atomic_write, lock, sha256
from benchmark.training.checkpoints import save_tensors, snapshot
from benchmark.training.model_config import ModelConfig
from benchmark.training.probe import Outputs, agree, sampled, trained_outputs
from benchmark.training.recipe import Recipe
from benchmark.training.settings import EncoderOptions
from benchmark.training.sources import IMPORTED, FeatureSource, Sources
from benchmark.workspace import Workspace
from gncaf.encoders.catalogue import CONFIG_FILES, NETWORK_CONFIG
from gncaf.weights import HubWeights, load_weights

ENCODER_FOLDER, PLUGIN_FOLDER = "encoder", "plugin"
CONFIG_SUFFIXES = (".py", ".json", ".yaml", ".yml", ".toml", ".ini", ".cfg")


def keep_encoder(config: ModelConfig, folder: Path, workspace: Workspace) -> None:
    """Put the encoder in the run's folder. By hard links, all runs share one copy of it."""
    if not (config.encoder and (weights := config.encoder.weights)):
        return
    (kept := folder / ENCODER_FOLDER).mkdir(exist_ok=True)
    for name in CONFIG_FILES if "/" in config.encoder.name else ():
        if found := HubWeights(weights.hub.repository, (name,)).cached():
            shutil.copyfile(found, kept / name)
    if not config.frozen_encoder:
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


def keep_plugins(config: ModelConfig, folder: Path) -> PluginRecord | None:
    kept = [
        _keep_plugin(plugin, folder, f"{PLUGIN_FOLDER}-{number}" if number > 1 else PLUGIN_FOLDER)
        for number, plugin in enumerate(config.spec.plugins, 1)
    ]
    return kept[0].model_copy(update={"others": kept[1:]}) if kept else None


def _keep_plugin(plugin: Plugin, folder: Path, name: str) -> PluginRecord:
    """Copy the modules and configuration files near a plugin, but not its data."""
    if not plugin.file:
        return PluginRecord(digest=plugin.digest, file=None)
    configs = [f for f in plugin.opened if f.suffix in CONFIG_SUFFIXES and f.name[0] != "."]
    # Within a job, opening one of these fails if it is not the one that was hashed.
    contents = plugin.sources | {file: file.read_bytes() for file in configs}
    files = sorted(file for file in contents if file.is_relative_to(plugin.root.parent))
    top = Path(os.path.commonpath([file.parent for file in files]))
    for file in files:
        with atomic_write(folder / name / file.relative_to(top)) as draft:
            draft.write_bytes(contents[file])
    return PluginRecord(
        digest=_digest(contents[file] for file in files),
        file=(name / plugin.file.relative_to(top)).as_posix(),
    )


def save_trained_weights(folder: Path, model: Segmenter, config: ModelConfig) -> None:
    """Save the weights, with the outputs on a fixed batch, which reveal later changes of code."""
    about: dict[str, object] = {"format": 2}
    with suppress(Exception):  # Some models run on a GPU alone.
        about["probe"] = _outputs(model, config)
    # One entry, since safetensors orders several at random, and a repeat should give equal bytes.
    save_tensors(folder / WEIGHTS_FILE, snapshot(model), {"about": json.dumps(about)})


@torch.no_grad()
def _outputs(model: Segmenter, config: ModelConfig) -> Outputs:
    """Those of the model and, since no digest covers all of a script, of a script's encoder."""
    outputs = trained_outputs(model, config.example_batch(1))
    if (source := config.frozen_encoder) and (own := source.extension) and not own.plugin.file:
        shape, generator = (1, source.size, source.size, 3), torch.Generator().manual_seed(0)
        pixels = torch.randint(256, shape, generator=generator).byte()
        outputs["features"] = sampled(source.build()(pixels))
    return outputs


def load_trained_weights(folder: Path, model: Segmenter) -> None:
    file = folder / WEIGHTS_FILE
    if load_record(folder).weights_sha256 not in (None, sha256(file)):
        raise UserError(f"{file} is not the file that this run trained. Copy it again.")
    load_weights(file, model.load_state_dict)


def trained_spec(folder: Path, record: RunRecord, plugins: Sequence[Path]) -> ModelSpec:
    """The run's model, if `plugins` hold the code that it was trained with."""
    load_plugins(plugins)
    records = [record.plugin, *record.plugin.others] if record.plugin else []
    if not (copies := {each.file: each.digest for each in records if each.file}):
        return find_model(record.model).using(record.settings)
    with suppress(RegistryError):
        spec = find_model(record.model).using(record.settings)
        if all(
            any(_digest_as_kept(given, folder, file) == digest for given in spec.plugins)
            for file, digest in copies.items()
        ):
            return spec
    flags = " ".join(f"--plugin {folder / file}" for file in copies)
    raise UserError(
        f"{folder} needs the plugin that it was trained with. If you trust its copy, "
        f"pass {flags} in place of any other (in Python, `plugins`)."
    )


def _digest_as_kept(given: Plugin, folder: Path, kept: str) -> str | None:
    """The digest of those files of `given` that the copy `kept` in a run's folder has."""
    if not given.file:
        return None
    copy = folder / kept
    files = [
        given.file if each == copy else given.root / os.path.relpath(each, copy.parent)
        for each in sorted((folder / Path(kept).parts[0]).rglob("[!.]*"))
        if each.is_file() and each.suffix != ".pyc" and each.parent.name[0] != "."
    ]
    with suppress(FileNotFoundError):
        return _digest(file.read_bytes() for file in files)
    return None


def check_outputs(folder: Path, model: Segmenter, config: ModelConfig) -> None:
    with safe_open(folder / WEIGHTS_FILE, "pt") as file:
        stored = json.loads((file.metadata() or {}).get("about", "{}")).get("probe")
    if not stored:
        return
    with config.spec.running():
        outputs = _outputs(model, config)
    if not agree(outputs, stored):
        raise UserError(
            f"{config.spec.name} no longer computes what it did when {folder} was trained. "
            "Restore its code and the files that it reads, or train it again."
        )


def check_can_predict(folder: Path, record: RunRecord) -> None:
    """By the name alone, since the method may be a plugin's that is not loaded yet."""
    if (method := record.model.partition("+")[2]).endswith(suffix := f"-{SHUFFLED}"):
        raise UserError(
            f"{folder} is a control that needs other slides. "
            f"Use a +{method.removesuffix(suffix)} run."
        )


def kept_encoder(
    folder: Path, record: RunRecord, options: EncoderOptions, recipe: Recipe
) -> FeatureSource:
    if options.encoder == IMPORTED:
        raise UserError(
            f"{folder} was trained on features of {record.encoder}, which cannot be made here for "
            "other slides. Train with --encoder NAME."
        )
    if ((kept := folder / ENCODER_FOLDER) / NETWORK_CONFIG).exists():
        options = options.model_copy(update={"encoder": str(kept)})
    file = next(kept.glob("weights*"), kept / "weights")
    source = Sources({options.encoder: file}).encoder(options, recipe.fast)
    expected = record.weights[str(record.encoder)].sha256
    if file.exists() and source.weights and source.weights.record.sha256 != expected:
        raise UserError(f"{file} is not the encoder that this run was trained with.")
    return source


def _digest(contents: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(contents)).hexdigest()


def load_record(folder: Path) -> RunRecord:
    for name in (RECORD_FILE, WEIGHTS_FILE):
        if not (folder / name).is_file():
            raise UserError(
                f"{folder} is not the folder of a trained run: it has no {name}. Runs are in "
                "WORKDIR/runs/DATASET/MODEL/."
            )
    return RunRecord.load(folder / RECORD_FILE)
