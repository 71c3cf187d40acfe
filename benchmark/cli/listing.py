"""`list`: what is registered, and what has been run."""

from collections.abc import Callable
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Any

from benchmark.cli import options as flags
from benchmark.text import columns

Listing = list[dict[str, Any]]


class Kind(StrEnum):
    models = "models"
    datasets = "datasets"
    encoders = "encoders"
    suites = "suites"
    runs = "runs"


def list_registered(
    kind: Kind,
    plugins: flags.Plugins = None,
    workdir: flags.Workdir = flags.WORKDIR,
    as_json: flags.Json = False,
) -> None:
    """Show what is registered, or a work directory's runs. Parameters are at paper scale."""
    listers: dict[Kind, Callable[[], Listing]] = {
        Kind.models: lambda: _models(plugins or []),
        Kind.datasets: _datasets,
        Kind.encoders: lambda: _encoders(plugins or []),
        Kind.suites: _suites,
        Kind.runs: lambda: _runs(workdir),
    }
    with flags.stdout_to_stderr():
        items = listers[kind]()
    if as_json:
        flags.print_json(items)
    elif items:
        print(columns([list(items[0]), *(list(map(_cell, item.values())) for item in items)]))
    else:
        print(f"{workdir} holds no runs.")


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.4g}"
    return (", ".join(value) if isinstance(value, tuple | list) else str(value or "")) or "–"


def _runs(workdir: Path) -> Listing:
    from benchmark.execution.inventory import list_runs
    from benchmark.workspace import Workspace

    return list_runs(Workspace.existing(workdir))


def _models(plugins: list[Path]) -> Listing:
    from baselines.plugins import load_plugins
    from baselines.registry import ModelSpec, find_model, models
    from baselines.segmenter import parameter_count

    load_plugins(plugins)
    count = cache(lambda name: parameter_count(find_model(name)))

    def parameters(model: ModelSpec) -> int:
        method = model.context and model.context.control_for  # Whose network it shares.
        return count(f"{model.architecture.name}+{method}" if method else model.name)

    return [{"name": m.name, "title": m.title, "parameters": parameters(m)} for m in models()]


def _datasets() -> Listing:
    from benchmark.datasets.card import built_in_card, built_in_names

    return [
        built_in_card(name).model_dump(include={"name", "title", "classes", "mpp"})
        for name in built_in_names()
    ]


def _encoders(plugins: list[Path]) -> Listing:
    from baselines.plugins import load_plugins
    from gncaf.encoders import ENCODERS

    load_plugins(plugins)
    return [
        {
            "name": name,
            "parameters": each.parameter_count(),
            "width": each.width,
            "size": each.size,
            "weights": each.weights.repository,
            "gated": each.weights.gated,
            "pretrained_on_tcga": each.pretrained_on_tcga,
        }
        for name, each in ENCODERS.items()
    ]


def _suites() -> Listing:
    from benchmark.experiment.suite import find_suite
    from benchmark.studies.study import built_in_suites

    return [{"name": name, "title": find_suite(name).title} for name in built_in_suites()]
