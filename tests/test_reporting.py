import csv
import io

import pytest
from markdown_it import MarkdownIt

from benchmark.reporting.formats import as_csv, as_markdown, as_terminal_text
from benchmark.reporting.outcome import Column, Outcome, RowOutcome, RunOutcome
from benchmark.reporting.tables import ranked


@pytest.mark.parametrize(
    ("scores", "arrow", "best", "percent", "points"),
    [
        ([55.84, 68.17, 56.44, 66.38, 55.87, 66.60], 1, 1, "22.08", "12.33"),
        ([42.83, 54.21, 43.27, 52.29, 42.67, 52.58], 1, 1, "26.57", "11.38"),
        ([59.79, 68.12, 57.75, 68.09, 56.49, 67.34], 5, 1, "19.21", "10.85"),
        ([54.09, 62.67, 56.31, 59.93, 55.77, 62.84], 1, 5, "15.86", "8.58"),
        (["failed", 68.17, 56.44, 66.38, 55.87, "failed"], 3, 1, "17.61", "9.94"),
    ],
)
def test_the_papers_columns_give_its_arrows_and_best_improvement(
    scores, arrow, best, percent, points
):
    *cells, relative, absolute = ranked(scores, {1: 0, 3: 2, 5: 4})
    assert [index for index, cell in enumerate(cells) if cell.arrow] == [arrow]
    assert [index for index, cell in enumerate(cells) if cell.best] == [best]
    assert (str(relative), str(absolute)) == (percent, points)


def test_a_loss_gets_no_arrow():
    *cells, relative, _ = ranked([50.0, 45.0], {1: 0})
    assert not any(cell.arrow for cell in cells) and str(relative) == "-10.00"


@pytest.mark.parametrize("name", ["<b>a_b & 50%</b>", "=1+1", "a|b *c* [d](e)"])
def test_users_names_stay_text(name):
    run = RunOutcome(dataset="a", seed=0, folder=".", failure="It broke.")
    outcome = Outcome(
        suite="s", title=name, notice=None, drawn=False, scale="paper", part="test",
        seeds=[0], metrics=["mF1"],
        columns=[Column(name="a", title=name), Column(name="b", title="B")],
        rows=[RowOutcome(label=name, model="m", runs=[run])],
    )  # fmt: skip
    tokens = MarkdownIt().enable("table").parse(as_markdown(outcome))
    spans = [child for token in tokens for child in token.children or ()]
    assert {span.type for span in spans} == {"text"} and name in [span.content for span in spans]
    header, row, _ = csv.reader(io.StringIO(as_csv(outcome)))
    assert (
        row[:4] == [name.replace("=", "'="), "annotated", "failed", "not run"]
        and header[2][0] != "="
    )
    assert name in as_terminal_text(outcome)
