from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import tifffile
import torch
from monai.losses import DiceLoss
from safetensors.torch import load_file
from support.files import CARD, canvas, feature, geojson, make_cohort, square, write, write_slide
from torch import nn

from baselines.augmentations import RANDOM_NUMBERS, STAIN_GAIN, STAINS, stain
from baselines.losses import IGNORED, dice_cross_entropy, soft_dice
from benchmark.datasets.store import SlidePatches, View
from benchmark.execution.prepare import Preparation
from benchmark.execution.run import execute
from benchmark.experiment.options import RunOptions
from benchmark.experiment.plan import make_plans
from benchmark.recipes import STRONG, briefly, recipe_settings
from benchmark.scoring.metrics import mean_scores
from benchmark.scoring.results import read_result
from benchmark.training import step
from benchmark.training.augmentation import augment
from benchmark.training.batches import Inputs, PatchSet, TrainingBatches
from benchmark.training.costs import count_flops
from benchmark.training.crops import Crops
from benchmark.training.device import Device
from benchmark.training.hard_negatives import hard_negatives
from benchmark.training.recipe import Recipe
from benchmark.workspace import Workspace

CPU = Device("cpu", threads=1)
SHORT = {"steps": 6, "batch_size": 8, "validations": 3}
LOOK_ALIKE = (70, 40, 135)


@pytest.fixture(scope="module")
def plan_run(tmp_path_factory):
    """Each slide has 3 × 2 patches, a tumour in the first, and a look-alike in the last."""
    folder = tmp_path_factory.mktemp("strong")
    root = make_cohort(folder / "cohort")
    write(root / "dataset.toml", CARD)
    for number in range(5):
        boxes = [((64, 64, 192, 192), (70, 40, 130)), ((576, 320, 704, 448), LOOK_ALIKE)]
        pixels = canvas(768, 512, (225, 150, 190 + number), boxes)
        pixels[..., 1] += (np.arange(512)[:, None] // 16 + np.arange(768) // 16).astype(np.uint8)
        write_slide(root / f"slides/s{number}.tif", pixels, factors=(1,))
        outline = geojson(feature("tumour", square(64, 64, 128)))
        write(root / f"annotations/s{number}.geojson", outline)

    def plan(workdir="work", recipe="strong", **settings):
        workspace = Workspace.at(folder / "work", folder / "cache")
        options = RunOptions.of(
            scale="demo", data=root, models="unet", recipe=recipe, settings=SHORT | settings
        )
        [run] = make_plans("table1", options, workspace)[0].runs
        Preparation.for_runs([run], "validation", workspace).run([CPU])
        return replace(run, workspace=Workspace.at(folder / workdir, folder / "cache"))

    return plan


def training_batches(run):
    config = run.config
    patches = PatchSet(config.cohort.subset("train"), "tissue", config.model.inputs())
    return TrainingBatches(patches, config.recipe, seed=0)


def test_dice_agrees_with_monai_and_leaves_out_ignored_pixels_and_absent_classes():
    torch.manual_seed(0)
    logits, mask = torch.randn(2, 4, 8, 8, requires_grad=True), torch.randint(3, (2, 8, 8))
    mask[:, 6:] = IGNORED
    oracle = DiceLoss(softmax=True, to_onehot_y=True, batch=True, reduction="none")
    by_class = oracle(logits[:, :, :6], mask[:, None, :6]).flatten()
    assert soft_dice(logits, mask).item() == pytest.approx(by_class[:3].mean().item(), abs=1e-5)
    dice_cross_entropy(logits, mask).backward()
    assert logits.grad[:, :, :6].all() and not logits.grad[:, :, 6:].any()
    assert dice_cross_entropy(logits, torch.full_like(mask, IGNORED)) == 0


def test_stain_scales_each_stain_by_its_own_gain():
    amounts = np.array([0.8, 0.5, 0.1])
    image = torch.tensor(np.exp(-amounts @ STAINS), dtype=torch.float32).view(1, 3, 1, 1)
    random = torch.full((1, RANDOM_NUMBERS), 0.5)
    random[0, :2] = torch.tensor([1.0, 0.0])
    expected = np.exp(-(amounts * [1 + STAIN_GAIN, 1 - STAIN_GAIN, 1]) @ STAINS)
    assert stain(image, random).flatten().numpy() == pytest.approx(expected, abs=1e-5)


def test_the_mask_and_a_wide_view_follow_the_image():
    blocks = torch.randint(2, (12, 8, 8), generator=torch.Generator().manual_seed(0)).byte()
    whole = blocks.repeat_interleave(16, 1).repeat_interleave(16, 2)
    pixels = (200 - 120 * whole)[..., None].repeat(1, 1, 1, 3)
    batch = {
        "image": pixels[:, 32:96, 32:96],
        "wide": pixels[:, ::2, ::2],
        "mask": whole[:, 32:96, 32:96],
        "random": torch.rand(12, 2, RANDOM_NUMBERS, generator=torch.Generator().manual_seed(1)),
    }
    batch["random"][:, 0, 0] = torch.arange(12) % 2  # Every other one is warped.
    image, wide, mask = map(augment(batch, Recipe(**STRONG)).get, ("image", "wide", "mask"))
    assert torch.equal(mask[1::2], batch["mask"][1::2])
    assert (mask[::2] != batch["mask"][::2]).flatten(1).any(1).all()
    assert set(mask.unique().tolist()) == {0, 1, IGNORED}
    assert ((image[..., 1] < 135) == mask)[mask != IGNORED].float().mean() > 0.97
    difference = (wide[:, 16:48, 16:48].int() - image[:, ::2, ::2]).abs()
    assert (difference[mask[:, ::2, ::2] != IGNORED] == 0).float().mean() > 0.85
    assert len(image[1::2].amax((1, 2)).unique(dim=0)) == 6

    with_features = augment(batch | {"neighbours": torch.zeros(12, 1, 1)}, Recipe(**STRONG))
    assert torch.equal(with_features["mask"], batch["mask"])
    assert torch.equal(with_features["image"][1::2], image[1::2])


@pytest.mark.parametrize(("x", "y"), [(0, 0), (-128, 128), (100, -6), (-2, 0), (64, 32)])
def test_a_crop_is_that_part_of_its_own_slide(plan_run, x, y):
    slides = plan_run().config.cohort.subset("train")[:2]
    views = {"image": View(256), "window": View(512, 2)}
    patches = PatchSet(slides, "tissue", Inputs(views))
    crops = Crops(patches.slides, views, patches.sample)
    for index in (0, 1, 5, 6, 10):
        slide = tifffile.imread(slides[index // 6].entry.path)
        labels = np.zeros((512, 768), np.uint8)
        labels[64:192, 64:192] = 1
        slide = np.pad(slide, [(512, 512), (512, 512), (0, 0)], constant_values=255)
        labels = np.pad(labels, 512, constant_values=IGNORED)
        left, top = 512 + 256 * (index % 3) + x, 512 + 256 * (index % 6 // 3) + y
        crop = crops.at(index, x, y)
        assert (crop["image"] == slide[top : top + 256, left : left + 256]).all()
        assert (crop["mask"] == labels[top : top + 256, left : left + 256]).all()
        assert (crop["window"] == slide[top - 128 : top + 384, left - 128 : left + 384]).all()


def test_hard_negatives_are_the_false_positives_and_fill_half_the_background(plan_run):
    class Threshold(nn.Module):
        def forward(self, batch):
            is_dark = batch["image"][..., 0] < 148
            return torch.stack([~is_dark, is_dark], 1).float()

    batches = training_batches(plan_run(crops="grid", foreground_share=0.125))

    def share_of_look_alikes():
        images = torch.cat([batches[number]["image"][1:] for number in range(20)])
        return (images[..., 0] < 148).flatten(1).any(1).float().mean().item()

    assert share_of_look_alikes() == pytest.approx(1 / 5, abs=0.1)
    batches.hard = hard_negatives(Threshold(), batches, range(100, 200), CPU)
    assert sorted(batches.hard) == [5, 11, 17]
    assert share_of_look_alikes() == pytest.approx(1 / 2 + 1 / 10, abs=0.1)


def test_crops_alone_draw_background_from_the_usual_pool(plan_run, monkeypatch):
    mining, usual = plan_run(), plan_run(sampling="foreground")
    monkeypatch.setattr("benchmark.datasets.store.BACKGROUND_PER_SLIDE", 2)
    assert [len(training_batches(run).background) for run in (mining, usual)] == [15, 6]


def test_an_interrupted_strong_run_equals_a_whole_one(plan_run):
    def interrupt(done, *_):
        if done > 0.7:
            raise KeyboardInterrupt

    whole, resumed = plan_run("whole"), plan_run("resumed")
    execute(whole, "validation", True, CPU, lambda *_: None)
    with pytest.raises(KeyboardInterrupt):
        execute(resumed, "validation", True, CPU, interrupt)
    execute(resumed, "validation", True, CPU, lambda *_: None)
    one, other = (load_file(run.folder / "model.safetensors") for run in (whole, resumed))
    assert all(torch.equal(one[name], other[name]) for name in one)

    result = read_result(whole.folder, "validation")
    scores = {scope: mean_scores(result.pooled(scope))["mF1"] for scope in ("tissue", "annotated")}
    best = max(point.mf1 for point in result.run.curve)
    assert best == pytest.approx(scores["tissue"]) and best != pytest.approx(scores["annotated"])
    for words in ("Dice", "AdamW", "decay 0.01", "false positives", "off the grid", "eosin"):
        assert words in result.run.descriptions["training"]
    assert result.run.flops > 0
    for slide in whole.config.cohort.subset("train"):
        assert not SlidePatches(slide, "tissue").missing([None, View(32)])


def test_a_captured_step_follows_each_batchs_augmentation(plan_run, monkeypatch):
    def losses(device):
        torch.manual_seed(0)
        take = step.Step(device.place(run.config.model.build()), run.config.recipe, device)
        take.accelerate(batches[0], batches[1])
        return [take(batches[n], 2.0**-10, n).item() for n in range(3)], take.execution_mode[-1]

    batches = training_batches(run := plan_run())
    monkeypatch.setattr(step, "record", lambda work: work)
    assert losses(Device("cpu", 1, captures=True)) == (losses(CPU)[0], "captured")


def test_the_strong_step_reads_no_value_back():
    """On the meta device, any shape or branch that depends on values is an error."""
    batch = {
        "image": torch.empty(2, 32, 32, 3, dtype=torch.uint8, device="meta"),
        "mask": torch.empty(2, 32, 32, dtype=torch.uint8, device="meta"),
        "random": torch.empty(2, 2, RANDOM_NUMBERS, device="meta"),
    }
    batch = augment(batch, Recipe(**STRONG))
    assert dice_cross_entropy(batch["image"].permute(0, 3, 1, 2), batch["mask"]).shape == ()


def test_a_recipe_and_its_parts_are_one_run_with_one_short_name(plan_run):
    typed = {name: str(value) for name, value in STRONG.items()}
    parts = plan_run(recipe="paper", **typed | {"augmentation": "flips-rotations+affine+stain"})
    assert parts.config.key == plan_run().config.key != plan_run(recipe="paper").config.key
    assert "(recipe=strong, steps=6, batch_size=8)" in str(parts)


@pytest.mark.parametrize("scale", ["paper", "demo"])
@pytest.mark.parametrize(
    ("recipe", "changes"),
    [
        ("strong", {}),
        ("strong", {"crops": "grid"}),
        ("paper", {}),
        ("paper", {"crops": "anywhere"}),
    ],
)
def test_changes_are_named_as_they_would_be_typed(scale, recipe, changes):
    values = dict(Recipe.at(scale, recipe_settings(recipe, scale) | changes))
    changed = dict(values.items() - dict(Recipe.at(scale)).items())
    named = {"recipe": recipe} if recipe == "strong" else {}
    assert briefly(values, changed, scale) == named | changes


def test_flops_are_those_counted_by_hand():
    class Attention(nn.MultiheadAttention):
        def forward(self, tokens):
            return super().forward(tokens, tokens, tokens, need_weights=False)

    count = partial(count_flops, inputs=torch.zeros(1, 10, 8))
    assert count(nn.Conv1d(10, 4, 3)) == 2 * 6 * 4 * 10 * 3
    assert count(Attention(8, 2, batch_first=True)) == 2 * (4 * 10 * 8 * 8 + 2 * 10 * 10 * 8)
    assert count(nn.Linear(3, 3)) is None
