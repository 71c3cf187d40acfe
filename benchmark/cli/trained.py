"""`evaluate`: scoring trained runs on another cohort."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from benchmark.cli import options as flags


def evaluate(
    runs: Annotated[list[Path], Argument(help="Runs' folders. Seeds of a model share a row.")],
    data: flags.OneData,
    test_only: Annotated[
        bool, Option("--test-only", help="Score the cohort's test slides, not all of them.")
    ] = False,
    inference: flags.InferenceName = None,
    flips: flags.Flips = False,
    ensemble: Annotated[
        bool, Option("--ensemble", help="Score the runs as one, each on patients it has not seen.")
    ] = False,
    splits: flags.Splits = None,
    device: flags.DeviceName = None,
    plugins: flags.Plugins = None,
    workdir: flags.Workdir = flags.WORKDIR,
    cache: flags.Cache = None,
    as_json: flags.Json = False,
) -> None:
    """Score trained runs on another cohort with the same classes."""
    from benchmark.cli import output
    from benchmark.datasets.loading import find_cards
    from benchmark.inference.run_folder import load_record
    from benchmark.prediction import evaluation
    from benchmark.workspace import Workspace

    workspace = Workspace.at(workdir, cache)
    [card] = find_cards([data], workspace)
    sources = {each.cohort.name: each.cohort.title for each in map(load_record, runs)}
    with flags.stdout_to_stderr():
        cohort = evaluation.held_out_cohort(card, test_only, splits or [], workspace)
        scored = evaluation.evaluate(
            runs, cohort, workspace, device, plugins or (), inference or "grid", flips, ensemble
        )
    title = (
        f"External validation: trained on {' or '.join(sources.values())}, tested on {card.title}"
    )
    output.report_scored(f"{'+'.join(sources)}-on-{card.name}", title, scored, workspace, as_json)
