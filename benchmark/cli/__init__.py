"""The commands. Each imports what it needs when it runs, so that `--help` stays quick."""

import io
import sys
import warnings

import typer

from benchmark.cli import (
    boards,
    cohorts,
    contract,
    doctor,
    download,
    export,
    listing,
    predict,
    prepare,
    reports,
    runs,
    trained,
)
from benchmark.cli.options import StrictCommand

app = typer.Typer(
    help="Benchmarks for whole-slide segmentation, with and without context.",
    epilog="Add --debug to any command to see the traceback of an error.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(runs.run, reports.status, reports.report),
    *(cohorts.check, cohorts.inspect, cohorts.split, prepare.prepare, runs.fetch),
    *(predict.predict, trained.evaluate, reports.score, contract.test_model),
    *(download.download, export.export, doctor.doctor),
):
    app.command(cls=StrictCommand)(command)
app.command("list", cls=StrictCommand)(listing.list_registered)
app.add_typer(boards.app, name="leaderboard")


def main() -> None:
    # Taken here, so that it can stand anywhere on any command's line.
    arguments = [each for each in sys.argv[1:] if each != "--debug"]
    warnings.filterwarnings("ignore", ".*torch.jit.script")  # Meant for torch-geometric's authors.
    if isinstance(sys.stdout, io.TextIOWrapper):  # Print "?" for what it cannot encode.
        sys.stdout.reconfigure(errors="replace")
    try:
        app(arguments)
    except Exception as error:
        from benchmark.errors import is_user_error

        if "--debug" in sys.argv or not is_user_error(error):
            raise
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
