"""`load_model`, on the run that 0.1.0 stored, whose model finds purple."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from support import state
from support.files import PINK, PURPLE, WHITE, canvas, make_cohort, write, write_slide

import benchmark
from benchmark import UserError, load_model
from benchmark.prediction import predict

[RUN] = (Path(__file__).parents[1] / "stored/format1").glob("runs/mine/tiny/*")
PLUGIN = RUN / "plugin/tiny.py"


@pytest.fixture(scope="module")
def model():
    return load_model(str(RUN), plugins=PLUGIN)


@pytest.mark.parametrize(
    ("width", "height", "mpp"),
    [(1, 1, 1), (40, 30, 1), (300, 257, 1), (1100, 333, 0.25), (700, 500, 0.9173), (200, 90, 4)],
)
def test_any_size_and_resolution_is_predicted_to_its_edges(model, width, height, mpp):
    left, top = width // 2, height // 3
    pixels = canvas(width, height, boxes=[((left, top, width, height), PURPLE)])
    probabilities = model.predict(pixels, mpp=mpp)
    assert (probabilities.shape, probabilities.dtype) == ((2, height, width), np.float32)
    np.testing.assert_allclose(probabilities.sum(0), 1, atol=1e-5)
    # The demo's model sees 4 µm pixels, so it may misplace a border by that much.
    mask, margin = probabilities.argmax(0), int(5 / mpp) + 1
    assert mask[top + margin : -margin, left + margin : -margin].all()
    assert not mask[: max(top - margin, 0)].any() and not mask[:, : max(left - margin, 0)].any()
    assert probabilities[1, -1, -1] > 0


def test_it_agrees_with_predict_on_tissue_and_glass(model, tmp_path):
    boxes = [((0, 0, 1024, 1024), PINK), ((300, 400, 900, 700), PURPLE)]
    pixels = canvas(1536, 1024, WHITE, boxes)
    predict(RUN, write_slide(tmp_path / "a.tif", pixels, 0.5, [1]), tmp_path, plugins=[PLUGIN])
    probabilities = model.predict(Image.fromarray(pixels), 0.5)
    halved = probabilities.reshape(2, 512, 2, 768, 2).mean((2, 4)).argmax(0)
    mask = tifffile.imread(tmp_path / "a_mask.tif")
    assert mask.sum() > 40_000 and (halved != mask).sum() < 20
    assert not probabilities[1, :, 1024:].any()
    assert model.predict(pixels, 0.5, skip_glass=False)[1].all()


def test_a_model_of_a_cohort_that_is_all_tissue_sees_pale_patches_too(root, tmp_path):
    results = benchmark.run(
        data=make_cohort(root, 3, "all_tissue = true"),
        scale="demo",
        models="unet",
        settings={"steps": 1},
        workdir=tmp_path,
    )
    folder, pale = results.scores.run[0], canvas(512, 256, WHITE)
    assert load_model(folder).predict(pale, 1)[1].all()
    [row] = predict(folder, write_slide(tmp_path / "pale.tif", pale), tmp_path / "out").slides
    assert row["tissue_mm2"] == pytest.approx(0.512 * 0.256, rel=0.02)


@pytest.mark.parametrize("colour", [WHITE, (0, 0, 0), (128, 128, 128)])
def test_a_blank_image_is_background(model, colour):
    assert model.predict(canvas(300, 300, colour), 1)[0].min() == 1


@pytest.mark.parametrize(
    ("image", "mpp", "message"),
    [
        (np.zeros((3, 64, 64), np.uint8), 1, "channels last"),
        (np.zeros((64, 64), np.uint8), 1, "shape"),
        (np.zeros((0, 64, 3), np.uint8), 1, "shape"),
        (np.zeros((64, 64, 3)), 1, "float64, not uint8"),
        (Image.new("HSV", (8, 8)), 1, "not RGB"),
        ("a.png", 1, "is a path"),
        (canvas(256, 256, (90,) * 3, [((0, 0, 99, 99), WHITE)]), 1, "^The image .* grey"),
        *((canvas(8, 8), mpp, "^mpp") for mpp in (0, -1, 40, np.nan, None, "1", (1, 1))),
    ],
)
def test_what_is_no_image_or_no_resolution_is_refused(model, image, mpp, message):
    with pytest.raises(UserError, match=message):
        model.predict(image, mpp)


def test_loading_says_what_is_missing(tmp_path):
    for run, options, message in [
        (tmp_path, {}, "not the folder of a trained run"),
        (RUN, {}, "needs the plugin"),
        (RUN, {"plugins": [tmp_path / "gone.py"]}, "not a Python file"),
        (RUN, {"plugins": [PLUGIN], "device": "abacus"}, "cannot be used"),
    ]:
        with pytest.raises(UserError, match=message):
            load_model(run, **options)


SCRIPT = """
import sys
import benchmark
assert "run" in dir(benchmark) and benchmark.UserError and not hasattr(benchmark, "other")
assert not {"torch", "numpy"} & sys.modules.keys()
print("Started")
data, run, plugin = sys.argv[1:]
benchmark.export(data, "first")
assert "torch" not in sys.modules
import torch
from state import assert_unchanged, state

torch.set_num_threads(3)
torch.set_grad_enabled(False)
torch.set_default_dtype(torch.float64)
before = state()
patch = benchmark.load_cohort(data).dataset("train", store=True)[0]
model = benchmark.load_model(run, plugins=[plugin])
image = (patch["image"].permute(1, 2, 0) * 255).round().byte()
assert (model.predict(image, 1).argmax(0) == patch["mask"].numpy()).mean() > 0.97
assert_unchanged(before)
"""


def test_a_script_with_no_main_guard_runs_once_and_keeps_its_global_state(root, tmp_path):
    shutil.copy(state.__file__, tmp_path)
    command = [
        sys.executable,
        write(tmp_path / "script.py", SCRIPT),
        make_cohort(root),
        RUN,
        PLUGIN,
    ]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "Started\n"), done.stderr
