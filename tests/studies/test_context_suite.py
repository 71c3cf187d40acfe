"""The suite `context`, on invented results."""

import pytest
from support import invented

from benchmark.experiment.options import RunOptions
from benchmark.experiment.plan import plans_for
from benchmark.leaderboard.boards import add_entries, read_boards
from benchmark.leaderboard.pages import render
from benchmark.reporting.claims import judge, verdict_tables
from benchmark.reporting.comparisons import Analysis
from benchmark.reporting.costs import cost_table
from benchmark.reporting.methods import methods, notes
from benchmark.reporting.results_table import ResultsRow, RunEntry
from benchmark.reporting.tables import score_table
from benchmark.scoring.results import EncoderCost

CAVEAT = "developed on GlaS, and GNCAF was not"
SKILLS = {"": 0.4, "gncaf-self": 0.5, "wide": 0.75, "gncaf": 0.6, "context-map": 0.8}
ENCODER = EncoderCost(parameters=300_000_000, flops=120 * 10**9, seconds=0.5)


@pytest.fixture
def results(workspace):
    """The suite's own rows and settings. The strong recipe lifts the backbones above GNCAF."""
    [plan] = plans_for("context", RunOptions(scale="paper"), workspace)

    def table(dataset="glas", seeds=range(3)):
        made = invented.results_table(
            cohort := invented.cohort(dataset), [], seeds, suite="context"
        )
        for number, row in enumerate(plan.rows):
            method, recipe = row.spec.name.partition("+")[2], row.settings.recipe
            skill = 0.7 if recipe.weight_decay and not method else SKILLS.get(method, 0.55)
            recorded = {
                "settings": row.settings.values(),
                "changed": row.settings.changed("paper"),
                "descriptions": {"training": recipe.describe()},
                "flops": 30 * 10**9,
                "encoder_cost": ENCODER if row.settings.encoding else None,
            }
            runs = []
            for seed in seeds:
                result = invented.result(cohort, row.spec.name, skill, seed + 100 * number)
                result.run = result.run.model_copy(update=recorded)
                folder = f"{number}-{seed}"
                runs.append(RunEntry(dataset=dataset, seed=seed, folder=folder, result=result))
            fields = {"id": row.id, "label": row.label, "model": row.spec.name, "runs": runs}
            made.rows.append(ResultsRow(**fields, backbone=plan.backbone_of(row)))
        return made

    return table


def test_each_claim_is_judged_under_its_own_recipe(results):
    judged = judge([Analysis(results())])
    assert {each.claim: str(each).split()[0] for each in judged["tissue"]} == {
        "Neighbours beat the own feature": "supported",
        "GNCAF beats a wider window": "contradicted",
        "The gain survives the strong recipe": "contradicted",
        "Ours beats GNCAF": "supported",
        "Ours beats GNCAF under the strong recipe": "supported",
    }
    assert [each.label for each in judged["tissue"][2].comparisons] == [
        f"{name}+GNCAF (recipe=strong) vs {name} (recipe=strong)" for name in ("UNet", "TransUNet")
    ]
    assert all(CAVEAT in table.caption for table in verdict_tables(judged))


def test_both_recipes_are_described_and_named_briefly(results):
    table = results(seeds=[0])
    assert [row.backbone for row in table.rows[13:18]] == [12] * 5
    paper, strong = (each for each in methods([table]) if " recipe. " in each)
    assert "Dice" in strong and "Dice" not in paper
    assert "Not the default recipe (recipe=strong): " in " ".join(notes(table))


def test_our_methods_scores_on_glas_carry_their_caveat(results, tmp_path):
    table = results(seeds=[0])
    assert CAVEAT in score_table(table, "tissue").caption
    assert CAVEAT not in score_table(results("other", [0]), "tissue").caption
    for row, has_caveat in ((16, False), (17, True)):
        folder = invented.saved(table.rows[row].runs[0].result, tmp_path / str(row))
        add_entries(tmp_path / "boards", [folder], None, None, None, False)
        for page in list(render(read_boards(tmp_path / "boards")[0], tmp_path).values())[:2]:
            assert (CAVEAT in page) == has_caveat
            assert "unet+gncaf (recipe=strong)" in page and "adamw" not in page


def test_costs_count_the_frozen_encoder_and_show_what_was_not_recorded(results):
    table = results(seeds=[0])
    earlier = table.rows[5].runs[0].result.run
    earlier.flops = earlier.encoder_cost = None
    body = cost_table(table, table.columns[0]).body
    alone, gncaf, unrecorded = (" ".join(map(str, body[row].cells)) for row in (0, 4, 5))
    assert alone == "40 0 40 30 0 30 24 0 24"
    assert gncaf == "60 300 360 30 120 150 36 1.5 37.5"  # 180 patches at half a second.
    assert unrecorded == "80 – – – – – 48 – –"


def test_costs_count_every_window_and_flip(results):
    table = results(seeds=[0])
    run = table.rows[4].runs[0].result.run
    run.inference, run.flips = "blend", True
    cells = cost_table(table, table.columns[0]).body[4].cells
    assert [str(cell) for cell in cells[3:6]] == ["480", "480", "960"]  # 30 × 16 and 120 × 4.


def test_a_recipe_keeps_only_its_own_rows(workspace):
    [plan] = plans_for("context", RunOptions(scale="paper", recipe="strong"), workspace)
    assert [row.settings.recipe.optimiser for row in plan.rows] == ["adamw"] * 12
