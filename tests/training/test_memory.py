"""The memory that a model fills with its own encoder."""

import sys
from contextlib import closing
from dataclasses import replace
from itertools import product
from unittest.mock import Mock

import numpy as np
import pytest
import tifffile
import torch
from safetensors.torch import load_file
from support.files import CARD, PINK, canvas, feature, geojson, square, write, write_slide

import benchmark
from baselines.layers import UNetEncoder
from baselines.scale import Scale
from benchmark.datasets.store import SlidePatches, View
from benchmark.execution import estimate
from benchmark.execution.prepare import Preparation
from benchmark.execution.run import execute
from benchmark.experiment.options import RunOptions
from benchmark.experiment.plan import make_plans
from benchmark.inference.model import ModelPredictor
from benchmark.inference.run_folder import load_record, save_trained_weights
from benchmark.inference.trained import TrainedRun
from benchmark.scoring.results import RECORD_FILE, read_result
from benchmark.slides.pyramid import Box
from benchmark.slides.slide import Slide
from benchmark.training import loop, step
from benchmark.training.batches import PatchSet, ScoringBatches
from benchmark.training.costs import count_flops
from benchmark.training.device import Device
from benchmark.training.memory import fill_memory
from benchmark.workspace import Workspace

CPU = Device("cpu", threads=1)
TOLERANCE = 5e-4  # An embedding may round the other way in float16.
SHORT = {"steps": 6, "batch_size": 4, "validations": 3, "hops": 1}


@pytest.fixture(scope="module")
def plan_run(tmp_path_factory):
    """Each slide has 5 × 2 patches, all of other colours, and a tumour in the first."""
    folder = tmp_path_factory.mktemp("memory")
    write((root := folder / "cohort") / "dataset.toml", CARD)
    for number in range(5):
        pixels = canvas(1280, 512, PINK, [((64, 64, 192, 192), (70, 40, 130))])
        shades = np.random.default_rng(number).integers(40, size=(2, 5, 3), dtype=np.uint8)
        pixels -= shades.repeat(256, 0).repeat(256, 1)
        write_slide(root / f"slides/s{number}.tif", pixels, factors=(1,))
        outline = geojson(feature("tumour", square(64, 64, 128)))
        write(root / f"annotations/s{number}.geojson", outline)
    workspace = Workspace.at(folder / "work", folder / "cache")
    options = RunOptions.of(
        scale="demo", data=root, models="unet+memory-attention", recipe="strong", settings=SHORT
    )
    [run] = make_plans("table1", options, workspace)[0].runs
    Preparation.for_runs([run], "validation", workspace).run([CPU])
    return lambda name="work": replace(run, workspace=Workspace.at(folder / name, folder / "cache"))


def built(run, seed=0):
    """A model fitted to one batch's statistics, so that what lies where changes its output."""
    torch.manual_seed(seed)
    model, config = CPU.place(run.config.model.build()).requires_grad_(False), run.config
    for layer in model.modules():
        if hasattr(layer, "momentum"):
            layer.momentum = 1.0
    patches = PatchSet(config.cohort.slides[:1], "tissue", config.model.inputs())
    model.embed({"image": torch.tensor(patches.slides[0].read(range(10), View(32)))})
    fill_memory(model, patches, CPU)
    batch, method = ScoringBatches(patches, packed=False)[0], model.network.method
    method.embed.bias -= method.embed(model.embed(batch)).mean(0)
    for weights in (method.rows, method.columns, method.value.weight, method.output.weight):
        weights *= 8
    model.train()({name: values[:10] for name, values in batch.items()})
    return model.eval()


def plain_encoder(model):
    encoder = UNetEncoder(Scale(32, 8)).eval()
    encoder.load_state_dict(model.network.backbone.encoder.state_dict())
    return encoder


@pytest.fixture(scope="module")
def finished(plan_run):
    """A run's folder that holds a `built` model, and that model."""
    execute(run := plan_run("finished"), "validation", True, CPU, lambda *_: None)
    model, record = built(run), load_record(run.folder)
    save_trained_weights(run.folder, model, run.config.model)
    record.weights_sha256 = None
    record.save(run.folder / RECORD_FILE)
    return run, model


def by_hand(model, slide, blend, flips, mirrored=False):
    """The slide's probabilities, from windows cut out of its file at every half patch."""
    places = list(
        product(range(-1, 10), range(-1, 4)) if blend else product(range(0, 9, 2), (0, 2))
    )
    with closing(Slide(slide.entry.path)) as file:
        boxes = [Box(128 * x, 128 * y, 128 * x + 256, 128 * y + 256) for x, y in places]
        images = torch.tensor(np.array([file.read(box, 32, 32) for box in boxes]))
    means = plain_encoder(model)(images.movedim(3, 1) / 255)[-1].mean((2, 3)).half()
    offsets, windows = model.network.method.places - 1, 0
    for across, down in product((1, -1), repeat=2) if flips else [(1, 1)]:
        right = -across if mirrored else across
        around = [
            [(x + 2 * right * dx, y + 2 * down * dy) for dx, dy in offsets.tolist()]
            for x, y in places
        ]
        rows = torch.tensor([[places.index(p) if p in places else -1 for p in r] for r in around])
        axes = [axis for axis, sign in ((1, down), (2, across)) if sign < 0]
        batch = {"image": images.flip(axes), "neighbours": means[rows], "present": rows >= 0}
        logits = model(batch | {"offsets": offsets.float().expand(len(places), -1, -1)})
        logits = torch.nn.functional.interpolate(logits, 256, mode="bilinear")
        windows += logits.softmax(1).flip([axis + 1 for axis in axes]).numpy()
    total, hann = np.zeros((2, 768, 1536)), np.hanning(513)[1::2]
    for (x, y), window in zip(places, windows, strict=True):
        left, top = 128 * (x + 1), 128 * (y + 1)
        total[:, top : top + 256, left : left + 256] += window * np.outer(hann, hann)
    total = total[:, 128:-128, 128:-128]
    return total / total.sum(0)


def probabilities(predictor, patches):
    return [
        np.array([patch.probabilities() for patch in found])
        for _, found in predictor.patches(patches)
    ]


@torch.no_grad()
def test_each_place_holds_the_encoders_mean_of_the_patch_that_lies_there(plan_run):
    run = plan_run()
    model, slides = built(run), run.config.cohort.subset("train")
    patches = PatchSet(slides, "annotated", run.config.model.inputs())
    with pytest.raises(RuntimeError, match="memory is empty"):
        patches.sample(0)
    fill_memory(model, patches, CPU)
    assert [len(each.memory) for each in patches.neighbourhoods] == [5] * 3  # Within two steps.
    encoder = plain_encoder(model)
    for index, slide in enumerate(slides):
        sample, tissue = patches.sample(index), SlidePatches(slide, "tissue")
        expected = np.zeros((9, 128), np.float32)
        for place, (x, y) in enumerate(sample["offsets"].astype(int)):
            if min(x, y) >= 0:
                image = torch.tensor(tissue.read([5 * y + x], View(32))).movedim(3, 1) / 255
                expected[place] = encoder(image)[-1][0].mean((1, 2))
        np.testing.assert_allclose(sample["neighbours"], expected, rtol=1e-3, atol=1e-4)
        assert sample["present"].sum() == 4 and expected[sample["present"]].std(0).mean() > 0.01


def test_a_slides_memory_is_of_the_present_weights_and_of_no_other_slide(plan_run):
    run = plan_run()
    inputs, slides = run.config.model.inputs(), run.config.cohort.slides[:2]
    model, other = built(run), built(run, seed=1)
    predictor, patches = ModelPredictor(model, inputs, CPU), PatchSet(slides, "tissue", inputs)
    before = probabilities(predictor, patches)
    model.load_state_dict(other.state_dict())
    after = probabilities(predictor, patches)
    for slide, old, new in zip(slides, before, after, strict=True):
        fresh = ModelPredictor(other, inputs, CPU)
        [alone] = probabilities(fresh, PatchSet([slide], "tissue", inputs))
        assert (new == alone).all() and (old != alone).any()


def test_an_interrupted_run_equals_a_whole_one_and_refills_at_each_checkpoint(
    plan_run, monkeypatch
):
    def interrupt(done, *_):
        if done > 0.45:
            raise KeyboardInterrupt

    def fill(model, patches, device):
        fill_memory(model, patches, device)
        memories.append(patches.neighbourhoods[0].memory.tobytes())

    memories, whole, resumed = [], plan_run("whole"), plan_run("resumed")
    monkeypatch.setattr(loop, "fill_memory", fill)
    execute(whole, "validation", True, CPU, lambda *_: None)
    with pytest.raises(KeyboardInterrupt):
        execute(resumed, "validation", True, CPU, interrupt)
    execute(resumed, "validation", True, CPU, lambda *_: None)
    assert len(set(memories)) == 3 and memories[3:] == [memories[n] for n in (0, 1, 1, 2)]
    one, other = (load_file(run.folder / "model.safetensors") for run in (whole, resumed))
    assert all(torch.equal(one[name], other[name]) for name in one)
    record = read_result(whole.folder, "validation").run
    assert record.encoder is None and "backbone's own" in record.descriptions["context"]


@pytest.mark.parametrize(
    ("inference", "flips"), [("grid", False), ("grid", True), ("blend", False), ("blend", True)]
)
@torch.no_grad()
def test_every_window_has_its_own_neighbours_also_when_flipped(finished, inference, flips):
    run, model = finished
    slide, trained = run.config.cohort.slides[0], TrainedRun(run.folder, CPU, (), inference, flips)
    expected, wrong = (by_hand(model, slide, inference == "blend", flips, m) for m in (False, True))
    assert np.abs(expected - wrong).max() > 20 * TOLERANCE
    # Patches that a screen left out still give context.
    asked, counts = [slide, slide.within(np.arange(10) == 6)], []
    for _, patches in trained.predict(asked, lambda *_: None):
        counts.append(len(patches := list(patches)))
        for patch in patches:
            left, top = int(patch.box.left), int(patch.box.top)
            own = expected[:, top : top + 256, left : left + 256]
            assert np.abs(patch.probabilities() - own).max() < TOLERANCE
    assert counts == [10, 1]


@torch.no_grad()
def test_a_loaded_model_fills_a_memory_for_an_array(finished):
    run, model = finished
    slide = run.config.cohort.slides[0]
    loaded = benchmark.load_model(run.folder, inference="grid")
    found = loaded.predict(tifffile.imread(slide.entry.path), 1.0)
    assert np.abs(found - by_hand(model, slide, False, False)).max() < TOLERANCE


@pytest.mark.skipif(sys.platform != "linux", reason="loaders run on Linux only")
def test_forked_loaders_and_a_captured_step_see_each_refill(plan_run, monkeypatch):
    """A stand-in replays the step from its fixed inputs. A stale memory gives other weights."""

    def weights(mode):
        # Both runs ask for capture, which rounds the learning rate to float32.
        execute(run := plan_run(mode), "validation", True, capturing, lambda *_: None)
        assert read_result(run.folder, "validation").run.hardware["step"].endswith(mode)
        return (run.folder / "model.safetensors").read_bytes()

    capturing = replace(CPU, captures=True)
    monkeypatch.setattr(step, "record", Mock(side_effect=RuntimeError))
    plain = weights("eager")
    monkeypatch.setattr(step, "record", lambda work: work)
    monkeypatch.setattr(Device, "loaders", 1)
    assert plain == weights("captured")


def test_flops_and_estimates_count_the_memorys_pass(plan_run):
    run = plan_run()
    model, batch = run.config.model.build(), run.config.model.example_batch(1)
    counted, model.has_memory = count_flops(model, batch), False
    encoder = count_flops(plain_encoder(model), torch.zeros(1, 3, 32, 32))
    assert counted == count_flops(model, batch) + encoder
    # One batch a slide: three trained on and one validated at each checkpoint, and one scored.
    seconds = estimate._run_seconds(run, "test", estimate.Timing(0, 0, 0, embedding=1))
    assert seconds == 32 * (3 * (3 + 1) + 1)


def test_the_patches_within_reach_are_stored_once(plan_run, tmp_path):
    config, workspace = plan_run().config, Workspace.at(tmp_path)
    slides = [replace(each, cache=tmp_path) for each in config.cohort.slides]
    for slide, source in zip(slides, config.cohort.slides, strict=True):
        slide.table().write([source.table().read([0])])
    preparation = Preparation(workspace)
    preparation.add_models(
        replace(config.cohort, slides=slides), "test", [config.model], ("pool", "annotated")
    )
    stored = [size // (32 * 32 * 3) for job, size in preparation.required if job.views[0]]
    assert sorted(stored) == [1, 5, 10, 10, 10]
