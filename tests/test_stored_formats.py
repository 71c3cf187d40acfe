"""Files as each released format wrote them. They are never made again: they must keep opening."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from support.files import load, tumour_slide, write
from support.invented import load_table

from benchmark.datasets.card import find_card
from benchmark.datasets.splits import read_split
from benchmark.errors import UserError
from benchmark.inference.external import ExternalModel, score_predictions
from benchmark.inference.trained import TrainedRun
from benchmark.leaderboard.boards import add_entries, read_boards
from benchmark.leaderboard.pages import render
from benchmark.prediction import predict
from benchmark.prediction.evaluation import evaluate, held_out_cohort
from benchmark.prediction.folder import Marker
from benchmark.reporting.methods import methods, notes
from benchmark.scoring.examples import load_examples
from benchmark.scoring.results import Result, RunRecord
from benchmark.scoring.stored import DamagedError
from benchmark.training.checkpoints import restore_checkpoint
from benchmark.training.device import Device
from benchmark.workspace import Workspace

SAMPLES = Path(__file__).parent / "stored/format1"


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(SAMPLES, tmp_path / "work", ignore=shutil.ignore_patterns("named"))


@pytest.fixture
def named(tmp_path):
    """A cohort whose manifest names patients, with two seeds' runs, a scoring and their board.

    Its test slides lack the third class, of which `predictions` holds a speck.
    """
    return shutil.copytree(SAMPLES / "named", tmp_path / "named")


def secrets(named):
    """The patients, and all that format 1 hashed from them."""
    entries = [json.loads(file.read_text()) for file in named.glob("boards/*/entries/*")]
    hashes = [entry[name] for entry in entries for name in ("split_hash", "cohort")]
    keys = [seed["key"] for entry in entries for seed in entry["seeds"]]
    return ["quill", "finch", "marsh", "480213", *hashes, *keys]


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*.json")}


def scored(named, name="new"):
    workspace = Workspace.at(named.parent / "new")
    cohort, model = load(named / "cohort", workspace), ExternalModel(name, 0, "demo", None)
    return score_predictions(cohort, "test", named / "predictions", model, workspace)[0]


def test_format_1(stored, tmp_path):
    [(row, run)] = load_table("table1-demo-scale", Workspace.at(stored)).runs
    assert row.score("mine", "tissue", "mF1") > 95
    assert read_split(stored / "splits/mine.csv").hash == run.result.cohort.split_hash
    assert load_examples(run.folder / "examples-test.npz")[0].truth.any()

    plugins = [run.folder / "plugin/tiny.py"]
    [summary] = predict(
        run.folder, tumour_slide(tmp_path / "s0.tif"), tmp_path, plugins=plugins
    ).slides
    earlier = Marker.load(stored / "prediction-marker.json").summary
    assert summary["all_area_mm2"] == pytest.approx(earlier["all_area_mm2"], rel=0.01)

    model = TrainedRun(run.folder, Device("cpu", 1), plugins).config.build()
    optimiser = torch.optim.Adam(model.parameters())
    _, history = restore_checkpoint(stored / "checkpoint.safetensors", model, optimiser)
    assert history.curve == run.result.run.curve[:1] and len(optimiser.state) == 6


def test_format_1_claims_patients_only_where_it_had_them(stored, named):
    without, known = (load_table("table1-demo-scale", Workspace.at(f)) for f in (stored, named))
    assert "patients are unknown" in methods([without])[0]
    assert "6 slides of 4 patients" in methods([known])[0]
    assert known.rows[0].score("named", "tissue", "mF1") == pytest.approx(97.72, abs=0.005)
    assert "shared their initial weights" in " ".join(notes(known))
    assert "shared their initial weights" not in " ".join(notes(without))


def test_an_old_board_verifies_by_the_old_rule_and_is_ranked_by_the_new(named):
    boards, faults = read_boards(named / "boards")
    page = render(boards, named)[named / "README.md"]
    other, small = (
        next(row for row in page.splitlines() if row.startswith(f"| {name} |"))
        for name in ("other", "small")
    )
    assert not faults and other.startswith("| other | 1 | 100.00")
    assert (
        small.startswith("| small | 2 (1 to 2) | 97.72") and "shared their initial weights" in small
    )
    assert "initial weights" not in other

    file = named / "boards/named/entries/other-demo.json"
    entry = json.loads(file.read_text())
    assert entry["scores"]["tissue"]["mF1"] == pytest.approx(200 / 3, abs=0.01)
    entry["scores"]["tissue"]["mF1"] = 100
    write(file, json.dumps(entry))
    assert "tissue mF1 is given as 100" in read_boards(named / "boards")[1][0]


def test_an_edited_old_cohort_file_is_refused(named):
    file = named / "boards/named/cohort.json"
    write(file, file.read_text().replace("Cy Marsh", "Bo Finch"))
    assert "has been edited" in read_boards(named / "boards")[1][0]


def test_old_and_new_results_join_an_old_board_and_leave_it_as_it_was(named):
    before = contents(boards := named / "boards")
    manifest = named / "cohort/manifest.csv"
    write(manifest, manifest.read_text().replace("Bo Finch", "Another Name"))
    add_entries(boards, [*named.glob("*/named/*/seed*"), scored(named)], None, None, None, False)
    [board], faults = read_boards(boards)
    assert len(board.entries) == 3 and not faults
    assert before.items() < contents(boards).items()

    write(manifest, manifest.read_text().replace("Cy Marsh", "Another Name"))
    with pytest.raises(UserError, match="foreign split"):
        add_entries(boards, [scored(named, "regrouped")], None, None, None, False)


@pytest.mark.parametrize("boards", ["boards", "fresh"])
def test_no_board_ranks_results_on_slides_that_differ_between_the_samples(named, boards):
    add_entries(named / boards, [scored(named)], None, None, None, False)
    result = Result.load(file := scored(named, "later") / "result-test.json")
    result.cohort.slides["s3"].content = "repaired"
    result.save(file)
    with pytest.raises(UserError, match="other content"):
        add_entries(named / boards, [file], None, None, None, False)


def test_old_runs_refuse_their_patients_and_pass_no_name_on(named, tmp_path):
    runs, new = sorted(named.glob("runs/named/small/seed*")), Workspace.at(tmp_path / "new")
    plugins, card = [runs[0] / "plugin/small.py"], find_card(str(named / "cohort"))
    folders = dict(evaluate(runs, held_out_cohort(card, True, [], new), new, "cpu", plugins))
    add_entries(new.root / "boards", [*runs, scored(named)], None, None, None, False)
    add_entries(new.root / "boards", list(folders), None, None, "external", False)
    written = [*contents(new.root / "scores").values(), *contents(new.root / "boards").values()]
    pages = render(read_boards(named / "boards")[0], named).values()
    outcome = load_table("table1-demo-scale", Workspace.at(named))
    text = " ".join([*map(bytes.decode, written), *pages, *notes(outcome)]).lower()
    assert len(written) == 8 and not [each for each in secrets(named) if each in text]

    listed = "s3,ADA  QUILL\ns4,b\ns5,c\n"
    for number in range(3):
        (named / f"cohort/slides/s{number}.tif").unlink()
        (named / f"cohort/annotations/s{number}.geojson").unlink()
    write(named / "cohort/manifest.csv", f"slide,patient\n{listed}")
    with pytest.raises(UserError, match="validated on patients of named: ADA"):
        evaluate(runs, held_out_cohort(card, False, [], new), new, "cpu", plugins)


@pytest.mark.parametrize(("kind", "name"), [(RunRecord, "run"), (Result, "result-test")])
def test_a_migrated_file_is_written_as_format_2_and_a_later_one_is_refused(named, kind, name):
    file = min(named.glob(f"runs/named/small/*/{name}.json"))
    (old := kind.load(file)).save(file)
    assert '"format":1' not in file.read_text()
    assert kind.load(file).model_dump() == old.model_dump()
    write(file, '{"format": 3}')
    with pytest.raises(UserError, match=r"has format 3.*Upgrade") as refusal:
        kind.load(file)
    assert not isinstance(refusal.value, DamagedError)
