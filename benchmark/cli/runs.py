"""`run`, and `fetch`, which gets its weights beforehand."""

from pathlib import Path
from typing import Annotated

from typer import Option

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
    recipe: flags.RecipeName = None,
    changes: flags.Changes = None,
    tune: Annotated[
        list[str] | None,
        Option(metavar="NAME=A,B", help="Choose a setting on validation slides. Repeatable."),
    ] = None,
    inference: flags.InferenceName = None,
    encoder: flags.EncoderName = None,
    weights: flags.Weights = None,
    plugins: flags.Plugins = None,
    splits: flags.Splits = None,
    folds: flags.Folds = None,
    name: flags.Name = None,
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
    """Check, prepare, train, score and report. Without --data, run the demo on synthetic slides."""

    from benchmark.api import running
    from benchmark.cli import output
    from benchmark.cli.dry_run import show_plans
    from benchmark.execution.site import read_site
    from benchmark.experiment.options import RunOptions
    from benchmark.experiment.plan import make_plans
    from benchmark.training.device import choose_devices
    from benchmark.workspace import Workspace

    arguments = flags.model_options(scale, models, changes, encoder, weights, plugins)
    arguments |= {
        "recipe": recipe,
        "inference": inference or "grid",
        "tune": {name: flags.names(text) for name, text in flags.pairs("--tune", tune).items()},
        "rows": flags.names(rows),
        "seeds": flags.seeds(seeds),
        "folds": folds,
        "authors_labels": flags.names(authors_labels),
        "validate_only": validate_only,
        "data": data or (),
        "split": splits or (),
    }
    if dry_run:
        options = RunOptions.of(**arguments)
        devices = choose_devices(device, options.scale == "demo", jobs, gpus)
        if slurm:
            read_site(slurm)
        with flags.stdout_to_stderr():
            plans = make_plans(suite, options, Workspace.at(workdir, cache), dry_run=True)
        show_plans(plans, devices, timed, as_json)
        return
    arguments |= {"device": device, "jobs": jobs, "gpus": gpus, "slurm": slurm}
    try:
        with flags.stdout_to_stderr():
            results = running.run(suite, name=name, workdir=workdir, cache=cache, **arguments)
    except running.RunsFailedError as error:
        output.show(error.results.tables, error.results.files, as_json)
        raise
    output.show(results.tables, results.files, as_json)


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

    with flags.stdout_to_stderr():
        options = RunOptions.of(
            **flags.model_options(scale, models, changes, encoder, weights, plugins)
        )
        plans = plans_for(suite, options, Workspace.at(flags.WORKDIR))
        for plan in plans:
            plan.register_weights()
        plans[0].sources.require_all()
    files = plans[0].sources.files.values()
    if as_json:
        flags.print_json(
            {"weights": [{"name": f.name, "path": f.path, **f.record.model_dump()} for f in files]}
        )
    else:
        print("\n".join(f"{file.name}: {file.path}" for file in files) or "No weights are needed.")
