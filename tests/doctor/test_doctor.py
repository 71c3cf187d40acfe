"""`doctor` as a user runs it, and planted faults that each of its checks must catch."""

import json
import os

import pytest
import torch
from support.files import write
from torch import nn

from baselines.registry import Architecture, ModelSpec, find_model
from benchmark.doctor import checkup, measuring, trials
from benchmark.training import driver, step
from benchmark.training.device import Device

SLIDE_LIBRARIES = (
    *("openslide", "tifffile", "imagecodecs", "shapely"),
    *("h5py", "pydicom", "simplejpeg", "cykooz_resizer"),
)
PLUGIN = """
from torch import nn
from baselines import register

register("broken")(lambda classes: nn.Conv2d(5, classes, 1))
register("small")(lambda classes: nn.Conv2d(3, classes, 1))
"""
FOLLOWS = "its weights follow the plain loop's"


def test_it_goes_on_after_a_failure_and_needs_no_slide_library_or_network(cli, tmp_path):
    for name in SLIDE_LIBRARIES:
        write(tmp_path / f"blocked/{name}.py", f"raise SystemExit('{name} was imported')")
    path = os.pathsep.join([str(tmp_path / "blocked"), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": path, "HF_HUB_OFFLINE": "1"}
    command = "doctor", "--device", "cpu", "--models", "broken,small", "--json"
    files = "--plugin", write(tmp_path / "mine.py", PLUGIN), "--out", tmp_path / "report.json"
    done = cli(*command, *files, status=1, env=environment)
    assert done.json == json.loads((tmp_path / "report.json").read_text())
    assert (done.json["format"], done.json["scale"], done.json["finished"]) == (1, "demo", True)
    broken, small = done.json["models"]
    assert "channels" in broken["checks"][0]["detail"] and "1 check failed" in done.stderr
    assert [check["passed"] for check in small["checks"]] == [True] * 4
    assert small["fast"]["patches_per_second"] > 0 < small["plain"]["patches_per_second"]


def test_a_build_that_does_not_fit_the_driver_fails_and_names_the_fix(monkeypatch, tmp_path):
    monkeypatch.setattr(driver, "nvidia_gpus", lambda: [driver.Gpu("A100", "535.54.03", 80)])
    monkeypatch.setattr(driver.Build, "installed", lambda: driver.Build("13.0", ("sm_80",)))
    report = checkup.checkup([find_model("unet")], None, None, tmp_path / "report.json", print)
    assert report.failures == 1 and not report.models
    assert "cu126" in (tmp_path / "report.json").read_text()


def small(classes):
    layers = nn.Conv2d(3, 8, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.5)
    return nn.Sequential(*layers, nn.Conv2d(8, classes, 1))


@pytest.fixture
def failed(monkeypatch):
    monkeypatch.setattr(measuring, "TIMED_SECONDS", 0)
    monkeypatch.setattr(Device, "take_over_process", lambda _: None)

    def names(**device):
        spec = ModelSpec(Architecture(**vars(find_model("unet").architecture) | {"factory": small}))
        report = trials.Trials(spec, "demo", Device("cpu", 1, **device)).report()
        return [check.name for check in report.checks if not check.passed]

    return names


def test_a_sound_fast_path_passes(failed, monkeypatch):
    monkeypatch.setattr(step, "record", lambda work: (work(), work)[1])
    assert failed(captures=True) == []


@pytest.mark.parametrize("fault", ["stale batch", "doubled rate", "no update", "uphill"])
def test_a_wrong_update_is_caught(failed, monkeypatch, fault):
    take, first = step.Step.__call__, []

    def faulty(self, batch, rate, seed):
        first.append(batch)
        rate *= {"doubled rate": 2, "no update": 0, "uphill": -1}.get(fault, 1)
        return take(self, first[0] if fault == "stale batch" else batch, rate, seed)

    monkeypatch.setattr(step.Step, "__call__", faulty)
    assert failed() == [FOLLOWS]


def test_unseeded_dropout_is_caught(failed, monkeypatch):
    take, seeds = step.Step.__call__, iter(range(1000))
    monkeypatch.setattr(step.Step, "__call__", lambda s, b, rate, _: take(s, b, rate, next(seeds)))
    assert failed() == ["a repeat is exact", "resuming is exact"]


def test_a_checkpoint_that_loses_adams_moments_is_caught(failed, monkeypatch):
    monkeypatch.setattr(torch.optim.Optimizer, "load_state_dict", lambda *_: None)
    assert failed() == ["resuming is exact"]


def test_a_step_that_falls_back_is_caught(failed, monkeypatch):
    monkeypatch.setattr(step, "record", lambda _: 1 / 0)
    assert failed(captures=True) == ["the fast path is taken"]
