"""Whether the installed PyTorch fits the NVIDIA driver and GPUs. Nothing here starts CUDA."""

import csv
import re
import subprocess
from functools import cache
from typing import NamedTuple

import torch

TORCH = "torch>=2.14,<2.16"
"""As the package requires it."""
MIN_DRIVER = {12: 525, 13: 580}
"""The oldest driver for each major version of CUDA."""
BUILDS = {"13.0": range(75, 130), "12.6": range(50, 100)}
"""PyTorch's published builds, newest first, and the compute capabilities that each serves."""


class Gpu(NamedTuple):
    name: str
    driver: str
    capability: int
    """75 stands for 7.5."""


class Build(NamedTuple):
    cuda: str | None
    kernels: tuple[str, ...]
    """As in `sm_90` and `compute_120`."""

    @classmethod
    def installed(cls) -> Build:
        # torch.cuda.get_arch_list is empty when the driver does not fit.
        flags = torch._C._cuda_getArchFlags() if torch.version.cuda else None
        return cls(torch.version.cuda, tuple((flags or "").split()))

    def has_kernels_for(self, capability: int) -> bool:
        """Machine code runs on later GPUs of its generation, and PTX on any later one."""
        return any(
            capability >= int(number)
            and (kind == "compute" or capability // 10 == int(number) // 10)
            for kind, number in re.findall(r"(sm|compute)_(\d+)", " ".join(self.kernels))
        )


@cache
def nvidia_gpus() -> list[Gpu]:
    """The GPUs that the driver lists, whether or not PyTorch can use them."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, check=True, timeout=60)
        return [
            Gpu(name, driver, round(10 * float(capability)))
            for name, driver, capability in csv.reader(
                answer.stdout.splitlines(), skipinitialspace=True
            )
        ]
    except OSError, ValueError, subprocess.SubprocessError:
        return []


def mismatch(gpu: Gpu, build: Build) -> str | None:
    """Why `build` cannot use `gpu`, and what to install. None if it can."""
    driver = int(gpu.driver.partition(".")[0])
    if not build.cuda:
        cause = "it was built without CUDA"
    elif driver < (minimum := _min_driver(build.cuda)):
        cause = f"it was built for CUDA {build.cuda}, which needs driver {minimum} or later"
    elif not build.has_kernels_for(gpu.capability):
        cause = f"it has no kernels for compute capability {gpu.capability / 10}"
    else:
        return None
    serving = [cuda for cuda, capabilities in BUILDS.items() if gpu.capability in capabilities]
    if fitting := [cuda for cuda in serving if driver >= _min_driver(cuda)]:
        fix = (
            f'Install one that can: pip install --force-reinstall "{TORCH}" torchvision '
            f"--index-url https://download.pytorch.org/whl/cu{fitting[0].replace('.', '')}"
        )
    elif serving:
        fix = f"Update the driver to {_min_driver(serving[-1])} or later."
    else:
        fix = "Look for a build that can at https://pytorch.org/get-started/locally/"
    return f"This PyTorch cannot use the {gpu.name} with driver {gpu.driver}: {cause}. {fix}"


def install_problem() -> str | None:
    """The mismatch, if there are NVIDIA GPUs and the installed PyTorch can use none of them."""
    problems = [mismatch(gpu, Build.installed()) for gpu in nvidia_gpus()]
    return problems[0] if problems and all(problems) else None


def _min_driver(cuda: str) -> int:
    return MIN_DRIVER.get(int(cuda.partition(".")[0]), 0)
