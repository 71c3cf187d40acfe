"""`prepare`: the stage of `run` that reads the slides."""

from typing import Annotated

from typer import Option

from benchmark.cli import options as flags


def prepare(
    data: flags.SomeData,
    encoder: flags.EncoderName = None,
    scale: Annotated[flags.ScaleChoice, Option()] = flags.ScaleChoice.paper,
    models: Annotated[
        str | None,
        Option(metavar="A,B", help="Store the views of these models.", show_default="Table 1's"),
    ] = None,
    recipe: flags.RecipeName = None,
    changes: flags.Changes = None,
    weights: flags.Weights = None,
    plugins: flags.Plugins = None,
    splits: flags.Splits = None,
    folds: flags.Folds = None,
    device: flags.DeviceName = None,
    gpus: flags.Gpus = None,
    workdir: flags.Workdir = flags.WORKDIR,
    cache: flags.Cache = None,
    as_json: flags.Json = False,
) -> None:
    """Store a cohort's patches, and its features if an encoder is named."""
    from benchmark.api import preparing
    from benchmark.experiment.options import RunOptions
    from benchmark.workspace import Workspace

    workspace = Workspace.at(workdir, cache)
    arguments = flags.model_options(scale, models, changes, encoder, weights, plugins)
    options = RunOptions.of(**arguments, recipe=recipe, data=data, split=splits, folds=folds)
    with flags.stdout_to_stderr():
        cohorts = preparing.prepare(options, workspace, device, gpus)
    stored = [
        {
            "dataset": c.card.name,
            "slides": len(c.slides),
            "patches": sum(s.index.patches for s in c.slides),
        }
        for c in cohorts
    ]
    if as_json:
        flags.print_json({"cache": workspace.cache, "cohorts": stored})
    else:
        for each in stored:
            print(
                "{dataset}: {slides} slides with {patches:,} tissue patches".format(**each),
                f"are ready in {workspace.cache}.",
            )
