"""The commands. Each imports what it needs when it runs, so that `--help` stays quick."""

import sys

import typer

from benchmark.cli import cohorts, contract, listing, runs

app = typer.Typer(
    help="Benchmarks for whole-slide segmentation, with and without GNCAF.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (runs.run, cohorts.check, cohorts.inspect, cohorts.split, runs.prepare, runs.fetch):
    app.command()(command)
app.command()(contract.test_model)
app.command("list")(listing.list_registered)


def main() -> None:
    try:
        app()
    except Exception as error:
        from benchmark.errors import is_users_mistake

        if not is_users_mistake(error):
            raise
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
