"""`--tune`: runs that are each the best of several candidates on their own validation slides."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

from baselines.extensions import extensions
from benchmark.errors import UserError
from benchmark.experiment.config import Run, RunConfig
from benchmark.storage import key
from benchmark.training.recipe import Recipe
from benchmark.training.settings import check_settings

MAX_CANDIDATES = 16
TUNABLE = [name for name in Recipe.model_fields if name not in ("deterministic", "fast")]
Grid = dict[str, list[Any]]


@dataclass(frozen=True)
class TunedConfig(RunConfig):
    """Its key does not depend on who wins, so its folder is known before anything is trained."""

    grid: Grid
    candidates: tuple[RunConfig, ...]

    @property
    def changed(self) -> dict[str, Any]:
        """With the search in place of each tuned value, so that folds and seeds agree."""
        searched = {n: f"best of {' / '.join(map(str, v))}" for n, v in self.grid.items()}
        return super().changed | searched

    @cached_property
    def training_key(self) -> str:
        return key("tuned", [each.key for each in self.candidates])


def grid_of(asked: Mapping[str, Sequence[Any]], fixed: Mapping[str, Any]) -> Grid:
    """The search in canonical form. `fixed` holds the settings that the user or a row gives."""
    grid = {}
    for name, values in sorted(asked.items()):
        for value in values:
            check_settings({name: value}, "--tune")
        if name not in TUNABLE:
            raise UserError(
                f"--tune: {name} is not a setting of the training, so not every row would get the "
                f"same search. Choose from: {', '.join(TUNABLE)}."
            )
        if name in fixed:
            raise UserError(
                f"--tune: {name} is also fixed, by --set or by a row of the suite. "
                "Leave out one of the two."
            )
        grid[name] = sorted({getattr(Recipe.at("paper", {name: each}), name) for each in values})
        if any(extensions({name: value}) for value in grid[name]):
            raise UserError(
                f"--tune: a plugin's {name} cannot be a candidate, since folds that chose other "
                "code could not be pooled. Give it with --set."
            )
        if len(grid[name]) < 2:
            raise UserError(f"--tune: {name} needs two or more values. For one, use --set.")
    if (count := math.prod(map(len, grid.values()))) > MAX_CANDIDATES:
        raise UserError(
            f"--tune: the grid has {count:,} candidates, and the limit is {MAX_CANDIDATES}. "
            "Give fewer values."
        )
    return grid


def tuned(config: RunConfig, asked: Mapping[str, Sequence[Any]]) -> RunConfig:
    """The best of `config` with each combination of the values; itself if there are none."""
    if not (grid := grid_of(asked, {})):
        return config
    changes = (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))
    recipes = [config.recipe.model_copy(update=each) for each in changes]
    candidates = tuple(replace(config, recipe=each, inference="grid") for each in recipes)
    shared = config.cohort, config.model, recipes[0], config.seed, config.scale
    return TunedConfig(*shared, grid, candidates, inference=config.inference)


def candidates_of(run: Run) -> list[Run]:
    configs = run.config.candidates if isinstance(run.config, TunedConfig) else ()
    return [Run(config, run.workspace) for config in configs]
