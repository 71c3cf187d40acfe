from itertools import pairwise

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn.metrics import confusion_matrix
from support.files import PINK, WHITE, canvas, load, make_cohort, write_slide
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from baselines.losses import cross_entropy
from baselines.registry import find_model
from baselines.training_parts import LOSSES, Component
from benchmark.datasets.store import SlidePatches, View, feature_file
from benchmark.errors import UserError
from benchmark.execution.prepare import Preparation
from benchmark.execution.run import execute
from benchmark.execution.status import state_of
from benchmark.experiment.options import RunOptions
from benchmark.experiment.plan import make_plans
from benchmark.inference.model import ModelPredictor
from benchmark.reporting.results_table import RunEntry
from benchmark.scoring.results import Result, RunRecord, result_file
from benchmark.scoring.tally import PixelTally
from benchmark.scoring.training_log import read_log
from benchmark.training import checkpoints, features
from benchmark.training.batches import PatchSet, TrainingBatches
from benchmark.training.device import Device
from benchmark.training.settings import EncoderOptions, Settings
from benchmark.training.sources import Sources
from benchmark.training.step import Step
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
        options = RunOptions.of(
            scale="demo", data=root, models=model, seeds=seed, settings=SHORT | settings
        )
        [planned] = make_plans("table1", options, workspace)
        [run] = planned.runs
        for number, slide in enumerate(
            run.config.cohort.slides if run.config.model.encoder else []
        ):
            nodes = np.zeros((slide.index.patches, 512))
            nodes[:, 0], nodes[:, 1:3] = number, slide.layout()[0].cells
            feature_file(slide, run.config.model.encoder.key, 512).write([nodes])
        Preparation.for_runs([run], "test", workspace).run([CPU])
        return run

    return plan


def outcome(run, report=lambda *_: None):
    execute(run, "test", True, CPU, report)
    weights = load_file(run.folder / "model.safetensors")
    return {name: value.numpy().tobytes() for name, value in weights.items()}, Result.load(
        result_file(run.folder, "test")
    ).counts


def test_the_paper_scale_recipe():
    _, recipe, encoding, context = Settings.of(find_model("unet+gncaf"), "paper", {})
    assert (recipe.steps, recipe.batch_size, recipe.foreground_share) == (50_000, 16, 0.75)
    assert (encoding.encoder, context.hops) == ("uni", 3)
    assert recipe.rate(0) == recipe.rate(49_999) == 5e-5
    assert recipe.validation_steps() == list(range(2500, 50_001, 2500))


def test_a_batch_follows_from_seed_and_step_and_keeps_its_views_aligned(plan_run):
    run = plan_run("hooknet")
    patches = PatchSet(run.config.cohort.subset("train"), "pool", run.config.model.inputs())
    batches = TrainingBatches(patches, run.config.recipe, seed=0)
    first = batches[5]
    assert (first["mask"] == 1).flatten(1).any(1).tolist() == [True] * 6 + [False] * 2
    assert ((first["image"][..., 0] < 148) == (first["mask"] == 1)).float().mean() > 0.95
    assert (first["wide"][:, 12:20, 12:20].float() - first["image"][:, 2::4, 2::4]).abs().mean() < 8
    assert not torch.equal(batches[6]["image"], first["image"])
    assert torch.equal(
        TrainingBatches(patches, run.config.recipe, seed=0)[5]["image"], first["image"]
    )
    assert not torch.equal(
        TrainingBatches(patches, run.config.recipe, seed=1)[5]["image"], first["image"]
    )


def test_each_control_gets_the_neighbours_that_it_should(plan_run):
    samples = {}
    for variant in ("gncaf", "gncaf-self", "gncaf-shuffled"):
        run = plan_run(f"unet+{variant}")
        patches = PatchSet(run.config.cohort.subset("train"), "pool", run.config.model.inputs())
        samples[variant] = [
            each["neighbours"][each["present"], :3]
            for each in map(patches.sample, range(len(patches)))
        ]
    training = {
        run.config.cohort.slides.index(slide) for slide in run.config.cohort.subset("train")
    }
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
    slides = [run.config.cohort.slides[0], run.config.cohort.slides[9]]
    counts, predictor = {}, ModelPredictor(DarkIsTumour(), run.config.model.inputs(), CPU)
    for slide, predicted in predictor.predict(slides, lambda *_: None):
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
    assert outcome(run, lambda done, *_: progress.append(done)) == unbroken
    assert progress[0] > 1 / 6
    assert read_log(run.folder) == read_log(plan_run("transunet+gncaf", "first").folder)
    assert len(EventAccumulator(str(run.folder / "tensorboard")).Reload().Scalars("loss")) == 6
    assert {path.name for path in run.folder.iterdir()} == {
        "model.safetensors",
        "screen.safetensors",
        "encoder",
        "log.csv",
        "tensorboard",
        "run.json",
        "seen-patients.json",
        "result-test.json",
        "examples-test.npz",
        "examples-failures-test.npz",
        "objects-test.npz",
    }


def test_the_best_validated_checkpoint_is_the_one_kept(plan_run, monkeypatch):
    scores = iter([10, 30, 20, 10, 30])
    monkeypatch.setattr("benchmark.execution.run.mean_scores", lambda _: {"mF1": next(scores)})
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
    published = load_file(run.config.model.encoder.weights.path)
    weights, _ = outcome(run)
    assert (
        weights["features.encoder.network.model.conv1.weight"]
        != published["conv1.weight"].numpy().tobytes()
    )
    assert (
        weights["features.encoder.network.model.bn1.running_mean"]
        == published["bn1.running_mean"].numpy().tobytes()
    )


def test_the_log_and_tensorboard_hold_the_losses_that_were_trained_on(plan_run, monkeypatch):
    losses, take = [], Step.__call__

    def recording(*arguments):
        losses.append(float(loss := take(*arguments)))
        return loss

    monkeypatch.setattr(Step, "__call__", recording)
    run, shown = plan_run("unet", "logged", steps=50, validations=2), []
    outcome(run, lambda _, detail="": shown.append(detail))
    log, curve = read_log(run.folder), RunRecord.load(run.folder / "run.json").curve
    steps = [*range(2, 25, 2), 25, *range(26, 51, 2)]
    expected = [np.mean(losses[start:stop]) for start, stop in pairwise([0, *steps])]
    assert [line.step for line in log] == steps
    assert [line.loss for line in log] == pytest.approx(expected, rel=1e-4)
    assert [each.loss for each in curve] == pytest.approx(
        [np.mean(losses[:25]), np.mean(losses[25:])]
    )
    assert f"step 50, loss {log[-1].loss:.3f}, validation mF1 {curve[1].mf1:.1f}" in shown

    events = EventAccumulator(str(run.folder / "tensorboard")).Reload()
    assert [each.value for each in events.Scalars("loss")] == pytest.approx(expected, rel=1e-4)
    assert [(each.step, each.value) for each in events.Scalars("validation_mF1")] == [
        (each.step, pytest.approx(each.mf1)) for each in curve
    ]


def test_a_validation_that_fails_loses_no_steps(plan_run, monkeypatch):
    expected, run = outcome(plan_run("unet", "whole")), plan_run("unet", "overflows")
    with monkeypatch.context() as patch:
        patch.setattr("benchmark.execution.run.mean_scores", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            outcome(run)
    entry, progress = RunEntry(dataset="", seed=0, folder=run.folder), []
    assert state_of(entry, set())[1].endswith("saved at step 2")
    checkpoint = (file := run.folder / "checkpoint.safetensors").read_bytes()
    file.write_bytes(checkpoint[:1000])
    assert "is damaged" in state_of(entry, set())[1]
    file.write_bytes(checkpoint)
    assert outcome(run, lambda done, *_: progress.append(done)) == expected
    assert progress[0] > 1 / 6


def test_a_recipe_trains_with_the_components_that_it_names(plan_run, monkeypatch):
    def doubled(logits, mask):
        return 2 * cross_entropy(logits, mask)

    monkeypatch.setitem(LOSSES, "doubled", Component(doubled, "twice the usual loss"))
    runs = [plan_run("unet", steps=1, loss=loss) for loss in ("cross-entropy", "doubled")]
    for run in runs:
        outcome(run)
    usual, other = (RunRecord.load(run.folder / "run.json") for run in runs)
    assert other.curve[0].loss == pytest.approx(2 * usual.curve[0].loss)
    assert "twice the usual loss" in other.descriptions["training"]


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
    source = Sources({}).encoder(EncoderOptions.at("demo"))
    encoder, stored = (
        features.SlideEncoder(source, CPU),
        [feature_file(slide, source.key, 512) for slide in slides],
    )
    encoder.encode(slides, lambda _: stored[2].is_complete() or stored[2].write(np.ones((6, 512))))

    assert (stored.pop(2).read(range(6)) == 1).all()
    for slide, rows in zip(slides[:2] + slides[3:], stored, strict=True):
        images = torch.from_numpy(SlidePatches(slide, "tissue").read(range(6), View(source.size)))
        np.testing.assert_allclose(rows.read(range(6)), encoder.features(images), atol=1e-4)
