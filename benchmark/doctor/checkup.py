"""Checking the install, and then each model in a process of its own."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import torch

from baselines.registry import ModelSpec, models
from benchmark.console import ProgressCallback, meter
from benchmark.doctor.report import Check, ModelReport, Report
from benchmark.doctor.trials import Trials
from benchmark.parallel import Failure, in_processes
from benchmark.settings import ScaleName
from benchmark.storage import atomic_write_text
from benchmark.training.device import Device, choose_devices, versions
from benchmark.training.driver import Build, install_problem, nvidia_gpus


def default_models() -> list[ModelSpec]:
    """Each backbone, and each context method on UNet: one wrapper serves all backbones."""
    return [
        each
        for each in models()
        if not each.context or (each.architecture.name == "unet" and not each.is_control)
    ]


def checkup(
    specs: Sequence[ModelSpec],
    scale: ScaleName | None,
    device_name: str | None,
    file: Path,
    show: Callable[[Report], None],
) -> Report:
    """Check the install, then each model. After each, show the report and write it to `file`."""
    # Without a GPU that fits, the default would be the CPU, and say nothing about the GPU.
    problem, device = None if device_name == "cpu" else install_problem(), None
    if not problem:
        [device] = choose_devices(device_name, scale == "demo", jobs=1)
        scale = scale or ("demo" if device.name == "cpu" else "paper")
        [device] = choose_devices(device.name, scale == "demo", jobs=1)
    build = f"CUDA {cuda}" if (cuda := Build.installed().cuda) else "no CUDA"
    drivers = ", ".join(sorted({gpu.driver for gpu in nvidia_gpus()})) or "none"
    detail = f"PyTorch {torch.__version__} with {build}; NVIDIA driver: {drivers}"
    report = Report(
        scale=scale or "paper",
        device=device and device.title,
        versions=versions(),
        gpus=[gpu._asdict() for gpu in nvidia_gpus()],
        install=[
            Check(name="PyTorch fits the device", passed=not problem, detail=problem or detail)
        ],
    )

    def write() -> None:
        atomic_write_text(file, report.model_dump_json(indent=2) + "\n")

    write()
    show(report)
    for model in _model_reports(specs, scale, device) if device and scale else ():
        report.models.append(model)
        write()
        show(report)
    report.finished = True
    write()
    return report


def _model_reports(
    specs: Sequence[ModelSpec], scale: ScaleName, device: Device
) -> Iterator[ModelReport]:
    worker = partial(_try_model, scale, device)
    with meter() as progress:
        progress.show("Checking models", 0, len(specs))
        for index, result in in_processes([worker], specs, "spawn", isolate=True):
            progress.show("Checking models", index + 1, len(specs))
            if isinstance(result, Failure):
                failed = Check(name="it trains", passed=False, detail=result.message)
                result = ModelReport(model=specs[index].name, checks=[failed], trace=result.trace)
            yield result


def _try_model(
    scale: ScaleName, device: Device, spec: ModelSpec, _: ProgressCallback
) -> ModelReport:
    warnings.filterwarnings("ignore", ".*torch.jit.script")  # Meant for torch-geometric's authors.
    with spec.running():
        return Trials(spec, scale, device).report()
