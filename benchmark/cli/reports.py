"""`report`, `status` and `score`, which need no torch."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from benchmark.cli import options as flags
from benchmark.errors import UserError
from benchmark.text import columns, first_few

if TYPE_CHECKING:
    from benchmark.experiment.suite import Suite
    from benchmark.reporting.experiments import Experiment
    from benchmark.scoring.results import HeldOut

Suites = Annotated[str, Option("--suite", metavar="A,B", help="One suite or several.")]
StoredScale = Annotated[
    flags.ScaleChoice | None, Option("--scale", show_default="the one run last")
]


def report(
    suite: Suites = "table1",
    name: flags.Name = None,
    scale: StoredScale = None,
    validate_only: flags.ValidateOnly = False,
    boards: Annotated[
        list[Path] | None,
        Option("--board", help="Take the rows from this board's entries, not runs. Repeatable."),
    ] = None,
    add: Annotated[
        list[Path] | None,
        Option(help="Add rows: a folder of results, an entry or a board. Repeatable."),
    ] = None,
    compare: Annotated[
        list[str] | None,
        Option(metavar="'A against B'", help="Test only these comparisons. Repeatable."),
    ] = None,
    authors_labels: flags.AuthorsLabels = None,
    workdir: flags.Workdir = flags.WORKDIR,
    as_json: flags.Json = False,
) -> None:
    """Render a report from stored results, or from a board's entries."""
    from benchmark.cli import output
    from benchmark.leaderboard.rows import add_rows
    from benchmark.reporting.report import write_report
    from benchmark.reporting.results_table import check_declared, compare_only
    from benchmark.workspace import Workspace

    workspace, declared = Workspace.at(workdir), flags.names(authors_labels)
    if boards and validate_only:
        raise UserError("A board has only test slides. Leave out --validate-only or --board.")
    if boards:
        experiment = _board_experiment(suite, name, workdir, scale, boards)
    else:
        experiment = _stored_experiment(suite, name, workdir, scale, validate_only)
    if deleted := experiment.deleted_runs:
        raise UserError(
            f"{workspace.report(experiment.name)} is left as it is, since finished runs of it are "
            f"gone: {first_few(map(str, deleted))}. Put them back, "
            "or repeat the command that made them."
        )
    tables = experiment.tables
    check_declared(declared, [n for t in tables for c in t.columns for n in (c.name, c.stands_for)])
    if not experiment.name:
        experiment.store(workspace)
    for table in tables:
        table.authors_labels += declared
    add_rows(tables, add or ())
    compare_only(compare or (), tables)
    output.show(tables, write_report(experiment.name, experiment.title, tables, workspace), as_json)


def status(
    suite: Suites = "table1",
    name: flags.Name = None,
    scale: StoredScale = None,
    validate_only: flags.ValidateOnly = False,
    workdir: flags.Workdir = flags.WORKDIR,
    as_json: flags.Json = False,
) -> None:
    """Show which runs are done, running, queued or failed. Exits 1 if any has failed."""
    from benchmark.execution.status import statuses

    found = statuses(_stored_experiment(suite, name, workdir, scale, validate_only).tables)
    totals = Counter(each.state for each in found)
    if as_json:
        flags.print_json({"runs": [each._asdict() for each in found], "totals": totals})
    else:
        print(columns([[s.state, s.label, s.dataset, s.repeat, s.detail] for s in found]))
        print(", ".join(f"{count} {state}" for state, count in totals.items()) + ".")
    if totals["failed"]:
        raise Exit(1)


def score(
    data: flags.OneData,
    predictions: Annotated[
        Path, Option(help="A folder of label images or outlines, named by slide.")
    ],
    name: Annotated[
        str | None, Option(help="The model's name.", show_default="the folder's")
    ] = None,
    seed: Annotated[int, Option(min=0, help="Tells several trainings of one model apart.")] = 0,
    saw_tcga: Annotated[
        bool | None,
        Option(
            "--saw-tcga/--no-saw-tcga",
            help="Whether it was pretrained on TCGA.",
            show_default="unknown",
        ),
    ] = None,
    scale: Annotated[
        flags.ScaleChoice, Option(help="The scale to be ranked with.")
    ] = flags.ScaleChoice.paper,
    splits: flags.Splits = None,
    folds: flags.Folds = None,
    validate_only: flags.ValidateOnly = False,
    workdir: flags.Workdir = flags.WORKDIR,
    cache: flags.Cache = None,
    as_json: flags.Json = False,
) -> None:
    """Score the predictions that any other program made for a cohort's test slides."""
    from benchmark.cli import output
    from benchmark.datasets.loading import find_cards, load_valid_cohorts
    from benchmark.inference.external import ExternalModel, score_predictions
    from benchmark.workspace import Workspace

    workspace = Workspace.at(workdir, cache)
    cards = find_cards([data], workspace)
    cohort, *_ = load_valid_cohorts(cards, splits or [], workspace, folds=folds)
    model = ExternalModel(name or predictions.resolve().name, seed, scale.value, saw_tcga)
    scored = score_predictions(
        cohort, "validation" if validate_only else "test", predictions, model, workspace
    )
    title = f"{model.name} on {cohort.card.title}"
    output.report_scored(
        f"score-{cohort.card.name}-{model.name}", title, [scored], workspace, as_json
    )


def _stored_experiment(
    suites: str, name: str | None, workdir: Path, scale: str | None, validate_only: bool
) -> Experiment:
    from benchmark.reporting.experiments import latest_experiment, named_experiment
    from benchmark.workspace import Workspace

    workspace = Workspace.at(workdir)
    if name:
        return named_experiment(name, workspace).with_results()
    joined, title, parts = _suites(suites)
    subset: HeldOut | None = "validation" if validate_only else None
    experiment = latest_experiment(joined, title, list(parts), workspace, scale, subset)
    for table in experiment.tables:  # The suite's file may have moved, or been edited.
        suite = parts[table.suite]
        table.study, table.add = suite.study, list(suite.add)
        table.comparisons = list(suite.comparisons)
    return experiment.with_results()


def _board_experiment(
    suites: str,
    name: str | None,
    workdir: Path,
    scale: flags.ScaleChoice | None,
    boards: list[Path],
) -> Experiment:
    """It is never stored, since it has no runs."""
    from benchmark.api.board_tables import board_tables
    from benchmark.reporting.experiments import Experiment, check_name, require_no_experiment
    from benchmark.workspace import Workspace

    check_name(name)
    joined, title, parts = _suites(suites)
    tables = board_tables(list(parts.values()), boards, scale.value if scale else None)
    cohorts = dict.fromkeys(column.name for table in tables for column in table.columns)
    name = name or f"{joined}-board-{'+'.join(cohorts)}{tables[0].suffix}"
    require_no_experiment(name, Workspace.at(workdir))
    return Experiment(suite=joined, title=title, tables=tables, name=name)


def _suites(names: str) -> tuple[str, str, dict[str, Suite]]:
    """The name and the title of their report, and the suite of each of its tables."""
    from benchmark.experiment.suite import find_suite

    found = [find_suite(each.strip()) for each in names.split(",")]
    own = [each.name for each in found]
    title = found[0].title if len(found) == 1 else f"Suites {', '.join(own)}"
    return "+".join(own), title, {table.name: table for each in found for table in each.parts}
