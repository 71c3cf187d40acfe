"""Where a model fails, against squares whose sizes and fates are known."""

import csv
import re
import shutil

import numpy as np
import pytest
from sklearn.metrics import f1_score
from support import invented, mistakes
from support.browser import LAPTOP, PHONE, browser, chromium  # noqa: F401
from support.invented_folds import fold_results

from benchmark.reporting.chart import PAGE, Chart
from benchmark.reporting.costs import cost_charts
from benchmark.reporting.document import Table
from benchmark.reporting.failures import LOWEST, slide_tables
from benchmark.reporting.gallery import failure_galleries, galleries
from benchmark.reporting.report import write_report
from benchmark.reporting.results_table import RunEntry, table_of
from benchmark.reporting.sections import sections
from benchmark.reporting.sizes import by_size
from benchmark.scoring.object_list import failures_file, load_failures, save_failures
from benchmark.scoring.results import EncoderCost
from benchmark.workspace import Workspace

# ruff: noqa: F811


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    cohort = mistakes.make_cohort(tmp_path_factory.mktemp("cohort"))
    return mistakes.score(cohort, tmp_path_factory.mktemp("work"))


@pytest.fixture(scope="module")
def page(scored, tmp_path_factory):
    workspace = Workspace.at(tmp_path_factory.mktemp("report"))
    return write_report("own", "Theirs", [table_of("own", "Theirs", [scored])], workspace)[0]


def test_scores_by_size_are_those_of_the_drawn_squares(page):
    [file] = page.parent.glob("tables/*-sizes.csv")
    names = "least_diameter_um", "labelled_objects", "recall", "predicted_objects", "precision"
    rows = csv.DictReader(file.read_text("utf-8").splitlines())
    # Squares of 60 µm are found. Those of 100 to 150 µm are discs of 113 to 169.
    assert [[float(row[name]) for name in names] for row in rows] == [
        [50, 5, 100, 5, 100],
        [100, 5, 0, 6, 0],
    ]


def test_a_slides_score_is_the_mean_over_seeds_of_its_own_f1():
    table = invented.results_table(invented.cohort(slides=4), [("unet", 0.5), ("hooknet", 0.8)])
    _, every = slide_tables(table, table.columns[0])
    truth, predicted = np.indices((4, 4)).reshape(2, -1)
    for place, row in enumerate(table.rows, 3):
        for slide, cells in every.body:
            weights = [np.ravel(run.result.counts[slide]["tissue"]) for run in row.runs]
            seeds = [f1_score(truth, predicted, average="macro", sample_weight=w) for w in weights]
            assert cells[place].value == pytest.approx(100 * np.mean(seeds))
    assert [str(cell) for cell in every.body[0].cells[:3]] == ["7", "1.0", "1.0"]


def test_the_worst_slides_include_a_clean_one_with_many_false_objects():
    table = invented.results_table(invented.cohort(), [("unet", 0.5), ("hooknet", 0.8)], [0])
    best = table.rows[1].runs[0].result
    best.counts["s7"]["tissue"] = [[900, 0, 0, 0], [0, 1, 0, 99], [0, 0, 9, 0], [0, 0, 0, 9]]
    best.counts["s9"]["tissue"] = [[9999, 1, 0, 0], *[[0] * 4] * 3]
    best.objects["s9"] = [[0, 30, 0, 0], *[[0] * 4] * 3]
    worst, _ = slide_tables(table, table.columns[0])
    assert "hooknet" in worst.title
    assert (worst.body[0].label, str(worst.body[0].cells[-1])) == ("s7", "e-TLS as sel-TLS")
    assert (worst.body[LOWEST].label, str(worst.body[LOWEST].cells[4])) == ("s9", "30.0")


def test_the_largest_failures_are_chosen_over_all_folds(scored, tmp_path):
    failures = load_failures(failures_file(scored[0], "test"))
    table = invented.results_table(invented.cohort(), [("unet", 0.6)], [0])
    table.rows[0].runs = []
    for fold, result in enumerate(fold_results(), 1):
        save_failures(failures_file(folder := tmp_path / str(fold), "test"), failures[-fold::-3])
        run = RunEntry(dataset="tcga-coad", seed=0, folder=folder, fold=fold, result=result)
        table.rows[0].runs.append(run)
    [chart] = failure_galleries(table, table.columns[0])
    assert chart.caption.endswith("on s4, s3, s2, s1, s0, s1, s2, s3.")


@pytest.mark.parametrize(
    ("deleted", "gone"),
    [("examples-*", {"regions", "failures"}), ("*.npz", {"regions", "failures", "sizes"})],
)
def test_pictures_and_lists_of_objects_are_optional(scored, tmp_path, deleted, gone):
    def shown(folder):
        blocks = sections([table_of("own", "Theirs", [(folder, scored[1])])])
        return {each.name.split("-")[-1] for each in blocks if isinstance(each, Chart | Table)}

    copy = shutil.copytree(scored[0], tmp_path / "run", ignore=shutil.ignore_patterns(deleted))
    assert shown(scored[0]) - shown(copy) == gone


def test_a_new_rendering_keeps_no_picture_of_the_one_before(scored, page, tmp_path, monkeypatch):
    workspace = Workspace.at(tmp_path)
    folder = shutil.copytree(page.parent, workspace.report("own"))
    assert len([*folder.rglob("*-regions.*"), *folder.rglob("*-failures.*")]) == 12
    monkeypatch.setattr("benchmark.reporting.sections.charts", lambda _: [])
    write_report("own", "Theirs", [table_of("own", "Theirs", [(tmp_path, scored[1])])], workspace)
    assert not [file for file in folder.glob("figures/**/*") if file.is_file()]


def test_a_row_without_its_pictures_or_list_of_objects_is_named(scored, tmp_path):
    folder, result = scored
    older = result.model_copy(update={"run": result.run.model_copy(update={"model": "older"})})
    older.run.title = "Older"
    both = table_of("own", "Theirs", [(folder, result), (tmp_path, older)])
    [gallery], (*_, table) = galleries(both, both.columns[0]), by_size(both)
    assert gallery.caption.endswith("No picture of them is stored for Older.")
    assert [line.label for line in table.body] == ["theirs"]
    assert table.caption.endswith("No list of objects is stored for Older.")


def test_accuracy_is_drawn_against_the_cost_of_model_and_encoder():
    rows = [("unet", 0.5), ("unet+gncaf", 0.7), ("unet+context-map", 0.8)]
    table = invented.results_table(invented.cohort(), rows, [0])
    run = table.rows[1].runs[0].result.run
    run.encoder_cost = EncoderCost(parameters=300e6, flops=None, seconds=1)
    [chart] = cost_charts(table)
    costs = [[line.get_xdata()[0] for line in axes.lines] for axes in chart.draw(PAGE).axes]
    assert costs == [[50, 70 + 300], [30, 42 + 20 * 9 / 60]]
    assert "not wholly recorded" in chart.caption


@pytest.mark.parametrize("size", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_a_reader_finds_sorts_and_prints_the_slides(browser, page, size, tmp_path):
    browser.open(page, size)
    assert browser.texts("h2")[:2] == ["Findings", "Contents"]
    assert not browser.scrolls_sideways()
    browser.find_element("partial link text", "Every slide").click()
    by_score = browser.find_all(":target button")[-1]
    by_score.send_keys(" ")
    scores = browser.texts(":target tbody td:last-child")
    assert len(scores) == mistakes.SLIDES and scores == sorted(scores, reverse=True)
    assert browser.texts(":target tbody th")[0] == "s5"
    printed = browser.printed_text(tmp_path / "report.pdf").partition("Where the models fail")[2]
    assert set(scores) <= set(re.findall(r"\d+\.\d\d", printed))
