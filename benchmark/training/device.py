"""How each kind of hardware is used."""

import os
import platform
import random
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from importlib import metadata
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from benchmark.console import say
from benchmark.errors import UserError
from benchmark.parallel import cores
from benchmark.text import counted
from benchmark.training.driver import Build, install_problem, mismatch, nvidia_gpus
from benchmark.training.heap import keep_freed_memory
from benchmark.training.recipe import Recipe

MAX_LOADERS = 8
STEPS_WORTH_COMPILING, PATCHES_WORTH_COMPILING = 5_000, 200_000
"""Compiling takes a minute or two, which this much training or inference repays."""
RECORDED_PACKAGES = (
    *("gncaf-bench", "torch", "timm", "torch-geometric", "monai", "numpy", "cykooz-resizer"),
    *("pillow", "tifffile", "openslide-bin", "shapely"),
)


@dataclass(frozen=True)
class Device:
    """A CPU or GPU. It uses plain float32 until `set_up` has chosen what suits the recipe."""

    name: str
    threads: int
    bfloat16: bool = False
    compiles: bool = False
    captures: bool = False
    can_compile: bool = False

    @property
    def is_cuda(self) -> bool:
        return self.name.startswith("cuda")

    @property
    def title(self) -> str:
        """A description, such as "the GPU cuda:0 (NVIDIA H100)". Asking does not start CUDA."""
        if self.is_cuda:
            # The driver numbers GPUs in another order than CUDA, so every model is named.
            models = " or ".join(dict.fromkeys(gpu.name for gpu in nvidia_gpus()))
            return f"the GPU {self.name}" + (f" ({models})" if models else "")
        if self.name == "cpu":
            return f"the CPU ({counted(self.threads, 'thread')})"
        return f"the device {self.name}"

    @property
    def precision(self) -> str:
        return "bfloat16" if self.bfloat16 else "float32"

    @property
    def loaders(self) -> int:
        """Processes that assemble batches. A CPU's cores are better spent on the model."""
        can_fork = sys.platform == "linux"
        return min(self.threads - 1, MAX_LOADERS) if self.is_cuda and can_fork else 0

    def set_up(self, recipe: Recipe, thinning: int = 1) -> Device:
        torch.set_num_threads(self.threads)
        if not self.is_cuda:
            # Without these instructions, or on narrow layers, bfloat16 is the slower type.
            has_bfloat16 = self.name == "cpu" and torch.cpu._is_avx512_bf16_supported()
            return replace(self, bfloat16=recipe.fast and has_bfloat16 and thinning == 1)
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        generation = self._start_cuda()
        torch.use_deterministic_algorithms(recipe.deterministic)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        can_compile = recipe.fast and generation >= 7
        return replace(
            self,
            bfloat16=recipe.fast and generation >= 8,
            compiles=can_compile and recipe.steps >= STEPS_WORTH_COMPILING,
            captures=recipe.fast,
            can_compile=can_compile,
        )

    def for_inference(self, patches: int) -> Device:
        """The device for inference, which compiles only if this many patches repay it."""
        return replace(self, compiles=self.can_compile and patches >= PATCHES_WORTH_COMPILING)

    def _start_cuda(self) -> int:
        """Start CUDA, and return the GPU's generation: its major compute capability."""
        try:
            torch.cuda.set_device(torch.device(self.name).index or 0)
            generation, minor = torch.cuda.get_device_capability()
        except RuntimeError as error:
            raise UserError(
                f"The device {self.name!r} cannot be used: {first_line(error)} "
                "See docs/gpu.md, or choose another with --device."
            ) from error
        for gpu in nvidia_gpus():
            is_like_this = gpu.capability == 10 * generation + minor
            if is_like_this and (problem := mismatch(gpu, Build.installed())):
                raise UserError(problem)
        return generation

    def take_over_process(self) -> None:
        """Tune the memory allocator. Call it only in a process that runs one job."""
        if self.name == "cpu":
            keep_freed_memory()

    def seed(self, value: int) -> None:
        """Seed every generator that a model may draw from."""
        random.seed(value)
        np.random.seed(value)
        # torch.manual_seed takes a millisecond to queue calls for accelerators that are not here.
        torch.default_generator.manual_seed(value)
        if self.is_cuda:
            torch.cuda.manual_seed(value)
        elif self.name != "cpu":
            torch.manual_seed(value)

    def autocast(self) -> AbstractContextManager[Any]:
        kind = "cuda" if self.is_cuda else "cpu"
        # A cast that is cached on the host would be missing from a captured step.
        return torch.autocast(kind, torch.bfloat16, self.bfloat16, cache_enabled=not self.captures)

    def place[Network: nn.Module](self, network: Network) -> Network:
        return network.to(self.name, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def send(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return {
            name: value.to(self.name, non_blocking=self.is_cuda) for name, value in batch.items()
        }

    def compile[Function: Callable[..., Any]](
        self, function: Function, trial: Callable[[Function], object]
    ) -> Function:
        """`function` compiled, if that is worthwhile here and `trial` can run it."""
        if not self.compiles:
            return function
        options: Any = {"deterministic": torch.are_deterministic_algorithms_enabled()}
        try:
            compiled: Any = torch.compile(function, dynamic=False, options=options)
            trial(compiled)
        except Exception as error:
            say(f"The model cannot be compiled, so it runs more slowly: {first_line(error)}")
            return function
        return compiled

    def describe(self) -> dict[str, str]:
        return {
            "device": torch.cuda.get_device_name(self.name) if self.is_cuda else self.name,
            "precision": self.precision,
            "processor": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
            "threads": str(self.threads),
            "system": platform.system(),
        }


def choose_devices(
    asked: str | None,
    small_models: bool,
    jobs: int | None = None,
    gpus: str | None = None,
    trains_at_paper_scale: bool = False,
) -> list[Device]:
    """One device for each job that may run at a time.

    It does not start CUDA, since a GPU in exclusive mode admits one process: the job's.
    """
    if gpus and (asked or jobs):
        raise UserError("--gpus runs one job on each GPU. Leave out --device and --jobs.")
    if gpus:
        names = _gpus(gpus)
    else:
        names = [_usable(asked) if asked else _default(trains_at_paper_scale)] * (jobs or 1)
    if names[0] == "cpu" and small_models:
        # Threads do not help a small model, and with one each, results do not depend on `jobs`.
        return [Device("cpu", threads=1)] * (jobs or min(cores(), MAX_LOADERS))
    return [Device(name, max(cores() // len(names), 1)) for name in names]


def helper_cpus() -> list[Device]:
    """Devices for brief jobs that build a model, few enough to fit a login node's memory."""
    return [Device("cpu", threads=1)] * min(cores(), 4)


def versions() -> dict[str, str]:
    installed = {
        name: package.version
        for name in RECORDED_PACKAGES
        for package in metadata.distributions(name=name)
    }
    return {"python": platform.python_version(), **installed}


def first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def _default(trains_at_paper_scale: bool) -> str:
    if not (problem := install_problem()) and torch.cuda.device_count():
        return "cuda"
    if torch.backends.mps.is_available():
        return "mps"
    if trains_at_paper_scale:
        raise UserError(
            f"{problem or 'No GPU was found.'}\nOn a CPU, one training at paper scale takes days. "
            "Add --device cpu to start it anyway, or --scale demo for small models."
        )
    if problem:
        say(f"{problem}\nThe CPU is used instead.", "yellow")
    return "cpu"


def _usable(name: str) -> str:
    try:
        if (device := torch.device(name)).type != "cuda":
            torch.empty(0, device=device)
        elif str(device.index or 0) not in (present := _present_gpus()):
            raise UserError(
                f"The device {name!r} cannot be used: the GPUs here are "
                f"{', '.join(present) or 'none'}."
            )
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UserError(f"The device {name!r} cannot be used: {first_line(error)}") from None
    return name


def _gpus(asked: str) -> list[str]:
    present = _present_gpus()
    chosen = present if asked.lower() == "all" else asked.replace(",", " ").split()
    if not chosen or not set(chosen) <= set(present):
        raise UserError(f"--gpus {asked}: the GPUs here are {', '.join(present) or 'none'}.")
    return [f"cuda:{index}" for index in dict.fromkeys(chosen)]


def _present_gpus() -> list[str]:
    if problem := install_problem():
        raise UserError(problem)
    return [str(index) for index in range(torch.cuda.device_count())]
