"""`--tune`. Runs are done in this process, which saves starting one for each."""

import json

import pytest
from support.files import make_cohort, write

from benchmark import load_model, load_results
from benchmark.errors import UserError
from benchmark.execution.launch import launch, store_experiment
from benchmark.execution.local import record_failure
from benchmark.execution.run import execute
from benchmark.execution.status import statuses
from benchmark.experiment.options import RunOptions
from benchmark.experiment.plan import make_plans, plans_for
from benchmark.experiment.search import candidates_of
from benchmark.leaderboard.boards import add_entries, read_boards
from benchmark.parallel import Failure
from benchmark.reporting.experiments import load_experiment
from benchmark.reporting.methods import methods, notes
from benchmark.reporting.records import table_records
from benchmark.scoring.metrics import mean_scores
from benchmark.scoring.results import Result, result_file
from benchmark.training.device import Device
from benchmark.workspace import Workspace

CPU = Device("cpu", threads=1)
RATES = {"learning_rate": ["3e-3", 1e-3]}
SEARCH = "learning_rate=best of 0.001 / 0.003"


class Here:
    """Candidate `winners[fold]` is made perfect on validation, and the other blind."""

    at_a_time = 1

    def __init__(self, winners=None, failing=None):
        self.done, self.winners, self.failing = [], winners or {}, failing

    def run(self, preparation, runs, subset):
        preparation.run([CPU])
        for run in runs:
            rate, fold = run.config.recipe.learning_rate, run.config.cohort.fold
            self.done.append((subset, run.is_trained))
            if rate == self.failing:
                record_failure(run, Failure("The loss diverged."))
            else:
                execute(run, subset, True, CPU, lambda *_: None)
            if subset == "validation" and fold in self.winners:
                result = Result.load(file := result_file(run.folder, subset))
                for counts in result.counts.values():
                    background, tumour = map(sum, counts["tissue"])
                    found = tumour if rate == self.winners[fold] else 0
                    counts["tissue"] = [[background, 0], [tumour - found, found]]
                result.save(file)
            yield run


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    folder = tmp_path_factory.mktemp("search")
    root, workspace = make_cohort(folder / "cohort", slides=6), Workspace.at(folder / "work")

    def plans(**options):
        settings = {"steps": 2, "batch_size": 2, "validations": 1}
        asked = RunOptions.of(scale="demo", data=root, models="unet", settings=settings, **options)
        return make_plans("table1", asked, workspace)

    return plans


def test_each_fold_tests_only_its_own_winner_and_all_say_so(plan, tmp_path):
    plans, winners = plan(tune=RATES, folds=2), {1: 3e-3, 2: 1e-3}
    workspace, runs = plans[0].workspace, plans[0].runs
    name = store_experiment(plans[0].suite, plans, None).name
    waiting = statuses(load_experiment(name, workspace).with_results().tables)
    assert [each.state for each in waiting] == ["to do"] * 6
    assert waiting[1].label == "UNet, candidate 2 of 2"

    [table] = launch(plans, executor := Here(winners))
    assert executor.done == [("validation", False)] * 4 + [("test", True)] * 2
    assert set(workspace.root.rglob("result-test.json")) == {
        result_file(run.folder, "test") for run in runs
    }
    for run, winner in zip(runs, (1, 0), strict=True):
        own, its = (each.folder / "model.safetensors" for each in (run, candidates_of(run)[winner]))
        assert own.read_bytes() == its.read_bytes()
    assert load_model(runs[0].folder)

    record = table_records([table])[0]
    assert SEARCH in record["settings"] and not table.rows[0].is_unchanged
    assert record["search"]["candidates"] == {"learning_rate": [1e-3, 3e-3]}
    chosen = {c["fold"]: c["values"]["learning_rate"] for c in record["search"]["choices"]}
    assert chosen == winners
    assert "a rate of 0.001 or 0.003" in " ".join(methods([table]))
    assert "validation slides" in " ".join(methods([table]))
    assert any("learning_rate=0.003 (1 run)" in note for note in notes(table))
    assert list(load_results(workspace.root).scope) == ["annotated", "tissue"]

    [file] = add_entries(tmp_path, [workspace.root / "runs"], None, None, None, False)
    entry = json.loads(file.read_text("utf-8"))
    assert entry["search"] == record["search"] and not read_boards(tmp_path)[1]
    assert entry["settings"]["learning_rate"] == "best of 0.001 / 0.003"


def test_a_search_needs_every_candidate_and_reuses_the_finished(plan):
    launch(plan(tune=RATES), failing := Here(failing=3e-3))
    [table] = launch(plans := plan(tune={"learning_rate": [1e-3, 3e-3]}), failing)
    assert [subset for subset, _ in failing.done] == ["validation"] * 3
    assert "learning_rate=0.003" in table.rows[0].runs[0].failure

    [table] = launch(plans, executor := Here())
    assert executor.done == [("validation", False), ("test", True)]
    results = [
        Result.load(result_file(c.folder, "validation")) for c in candidates_of(plans[0].runs[0])
    ]
    [choice] = table.rows[0].runs[0].result.run.search.choices
    assert choice.scores == [mean_scores(each.pooled("tissue"))["mF1"] for each in results]

    store_experiment(plans[0].suite, plans, None)
    assert set(load_results(plans[0].workspace.root).part) == {"test"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tune": {"learning_rate": [1e-4, "0.0001"]}}, "two or more values"),
        ({"tune": {"learning_rate": []}}, "two or more values"),
        ({"tune": {"learning_rate": [1e-4, -1]}}, "--tune: learning_rate"),
        ({"tune": {"learning_rat": [1, 2]}}, "no setting is called"),
        ({"tune": {"size": [32, 64]}}, "not a setting of the training"),
        ({"tune": RATES, "settings": {"learning_rate": 1}}, "also fixed"),
        ({"tune": {"batch_size": [4, 8]}}, "also fixed"),
        ({"tune": RATES | {"steps": range(1, 10)}}, "18 candidates, and the limit is 16"),
        ({"recipe": "weak"}, "'paper' or 'strong'"),
    ],
)
def test_a_search_that_is_unfair_or_mistyped_is_refused(tmp_path, workspace, options, message):
    rows = 'rows = ["unet", { model = "unet", settings = { batch_size = 4 } }]'
    with pytest.raises(UserError, match=message):
        plans_for(str(write(tmp_path / "own.toml", rows)), RunOptions.of(**options), workspace)
