"""Files as each released format wrote them. They are never made again: they must keep opening."""

import shutil
from pathlib import Path

import pytest
import torch
from making import tumour_slide

from benchmark.datasets.splits import read_split
from benchmark.prediction import predict
from benchmark.prediction.folder import Marker
from benchmark.reporting.outcome import load_outcome
from benchmark.scoring.examples import load_examples
from benchmark.training.checkpoints import restore_checkpoint
from benchmark.training.device import Device
from benchmark.training.trained import TrainedRun
from benchmark.workspace import Workspace


def test_format_1(tmp_path):
    stored = shutil.copytree(Path(__file__).parent / "stored/format1", tmp_path / "work")
    [(row, run)] = load_outcome("table1-demo-scale", Workspace.at(stored)).runs
    assert row.score("mine", "tissue", "mF1") > 95
    assert read_split(stored / "splits/mine.csv").hash == run.result.cohort.split_hash
    assert load_examples(run.folder / "examples-test.npz")[0].truth.any()

    plugins = [run.folder / "plugin/tiny.py"]
    [summary] = predict(
        run.folder, tumour_slide(tmp_path / "s0.tif"), tmp_path, plugins=plugins
    ).slides
    earlier = Marker.load(stored / "prediction-marker.json").summary
    assert summary["all_area_mm2"] == pytest.approx(earlier["all_area_mm2"], rel=0.01)

    model = TrainedRun(run.folder, Device("cpu", 1), plugins).blueprint.build()
    optimiser = torch.optim.Adam(model.parameters())
    _, history = restore_checkpoint(stored / "checkpoint.safetensors", model, optimiser)
    assert history.curve == run.result.run.curve[:1] and len(optimiser.state) == 6
