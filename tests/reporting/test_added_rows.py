"""Results of `score` and boards' entries, as rows of a report."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import invented
from support.files import make_cohort, write
from support.invented_folds import fold_results
from typer.testing import CliRunner

import benchmark
from benchmark.api.board_tables import board_tables
from benchmark.cli import app
from benchmark.errors import UserError
from benchmark.experiment.suite import find_suite
from benchmark.leaderboard.boards import add_entries
from benchmark.leaderboard.rows import add_rows
from benchmark.recipes import recipe_settings
from benchmark.reporting.comparisons import Analysis
from benchmark.reporting.costs import cost_table
from benchmark.reporting.methods import notes, scope_caption
from benchmark.reporting.sizes import by_size
from benchmark.reporting.tables import object_table
from benchmark.scoring.folds import pool_folds
from benchmark.scoring.object_list import objects_file, save_objects
from benchmark.scoring.objects import OBJECT, count_matches

COHORT = invented.cohort()
GLAS = Path(__file__).parents[2] / "leaderboards/glas-5-folds"


def table(*rows, **fields):
    return invented.results_table(COHORT, rows or [("unet", 0.5)], **fields)


def stored(folder, cohort=COHORT, model="unet", skill=0.7, seeds=(0, 1), external=False, **fields):
    for seed in seeds:
        result = invented.result(cohort, model, skill, seed, key=f"{folder.name}{seed}", **fields)
        if external:
            result.run.settings.clear()
        invented.saved(result, folder / f"seed{seed}")
    return folder


def entered(boards, *folders, name=None):
    return add_entries(boards, folders, name, None, None, False)


def test_a_score_and_an_entry_become_rows_that_can_be_compared(tmp_path):
    scores = stored(tmp_path / "scores", model="nnU-Net", external=True)
    [entry] = entered(tmp_path / "boards", stored(tmp_path / "runs", skill=0.6))
    made = table(add=[scores], comparisons=["nnu-net against unet (added)"])
    add_rows([made], [entry, entry.parents[1], scores])
    assert [row.label for row in made.rows] == ["unet", "nnU-Net", "unet (added)"]
    stated = json.loads(entry.read_text())["scores"]["tissue"]["mF1"]
    assert made.rows[2].score("tcga-coad", "tissue", "mF1") == pytest.approx(stated, abs=1e-4)
    [pair] = Analysis(made).pairs["tissue"]
    assert pair.label == "nnU-Net vs unet (added)" and pair.is_significant
    assert "nnU-Net: mean of seeds 0, 1." in notes(made)
    assert "Another program's predictions: nnU-Net." in scope_caption(made, "tissue")
    objects = object_table(made, made.columns[0])
    assert len(objects.body) == 2 and "none for unet (added)" in objects.caption


def test_patients_are_paired_whatever_an_added_row_calls_them(tmp_path):
    renamed = invented.cohort()
    for number, slide in enumerate(renamed.slides.values()):
        slide.patient = f"p{99 - number}"
    made = table(seeds=[0, 1])
    add_rows([made], [stored(tmp_path / "same", renamed, skill=0.5)])
    first, second = Analysis(made).pairs["tissue"][0].samples
    assert (first.totals == second.totals).all()


def test_the_same_runs_with_another_inference_are_another_row(tmp_path):
    made = table(seeds=[0])
    grid = made.rows[0].runs[0].result
    blended = grid.model_copy(update={"run": grid.run.scored_by("blend")})
    add_rows([made], [invented.saved(blended, tmp_path)])
    assert [row.label for row in made.rows] == ["unet", "unet (inference=blend)"]


def test_folds_of_added_runs_are_pooled(tmp_path):
    for result in fold_results("hooknet", 0.8):
        invented.saved(result, tmp_path / f"fold{result.cohort.fold}")
    made = invented.results_table(pool_folds(fold_results()).cohort, [("unet", 0.5)])
    add_rows([made], [tmp_path])
    assert len(made.rows[1].results("tcga-coad")[0].counts) == 12
    minutes = [each["minutes"] for each in cost_table(made, made.columns[0]).data]
    assert minutes[3] == pytest.approx(48)  # Of one fold, as for the table's own rows.


def test_objects_by_size_come_from_all_the_added_folds(tmp_path):
    missed = np.zeros(1, OBJECT)
    missed["is_true"], missed["stage"], missed["area_um2"] = True, 1, 3_000
    for result in fold_results("hooknet", 0.8):
        result.objects = dict.fromkeys(result.counts, count_matches(missed, 4).tolist())
        folder = invented.saved(result, tmp_path / f"fold{result.cohort.fold}")
        save_objects(objects_file(folder, "test"), dict.fromkeys(result.counts, missed))
    made = invented.results_table(pool_folds(fold_results()).cohort, [("unet", 0.5)])
    add_rows([made], [tmp_path])
    *_, sizes = by_size(made)
    assert [each["labelled_objects"] for each in sizes.data] == [12]


def test_the_same_keys_with_other_counts_are_another_row(tmp_path):
    made = table(seeds=[0])
    elsewhere = invented.result(COHORT, "unet", 0.9)
    add_rows([made], [invented.saved(made.rows[0].runs[0].result, tmp_path / "same")])
    add_rows([made], [invented.saved(elsewhere, tmp_path / "elsewhere")])
    assert [row.label for row in made.rows] == ["unet", "unet (added)"]


@pytest.mark.parametrize("title", ["UNet", "Plain"])
def test_an_added_row_never_takes_the_name_of_a_suites_row(title, tmp_path):
    made = table(("unet", 0.5, {"steps": 9}), ("hooknet", 0.6), comparisons=["hooknet vs unet"])
    add_rows([made], [stored(tmp_path, title=title)])
    [pair] = Analysis(made).pairs["tissue"]
    assert pair.against is made.rows[0]
    assert made.rows_called(made.rows[2].label) == [made.rows[2]]


def test_added_recipes_of_one_model_are_named_whatever_their_order(tmp_path):
    strong = recipe_settings("strong", "paper")
    stored(tmp_path / "a", model="hooknet", settings=strong, changed=strong)
    stored(tmp_path / "b", model="hooknet", settings={"steps": 9})
    stored(tmp_path / "c", model="hooknet", skill=0.9)
    made = table(comparisons=["hooknet against unet"])
    add_rows([made], [tmp_path])
    assert [row.label for row in made.rows[1:3]] == ["hooknet (recipe=strong)", "hooknet (steps=9)"]
    assert Analysis(made).pairs["tissue"][0].row.runs[0].folder.parent.name == "c"


def changed(**fields):
    cohort = invented.cohort()
    cohort.slides["s0"] = cohort.slides["s0"].model_copy(update=fields)
    return cohort


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"cohort": invented.cohort("other", first=50)}, "on OTHER, and the table has TCGA-COAD"),
        ({"cohort": invented.cohort(slides=19)}, "another split"),
        ({"cohort": changed(labels="edited")}, "other slides, labels or patches"),
        ({"cohort": changed(content="edited")}, "other slides, labels or patches"),
        ({"scale": "demo"}, "at demo scale"),
        ({"scale": "demo", "external": True}, "at demo scale"),
        ({"seeds": []}, "does not exist"),
    ],
)
def test_a_row_that_does_not_fit_is_refused(fields, message, tmp_path):
    with pytest.raises(UserError, match=message):
        add_rows([table()], [stored(tmp_path / "runs", **fields)])


def test_an_edited_entry_is_refused(tmp_path):
    [file] = entered(tmp_path / "boards", stored(tmp_path / "runs"))
    entry = json.loads(file.read_text())
    entry["scores"]["tissue"]["mF1"] += 1
    file.write_text(json.dumps(entry))
    with pytest.raises(UserError, match="its counts give"):
        add_rows([table()], [file])


def test_an_entry_fills_only_the_row_with_its_very_settings(tmp_path):
    boards, ours = tmp_path / "boards", "transunet+gncaf"
    for name, fields in {
        "plain": {"model": "transunet"},
        "usual": {"model": ours},
        "two": {"model": ours, "settings": {"hops": 2}},
        "brief": {"model": ours, "settings": {"hops": 1, "steps": 9}},
        "blended": {"model": ours, "settings": {"hops": 4}, "inference": "blend"},
        "foreign": {"model": "transunet", "external": True},
    }.items():
        entered(boards, stored(tmp_path / name, **fields), name=name)
    [made] = board_tables([find_suite("table3")], [boards / "tcga-coad"], None)
    assert [(row.label, row.runs[0].folder.stem, row.backbone) for row in made.rows] == [
        ("0 hops", "plain", None), ("2 hops", "two", 0), ("3 hops", "usual", 0),
    ]  # fmt: skip
    entered(boards, stored(tmp_path / "again", model=ours), name="again")
    with pytest.raises(UserError, match="could each be the row '3 hops'"):
        board_tables([find_suite("table3")], [boards / "tcga-coad"], None)


def test_the_glas_report_comes_from_the_board_alone(tmp_path):
    command = ["report", "--suite", "controls", "--board", GLAS, "--workdir", tmp_path, "--json"]
    done = CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)
    printed = json.loads(done.stdout)
    ours = [
        each["mF1"]
        for each in printed["scores"]
        if (each["model"], each["scope"]) == ("transunet+gncaf", "tissue")
    ]
    entry = json.loads((GLAS / "entries/transunet+gncaf-demo.json").read_text())
    assert sum(ours) / 3 == pytest.approx(entry["scores"]["tissue"]["mF1"], abs=1e-4)
    assert all("DEMO SCALE" in Path(file).read_text("utf-8") for file in printed["files"])


def test_a_boards_report_never_replaces_that_of_runs(workspace):
    invented.store(table(), workspace)
    command = ["report", "--board", GLAS, "--name", "table1", "--workdir", workspace.root]
    with pytest.raises(UserError, match="holds the report of runs"):
        CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)


def test_run_refuses_a_suites_foreign_row_before_it_trains(root, tmp_path, workspace):
    stored(tmp_path / "theirs")
    suite = write(tmp_path / "mine.toml", 'rows = ["unet"]\nadd = ["theirs"]')
    with pytest.raises(UserError, match=r"theirs.* cannot join mine: it was scored on"):
        benchmark.run(suite, data=make_cohort(root), scale="demo", workdir=workspace.root)
    assert not workspace.run_folders()
