"""The whole `predict` command beside OpenSlide with MONAI's sliding window, on new drawn slides.

Without a GPU, each has one core, and is timed in CPU seconds.
The runs are trained once, and kept in pytest's cache.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from timeit import timeit

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageDraw
from safetensors.torch import save_file
from sklearn.metrics import f1_score
from support import scans
from support.clocks import cpu_seconds
from support.files import write

import benchmark as api
from benchmark.datasets.demo.files import STAGES
from benchmark.datasets.demo.sparse import DrawnSlide, draw_further_slide, sparse_cohort
from benchmark.datasets.discovery.files import Entry
from benchmark.datasets.indexing.cache import index_slide
from benchmark.inference.blending import windows_of
from benchmark.inference.screen import SCREEN_FILE, Screen
from benchmark.inference.trained import TrainedRun
from benchmark.prediction.method import Method
from benchmark.slides.grid import lattice, on_tissue
from benchmark.slides.slide import Slide
from benchmark.slides.tissue import TISSUE_MPP, find_tissue
from benchmark.training.device import Device
from gncaf.encoders import ENCODERS

GPU, MPP = torch.cuda.is_available(), 0.5
SIZES_MM = {"small": (10, 7), "large": (40, 30) if GPU else (20, 15)}
SETTINGS = {"size": 256, "thinning": 1} if GPU else {"size": 128, "thinning": 4}
pytestmark = pytest.mark.benchmark(timer=time.perf_counter if GPU else cpu_seconds)


@pytest.fixture(scope="module")
def kept(request):
    return request.config.cache.mkdir("inference")


def trained(kept, data, settings, **more):
    """Scoring the validation slides is the quickest way to a finished run."""
    more |= {"recipe": "strong", "inference": "screen", "validate_only": True, "scale": "demo"}
    settings = SETTINGS | settings
    done = api.run(
        data=data, models="unet+context-map", settings=settings, workdir=kept, jobs=1, **more
    )
    return Path(done.scores.run[0])


@pytest.fixture(scope="module")
def run(kept):
    return trained(kept, "demo-sparse", {"validations": 1, "batch_size": 8})


@pytest.fixture(scope="module")
def run_with_vit(kept, run):
    """With UNI's network at random weights. It has few slides, but the whole cohort's screen."""
    if not (weights := kept / "vit.safetensors").exists():
        save_file(ENCODERS["uni"].build(224).network.model.state_dict(), weights)
    few, settings = sparse_cohort(kept / "demo", 5).root, {"encoder": "uni", "encoder_size": 224}
    folder = trained(kept, few, settings, weights={"uni": weights})
    (folder / SCREEN_FILE).unlink()
    shutil.copyfile(run / SCREEN_FILE, folder / SCREEN_FILE)
    return folder


@pytest.fixture(scope="module", params=SIZES_MM)
def slide(request, kept):
    if not (folder := kept / request.param).exists():
        draw_further_slide(folder, SIZES_MM[request.param], seed=1, mpp=MPP)
    return next(folder.glob("slides/*"))


def time_program(benchmark, slide, *arguments):
    benchmark.group, cores = f"Segmenting {slide.stem}", os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores if GPU else [max(cores)])
    try:
        benchmark.pedantic(subprocess.check_call, [[sys.executable, *map(str, arguments)]])
    finally:
        os.sched_setaffinity(0, cores)


def test_sliding_window(benchmark, run, slide, tmp_path):
    """It is told where the tissue is, and has no encoder, outlines, tables or overlay."""
    with closing(Slide(slide)) as opened:
        patches = lattice(opened.width, opened.height, 256 / MPP)
        grid = on_tissue(patches, find_tissue(opened, MPP).mask, TISSUE_MPP / MPP)
    job = {"slide": slide, "run": run, "mask": tmp_path / "mask.tif", "step": grid.step}
    job = write(
        tmp_path / "job.json", json.dumps(job | {"cells": grid.cells.tolist()}, default=str)
    )
    time_program(benchmark, slide, scans.__file__.replace("scans.py", "sliding_window.py"), job)
    benchmark.extra_info["tissue_patches"] = len(grid)


def time_predict(benchmark, run, slide, inference, out):
    flags = "--out", out, "--inference", inference
    time_program(benchmark, slide, "-m", "benchmark", "predict", run, slide, *flags)


def mean_f1(mask_file, slide, step=2):
    """Against the slide's outlines, on every second pixel each way."""
    mask = tifffile.imread(mask_file)[::step, ::step]
    with tifffile.TiffFile(slide) as file:
        scale = mask.shape[1] / file.pages[0].imagewidth
    draw = ImageDraw.Draw(truth := Image.new("L", mask.shape[::-1]))
    labels = json.loads(DrawnSlide.at(slide.parents[1], slide.stem).labels.read_text())
    for each in labels["features"]:
        ring = np.array(each["geometry"]["coordinates"][0]) * scale
        stage = STAGES.index(each["properties"]["classification"]["name"])
        draw.polygon(ring.ravel().tolist(), stage)
    return 100 * f1_score(np.ravel(truth), mask.ravel(), average="macro")


@pytest.mark.parametrize("inference", ["blend", "screen"])
def test_predict(benchmark, capsys, run, slide, inference, tmp_path):
    time_predict(benchmark, run, slide, inference, tmp_path)
    benchmark.extra_info["mF1"] = score = mean_f1(next(tmp_path.glob("*_mask.tif")), slide)
    with capsys.disabled():
        print(f"\n{benchmark.name}: mF1 {score:.2f}")


@pytest.mark.skipif(not GPU, reason="a ViT-L needs a GPU")
def test_predict_with_a_vit(benchmark, run_with_vit, slide, tmp_path):
    time_predict(benchmark, run_with_vit, slide, "screen", tmp_path)


@pytest.mark.skipif(GPU, reason="a GPU runs the whole command")
def test_estimate_a_vit(capsys, run, slide, tmp_path):
    """On a CPU it would take hours. So the windows to encode are counted, and a few are timed."""
    method = Method.of(run, "screen", False, ())
    indexed = index_slide(method.card(), tmp_path, Entry("a", slide, "a", negative=True))
    passed = Screen.load(run / SCREEN_FILE).passes(indexed)
    offsets = TrainedRun(run, Device("cpu", 1)).config.neighbourhood.offsets
    windows = windows_of(indexed.within(passed), offsets).slide.index.patches
    encoder, pixels = ENCODERS["uni"].build(), torch.randint(256, (4, 224, 224, 3)).byte()
    seconds = timeit(lambda: encoder(pixels), number=1, timer=time.process_time) / len(pixels)
    assert windows > 0
    with capsys.disabled():
        print(f"\n{slide.stem}: {passed.mean():.1%} of {len(passed):,} patches pass the screen.")
        print(f"A ViT-L would take {seconds:.2f} s for each of {windows:,} windows.")
