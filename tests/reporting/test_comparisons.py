"""Named comparisons, the findings, the CSV files and the kinds of inference."""

import io

import pandas as pd
import pytest
from scipy import stats
from support import invented

import benchmark
from benchmark.errors import UserError
from benchmark.experiment.suite import find_suite
from benchmark.reporting.claims import judge, verdict_tables
from benchmark.reporting.comparisons import Analysis
from benchmark.reporting.findings import findings
from benchmark.reporting.formats.spreadsheet import scores_as_csv, table_as_csv
from benchmark.reporting.methods import methods, notes
from benchmark.reporting.published import beside_published
from benchmark.reporting.results_table import Column, compare_only, table_of
from benchmark.reporting.tables import class_tables, object_table, score_table
from benchmark.scoring.statistics import ONE_SEED

COHORT = invented.cohort()
ROWS = [("unet", 0.5), ("hooknet", 0.501), ("transunet", 0.55), ("transunet+gncaf", 0.7)]


def analysis(*comparisons, rows=ROWS, **fields):
    return Analysis(invented.results_table(COHORT, rows, comparisons=comparisons, **fields))


def test_the_correction_covers_the_named_comparisons_and_no_others():
    def p(found):
        return {pair.label: pair.p / pair.uncorrected_p for pair in found.pairs["tissue"]}

    assert p(analysis())["transunet+gncaf vs transunet"] == pytest.approx(3)
    assert p(analysis("TransUNet+GNCAF against unet")) == {"transunet+gncaf vs unet": 1}
    twice = analysis("unet against hooknet", "hooknet vs unet", "mine against unet")
    assert list(p(twice).values()) == [1]
    assert "Not run: mine against unet." in twice.pair_table().caption
    assert "Asked for, and not run: mine against unet." in findings([twice])


def test_a_gap_that_is_not_significant_is_explained_by_the_gap_that_would_be():
    found = analysis(rows=[("unet", 0.5), ("unet+gncaf", 0.7)])
    for run, skill in zip(found.table.rows[1].runs, (0.5, 0.7, 0.95), strict=True):
        run.result = invented.result(COHORT, "unet+gncaf", skill, run.seed)
    [pair] = found.pairs["tissue"]
    needed = stats.t.isf(0.025, 2) * stats.sem(pair.samples[0].by_seed)
    assert pair.gap.value > 10 and pair.record["gap_needed"] == pytest.approx(needed, rel=0.01)
    words = f"it takes a gap of {pair.record['gap_needed']:.1f} points, and more seeds would help"
    assert words in found.pair_table().caption and words in findings([found])[0]


@pytest.mark.parametrize(
    ("comparison", "message"),
    [
        ("unet against hooknett", "no row is called 'hooknett'; its rows are unet, Two hops"),
        ("unet, two", "does not read 'A against B'"),
        ("unet against UNet", "against itself"),
        ("hooknet against unet", "could be any of 2 rows"),
    ],
)
def test_a_suites_bad_comparison_is_refused(comparison, message, tmp_path):
    text = """rows = ["unet", {label = "Two hops", model = "unet+gncaf"}, "hooknet",
        {model = "hooknet", recipe = "strong"}]\ncomparisons = ["two hops against UNet", "%s"]"""
    (file := tmp_path / "mine.toml").write_text(text % comparison)
    with pytest.raises(UserError, match=message):
        find_suite(str(file))


def test_compare_replaces_the_comparisons_of_the_tables_that_have_its_rows():
    first, second = analysis("unet against hooknet").table, analysis(rows=ROWS[2:]).table
    compare_only(["transunet against unet"], [first, second])
    assert list(map(str, first.comparisons)) == ["transunet against unet"]
    assert not second.comparisons
    with pytest.raises(UserError, match="The rows are: unet, hooknet"):
        compare_only(["mine against unet"], [first])


def test_the_findings_say_what_the_tables_show():
    found = analysis("unet against transunet", "hooknet against unet")
    leader, lost, close, *verdicts = findings([found])
    score = found.table.rows[3].score("tcga-coad", "tissue", "mF1")
    assert f"(20 patients), transunet+gncaf has the highest mF1: {score:.1f} (95%" in leader
    assert "transunet+gncaf beats transunet by" in leader
    assert lost.startswith(f"transunet beats unet by {-found.pairs['tissue'][0].gap.value:.1f} ")
    assert "is ahead of" in close and close.endswith("which is not significant.")
    assert verdicts == [
        "Supported here, in runs that are not comparable with published ones: "
        "“GNCAF beats HookNet”.",
        "Inconclusive: “GNCAF helps each backbone” (partly run).",
    ]


def test_with_one_seed_nothing_beats_anything_and_no_rank_is_given():
    found = analysis(seeds=[0])
    text, intervals = " ".join(findings([found])), found.interval_table(found.table.columns[0])
    assert ONE_SEED in text and "beats" not in text and "Supported" not in text
    assert ONE_SEED in intervals.caption and "count patients alone" in intervals.caption
    assert {each["best_rank"] for each in intervals.data} == {None}
    assert ONE_SEED in found.pair_table().caption


def test_findings_count_the_runs_without_a_result():
    found = analysis(rows=ROWS[:1])
    found.table.rows[0].runs[0].result = None
    assert findings([found]) == [
        "No row has all its results yet.",
        "1 run has no result, so some scores are missing.",
    ]


def test_a_cohort_that_was_not_given_takes_no_columns():
    table = analysis().table
    table.columns.append(Column(name="other", title="Other", stands_for="other"))
    assert [title for title, _ in score_table(table, "tissue").groups] == ["TCGA-COAD"]
    for row in table.rows:
        row.runs.clear()
    assert set(map(str, score_table(table, "tissue").body[0].cells)) == {"not run"}


def test_every_csv_file_has_one_observation_a_row_and_numbers_for_numbers():
    found = analysis()
    table, [column] = found.table, found.table.columns
    table.rows[1].runs[0].result = None
    tables = [score_table(table, "tissue"), found.interval_table(column), found.pair_table()]
    tables += [*class_tables(table, column), object_table(table, column), *beside_published(table)]
    tables += verdict_tables(judge([found]))
    keys = {"method", "against", "cohort", "scope", "class", "metric", "claim"}
    words = keys | {"status", "backbone", "verdict", "reasons", "slides", "scale", "notes"}
    for text in [*(table_as_csv(each, None) for each in tables), scores_as_csv(table)]:
        frame = pd.read_csv(io.StringIO(text))
        assert set(frame.select_dtypes(exclude="number")) <= words
        assert not frame.duplicated([name for name in frame if name in keys]).any()
    ours = frame.set_index(["method", "scope"]).loc["transunet+gncaf", "tissue"]
    shown = score_table(table, "tissue")
    assert [ours.mF1, ours.mF1_gain_percent, ours.mF1_gain_points] == pytest.approx(
        [each.cells[0].value for each in (shown.body[3], *shown.footer)]
    )
    assert frame[frame.mF1.isna()].status.tolist() == ["not run"] * 2


def test_objects_are_means_over_seeds_with_recall_beside_false_objects():
    table = analysis(rows=ROWS[:1], seeds=[0, 1]).table
    objects = table.rows[0].runs[1].result.objects
    objects |= {slide: [[0, 5, 0, 0], [7, 0, 0, 0], [0] * 4, [0] * 4] for slide in objects}
    shown = object_table(table, table.columns[0])
    cm2 = sum(sum(slide.truth["tissue"]) for slide in COHORT.slides.values()) / 1e8
    assert shown.headings[1:3] == ["recall", "false per cm²"]
    assert [c.value for c in shown.body[0].cells[1:3]] == pytest.approx([300 / 7, 3 * 20 / cm2])


def test_kinds_of_inference_are_never_averaged_and_are_named(workspace):
    kinds = [
        {},
        {"inference": "blend"},
        {"inference": "screen", "flips": True},
        {"members": ["a", "b"]},
    ]
    scored = []
    for number, kind in enumerate(kinds):
        result = invented.result(COHORT, seed=number, **kind)
        scored.append((invented.saved(result, workspace.root / f"scores/a/b/seed{number}"), result))
    table = table_of("s", "t", scored)
    blend, screen = "unet (inference=blend)", "unet (inference=screen, flips=true)"
    assert [row.label for row in table.rows] == ["unet", blend, screen, "unet (members=2)"]
    text = " ".join(methods([table]))
    assert f"For {blend}: slides were predicted in windows that overlap" in text
    assert f"For {screen}: predictions were averaged over four flips" in text
    assert "a small network screened" in text and "2 models were averaged as an ensemble" in text
    assert "recipe" not in " ".join(notes(table))
    frame = benchmark.load_results(workspace.root).query("scope == 'tissue'")
    assert list(zip(frame.inference, frame.flips, frame.members, strict=True)) == [
        ("grid", False, 1), ("blend", False, 1), ("screen", True, 1), ("grid", False, 2),
    ]  # fmt: skip


def test_a_claim_is_tested_against_a_rivals_usual_form_and_not_an_ablation():
    ablation = "unet+gncaf", 0.3, {"aggregation": "mean"}
    found = analysis(rows=[ablation, ("unet+gncaf", 0.8), ("unet+context-map", 0.6)], suite="mine")
    for run in found.table.rows[2].runs:
        del run.result.run.settings["aggregation"]
    [verdict] = [each for each in judge([found])["tissue"] if each.claim == "Ours beats GNCAF"]
    assert verdict.outcome == "contradicted"


def test_only_a_recipe_other_than_the_papers_is_named():
    rows = find_suite("context").rows
    assert [rows[0].changes, rows[-1].changes] == [{}, {"recipe": "strong"}]
