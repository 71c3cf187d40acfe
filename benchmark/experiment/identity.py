"""Finding out, before any run is keyed, which code each model is and what that code computes.

A plugin is known by every file that it imports or opens. Models and encoders also get a revision,
which changes with their outputs on a probe batch and not with the wording of their code.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from pydantic import BaseModel

from baselines.segmenter import Segmenter
from baselines.user_code import LIBRARY_DIGEST, Plugin
from benchmark.execution.jobs import Job, run_jobs
from benchmark.inference.model import ProgressCallback
from benchmark.parallel import Failure
from benchmark.scoring.results import DamagedError, Stored
from benchmark.storage import key, lock
from benchmark.training.device import Device, choose_devices
from benchmark.training.model_config import Identity, ModelConfig
from benchmark.training.probe import Outputs, agree, initial_outputs, sampled, training_outputs
from benchmark.training.sources import FeatureSource
from benchmark.workspace import Workspace


class Probe(NamedTuple):
    revision: str
    weights: Outputs | None = None
    bytes: int = 0
    plugin: Plugin | None = None


class Revision(BaseModel):
    name: str
    outputs: Outputs
    bytes: int
    seen: list[str] = []
    """Digests of the code that has given these outputs."""


class Revisions(Stored):
    """Every form that one model has had in a work directory."""

    revisions: list[Revision]


def identify(blueprints: Sequence[ModelConfig], workspace: Workspace) -> list[ModelConfig]:
    """The blueprints with their `identity`, and with their encoders' `revision`."""
    subjects: dict[str, ModelConfig | FeatureSource] = {}
    for each in blueprints:
        subjects[each.architecture_key] = each
        if each.encoder and each.encoder.encoder:
            subjects[each.encoder.architecture_key] = each.encoder
    probes = probe_all(subjects, workspace)
    identified = []
    for each in blueprints:
        probe, source = probes[each.architecture_key], each.encoder
        if source and source.encoder:
            source = replace(source, revision=probes[source.architecture_key].revision)
        model = each.model
        if plugin := probe.plugin or model.architecture.plugin:
            model = model.with_plugin(replace(plugin, is_sealed=True))
        identity = Identity(probe.revision, LIBRARY_DIGEST, probe.weights, probe.bytes)
        identified.append(replace(each, model=model, encoder=source, identity=identity))
    return identified


def with_revision(source: FeatureSource, workspace: Workspace) -> FeatureSource:
    if not source.encoder:
        return source
    [probe] = probe_all({source.architecture_key: source}, workspace).values()
    return replace(source, revision=probe.revision)


def probe_all(
    subjects: dict[str, ModelConfig | FeatureSource], workspace: Workspace
) -> dict[str, Probe]:
    """Built-in code is probed once. A plugin is built each time, since it may load anything."""
    probes: dict[str, Probe] = {}
    jobs: dict[str, Job] = {}
    for name, each in subjects.items():
        if isinstance(each, FeatureSource):
            job = Job(each.name, partial(_probe_encoder, each, workspace))
        else:
            job = Job(each.model_name, partial(_probe_model, each, workspace))
        is_built_in = isinstance(each, FeatureSource) or not each.model.architecture.plugin
        if is_built_in and (known := _seen(workspace, name, LIBRARY_DIGEST)):
            probes[name] = Probe(known.name, bytes=known.bytes)
        else:
            jobs[name] = job
    devices = choose_devices("cpu", small_models=True)[:4]
    for index, probe in run_jobs("Probing models", list(jobs.values()), devices):
        # What cannot be built fails as a run, and leaves the others standing.
        probes[list(jobs)[index]] = Probe(LIBRARY_DIGEST) if isinstance(probe, Failure) else probe
    return probes


def _probe_model(
    blueprint: ModelConfig, workspace: Workspace, device: Device, _report: ProgressCallback
) -> Probe:
    torch.set_num_threads(device.threads)
    probed, plugin = blueprint.for_probing(), blueprint.model.architecture.plugin
    probe = Probe(LIBRARY_DIGEST, plugin=plugin)

    def build() -> Segmenter:
        device.seed(0)
        return device.place(probed.build(pretrained=False))

    def name() -> str:
        return (
            key(blueprint.architecture_key, plugin.digest) if plugin else blueprint.architecture_key
        )

    with suppress(Exception):  # Its run will show the error.
        weights = initial_outputs(model := build())
        size = sum(each.nbytes for each in model.state_dict().values())
        probe, code = probe._replace(bytes=size), LIBRARY_DIGEST
        if plugin:
            code = key(code, weights)
            if known := _seen(workspace, name(), code):
                return probe._replace(revision=known.name, weights=weights)
            if not agree(weights, initial_outputs(model := build())):
                return probe  # No seed reaches its random numbers, so only its files identify it.
            probe = probe._replace(weights=weights)
        with probed.model.architecture.running():
            outputs = weights | training_outputs(model, probed.example_batch(2))
        return probe._replace(revision=_revision(workspace, name(), code, outputs, size))
    return probe


@torch.no_grad()
def _probe_encoder(
    source: FeatureSource, workspace: Workspace, device: Device, _report: ProgressCallback
) -> Probe:
    torch.set_num_threads(device.threads)
    device.seed(0)
    encoder = source.build(pretrained=False)
    # Random starts are no part of an encoder, and often leave its residual branches silent.
    for parameter in encoder.parameters():
        fan_in = parameter[0].numel() if parameter.ndim else 1
        parameter.uniform_(0.5, 1) if fan_in == 1 else parameter.normal_(std=fan_in**-0.5)
    pixels = torch.randint(256, (1, source.size, source.size, 3), dtype=torch.uint8)
    outputs = {"features": sampled(encoder(pixels))}
    return Probe(_revision(workspace, source.architecture_key, LIBRARY_DIGEST, outputs, 0))


def _seen(workspace: Workspace, name: str, code: str) -> Revision | None:
    return next((each for each in _load(workspace, name).revisions if code in each.seen), None)


def _load(workspace: Workspace, name: str) -> Revisions:
    with suppress(FileNotFoundError, DamagedError):
        return Revisions.load(workspace.revisions(name))
    return Revisions(revisions=[])


def _revision(workspace: Workspace, name: str, code: str, outputs: Outputs, size: int) -> str:
    """The revision that has given these outputs before, or a new one."""
    if not all(torch.tensor(values).isfinite().all() for values in outputs.values()):
        return LIBRARY_DIGEST
    with lock(file := workspace.revisions(name)):
        known = _load(workspace, name)
        found = next((each for each in known.revisions if agree(outputs, each.outputs)), None)
        if not found:
            # Rounded, so that other machines and work directories arrive at the same name.
            rounded = key({k: f"{torch.tensor(v).norm():.2e}" for k, v in outputs.items()})
            is_taken = any(each.name == rounded for each in known.revisions)
            found = Revision(
                name=key(outputs) if is_taken else rounded, outputs=outputs, bytes=size
            )
            known.revisions.append(found)
        if code not in found.seen:
            found.seen.append(code)
            known.save(file)
    return found.name
