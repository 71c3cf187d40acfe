"""The memory that a model fills with its own encoder."""

from dataclasses import replace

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
from benchmark.scoring.results import read_result
from benchmark.training import loop
from benchmark.training.batches import PatchSet
from benchmark.training.costs import count_flops
from benchmark.training.device import Device
from benchmark.training.memory import fill_memory
from benchmark.workspace import Workspace

CPU = Device("cpu", threads=1)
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
    """A model whose normalisation has seen data, so that its embeddings tell patches apart."""
    torch.manual_seed(seed)
    model, config = CPU.place(run.config.model.build()), run.config
    patches = SlidePatches(config.cohort.subset("train")[0], "tissue")
    with torch.no_grad():
        for _ in range(30):
            model.embed({"image": torch.tensor(patches.read(range(10), View(32)))})
    return model


def plain_encoder(model):
    encoder = UNetEncoder(Scale(32, 8)).eval()
    encoder.load_state_dict(model.network.backbone.encoder.state_dict())
    return encoder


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


def test_a_loaded_model_reads_the_neighbours_within_its_reach_and_no_others(plan_run):
    execute(run := plan_run("whole"), "validation", True, CPU, lambda *_: None)
    model = benchmark.load_model(run.folder)
    image = tifffile.imread(run.config.cohort.slides[0].entry.path)
    changed = image.copy()
    changed[:, 1100:] = (70, 40, 130)
    one, other = (model.predict(each, 1.0, skip_glass=False) for each in (image, changed))
    assert (one[..., :768] == other[..., :768]).all()
    assert (one[..., 768:1024] != other[..., 768:1024]).any()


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
