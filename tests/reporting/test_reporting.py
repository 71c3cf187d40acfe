import csv
import json
import re
import shutil
import subprocess
import sys
import tracemalloc
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from support import invented

from benchmark.cli.output import report_scored
from benchmark.palette import class_colours
from benchmark.reporting.chart import PAGE
from benchmark.reporting.claims import judge
from benchmark.reporting.comparisons import Analysis
from benchmark.reporting.figures import charts
from benchmark.reporting.formats.terminal import as_terminal_text
from benchmark.reporting.methods import methods, notes, scope_caption
from benchmark.reporting.published import beside_published, departures, published_tables, study_of
from benchmark.reporting.report import write_report
from benchmark.reporting.results_table import table_of
from benchmark.reporting.tables import class_tables, object_table, ranked, score_table
from benchmark.scoring.compact import compact
from benchmark.scoring.names import SCOPES
from benchmark.workspace import Workspace

COHORT = invented.cohort()
PAIR = [("transunet", 0.5), ("transunet+gncaf", 0.7)]
NAMES = ["<b>a_b & 50%</b>", "=1+1", "[a|b] *c* $\\x^{$ ~é模"]


def verdicts(*tables):
    judged = judge([Analysis(each) for each in tables])
    assert list(map(str, judged["tissue"])) == list(map(str, judged["annotated"]))
    return {each.claim.split(" (")[0]: each for each in judged["tissue"]}


def test_the_published_table_gives_the_papers_arrows_and_best_improvement():
    table = next(published_tables())
    printed = [22.08, 26.57, 19.20, 26.40, 15.86, 18.81, 18.05, 14.00]
    assert [cell.value for cell in table.footer[0].cells] == pytest.approx(printed, abs=0.01)

    def marked(mark):
        return [
            next(label for label, cells in table.body if getattr(cells[n], mark)) for n in range(8)
        ]

    trans, h2 = "TransUNet+GNCAF", "H2Former+GNCAF"
    assert marked("arrow") == [trans, trans, h2, *[trans] * 5]
    assert marked("best") == [*[trans] * 4, h2, h2, trans, h2]


def test_a_loss_gets_no_arrow_and_a_failed_row_no_gain():
    *cells, relative, _ = ranked([50.0, 45.0, "failed", 90.0], {1: 0, 3: 2})
    assert not any(cell.arrow for cell in cells) and str(relative) == "-10.00"


def test_a_row_with_a_missing_seed_gets_no_mean():
    scored = invented.results_table(COHORT, PAIR)
    scored.rows[0].runs[1].result = None
    assert str(score_table(scored, "tissue").body[0].cells[0]) == "not run"


def test_the_difference_from_the_paper_is_shown_only_where_it_is_comparable():
    scored = invented.results_table(COHORT, PAIR, authors_labels=["tcga-coad"])
    scored.rows[0].is_unchanged = False
    [table] = beside_published(scored)
    ours = scored.rows[1].score("tcga-coad", "annotated", "mF1")
    assert [cell.value for cell in table.body[1].cells[:3]] == [68.17, ours, f"{ours - 68.17:+.2f}"]
    assert (
        table.body[0].cells[2].value == "not comparable"
        and "settings were changed" in table.caption
    )

    [table] = beside_published(invented.results_table(COHORT, PAIR))
    assert table.body[1].cells[2].value == "not comparable" and "--authors-labels" in table.caption
    for demo in (
        invented.results_table(COHORT, PAIR, scale="demo", authors_labels=["tcga-coad"]),
        invented.results_table(invented.cohort(synthetic=True), PAIR, authors_labels=["tcga-coad"]),
    ):
        assert not list(beside_published(demo))
        assert "on this cohort" in str(verdicts(demo)["GNCAF helps each backbone"])


@pytest.mark.parametrize("is_subset", [False, True])
def test_a_subset_is_never_comparable_with_the_whole_cohort(is_subset):
    cohort = invented.cohort("camelyon16").model_copy(update={"is_subset": is_subset})
    scored = invented.results_table(cohort, PAIR, suite="table4", authors_labels=["camelyon16"])
    [table] = beside_published(scored)
    assert (table.body[0].cells[2].value == "not comparable") == is_subset
    assert ("only some of the cohort's slides" in table.caption) == is_subset
    verdict = verdicts(scored)["The gain carries over to CAMELYON16"]
    assert str(verdict) == ("supported on this cohort" if is_subset else "supported")


def test_each_kind_of_verdict():
    ours, declared = "transunet+gncaf", {"authors_labels": ["tcga-coad"]}
    first = invented.results_table(
        COHORT,
        [*PAIR, ("hooknet", 0.8), (f"{ours}-self", 0.6), (f"{ours}-shuffled", 0.6)],
        **declared,
    )
    second = invented.results_table(
        COHORT,
        [
            (ours, 0.6, {"fusion": "multiply"}),
            (ours, 0.7, {"fusion": "concatenate"}),
            (ours, 0.5, {"hops": 1}),
            (ours, 0.7),
        ],
        suite="table2",
    )
    found = verdicts(first, second)
    assert {claim: str(each) for claim, each in found.items()} == {
        "GNCAF helps each backbone": "inconclusive (partly run)",
        "GNCAF beats HookNet": "contradicted",
        "GCN aggregation beats ADD, MEAN and MSA": "not run",
        "Attention fusion beats CAT and DOT": "inconclusive on this cohort",
        "More hops help": "supported on this cohort",
        "The gain carries over to CAMELYON16": "not run",
        "The neighbours add to the encoder": "supported",
        "The encoder helps without neighbours": "supported",
    }
    effect = found["GNCAF beats HookNet"].comparisons[0].interval
    assert effect.low < effect.value < effect.high < 0
    camelyon = invented.cohort("camelyon16")
    for seeds, verdict in (
        ([0, 1, 2], "supported on this cohort"),
        ([0], "inconclusive on this cohort (one seed)"),
    ):
        assert (
            str(
                verdicts(invented.results_table(camelyon, PAIR, seeds))[
                    "The gain carries over to CAMELYON16"
                ]
            )
            == verdict
        )


def test_a_suite_of_no_study_meets_only_the_claims_that_it_tests():
    declared = {"suite": "own-table1", "authors_labels": ["tcga-coad"]}
    assert not verdicts(
        invented.results_table(COHORT, [("unet", 0.5), ("hooknet", 0.6)], **declared)
    )
    table = invented.results_table(COHORT, [PAIR[1], ("hooknet", 0.5)], **declared)
    found = {claim: str(each) for claim, each in verdicts(table).items()}
    assert found == {"GNCAF beats HookNet": "supported on this cohort"}
    assert not list(beside_published(table))


def test_rows_that_differ_in_one_number_are_drawn_against_it():
    rows = [("unet", 0.5 + rate, {"learning_rate": rate}) for rate in (0.1, 0.001, 0.01)]
    table = invented.results_table(COHORT, [*rows, ("unet", 0.9, {"learning_rate": 1, "steps": 9})])
    chart = next(charts(Analysis(table)))
    [axes] = chart.draw(PAGE).axes
    assert chart.name == "table1-learning_rate"
    assert [each.get_text() for each in axes.get_xticklabels()] == ["0.001", "0.01", "0.1"]
    scores = [table.rows[n].score("tcga-coad", "annotated", "mF1") for n in (1, 2, 0)]
    assert list(axes.lines[0].get_ydata()) == pytest.approx(scores)


def test_object_scores_are_pooled_over_slides():
    scored = invented.results_table(COHORT, PAIR)
    cells = object_table(scored, scored.columns[0]).body[0].cells
    tissue_cm2 = sum(sum(slide.truth["tissue"]) for slide in COHORT.slides.values()) / 1e8
    assert [cell.value for cell in cells] == pytest.approx(
        ["140", 600 / 7, 20 / tissue_cm2, 600 / 7, 600 / 7, 500 / 6]
    )


def test_methods_come_from_the_records_and_name_every_departure():
    tables = [
        invented.results_table(
            COHORT, [("unet", 0.5), ("hooknet", 0.5), ("unet+gncaf", 0.7, {"steps": 9, "hops": 5})]
        )
    ]
    text = " ".join(methods(tables))
    assert "50,000 steps" in text and "over 5 hops" in text and "20 slides of 20 patients" in text
    text = " ".join(departures(study_of(tables[0]), tables))
    assert "steps=9 in place of 50000, for unet+gncaf" in text and "hops=5 in place of 3." in text
    assert "not declared to be the authors'" in text


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    scored = invented.results_table(
        invented.cohort(NAMES[0], synthetic=True), [(name, 0.6) for name in NAMES] + PAIR
    )
    workspace = Workspace.at(tmp_path_factory.mktemp("report"))
    return scored, *write_report("table1", NAMES[1], [invented.store(scored, workspace)], workspace)


class Texts(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.found, self.links = [], []
        self.feed(page)

    def handle_data(self, data):
        self.found.append(data)

    def handle_starttag(self, _, attributes):
        self.links += [value for name, value in attributes if name in ("src", "href")]


def test_users_names_stay_text_and_every_file_says_demo(report):
    scored, page, markdown, _, sheet = report
    html = Texts(page.read_text("utf-8"))
    assert set(NAMES) <= set(html.found) and all(
        each.startswith(("data:", "#")) for each in html.links
    )
    tokens = MarkdownIt().enable("table").parse(markdown.read_text("utf-8"))
    spans = [child for token in tokens for child in token.children or ()]
    assert set(NAMES) <= {span.content for span in spans if span.type == "text"}
    for file in (sheet, *page.parent.glob("tables/*.csv")):
        _, *rows = csv.reader(file.read_text("utf-8").splitlines())
        assert all(
            "DEMO" in row[-1] and not any(cell.startswith("=") for cell in row) for row in rows
        )
    assert "'=1+1" in sheet.read_text("utf-8") and all(
        name in as_terminal_text(scored) for name in NAMES
    )


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs TeX and poppler"
)
def test_the_latex_compiles_and_shows_names_as_typed(report):
    def text_of(pdf):
        return subprocess.run(
            ["pdftotext", pdf, "-"], capture_output=True, text=True, check=True
        ).stdout

    source = report[3]
    subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=batchmode", source.name],
        cwd=source.parent,
        check=True,
    )
    text = text_of(source.with_suffix(".pdf"))
    assert NAMES[0] in text and NAMES[1] in text and "[U+6A21]" in text
    figures = [text_of(each) for each in source.parent.glob("figures/*.pdf")]
    assert len(figures) == 5 and all("DEMO" in each for each in figures)


def test_report_needs_no_torch_and_follows_a_moved_work_directory(workspace, tmp_path):
    hops = [("transunet+gncaf", 0.6 + n / 50, {"hops": n}) for n in (1, 2, 3)]
    invented.store(
        invented.results_table(COHORT, [PAIR[0], *hops], suite="table3", across=True), workspace
    )
    moved = workspace.root.rename(tmp_path / "moved")
    script = (
        "import sys, benchmark.cli as c; c.app(standalone_mode=False); "
        "print('torch' in sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, "report", "--suite", "paper", "--workdir", moved],
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout.endswith("False\n")
    assert (moved / "reports/paper/figures/table3-hops.png").exists()
    page = (moved / "reports/paper/paper.md").read_text("utf-8")
    assert "\n| TCGA-COAD | transunet | " in page
    assert "\n| mF1 | " in page


def test_a_stray_pixel_of_an_absent_class_is_reported_and_keeps_the_order(workspace, capsys):
    scored = []
    for model, background, tumour in (
        ("stray", [899, 0, 1, 0], [0, 100, 0, 0]),
        ("half", [900, 0, 0, 0], [50, 50, 0, 0]),
    ):
        result = invented.result(invented.cohort(slides=1), model, curve=[])
        result.counts["s0"] = dict.fromkeys(SCOPES, (background, tumour, [0] * 4, [0] * 4))
        scored.append((workspace.root, result))
    report_scored("s", "t", scored, workspace, as_json=True)
    printed = json.loads(capsys.readouterr().out)
    stray, _, half, _ = printed["scores"]
    assert [stray["mF1"], half["mF1"]] == pytest.approx([99.97, 81.98], abs=0.01)
    assert stray["mF1_without_background"] == 100 and stray["F1"]["pel-TLS"] is None
    assert stray["pixels_predicted_as_absent_classes"] == {"pel-TLS": 1, "sel-TLS": 0}
    texts = [Path(file).read_text("utf-8") for file in printed["files"]]
    for text in (*texts, as_terminal_text(table_of("s", "t", scored))):
        assert "no mean: pel-TLS, sel-TLS." in text and re.search(r"by: stray .{1,2}0\.1", text)


def with_many_classes(classes=100):
    result, rng = invented.result(invented.cohort(slides=3)), np.random.default_rng(0)
    result.cohort.classes = [f"type {number}" for number in range(classes)]
    for slide in result.counts:
        *counts, result.objects[slide] = rng.integers(1, 9999, (3, classes, classes)).tolist()
        result.counts[slide] = dict(zip(SCOPES, counts, strict=True))
    return result


def test_many_classes_go_down_the_page_and_keep_their_own_colours(tmp_path):
    result = with_many_classes()
    scored = table_of("s", "t", [(tmp_path, result)])
    for scope, table in zip(SCOPES, class_tables(scored, scored.columns[0]), strict=True):
        counts, (label, [cell]) = result.pooled(scope), table.body[42]
        assert table.headings == ["unet"] and label == "42: type 42"
        assert cell.value == pytest.approx(200 * counts[42, 42] / sum(counts[42] + counts[:, 42]))
    [confusion] = (each.draw(PAGE) for each in charts(Analysis(scored)) if "confusion" in each.name)
    assert all(len(axes.get_yticks()) < 15 and not axes.texts for axes in confusion.axes)
    assert len(set(class_colours(result.cohort.classes).values())) == 99


def test_a_compact_result_has_the_same_counts_in_under_eight_bytes_each():
    tracemalloc.start()
    small = compact(with_many_classes())
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    whole = with_many_classes()
    assert (dict(small.counts), dict(small.objects)) == (whole.counts, whole.objects)
    assert held < 8 * 9 * 100**2


def test_two_recipes_of_one_model_are_told_apart(tmp_path):
    results = [
        invented.result(COHORT, seed=seed, settings=settings, key=f"{name}{seed}")
        for name, settings in (("usual", {}), ("brief", {"steps": 9}))
        for seed in (0, 1)
    ]
    results.append(invented.result(COHORT, key="edited", revision="other code"))
    scored = table_of("s", "t", [(tmp_path, each) for each in results])
    rows = [(row.label, len(row.runs)) for row in scored.rows]
    assert rows == [("unet (run usual0)", 2), ("unet (steps=9)", 2), ("unet (run edited)", 1)]
    assert "Not the default recipe (steps=9): unet (steps=9)." in notes(scored)


def test_a_caption_claims_no_scale_or_encoder_for_another_program(tmp_path):
    result = invented.result(COHORT)
    result.run.settings.clear()
    caption = scope_caption(table_of("s", "t", [(tmp_path, result)]), "tissue")
    assert caption.endswith("of TCGA-COAD. Another program's predictions; seed 0.")
