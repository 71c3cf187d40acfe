"""Choosing a tuned run's winner, which then becomes that run's training."""

from collections.abc import Sequence

from benchmark.errors import UserError
from benchmark.execution.copying import copy_trained
from benchmark.experiment.config import Run
from benchmark.experiment.search import TunedConfig, candidates_of
from benchmark.reporting.results_table import read_failure
from benchmark.scoring.metrics import mean_scores
from benchmark.scoring.results import (
    RECORD_FILE,
    Choice,
    RunRecord,
    Search,
    read_result,
)
from benchmark.storage import lock


def untried(runs: Sequence[Run]) -> list[Run]:
    """The candidates that the runs still wait for."""
    waiting = {str(c): c for run in runs if not run.is_trained for c in candidates_of(run)}
    return [each for each in waiting.values() if not is_tried(each)]


def is_tried(candidate: Run) -> bool:
    return candidate.is_finished("validation") and candidate.is_trained


def adopt_winner(run: Run) -> None:
    """Copy in the candidate with the best validation mF1 on all tissue; the first, of equals."""
    config, candidates = run.config, candidates_of(run)
    if run.is_trained or not isinstance(config, TunedConfig):
        return
    for each in candidates:
        if not is_tried(each):
            cause = read_failure(each.folder) or f"Delete {each.folder}, which is incomplete."
            raise UserError(f"A search needs all its candidates, and {each} failed. {cause}")
    results = [read_result(each.folder, "validation") for each in candidates]
    scores = [mean_scores(each.pooled("tissue"))["mF1"] for each in results]
    winner = candidates[scores.index(max(scores))]
    values = {name: getattr(winner.config.recipe, name) for name in config.grid}
    choice = Choice(seed=config.seed, fold=config.cohort.fold, values=values, scores=scores)
    record = RunRecord.load(winner.folder / RECORD_FILE)
    record.key, record.changed = config.key, config.changed
    record.search = Search(candidates=config.grid, choices=[choice])
    record.descriptions["training"] = config.recipe.describe(config.grid)
    with lock(run.folder):
        if not run.is_trained:
            copy_trained(winner.folder, run.folder, record)
