"""The product as its users meet it: from the command line."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.files import asap, feature, geojson, make_cohort, square, write

from benchmark.experiment.options import RunOptions
from benchmark.experiment.plan import make_plans, plans_for
from benchmark.workspace import Workspace

EXAMPLE = Path(__file__).parents[2] / "examples/my_model.py"
OFFLINE = os.environ | {"HF_HUB_OFFLINE": "1"}
BROKEN = """
import os
from torch import nn
from baselines import register
print("a plugin's chatter")
register("raises")(lambda num_classes: 1 / 0)
register("dies")(lambda num_classes: os._exit(3))
"""


def stamps(folder, pattern="*"):
    return {path: path.stat().st_mtime_ns for path in folder.rglob(pattern) if path.is_file()}


def quick(root, workspace):
    return "run", "--data", root, "--scale", "demo", "--set", "steps=3", "--workdir", workspace.root


def test_smoke_suite_end_to_end(cli, workspace):
    command = "run", "--suite", "smoke", "--workdir", workspace.root
    cli("fetch", "--suite", "smoke", "--scale", "demo")
    first = cli(*command, "--json", env=OFFLINE, figures=True)
    assert "findfont" not in first.stderr and "nanobind" not in first.stderr
    scores = first.json["scores"]
    assert {(s["dataset"], s["model"], s["scope"]) for s in scores} == {
        (f"demo-{organ}-5", model, scope)
        for organ in ("coad", "paad")
        for model in ("unet", "unet+gncaf")
        for scope in ("annotated", "tissue")
    }
    assert all(each["demo"] and 0 < each["mIoU"] < each["mF1"] < 100 for each in scores)

    result = json.loads((Path(scores[-1]["run"]) / "result-test.json").read_text("utf-8"))
    record = result["run"]
    assert (result["format"], record["encoder"], record["settings"]["steps"]) == (2, "resnet18", 20)
    assert (
        len(record["weights"]["resnet18"]["sha256"]) == 64
        and {"torch", "gncaf-bench"} <= record["versions"].keys()
    )
    assert list(result["counts"]) == [
        name for name, slide in record["cohort"]["slides"].items() if slide["part"] == "test"
    ]

    page, markdown, _, table = (Path(file).read_text("utf-8") for file in first.json["files"])
    rows = list(csv.DictReader(table.splitlines()))
    assert float(rows[0]["mF1"]) == pytest.approx(scores[0]["mF1"], abs=1e-5)
    assert float(rows[1]["mF1_gain_points"]) == pytest.approx(
        float(rows[1]["mF1"]) - float(rows[0]["mF1"]), abs=1e-5
    )
    before = stamps(workspace.root / "runs")
    again = cli(*command)
    assert stamps(workspace.root / "runs") == before
    for text in (
        page,
        markdown,
        again.stdout,
        first.json["notice"],
        record["notice"],
        *(row["notes"] for row in rows),
    ):
        assert "says nothing about patients" in text

    # The drawn slides stay a demo even when they are handed over as data, under a real name.
    synthetic = shutil.copytree(
        next(workspace.demo.glob("demo-coad*")), workspace.root.with_name("copy")
    )
    (synthetic / "dataset.toml").unlink()
    plan = cli(
        "run",
        "--data",
        f"tcga-coad={synthetic}",
        "--models",
        "hooknet",
        "--dry-run",
        "--no-timing",
        "--json",
        "--workdir",
        workspace.root,
        env=OFFLINE,
    )
    assert "drawn" in plan.json["notice"] and len(plan.json["runs"]) == 3


def test_failed_runs_leave_the_others_standing(cli, root, workspace, tmp_path):
    plugin = write(tmp_path / "broken.py", BROKEN)
    done = cli(
        *quick(make_cohort(root), workspace),
        "--plugin",
        plugin,
        "--models",
        "raises,dies,unet",
        "--json",
        status=1,
    )
    assert {each["model"] for each in done.json["scores"]} == {"unet"}
    assert {each["model"]: each["message"][:24] for each in done.json["failures"]} == {
        "raises": "ZeroDivisionError: divis",
        "dies": "Its process ended with c",
    }
    assert "| raises | failed | failed | failed | failed |\n" in Path(
        done.json["files"][1]
    ).read_text("utf-8")


def test_a_new_model_joins_a_table_without_retraining_the_others(cli, root, workspace, tmp_path):
    suite = write(
        tmp_path / "mine.toml",
        'takes_plugins = true\nrows = ["unet", "segresnet", "segresnet+gncaf", "dynunet", '
        '"dynunet+gncaf"]',
    )
    command = *quick(make_cohort(root), workspace), "--suite", suite, "--json"
    validated = cli(*command, "--validate-only").json["scores"]
    assert {each["part"] for each in validated} == {"validation"} and not stamps(
        workspace.root, "result-test.json"
    )
    trained = stamps(workspace.root, "model.safetensors")

    plugin = Path(shutil.copy(EXAMPLE, tmp_path))
    assert len(plugin.read_text().splitlines()) < 15
    scores = cli(*command, "--plugin", plugin).json["scores"]
    assert [each["model"] for each in scores[::2]] == [each["model"] for each in validated[::2]] + [
        "my-net",
        "my-net+gncaf",
    ]
    assert trained.items() < stamps(workspace.root, "model.safetensors").items()

    alone = cli(*command, "--plugin", plugin, "--models", "my-net").json
    assert len(alone["scores"]) == 2 and "| DynUNet+GNCAF |" in Path(alone["files"][1]).read_text(
        "utf-8"
    )
    run, use = Path(scores[-1]["run"]), (root / "slides/s0.tif", "--out", tmp_path / "out")
    copy = run / "plugin/my_model.py"
    assert str(copy) in cli("predict", run, *use, status=1).stderr
    cli("predict", run, *use, "--plugin", copy)

    write(plugin, plugin.read_text().replace("32", "16"))
    runs = cli(*command, "--plugin", plugin, "--dry-run", "--no-timing").json["runs"]
    assert [each["finished"] for each in runs] == [True] * 5 + [False] * 2


def test_an_installed_package_registers_through_its_entry_point(cli, tmp_path):
    shutil.copy(EXAMPLE, tmp_path)
    write(tmp_path / "mine-1.dist-info/METADATA", "Name: mine\nVersion: 1\n")
    write(tmp_path / "mine-1.dist-info/entry_points.txt", "[gncaf_bench.models]\nmine = my_model\n")
    checks = cli(
        "test-model", "my-net", "--json", env=os.environ | {"PYTHONPATH": str(tmp_path)}
    ).json["checks"]
    assert [(each["model"], each["failure"]) for each in checks] == [("my-net", None)] * 2 + [
        ("my-net+gncaf", None)
    ] * 2


@pytest.mark.slow
def test_missing_or_wrong_weights_stop_the_run_before_any_training(cli, root, workspace, tmp_path):
    command = "run", "--data", make_cohort(root), "--workdir", workspace.root
    message = cli(*command, status=1, env=OFFLINE | {"HF_HUB_CACHE": str(tmp_path / "hub")}).stderr
    for advice in (
        "huggingface.co/MahmoodLab/UNI",
        "--weights uni=FILE",
        "--encoder NAME",
        "--weights transunet=FILE",
        "pretrained=false",
    ):
        assert advice in message
    wrong = write(tmp_path / "wrong.safetensors", "text")
    assert (
        "wrong.safetensors"
        in cli(
            *command,
            "--device",
            "cpu",
            "--models",
            "unet,h2former",
            "--weights",
            f"h2former={wrong}",
            status=1,
        ).stderr
    )
    assert not (workspace.root / "runs").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--set", "step=5"], "Choose from: steps"),
        (["run", "--suite", "table9"], "table1"),
        (["check", "--data", "tcga-cod=."], "tcga-coad"),
        (["inspect", "nowhere.svs"], "nowhere.svs"),
    ],
)
def test_a_mistake_gives_one_message(cli, tmp_path, arguments, message):
    assert message in cli(*arguments, status=1, cwd=tmp_path).stderr


def test_debug_shows_the_traceback(tmp_path):
    command = [sys.executable, "-m", "benchmark", "inspect", "nowhere.svs", "--debug"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 1 and "Traceback" in done.stderr and "nowhere.svs" in done.stderr


def test_check_lists_problems_and_draws_every_slide(cli, root, workspace):
    make_cohort(root)
    command = "check", "--data", root, "--workdir", workspace.root, "--json"
    clean = cli(*command).json
    assert [(each["mpp"], each["patches"]) for each in clean["slides"]] == [
        (1, 6)
    ] * 5 and not clean["problems"]
    assert sorted(each["split"] for each in clean["slides"]) == [
        "test",
        "train",
        "train",
        "train",
        "validation",
    ]

    write(root / "annotations/s2.geojson", geojson(feature("<script>", square(0, 0, 9))))
    faulty = cli(*command, status=1).json
    assert len(faulty["slides"]) == 5 and [each["slide"] for each in faulty["problems"]] == ["s2"]
    page = Path(faulty["pages"][0])
    assert "&lt;script&gt;" in (text := page.read_text("utf-8"))
    assert text.count("<script>") == text.count("</script>") == 1  # The page's own.
    assert len(list(page.parent.glob("*.jpg"))) == 2 * 4  # With labels and without.
    assert "<script>" in cli(*quick(root, workspace), "--models", "unet", status=1).stderr


def test_inspect_split_and_prepare(cli, root, workspace, tmp_path):
    shared = "--data", make_cohort(root), "--workdir", workspace.root
    slide = cli("inspect", root / "slides/s0.tif", "--json").json
    assert (slide["width"], slide["height"], slide["mpp"]) == (768, 512, 1)
    labels = write(tmp_path / "a.xml", asap(("_0", square(0, 0, 10)), ("_2", square(0, 0, 5))))
    assert cli("inspect", labels, "--json").json["areas"] == {"_0": 100, "_2": 25}
    assert cli("inspect", labels, "--dataset", "camelyon16", "--json").json["areas"] == {
        "tumour": 75
    }

    assert len(cli("split", *shared, "--out", tmp_path / "split.csv", "--json").json["slides"]) == 5
    shared += "--split", tmp_path / "split.csv", "--scale", "demo"
    cli("prepare", *shared, "--encoder", "resnet18")
    disk = cli(
        "run", *shared, "--models", "hooknet,unet+gncaf", "--dry-run", "--no-timing", "--json"
    ).json["disk"]

    assert disk["required_bytes"] == disk["optional_bytes"] == 0 < disk["weights_bytes"]


def test_list(cli):
    assert {"name": "unet", "title": "UNet", "parameters": 31_037_828} in cli(
        "list", "models", "--json"
    ).json
    assert (
        "tcga-lusc" in cli("list", "datasets").stdout and "table4" in cli("list", "suites").stdout
    )


@pytest.mark.parametrize(
    ("suite", "rows"),
    {"table1": [11], "full": [16], "controls": [5], "paper": [11, 9, 8, 9]}.items(),
)
def test_built_in_suites_have_their_rows_and_no_two_alike(suite, rows):
    plans = plans_for(suite, RunOptions(scale="paper"), Workspace.at(Path()))
    assert [len({(row.spec.name, row.settings) for row in plan.rows}) for plan in plans] == rows
    assert plans[0].seeds == [0, 1, 2]


def test_a_run_that_several_tables_need_is_one_run(root, workspace):
    first, second, third, fourth = make_plans(
        "paper", RunOptions.of(scale="demo", data=make_cohort(root)), workspace
    )
    assert (
        first.rows[6].runs[0].folder
        == second.rows[8].runs[0].folder
        == third.rows[3].runs[0].folder
    )
    assert first.rows[5].runs[0].folder == third.rows[0].runs[0].folder
    assert second.rows[2].label == "C: resnet34, frozen" and not fourth.runs
