"""`run`, and its first two stages alone: `fetch` and `prepare`."""

from pathlib import Path
from typing import Annotated

from typer import BadParameter, Exit, Option

from benchmark.cli import options as flags


def run(
    suite: flags.SuiteName = "table1",
    data: flags.Data = None,
    scale: flags.ScaleFlag = None,
    models: flags.Models = None,
    rows: Annotated[
        str | None, Option(metavar="A,B", help="Only these rows, by the first word of their label.")
    ] = None,
    seeds: Annotated[
        str | None, Option(metavar="0,1,2", show_default="three at paper scale, else one")
    ] = None,
    changes: flags.Changes = None,
    encoder: flags.EncoderName = None,
    weights: flags.Weights = None,
    plugins: flags.Plugins = None,
    splits: flags.Splits = None,
    validate_only: flags.ValidateOnly = False,
    authors_labels: flags.AuthorsLabels = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the plan, with its disk and time.")
    ] = False,
    timed: Annotated[
        bool, Option(" /--no-timing", help="In a dry run, time no model.", show_default=False)
    ] = True,
    device: flags.DeviceName = None,
    jobs: flags.Jobs = None,
    gpus: flags.Gpus = None,
    slurm: Annotated[
        Path | None, Option(metavar="SITE.toml", help="Submit the work as SLURM arrays.")
    ] = None,
    workdir: flags.Workdir = flags.WORKDIR,
    cache: flags.Cache = None,
    as_json: flags.Json = False,
) -> None:
    """Check, prepare, train, score and report. Without --data, run the demo on drawn slides."""

    from benchmark.cli import output
    from benchmark.cli.dry_run import show_plans
    from benchmark.console import say
    from benchmark.execution.launch import launch
    from benchmark.execution.local import Local
    from benchmark.execution.site import read_site
    from benchmark.execution.slurm import Slurm
    from benchmark.experiment.options import RunOptions
    from benchmark.experiment.plan import make_plans
    from benchmark.experiment.suite import find_suite
    from benchmark.reporting.report import write_report
    from benchmark.reporting.results_table import load_table
    from benchmark.training.device import choose_devices
    from benchmark.workspace import Workspace

    workspace = Workspace.at(workdir, cache)
    scale = scale or flags.ScaleChoice("paper" if data else "demo")
    choices = RunOptions.of(
        **flags.model_options(scale, models, changes, encoder, weights, plugins),
        rows=flags.names(rows),
        seeds=flags.seeds(seeds),
        subset="validation" if validate_only else "test",
        authors_labels=flags.names(authors_labels),
    )
    if slurm and (device or jobs or gpus):
        raise BadParameter(
            "Its site file takes the place of --device, --jobs and --gpus.", param_hint="--slurm"
        )
    devices = choose_devices(device, choices.scale == "demo", jobs, gpus)
    executor = Slurm(read_site(slurm)) if slurm else Local(devices)
    with flags.keeping_stdout_clean():
        plans = make_plans(suite, choices, data or [], splits or [], workspace, dry_run)
    if dry_run:
        show_plans(plans, devices, timed, as_json)
        return

    with flags.keeping_stdout_clean():
        outcomes = launch(plans, executor, output.show_row)
    if not as_json:
        output.show_tables(outcomes)
    # The stored tables also hold the finished rows that this command did not ask for.
    stored = [load_table(each.name, workspace) if each.runs else each for each in outcomes]
    whole = find_suite(suite)
    files = write_report(whole.name, whole.title, stored, workspace, afresh=False)
    output.conclude(outcomes, files, as_json)
    if failed := {each.folder for table in outcomes for _, each in table.runs if not each.result}:
        say(f"Runs that failed: {len(failed)}. The same command tries them again.", "red")
        raise Exit(1)


def fetch(
    suite: flags.SuiteName = "table1",
    scale: Annotated[flags.ScaleChoice, Option()] = flags.ScaleChoice.paper,
    models: flags.Models = None,
    changes: flags.Changes = None,
    encoder: flags.EncoderName = None,
    weights: flags.Weights = None,
    plugins: flags.Plugins = None,
    as_json: flags.Json = False,
) -> None:
    """Download every weight that a suite needs, for compute nodes with no network."""
    from benchmark.experiment.options import RunOptions
    from benchmark.experiment.plan import plans_for
    from benchmark.workspace import Workspace

    with flags.keeping_stdout_clean():
        choices = RunOptions.of(
            **flags.model_options(scale, models, changes, encoder, weights, plugins)
        )
        plans = plans_for(suite, choices, Workspace.at(flags.WORKDIR))
        for plan in plans:
            plan.note_weights()
        plans[0].sources.require_all()
    files = plans[0].sources.files.values()
    if as_json:
        flags.print_json(
            {"weights": [{"name": f.name, "path": f.path, **f.record.model_dump()} for f in files]}
        )
    else:
        print("\n".join(f"{file.name}: {file.path}" for file in files) or "No weights are needed.")
