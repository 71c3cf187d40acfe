"""What results say of patients and damage, and what becomes of a result that is not sound."""

import hashlib
import re
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from support import invented
from support.files import CARD, feature, geojson, load, make_cohort, square, tumour_slide, write

from benchmark.datasets.card import find_card
from benchmark.datasets.store import SlidePatches
from benchmark.errors import UserError
from benchmark.execution.status import statuses
from benchmark.leaderboard.boards import add_entries, read_boards
from benchmark.leaderboard.pages import render
from benchmark.prediction import evaluation
from benchmark.reporting.claims import judge, verdict_tables
from benchmark.reporting.comparisons import Analysis
from benchmark.reporting.methods import methods, notes
from benchmark.reporting.results_table import table_of
from benchmark.scoring.cohorts import describe_cohort, save_seen_patients
from benchmark.scoring.predictor import Patch
from benchmark.scoring.results import RunRecord, has_result, result_file
from benchmark.scoring.seen import SEEN_FILE, SeenPatients
from benchmark.storage import atomic_write_text, sha256

ROWS = [("unet", 0.5), ("unet+gncaf", 0.7)]
MANIFEST = """slide,patient,split
s0,Ada Quill,train
s1,Ada Quill,train
s2,00480213,validation
s3,Bo Finch,test
s4,Cy Marsh,test
"""


class Blank:
    """Stands in for a trained model: it predicts nothing, and counts how often it is loaded."""

    loads = 0

    def __init__(self, *_):
        type(self).loads += 1

    def predict(self, slides, report):
        for slide in slides:
            with closing(SlidePatches(slide, "tissue")) as patches:
                truths = patches.read(range(len(patches)), None)
                yield slide, [Patch(patches.grid.box(n), t, 0 * t) for n, t in enumerate(truths)]


@pytest.fixture
def run(root, workspace, tmp_path, monkeypatch):
    """The folder of a run on named patients, far from its work directory."""
    write(make_cohort(root) / "manifest.csv", MANIFEST)
    cohort, folder = load(root, workspace), tmp_path / "elsewhere"
    weights = write(folder / "model.safetensors", "weights")
    record = invented.result(invented.cohort(), weights_sha256=sha256(weights)).run
    record.cohort = describe_cohort(cohort)
    record.save(folder / "run.json")
    save_seen_patients(cohort, folder, workspace.cache)
    monkeypatch.setattr(evaluation, "TrainedRun", Blank)
    monkeypatch.setattr(Blank, "loads", 0)
    return folder


def evaluated(runs, patient, workspace):
    """On one new slide of this patient."""
    root = workspace.root.parent / "theirs"
    tumour_slide(root / "slides/t.tif", 50)
    write(root / "annotations/t.geojson", geojson(feature("tumour", square(100, 100, 200))))
    write(root / "dataset.toml", CARD.replace("mine", "theirs"))
    write(root / "manifest.csv", f"slide,patient\nt,{patient}\n")
    cohort = evaluation.held_out_cohort(find_card(str(root)), False, [], workspace)
    return evaluation.evaluate(runs, cohort, workspace, "cpu", ())


def test_a_record_is_the_same_whatever_the_patients_are_called(root, workspace):
    def described(manifest):
        write(root / "manifest.csv", manifest)
        return describe_cohort(load(root, workspace)).model_dump_json()

    make_cohort(root)
    renamed = MANIFEST.replace("Ada Quill", "Zoe").replace("Finch", "Wren").replace("480", "999")
    assert described(MANIFEST) == described(renamed)
    assert described(MANIFEST) != described(MANIFEST.replace("Cy Marsh", "Bo Finch"))


@pytest.mark.parametrize("patient", ["ada\N{NO-BREAK SPACE}QUILL", "480213"])
def test_a_run_names_nobody_and_still_refuses_a_patient_that_it_saw(run, workspace, patient):
    text = " ".join(file.read_text() for file in run.iterdir()).lower()
    assert "quill" not in text and "480213" not in text
    with pytest.raises(UserError, match="trained or validated on patients of theirs"):
        evaluated([run], patient, workspace)
    assert evaluated([run], "Bo Finch", workspace)


def test_a_barcode_is_recognised_though_the_run_knew_no_patients(run, workspace):
    record = RunRecord.load(run / "run.json")
    name, slide = "TCGA-AA-0001-01Z-00-DX1", record.cohort.slides["s0"]
    record.cohort.slides = {name: slide.model_copy(update={"patient": name, "has_patient": False})}
    record.save(run / "run.json")
    (run / SEEN_FILE).unlink()
    with pytest.raises(UserError, match="trained or validated on patients"):
        evaluated([run], "TCGA-AA-0001", workspace)


def test_digests_are_computed_once_a_cache_and_salted_anew(run, root, workspace, monkeypatch):
    cohort, again, fresh = load(root, workspace), run / "again", run / "fresh"
    save_seen_patients(cohort, fresh, workspace.root / "other-cache")
    monkeypatch.delattr(hashlib, "scrypt")
    save_seen_patients(cohort, again, workspace.cache)
    own, same, other = (set(SeenPatients.load(f / SEEN_FILE).digests) for f in (run, again, fresh))
    assert len(own) == 2 and own == same and own.isdisjoint(other)


def test_without_its_own_digests_a_run_is_not_evaluated_unawares(run, workspace):
    (file := run / SEEN_FILE).unlink()
    with pytest.raises(UserError, match="is missing, so the patients"):
        evaluated([run], "Ada Quill", workspace)
    SeenPatients.of(["somebody"], "another cohort").save(file)
    with pytest.raises(UserError, match="another cohort"):
        evaluated([run], "Ada Quill", workspace)
    write(file, "{}")
    assert evaluated([run], "new", workspace)


def test_evaluate_counts_a_copy_once_and_reuses_only_a_sound_result(run, workspace):
    copy = shutil.copytree(run, run.with_name("copy"))
    [(folder, _)] = evaluated([run, copy], "new", workspace)
    assert Blank.loads == 1
    write(result_file(folder, "test"), '{"format": 2, "run"')
    assert evaluated([run], "new", workspace)[0][1].counts and Blank.loads == 2


def test_evaluate_notices_replaced_weights(run, workspace):
    write(run / "model.safetensors", "another run's")
    with pytest.raises(UserError, match="not the file that this run wrote"):
        evaluated([run], "new", workspace)

    record = RunRecord.load(run / "run.json")
    record.model_copy(update={"weights_sha256": None}).save(run / "run.json")
    scored = evaluated([run], "new", workspace)
    write(run / "model.safetensors", "yet another's")
    scored += evaluated([run], "new", workspace)
    assert Blank.loads == 2
    with pytest.raises(UserError, match="would count as two seeds"):
        table_of("s", "t", scored)


def words(cohort, tmp_path):
    """The notes, the methods, each statistical caption and the board's caption."""
    scored = invented.results_table(cohort, ROWS)
    analysis = Analysis(scored)
    tables = [analysis.interval_table(scored.columns[0]), analysis.pair_table()]
    tables += verdict_tables(judge([analysis]))
    run = invented.saved(invented.result(cohort), tmp_path / "run")
    add_entries(tmp_path / "boards", [run], None, None, None, False)
    page = render(read_boards(tmp_path / "boards")[0], tmp_path)[tmp_path / "README.md"]
    return [" ".join(notes(scored)), methods([scored])[0], page, *(t.caption for t in tables)]


def test_unknown_patients_are_never_claimed(root, workspace, tmp_path):
    described = describe_cohort(load(make_cohort(root), workspace))
    assert not any(slide.has_patient for slide in described.slides.values())
    cohort = invented.cohort()
    for slide in cohort.slides.values():
        slide.has_patient = False
    texts = words(cohort, tmp_path)
    assert all("atients are unknown" in text and "by slide" in text for text in texts[:3])
    for text in texts:
        assert "patient" not in re.sub("patients are unknown|unknown patients", "", text.lower())


def test_patients_that_are_known_in_part_are_counted_apart(tmp_path):
    cohort = invented.cohort()
    cohort.slides["s0"].has_patient = False
    _, sentence, page, caption, *_ = words(cohort, tmp_path)
    assert "unknown for 1 slide" in sentence and "no patient is in two" not in sentence
    assert all("19 patients and 1 slide of unknown patients" in text for text in (page, caption))


def test_any_damage_shows_in_the_notes_and_on_the_board(tmp_path):
    cohort = invented.cohort()
    cohort.slides["s1"].damaged_share, cohort.slides["s2"].damaged_share = 1e-6, 0.012
    report, _, page, *_ = words(cohort, tmp_path)
    assert all(
        "s2 (test, 1.2%" in text and "s1 (test, under 0.1%" in text for text in (report, page)
    )


def test_a_slide_that_dropped_out_of_an_old_result_is_named():
    result = invented.result(cohort := invented.cohort())
    cohort.slides["s4"].truth = {"annotated": [0] * 4, "tissue": [0] * 4}
    assert "no pixel counts in s4" in " ".join(notes(table_of("s", "t", [(Path(), result)])))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[: len(text) // 2], "is damaged"),
        (lambda text: "", "is damaged"),
        (lambda text: text[:900] + "\0" * 99 + text[999:], "is damaged"),
        (lambda text: text.replace("a" * 20, "b" * 20), "result of another run"),
        (lambda text: text.replace('"test","tested_on"', '"validation","tested_on"'), "validation"),
        (lambda text: text.replace('"tissue":[[', '"tissue":[[1', 1), "do not add up"),
    ],
)
def test_an_unsound_result_is_no_result(workspace, spoil, message):
    scored = invented.results_table(invented.cohort(slides=3), ROWS, seeds=[0])
    spoilt = scored.rows[0].runs[0]
    spoilt.folder, spoilt.result.run.key = f"seed0-{'a' * 20}", "a" * 20
    invented.store(scored, workspace)
    assert has_result(spoilt.folder, "test")
    file = result_file(spoilt.folder, "test")
    atomic_write_text(file, spoil(file.read_text("utf-8")))

    assert not has_result(spoilt.folder, "test")
    stored = invented.load_table("table1", workspace)
    assert [bool(row.results("tcga-coad")) for row in stored.rows] == [False, True]
    first, second = statuses([stored])
    assert message in first.detail and str(file) in first.detail and second.state == "done"
    assert "Failed: unet on tcga-coad, seed 0." in notes(stored)
