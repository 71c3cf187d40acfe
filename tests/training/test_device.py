"""Choosing and setting up devices, with stand-ins for the driver's answers."""

import os
import shutil
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from support.files import write

from benchmark.errors import UserError
from benchmark.training import batches, device, driver
from benchmark.training.device import Device, choose_devices
from benchmark.training.driver import Build, Gpu, mismatch
from benchmark.training.recipe import Recipe

CUDA_13 = Build("13.0", ("sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"))
CUDA_12 = Build("12.6", ("sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"))
H100, V100 = Gpu("NVIDIA H100", "580.65.06", 90), Gpu("Tesla V100", "580.65.06", 70)


@pytest.fixture
def machine(monkeypatch):
    """Gives this machine some GPUs, on which CUDA must not be started."""

    def install(*gpus, build=CUDA_13):
        for module in (driver, device):
            monkeypatch.setattr(module, "nvidia_gpus", lambda: list(gpus))
        monkeypatch.setattr(Build, "installed", lambda: build)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        for name in ("_lazy_init", "is_available"):
            monkeypatch.setattr(torch.cuda, name, lambda: pytest.fail("CUDA was started"))

    return install


@pytest.fixture
def set_up(machine, monkeypatch):
    def on(gpu, *others, build=CUDA_12, **changes):
        machine(gpu, *others, build=build)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: divmod(gpu.capability, 10))
        monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
        monkeypatch.setattr(torch, "use_deterministic_algorithms", lambda _: None)
        return Device("cuda:0", 1).set_up(Recipe(**changes))

    return on


@pytest.mark.parametrize(
    ("capability", "version", "build", "fix"),
    [
        (90, "580.65.06", CUDA_13, None),
        (89, "590.1", CUDA_13, None),
        (70, "525.60.13", CUDA_12, None),
        (90, "570.86.15", CUDA_13, "whl/cu126"),
        (70, "580.65.06", CUDA_13, "whl/cu126"),
        (120, "580.65.06", CUDA_12, "whl/cu130"),
        (86, "581.15", Build(None, ()), "whl/cu130"),
        (100, "570.86.15", CUDA_13, "Update the driver to 580"),
        (80, "515.43", CUDA_12, "Update the driver to 525"),
    ],
)
def test_a_mismatch_names_its_fix(capability, version, build, fix):
    found = mismatch(Gpu("GPU", version, capability), build)
    assert fix in found if fix else found is None


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a shell script")
def test_the_drivers_list_is_read(tmp_path, monkeypatch):
    script = "#!/bin/sh\necho 'NVIDIA H100, 580.65.06, 9.0'; echo 'Tesla V100, 580.65.06, 7.0'\n"
    write(tmp_path / "nvidia-smi", script).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert driver.nvidia_gpus.__wrapped__() == [H100, V100]


def test_gpus_are_chosen_and_named_without_starting_cuda(machine):
    machine(H100, H100, H100)
    names = [each.name for each in choose_devices(None, False, gpus="all")]
    assert names == ["cuda:0", "cuda:1", "cuda:2"]
    assert choose_devices(None, False, trains_at_paper_scale=True)[0].name == "cuda"
    assert choose_devices("cuda:2", False)[0].title == "the GPU cuda:2 (NVIDIA H100)"
    for asked, gpus in ((None, "1,3"), ("cuda:3", None)):
        with pytest.raises(UserError, match="the GPUs here are 0, 1, 2"):
            choose_devices(asked, False, gpus=gpus)


@pytest.mark.parametrize(("gpus", "cause"), [((), "No GPU was found"), ((V100,), "cu126")])
def test_paper_scale_trains_on_a_cpu_only_when_asked(machine, capsys, gpus, cause):
    machine(*gpus)
    with pytest.raises(UserError, match=f"(?s){cause}.*--device cpu"):
        choose_devices(None, False, trains_at_paper_scale=True)
    assert choose_devices("cpu", False, trains_at_paper_scale=True)[0].name == "cpu"
    assert choose_devices(None, True)[0].title == "the CPU (1 thread)"
    assert ("cu126" in capsys.readouterr().err) == bool(gpus)


def test_a_gpu_that_does_not_fit_is_refused_even_beside_one_that_does(machine, set_up):
    machine(V100)
    with pytest.raises(UserError, match="cu126"):
        choose_devices("cuda", True)
    assert set_up(H100, V100, build=CUDA_13).bfloat16
    with pytest.raises(UserError, match=r"V100.*cu126"):
        set_up(V100, H100, build=CUDA_13)


@pytest.mark.parametrize(
    ("capability", "changes", "expected"),
    [
        (90, {}, (True, True, True, True)),
        (90, {"steps": 100}, (True, False, True, True)),
        (90, {"fast": False}, (False, False, False, False)),
        (70, {}, (False, True, True, True)),
        (61, {}, (False, False, True, False)),
    ],
)
def test_each_gpu_gets_what_it_can_do(set_up, capability, changes, expected):
    gpu = set_up(H100._replace(capability=capability), **changes)
    assert (gpu.bfloat16, gpu.compiles, gpu.captures, gpu.for_inference(10**6).compiles) == expected
    assert not gpu.for_inference(20_000).compiles


@pytest.mark.skipif(sys.platform != "linux", reason="loaders run on Linux only")
@pytest.mark.parametrize(("free", "shared"), [(64 << 20, False), (8 << 30, True)])
def test_loaders_use_shared_memory_only_where_there_is_enough(monkeypatch, free, shared):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    monkeypatch.setattr(Device, "loaders", 1)
    stored = [{"mask": torch.full((2, 3), number, dtype=torch.uint8)} for number in range(4)]
    loaded = list(batches.load(stored, range(1, 4), Device("cpu", 1)))
    torch.testing.assert_close(loaded, stored[1:])
    assert loaded[0]["mask"].is_shared() == shared


def test_windows_which_cannot_fork_has_no_loaders(monkeypatch):
    monkeypatch.setattr(device, "sys", SimpleNamespace(platform="win32"))
    assert Device("cuda", 8).loaders == 0


def test_the_advice_installs_a_pytorch_that_the_package_takes():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert f'"{driver.TORCH}"' in mismatch(V100, CUDA_13)
    assert driver.TORCH in project["dependencies"]
