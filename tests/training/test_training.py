from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn.metrics import confusion_matrix
from support.files import PINK, WHITE, canvas, load, make_cohort, write_slide
from torch import nn

from benchmark.datasets.store import SlidePatches, View, feature_file
from benchmark.errors import UserError
from benchmark.execution.prepare import Preparation
from benchmark.experiment.plan import RunOptions, make_plans
from benchmark.inference.model import Predictor
from benchmark.scoring.results import Result, result_file
from benchmark.scoring.tally import PixelTally
from benchmark.settings import SCALES
from benchmark.training import checkpoints, features
from benchmark.training.batches import PatchSet, TrainingBatches
from benchmark.training.device import Device
from benchmark.training.loop import learning_rate, validation_steps
from benchmark.training.sources import Sources
from benchmark.workspace import Workspace

CPU = Device("cpu", threads=1)
SHORT = {"steps": 6, "batch_size": 8, "validations": 3}


@pytest.fixture(scope="module")
def plan_run(tmp_path_factory):
    """Plans runs on one cohort, whose node features are (slide, column, row, 0, …)."""
    folder = tmp_path_factory.mktemp("training")
    root = make_cohort(folder / "cohort", slides=10)
    for number in (0, 1, 2, 3, 4):
        write_slide(
            root / f"slides/s{number}.tif",
            canvas(
                768,
                512,
                PINK,
                [((256, 256, 768, 512), WHITE), ((100, 100, 300, 256), (70, 40, 130 + number))],
            ),
        )

    def plan(model, workdir="work", seed=0, **settings):
        workspace = Workspace.at(folder / workdir, folder / "cache")
        [planned] = make_plans(
            "table1",
            RunOptions("demo", [model], seeds=[seed], settings=SHORT | settings),
            [str(root)],
            [],
            workspace,
        )
        [run] = planned.runs
        for number, slide in enumerate(run.cohort.slides if run.blueprint.encoder else []):
            nodes = np.zeros((slide.index.patches, 512))
            nodes[:, 0], nodes[:, 1:3] = number, slide.layout()[0].cells
            feature_file(slide, run.blueprint.encoder.key, 512).write([nodes])
        Preparation.for_runs([run], "test", workspace).run([CPU])
        return run

    return plan


def outcome(run, report=lambda _: None):
    run.execute("test", True, CPU, report)
    weights = load_file(run.folder / "model.safetensors")
    return {name: value.numpy().tobytes() for name, value in weights.items()}, Result.load(
        result_file(run.folder, "test")
    ).counts


def test_the_paper_scale_recipe():
    paper = SCALES["paper"]
    assert (paper.steps, paper.batch_size, paper.foreground_share, paper.encoder, paper.hops) == (
        50_000,
        16,
        0.75,
        "uni",
        3,
    )
    assert learning_rate(paper, 0) == learning_rate(paper, 49_999) == 5e-5
    assert validation_steps(paper) == list(range(2500, 50_001, 2500))


def test_a_batch_follows_from_seed_and_step_and_keeps_its_views_aligned(plan_run):
    run = plan_run("hooknet")
    patches = PatchSet(run.cohort.subset("train"), "pool", run.blueprint.inputs())
    batches = TrainingBatches(patches, run.blueprint.settings, seed=0)
    first = batches[5]
    assert (first["mask"] == 1).flatten(1).any(1).tolist() == [True] * 6 + [False] * 2
    assert ((first["image"][..., 0] < 148) == (first["mask"] == 1)).float().mean() > 0.95
    assert (first["wide"][:, 12:20, 12:20].float() - first["image"][:, 2::4, 2::4]).abs().mean() < 8
    assert not torch.equal(batches[6]["image"], first["image"])
    assert torch.equal(
        TrainingBatches(patches, run.blueprint.settings, seed=0)[5]["image"], first["image"]
    )
    assert not torch.equal(
        TrainingBatches(patches, run.blueprint.settings, seed=1)[5]["image"], first["image"]
    )


def test_each_control_gets_the_neighbours_that_it_should(plan_run):
    samples = {}
    for variant in ("gncaf", "gncaf-self", "gncaf-shuffled"):
        run = plan_run(f"unet+{variant}")
        patches = PatchSet(run.cohort.subset("train"), "pool", run.blueprint.inputs())
        samples[variant] = [
            each["neighbours"][each["present"], :3]
            for each in map(patches.sample, range(len(patches)))
        ]
    training = {run.cohort.slides.index(slide) for slide in run.cohort.subset("train")}
    for real, alone, shuffled in zip(*samples.values(), strict=True):
        assert len(real) > 3 and set(real[:, 0]) == {real[0, 0]}
        assert np.abs(real[1] - real[0]).sum() == 1
        assert alone.tolist() == [real[0].tolist()] == [shuffled[0].tolist()]
        assert len(shuffled) > 3 and set(shuffled[1:, 0]) <= training - {real[0, 0]}


class DarkIsTumour(nn.Module):
    inputs = ("image",)

    def forward(self, batch):
        red = batch["image"][..., 0].float()
        return torch.stack([red, 296 - red], dim=1)


def test_counts_in_both_scopes_are_scikit_learns_on_the_whole_slide(plan_run):
    import tifffile

    run = plan_run("unet", size=256)
    slides = [run.cohort.slides[0], run.cohort.slides[9]]
    counts, patches = {}, PatchSet(slides, "tissue", run.blueprint.inputs())
    for slide, predicted in Predictor(DarkIsTumour(), CPU).slides(patches):
        tally = PixelTally(slide)
        for patch in predicted:
            tally.add(patch)
        counts[slide.entry.id] = tally.counts
    truth = np.zeros((512, 768), int)
    truth[100:300, 100:300] = 1
    for slide in slides:
        predicted = tifffile.imread(slide.entry.path)[..., 0] < 148
        tissue = np.ones((512, 768), bool)
        if slide.entry.id == "s0":
            tissue[256:, 256:] = truth[256:, 256:]  # Labels on glass count as missed.
        annotated = tissue & (np.arange(768) < 512)
        for scope, pixels in (("tissue", tissue), ("annotated", annotated)):
            expected = confusion_matrix(truth[pixels], predicted[pixels])
            np.testing.assert_array_equal(counts[slide.entry.id][scope], expected)


def test_a_run_killed_during_a_checkpoint_ends_as_an_unbroken_one(plan_run, monkeypatch):
    unbroken = outcome(plan_run("transunet+gncaf", "first"))
    assert outcome(plan_run("transunet+gncaf", "first", seed=1))[0] != unbroken[0]

    run, save, saves = plan_run("transunet+gncaf", "second"), checkpoints.save_file, []

    def die_in_the_second(tensors, path, metadata):
        saves.append(path)
        if len(saves) == 2:
            path.write_bytes(b"half a checkpoint")
            raise KeyboardInterrupt
        save(tensors, path, metadata)

    monkeypatch.setattr(checkpoints, "save_file", die_in_the_second)
    with pytest.raises(KeyboardInterrupt):
        outcome(run)
    progress = []
    assert outcome(run, progress.append) == unbroken
    assert progress[0] > 2 / 6
    assert {path.name for path in run.folder.iterdir()} == {
        "model.safetensors",
        "encoder",
        "run.json",
        "seen-patients.json",
        "result-test.json",
        "examples-test.npz",
    }


def test_the_best_validated_checkpoint_is_the_one_kept(plan_run, monkeypatch):
    scores = iter([10, 30, 20, 10, 30])
    monkeypatch.setattr("benchmark.training.loop.mean_scores", lambda _: {"mF1": next(scores)})
    three = plan_run("unet", schedule="constant")
    two = plan_run("unet", schedule="constant", steps=4, validations=2)
    assert outcome(three) == outcome(two)
    records = [Result.load(result_file(run.folder, "test")).run for run in (three, two)]
    assert [(each.best_step, each.still_improving) for each in records] == [(4, False), (4, True)]


@pytest.mark.parametrize("name", ["result-test.json", "run.json"])
def test_a_truncated_file_of_a_run_is_made_again(plan_run, name):
    expected = outcome(run := plan_run("unet", f"truncated-{name}"))
    for file in {run.folder / name, run.folder / "result-test.json"}:
        file.write_bytes(file.read_bytes()[:100])
    (run.folder / ".ipynb_checkpoints").mkdir()
    assert outcome(run) == expected


def test_a_diverged_run_is_never_scored(plan_run):
    run = plan_run("unet", learning_rate=1e30)
    with pytest.raises(UserError, match="diverged"):
        outcome(run)
    assert not run.is_finished("test")


def test_fine_tuning_changes_the_encoder(plan_run):
    run = plan_run("unet+gncaf", fine_tune_encoder=True, hops=1, encoder_size=32, steps=2)
    published = load_file(run.blueprint.encoder.weights.path)
    weights, _ = outcome(run)
    assert (
        weights["features.encoder.network.model.conv1.weight"]
        != published["conv1.weight"].numpy().tobytes()
    )
    assert (
        weights["features.encoder.network.model.bn1.running_mean"]
        == published["bn1.running_mean"].numpy().tobytes()
    )


def test_a_key_changes_with_what_the_model_reads_and_nothing_else(plan_run):
    def key(model, **changes):
        run = plan_run(model)
        return replace(
            run,
            blueprint=replace(
                run.blueprint, settings=run.blueprint.settings.changed(changes, "test")
            ),
        ).key

    assert key("unet") == key("unet", hops=5, encoder="uni") != key("unet", steps=7)
    assert key("unet+gncaf") != key("unet+gncaf", hops=5)
    assert (
        plan_run("unet+gncaf").blueprint.encoder.key
        != plan_run("unet+gncaf", encoder="resnet34").blueprint.encoder.key
    )


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_loading_workers_change_nothing(plan_run, monkeypatch):
    alone = outcome(plan_run("hooknet+gncaf", "alone"))
    run = plan_run("hooknet+gncaf", "with-workers")
    monkeypatch.setattr(Device, "loaders", 2)
    assert outcome(run) == alone


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("loaders", [0, 2])
def test_each_slide_gets_its_own_features_though_another_command_stores_one_meanwhile(
    root, workspace, monkeypatch, loaders
):
    monkeypatch.setattr(Device, "loaders", loaders)
    monkeypatch.setattr(features, "BATCH", 4)
    slides = load(make_cohort(root), workspace).slides
    source = Sources({}).encoder(SCALES["demo"])
    encoder, stored = (
        features.SlideEncoder(source, CPU),
        [feature_file(slide, source.key, 512) for slide in slides],
    )
    encoder.encode(slides, lambda _: stored[2].is_complete() or stored[2].write(np.ones((6, 512))))

    assert (stored.pop(2).read(range(6)) == 1).all()
    for slide, rows in zip(slides[:2] + slides[3:], stored, strict=True):
        images = torch.from_numpy(SlidePatches(slide, "tissue").read(range(6), View(source.size)))
        np.testing.assert_allclose(rows.read(range(6)), encoder.features(images), atol=1e-4)
