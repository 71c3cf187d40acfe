"""`--inference` and `--ensemble`, from the commands to the stored results."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support.files import (
    CARD,
    PURPLE,
    canvas,
    feature,
    geojson,
    load,
    square,
    write,
    write_slide,
)

import benchmark
from benchmark.datasets.card import find_card
from benchmark.errors import UserError
from benchmark.inference.screen import SCREEN_FILE, Screen
from benchmark.inference.screen_training import keep_screen
from benchmark.inference.trained import TrainedRun
from benchmark.prediction.evaluation import evaluate, held_out_cohort
from benchmark.scoring.metrics import confusion
from benchmark.scoring.results import read_result
from benchmark.training.device import Device
from benchmark.workspace import Workspace

SETTINGS = {"steps": 40, "batch_size": 8, "learning_rate": 0.01, "validations": 1}
CPU = Device("cpu", 1)


def sparse_cohort(root):
    """Ten slides of 12 × 4 patches, each with one small tumour."""
    for number in range(10):
        left = 30 + 7 * number
        pixels = canvas(768, 256, boxes=[((left, 40, left + 70, 110), PURPLE)])
        write_slide(root / f"slides/s{number}.tif", pixels)
        outline = feature("tumour", square(left, 40, 70))
        write(root / f"annotations/s{number}.geojson", geojson(outline))
    write(root / "dataset.toml", CARD + "patch_size = 64\n")
    return root


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return sparse_cohort(tmp_path_factory.mktemp("sparse") / "cohort")


def run(cohort, models="unet+context-map", **options):
    work = cohort.parent / "work"
    done = benchmark.run(
        data=cohort, scale="demo", models=models, settings=SETTINGS, workdir=work, **options
    )
    return done, [Path(each) for each in done.scores.run.drop_duplicates()]


@pytest.fixture(scope="module")
def runs(cohort):
    """`screen` goes first, so that it has to train."""
    return {each: run(cohort, inference=each) for each in ("screen", "grid", "blend")}


def patches_of(folder, slide, **options):
    predictor = TrainedRun(folder, CPU, **options)
    return [patch for _, own in predictor.predict([slide], lambda *_: None) for patch in own]


def test_each_kind_has_its_own_result_and_report_from_one_training(runs):
    folders = [folder for _, [folder] in runs.values()]
    assert len({(each / "model.safetensors").stat().st_ino for each in folders}) == 1
    results = [read_result(each, "test") for each in folders]
    assert [each.run.inference for each in results] == list(runs)
    assert len({each.run.method for each in results}) == 3
    assert len({done.report for done, _ in runs.values()}) == 3
    for kind, (done, _) in runs.items():
        assert set(done.scores.inference) == {kind}
        assert ("overlap" in done.report.read_text("utf-8").split("Methods")[-1]) == (
            kind != "grid"
        )


@pytest.mark.parametrize("kind", ["blend", "screen"])
def test_the_stored_counts_are_those_of_the_run_s_folder(runs, cohort, workspace, kind):
    [folder] = runs[kind][1]
    for slide in load(cohort, workspace).subset("test"):
        patches = patches_of(folder, slide, inference=kind)
        counts = sum(confusion(each.truth, each.prediction, 2) for each in patches)
        assert counts.tolist() == read_result(folder, "test").counts[slide.entry.id]["tissue"]


def test_a_screen_passes_the_foreground_skips_most_else_and_changes_no_passed_patch(
    runs, cohort, workspace
):
    [folder], [slide, *_] = runs["grid"][1], load(cohort, workspace).subset("test")
    passed = Screen.load(folder / SCREEN_FILE).passes(slide)
    assert passed[slide.layout()[1][:, 1] > 0].all()
    assert passed.mean() <= 0.5
    screened, blended = (patches_of(folder, slide, inference=k) for k in ("screen", "blend"))
    for is_passed, ours, theirs in zip(passed, screened, blended, strict=True):
        expected = theirs.probabilities() if is_passed else np.eye(2)[0, :, None, None]
        assert ours.box == theirs.box
        assert np.allclose(ours.probabilities(), expected, atol=1e-4)


def test_a_screen_is_made_without_the_test_slides(cohort, tmp_path):
    loaded = load(shutil.copytree(cohort, tmp_path / "copy"), Workspace.at(tmp_path / "work"))
    keep_screen(loaded, 5, tmp_path / "with", tmp_path / "cache")
    for slide in loaded.subset("test"):
        slide.entry.path.unlink()
        slide.table().path.unlink()
    keep_screen(loaded, 5, tmp_path / "without", tmp_path / "other-cache")
    assert len({(tmp_path / n / SCREEN_FILE).read_bytes() for n in ("with", "without")}) == 1


def test_a_run_without_a_screen_says_how_to_get_one(runs, tmp_path):
    copy = shutil.copytree(runs["grid"][1][0], tmp_path / "run")
    (copy / SCREEN_FILE).unlink()
    with pytest.raises(UserError, match="--inference screen, which adds one"):
        TrainedRun(copy, CPU, inference="screen")


def test_an_ensemble_of_folds_uses_only_members_that_have_not_seen_the_patient(cohort, workspace):
    run(cohort, "unet", folds=3, seeds=[0, 1])
    members = sorted((cohort.parent / "work/runs/mine/unet").glob("seed*/"))
    own = {each: read_result(each, "test") for each in members}
    everyone = held_out_cohort(find_card(str(cohort)), False, [], workspace)
    [(_, result)] = evaluate(members, everyone, workspace, None, [], ensemble=True)
    assert len(result.run.members) == 6
    for slide in everyone.slides:
        testers = [each for each in members if slide.entry.id in own[each].counts]
        assert len(testers) == 2
        counts = sum(
            confusion(a.truth, (a.probabilities() + b.probabilities()).argmax(0).astype("u1"), 2)
            for a, b in zip(*(patches_of(each, slide) for each in testers), strict=True)
        )
        assert counts.tolist() == result.counts[slide.entry.id]["tissue"]
    with pytest.raises(UserError, match="Every member of the ensemble was trained"):
        evaluate(testers, everyone, workspace, None, [], ensemble=True)


def test_one_model_is_no_ensemble_under_two_names(runs, cohort, workspace):
    tested = held_out_cohort(find_card(str(cohort)), True, [], workspace)
    twins = runs["grid"][1] + runs["blend"][1]
    with pytest.raises(UserError, match="hold the same model"):
        evaluate(twins, tested, workspace, None, [], ensemble=True)
