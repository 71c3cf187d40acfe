"""What `run`, `report`, `evaluate` and `score` print at their end: tables, or JSON."""

from collections.abc import Sequence
from pathlib import Path

from benchmark.cli.options import print_json
from benchmark.console import say
from benchmark.reporting.experiments import Experiment
from benchmark.reporting.formats.terminal import as_terminal_text
from benchmark.reporting.records import failure_records, table_records
from benchmark.reporting.report import write_report
from benchmark.reporting.results_table import ResultsTable, table_of
from benchmark.scoring.results import Result
from benchmark.workspace import Workspace


def show(tables: Sequence[ResultsTable], files: Sequence[Path], as_json: bool) -> None:
    if as_json:
        print_json(
            {
                "experiment": files[0].parent.name,
                "notice": next(filter(None, (table.notice for table in tables)), None),
                "scale": tables[0].scale,
                "scores": table_records(tables),
                "failures": failure_records(tables),
                "files": list(files),
            }
        )
    else:
        print("".join(f"\n{as_terminal_text(table)}\n\n" for table in tables), end="", flush=True)
    say(f"The report is {files[0]}, with Markdown, LaTeX, CSV and figures beside it.")


def report_scored(
    suite: str,
    title: str,
    scored: Sequence[tuple[Path, Result]],
    workspace: Workspace,
    as_json: bool,
) -> None:
    experiment = Experiment(suite=suite, title=title, tables=[table_of(suite, title, scored)])
    experiment.store(workspace)
    tables = experiment.tables
    show(tables, write_report(experiment.name, title, tables, workspace), as_json)
    if not as_json:
        say(
            "\n".join(
                f"Counts for `leaderboard add` and `report --add`: {folder}" for folder, _ in scored
            )
        )
