"""The cohorts that `--data` and `--split` ask for, checked together."""

from collections.abc import Sequence

from benchmark.console import say
from benchmark.datasets.card import SPARSE, Card, find_card, names_sparse
from benchmark.datasets.cohort import Cohort, load_cohort
from benchmark.datasets.demo.cohorts import DEMO_COHORTS, synthetic_cohort
from benchmark.datasets.demo.sparse import sparse_cohort
from benchmark.datasets.discovery.patients import unknown_patients
from benchmark.errors import UserError
from benchmark.workspace import Workspace

NOTICES_SHOWN = 8


def find_cards(data: Sequence[str], workspace: Workspace) -> list[Card]:
    """The card for each `--data` value. `demo-sparse` is drawn in the work directory."""
    cards = [
        sparse_cohort(workspace.demo) if names_sparse(each) else find_card(each) for each in data
    ]
    names = [card.name for card in cards]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(
            f"--data gives two cohorts called {twice[0]!r}. Give each card its own name."
        )
    return cards


def demo_cards(datasets: Sequence[str], workspace: Workspace, slides: int | None) -> list[Card]:
    if missing := [name for name in datasets if name not in (*DEMO_COHORTS, SPARSE)]:
        raise UserError(
            f"There is no synthetic stand-in for {missing[0]}. Give its slides with --data."
        )
    return [
        sparse_cohort(workspace.demo, slides)
        if name == SPARSE
        else synthetic_cohort(name, workspace.demo, slides)
        for name in datasets
    ]


def splits_by_card(cards: Sequence[Card], splits: Sequence[str]) -> dict[str, str]:
    names = [card.name for card in cards]
    chosen: dict[str, str] = {}
    for value in splits:
        name, _, split = value.partition("=")
        if name not in names or not split:
            if len(cards) > 1:
                raise UserError(
                    f"--split {value}: say which cohort it is for, as in --split {names[0]}=FILE."
                )
            name, split = names[0], value
        if chosen.setdefault(name, split) != split:
            raise UserError(
                f"--split gives {name} two splits, {chosen[name]} and {split}. Give one at a time."
            )
    return chosen


def load_valid_cohorts(
    cards: Sequence[Card],
    splits: Sequence[str],
    workspace: Workspace,
    freeze: bool = True,
    folds: int | None = None,
) -> list[Cohort]:
    """A cohort for each card or, where a card is cross-validated, one for each of its folds."""
    chosen = splits_by_card(cards, splits)
    cohorts = [load_cohort(card, workspace, chosen.get(card.name), freeze, folds) for card in cards]
    return [fold for cohort in require_valid(cohorts) for fold in cohort.each_fold()]


def draft_cohorts(
    cards: Sequence[Card], splits: Sequence[str], workspace: Workspace, folds: int | None = None
) -> list[Cohort]:
    """What `load_valid_cohorts` will give if no tile is damaged; none if it will refuse anyway."""
    chosen = splits_by_card(cards, splits)
    cohorts = [
        load_cohort(card, workspace, chosen.get(card.name), freeze=False, folds=folds, draft=True)
        for card in cards
    ]
    if any(cohort.blocked for cohort in cohorts):
        return []
    return [fold for cohort in cohorts for fold in cohort.each_fold()]


def load_fixed_cohort(card: Card, splits: Sequence[str], workspace: Workspace) -> Cohort:
    """The card's cohort, for work that needs one test subset and cannot use folds."""
    cohort, *others = load_valid_cohorts([card], splits, workspace)
    if others:
        raise UserError(
            f"{cohort.given.path if cohort.given else card.name} gives {cohort.folds} folds, and "
            "this command needs a single split. Name one with --split FILE."
        )
    return cohort


def require_valid(cohorts: list[Cohort]) -> list[Cohort]:
    """Show the notes, and raise one error with all that blocks any of the cohorts."""
    for cohort in cohorts:
        if cohort.split.slides and (unknown := unknown_patients(cohort.entries)):
            say(f"{cohort.card.name}: {unknown}", "yellow")
        notices = [problem for problem in cohort.problems if not problem.blocking]
        for problem in notices[:NOTICES_SHOWN]:
            say(f"Note: {problem}", "yellow")
        if len(notices) > NOTICES_SHOWN:
            say(
                f"`check` lists all {len(notices)} notes on {cohort.card.name}.",
                "yellow",
            )
    if any(cohort.blocked for cohort in cohorts):
        raise UserError("\n".join(cohort.obstacles() for cohort in cohorts if cohort.blocked))
    return cohorts
