"""`benchmark.run` and `load_results`: experiments side by side, and cross-validation."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score
from support.files import make_cohort, write

from benchmark.api.results import load_results
from benchmark.api.running import RunsFailedError, run
from benchmark.errors import UserError

PLUGIN = """
from torch import nn
from baselines import register
register("a")(lambda classes: nn.Conv2d(3, classes, 1))
register("b")(lambda classes: nn.Conv2d(3, classes, 3, padding=1))
register("broken")(lambda classes: 1 / 0)
"""
SETTINGS = {"steps": 8, "validations": 1, "batch_size": 4, "learning_rate": 0.3}


@pytest.fixture
def quick(root, tmp_path, workspace):
    """Runs tiny models."""
    suite = write(tmp_path / "mine.toml", 'rows = ["a", "b"]')
    defaults = {"data": make_cohort(root, slides=6), "scale": "demo", "settings": SETTINGS}
    defaults |= {"plugins": write(tmp_path / "tiny.py", PLUGIN), "workdir": workspace.root}
    return lambda **changes: run(suite, **defaults | changes)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_experiments_do_not_replace_each_other(quick, cli, root, tmp_path, workspace):
    half, first = quick(models="a"), quick(models="b")
    assert half.name == first.name == "mine-demo-scale"
    finished = contents(first.report.parent)
    assert all(f"| {row} |" in first.files[1].read_text("utf-8") for row in "ab")

    parts = ["test", "validation", *["train"] * 4]
    rows = "".join(f"s{number},{part}\n" for number, part in enumerate(parts))
    second = shutil.copytree(root, tmp_path / "second")
    write(second / "dataset.toml", (root / "dataset.toml").read_text().replace("mine", "second"))
    changes = [
        {"settings": SETTINGS | {"steps": 3}},
        {"split": write(tmp_path / "split.csv", f"slide,split\n{rows}")},
        {"data": second},
        {"seeds": [0, 1]},
    ]
    names = [quick(models="a", **each).name for each in changes]
    assert names == [f"mine-demo-scale-{number}" for number in (2, 3, 4, 5)]
    assert contents(first.report.parent) == finished
    assert quick(models="a", **changes[0]).name == names[0] and quick().name == first.name

    assert quick(name="final").report == workspace.root / "reports/final/final.html"
    with pytest.raises(UserError, match="final holds another experiment"):
        quick(name="final", seeds=7)
    assert not list(workspace.root.glob("runs/*/*/seed7*"))

    shutil.rmtree(workspace.report(names[0]))
    listed = cli("list", "runs", "--workdir", workspace.root, "--json").json
    assert {Path(each["run"]) for each in listed} == set(workspace.root.glob("runs/*/*/seed*"))
    assert ["steps=3" in each["settings"] for each in listed if not each["experiments"]] == [True]
    assert len(load_results(workspace.root)) == 2 * len(listed) == 12
    assert set(load_results(workspace.root, name=names[3]).seed) == {0, 1}
    shown = cli("status", "--name", names[2], "--workdir", workspace.root, "--json").json["runs"]
    assert [(each["dataset"], "validation mF1" in each["detail"]) for each in shown] == [
        ("second", True)
    ]


def test_a_report_outlives_its_runs(quick, cli, workspace):
    first = quick(models="a")
    finished = contents(first.report.parent)
    shutil.rmtree(workspace.root / "runs")
    refused = cli("report", "--name", first.name, "--workdir", workspace.root, status=1)
    assert "are gone" in refused.stderr
    assert quick(models="a", seeds=1).name == f"{first.name}-2"
    assert contents(first.report.parent) == finished
    assert quick(models="a").name == first.name


def test_folds_are_pooled_and_never_in_part(quick, root, workspace):
    write(root / "manifest.csv", "slide,patient\ns0,A\ns1,A\ns2,B\ns3,C\ns4,D\ns5,E\n")
    scores = quick(models="a", folds=3).scores.set_index("scope")
    files = sorted(workspace.root.glob("runs/*/a/*/result-test.json"))
    folds = [json.loads(file.read_text("utf-8"))["counts"] for file in files]
    assert sorted(slide for fold in folds for slide in fold) == [f"s{n}" for n in range(6)]
    assert any({"s0", "s1"} <= fold.keys() for fold in folds)
    counts = np.sum([each["tissue"] for fold in folds for each in fold.values()], axis=0)
    expected = 100 * f1_score(
        [0, 0, 1, 1], [0, 1, 0, 1], sample_weight=counts.ravel(), average=None
    )
    assert scores.mF1["tissue"] == pytest.approx(expected.mean()) and len(scores) == 2

    def tissue(by):
        return load_results(workspace.root, by).query("scope == 'tissue'")

    assert tissue("run").mF1.tolist() == [scores.mF1["tissue"]]
    assert tissue("class").F1.tolist() == pytest.approx(expected)
    by_slide = tissue("slide").groupby("class")[["true_pixels", "predicted_pixels"]].sum()
    assert by_slide.to_numpy().T.tolist() == [counts.sum(1).tolist(), counts.sum(0).tolist()]

    # Other names for the patients give the same folds, in new runs.
    write(root / "manifest.csv", "slide,patient\ns0,F\ns1,F\ns2,G\ns3,H\ns4,I\ns5,J\n")
    frozen = workspace.root / "splits/mine.3-folds.csv"
    write(frozen, frozen.read_text("utf-8").translate(str.maketrans("ABCDE", "FGHIJ")))
    again = quick(models="a", folds=3, name="again").scores.set_index("scope")
    both = {"mine-demo-scale": scores.mF1["tissue"], "again": again.mF1["tissue"]}
    assert tissue("run").set_index("experiment").mF1.to_dict() == both

    files[0].unlink()
    assert tissue("run").experiment.tolist() == ["again"]
    with pytest.raises(UserError, match="cannot be used with folds"):
        quick(models="a", folds=3, validate_only=True)


def test_a_failed_run_raises_once_the_others_are_reported(quick):
    state = torch.get_num_threads(), torch.get_rng_state().tolist()
    with pytest.raises(RunsFailedError) as failure:
        quick(models=["a", "broken"])
    assert set(failure.value.results.scores.model) == {"a"}
    assert "ZeroDivisionError" in failure.value.results.failures[0]["message"]
    assert (torch.get_num_threads(), torch.get_rng_state().tolist()) == state


def test_paper_scale_starts_on_a_cpu_only_if_asked(quick, workspace):
    if torch.cuda.is_available() or torch.backends.mps.is_available():
        pytest.skip("this machine has a GPU")
    with pytest.raises(UserError, match="--device cpu"):
        quick(models="a", scale="paper")
    assert not (workspace.root / "runs").exists()
    trained = quick(models="a", scale="paper", device="cpu").scores
    assert quick(models="a", scale="paper").scores.equals(trained)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"seeds": [-1]}, "seeds"), ({"scale": "big"}, "scale"), ({"name": "../x"}, "letters")],
)
def test_bad_arguments_are_named(quick, changes, message):
    with pytest.raises(UserError, match=message):
        quick(**changes)
