import pytest
from support import invented
from support.invented_folds import fold_results

from benchmark.reporting.chart import PAGE
from benchmark.reporting.comparisons import Analysis
from benchmark.reporting.costs import cost_charts
from benchmark.reporting.figures import charts
from benchmark.reporting.methods import methods, notes, scope_caption
from benchmark.reporting.published import beside_published, departures, study_of
from benchmark.reporting.results_table import RunEntry
from benchmark.scoring.folds import pool_folds


def table_with(runs):
    table = invented.results_table(
        invented.cohort(), [("unet", 0.6)], [0], authors_labels=["tcga-coad"]
    )
    table.rows[0].runs = [
        RunEntry(dataset="tcga-coad", seed=0, folder="run", fold=each.cohort.fold, result=each)
        for each in runs
    ]
    return table


def test_folds_are_named_and_never_comparable_with_a_published_split():
    table = table_with([pool_folds(fold_results())])
    assert "12 test slides of TCGA-COAD (3 folds, pooled)" in scope_caption(table, "tissue")
    assert "12 slides; 3 folds" in " ".join(notes(table))
    assert "12 patients (cross-validated in 3 folds" in methods([table])[0]
    assert "cross-validated" in departures(study_of(table), [table])[0]
    [beside] = beside_published(table)
    assert str(beside.body[0].cells[2]) == "not comparable"
    assert "since it is cross-validated, not scored on one split." in beside.caption


def test_curves_and_hours_are_means_over_the_folds_runs():
    folds = [each.model_copy(deep=True) for each in fold_results()]
    for number, result in enumerate(folds, 1):
        result.run.seconds, result.run.curve[0].loss = 3600 * number, number
    table = table_with(folds)
    found = {chart.name: chart for chart in (*charts(Analysis(table)), *cost_charts(table))}
    assert found["table1-learning"].draw(PAGE).axes[0].lines[0].get_ydata()[0] == pytest.approx(2)
    assert list(found["table1-cost"].draw(PAGE).axes[1].lines[0].get_xdata()) == pytest.approx(
        [120]
    )
