"""How each kind of hardware is used."""

import os
import platform
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import torch
from torch import Tensor

from benchmark.errors import UserError
from benchmark.parallel import cores

MAX_LOADERS = 8
RECORDED_PACKAGES = (
    "gncaf-bench",
    "torch",
    "timm",
    "torch-geometric",
    "numpy",
    "pillow",
    "tifffile",
    "openslide-bin",
    "shapely",
)


@dataclass(frozen=True)
class Device:
    name: str
    threads: int

    @property
    def is_cuda(self) -> bool:
        return self.name.startswith("cuda")

    @property
    def loaders(self) -> int:
        """Processes that assemble batches. A CPU's cores are better spent on the model."""
        return min(self.threads - 1, MAX_LOADERS) if self.is_cuda else 0

    @property
    def uses_bfloat16(self) -> bool:
        return self.is_cuda and torch.cuda.get_device_capability(self.name)[0] >= 8

    def set_up(self, deterministic: bool) -> None:
        torch.set_num_threads(self.threads)
        if self.is_cuda:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.cuda.set_device(torch.device(self.name).index or 0)
            torch.use_deterministic_algorithms(deterministic)
            torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]

    def seed(self, value: int) -> None:
        # torch.manual_seed takes a millisecond to queue calls for accelerators that are not here.
        if self.name == "cpu":
            torch.default_generator.manual_seed(value)
        else:
            torch.manual_seed(value)

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(torch.device(self.name).type, torch.bfloat16, self.uses_bfloat16)

    def send(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return {
            name: value.to(self.name, non_blocking=self.is_cuda) for name, value in batch.items()
        }

    def describe(self) -> dict[str, str]:
        return {
            "device": torch.cuda.get_device_name(self.name) if self.is_cuda else self.name,
            "precision": "bfloat16" if self.uses_bfloat16 else "float32",
            "processor": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
            "threads": str(self.threads),
            "system": platform.system(),
        }


def choose_devices(asked: str | None, small_models: bool, jobs: int | None = None) -> list[Device]:
    """One device for each job that may run at a time."""
    name = asked or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.empty(0, device=name)
    except (RuntimeError, AssertionError) as error:
        raise UserError(
            f"The device {name!r} cannot be used: {str(error).splitlines()[0]}"
        ) from None
    if name == "cpu" and small_models:
        # Threads do not help a small model, and with one each, results do not depend on `jobs`.
        return [Device(name, threads=1)] * (jobs or min(cores(), MAX_LOADERS))
    return [Device(name, max(cores() // (jobs or 1), 1))] * (jobs or 1)


def versions() -> dict[str, str]:
    installed = {
        package.name.lower().replace("_", "-"): package.version
        for name in RECORDED_PACKAGES
        for package in metadata.distributions(name=name)
    }
    return {"python": platform.python_version(), **installed}
