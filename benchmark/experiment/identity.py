"""Finding out, before any run is keyed, which code each model is and what that code computes.

A plugin is known by every file that it imports or opens. Models and encoders also get a revision,
which changes with their outputs on a probe batch and not with the wording of their code.
"""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from pydantic import BaseModel

from baselines.segmenter import Segmenter
from baselines.user_code import LIBRARY_DIGEST, Plugin
from benchmark.console import ProgressCallback
from benchmark.parallel import Failure
from benchmark.scoring.stored import DamagedError, Stored
from benchmark.storage import key, lock
from benchmark.training.device import Device, helper_cpus
from benchmark.training.jobs import Job, run_jobs
from benchmark.training.model_config import Identity, ModelConfig
from benchmark.training.probe import (
    Outputs,
    agree,
    initial_outputs,
    recipe_outputs,
    sampled,
    training_outputs,
)
from benchmark.training.sources import FeatureSource
from benchmark.workspace import Workspace


class Probe(NamedTuple):
    revision: str = LIBRARY_DIGEST
    """By default, for a model that cannot be probed, it changes with any edit of built-in code."""
    bytes: int = 0
    initial_weights: Outputs | None = None
    plugins: Sequence[Plugin] = ()


class Revision(BaseModel):
    name: str
    outputs: Outputs
    bytes: int
    seen: list[str] = []
    """Digests of the code that has given these outputs."""


class Revisions(Stored):
    """Every revision that one model has had in a work directory."""

    revisions: list[Revision]


class Prober:
    """Probes built-in code once, and a plugin in every command, since it may load any file."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._probes: dict[str, Probe] = {}

    def identify(self, models: Sequence[ModelConfig]) -> list[ModelConfig]:
        """The models with their identities, their plugins' files and their encoders' revisions."""
        self._probe([*(m.encoder for m in models if m.encoder and m.encoder.encoder), *models])
        return list(map(self._identified, models))

    def with_revision(self, source: FeatureSource) -> FeatureSource:
        if not source.encoder:
            return source
        self._probe([source])
        probe = self._probes[source.architecture_key]
        if own := source.extension:
            [plugin] = probe.plugins or [own.plugin]
            own = replace(own, plugin=replace(plugin, is_sealed=True))
        return replace(source, revision=probe.revision, extension=own)

    def _identified(self, model: ModelConfig) -> ModelConfig:
        probe, spec = self._probes[model.architecture_key], model.spec
        identity = Identity(probe.revision, LIBRARY_DIGEST, probe.initial_weights, probe.bytes)
        encoder = model.encoder and self.with_revision(model.encoder)
        plugins = [replace(each, is_sealed=True) for each in probe.plugins or spec.plugins]
        if encoder and encoder.extension:  # A frozen encoder reads its files in its own probe.
            own = encoder.extension.plugin
            for each in filter(own.is_copy_of, plugins):
                each.sources, each.opened = each.sources | own.sources, each.opened | own.opened
        return replace(model, spec=spec.with_plugins(plugins), encoder=encoder, identity=identity)

    def _probe(self, subjects: Sequence[ModelConfig | FeatureSource]) -> None:
        jobs: dict[str, Job] = {}
        for each in subjects:
            if (name := each.architecture_key) in self._probes:
                continue
            has_plugins = each.extension if isinstance(each, FeatureSource) else each.spec.plugins
            if not has_plugins and (known := _seen(self.workspace.revisions(name), LIBRARY_DIGEST)):
                self._probes[name] = Probe(known.name, known.bytes)
            elif isinstance(each, FeatureSource):
                jobs[name] = Job(each.name, partial(_probe_encoder, each, self.workspace))
            else:
                jobs[name] = Job(each.spec.name, partial(_probe_model, each, self.workspace))
        for index, probe in run_jobs("Probing models", list(jobs.values()), helper_cpus()):
            # A model that cannot be built fails later, as a run, so that the others go on.
            self._probes[list(jobs)[index]] = Probe() if isinstance(probe, Failure) else probe


def _probe_model(
    config: ModelConfig, workspace: Workspace, device: Device, _progress: ProgressCallback
) -> Probe:
    torch.set_num_threads(device.threads)
    probed, plugins = config.for_probing(), config.spec.plugins
    probe, code = Probe(plugins=plugins), LIBRARY_DIGEST

    def build() -> Segmenter:
        device.seed(0)
        return device.place(probed.build(pretrained=False))

    def file() -> Path:
        name = config.architecture_key
        return workspace.revisions(key(name, config.plugins_digest) if plugins else name)

    with suppress(Exception):  # Its run will show the error.
        device.seed(0)
        of_recipe = recipe_outputs(config.spec.extensions, config.classes, probed.network.size)
        weights = initial_outputs(model := build())
        probe = probe._replace(bytes=sum(each.nbytes for each in model.state_dict().values()))
        if plugins:
            known = _seen(file(), code := key(code, weights))
            # A script's or notebook's source is known only in part, so its outputs always count.
            if known and all(plugin.module for plugin in plugins):
                return probe._replace(revision=known.name, initial_weights=weights)
            if not agree(weights, initial_outputs(model := build())):
                return probe  # Its initial weights do not follow the seed.
            probe = probe._replace(initial_weights=weights)
        with probed.spec.running():
            outputs = weights | of_recipe | training_outputs(model, probed.example_batch(2))
        return probe._replace(revision=_revision(file(), code, outputs, probe.bytes))
    return probe


@torch.no_grad()
def _probe_encoder(
    source: FeatureSource, workspace: Workspace, device: Device, _progress: ProgressCallback
) -> Probe:
    torch.set_num_threads(device.threads)
    encoder = source.build(pretrained=False)
    device.seed(0)
    # The library's initial weights are never used, and often zero the residual branches.
    for parameter in encoder.parameters():
        if parameter.ndim > 1:
            parameter.normal_(std=parameter[0].numel() ** -0.5)
        else:
            parameter.uniform_(0.5, 1)
    pixels = torch.randint(256, (1, source.size, source.size, 3), dtype=torch.uint8)
    plugins = [source.extension.plugin] if source.extension else []
    with plugins[0].running() if plugins else nullcontext():
        rows = encoder.with_finer_features(pixels) if source.fine_width else encoder(pixels)
    file, outputs = workspace.revisions(source.architecture_key), {"features": sampled(rows)}
    return Probe(_revision(file, LIBRARY_DIGEST, outputs), plugins=plugins)


def _load(file: Path) -> Revisions:
    with suppress(FileNotFoundError, DamagedError):
        return Revisions.load(file)
    return Revisions(revisions=[])


def _seen(file: Path, code: str) -> Revision | None:
    return next((each for each in _load(file).revisions if code in each.seen), None)


def _revision(file: Path, code: str, outputs: Outputs, size: int = 0) -> str:
    """The revision that has given these outputs before, or a new one."""
    if not all(torch.tensor(values).isfinite().all() for values in outputs.values()):
        return LIBRARY_DIGEST
    with lock(file):
        known = _load(file)
        found = next((each for each in known.revisions if agree(outputs, each.outputs)), None)
        if not found:
            # Rounded, so that other machines and work directories arrive at the same name.
            name = key({kind: f"{torch.tensor(v).norm():.2e}" for kind, v in outputs.items()})
            if any(each.name == name for each in known.revisions):
                name = key(outputs)
            known.revisions.append(found := Revision(name=name, outputs=outputs, bytes=size))
        if code not in found.seen:
            found.seen.append(code)
            known.save(file)
    return found.name
