"""What `run`, `evaluate` and `score` print: rows as they finish, then tables or JSON."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmark.cli.options import print_json
from benchmark.console import say
from benchmark.reporting.formats.terminal import as_terminal_text
from benchmark.reporting.report import write_report
from benchmark.reporting.results_table import ResultsRow, ResultsTable, table_of
from benchmark.scoring.metrics import (
    absent_classes,
    class_scores,
    detection_f1,
    mean_of_present,
    mean_scores,
)
from benchmark.scoring.names import SCOPES, Scope
from benchmark.scoring.results import Result
from benchmark.workspace import Workspace


def show_row(outcome: ResultsTable, row: ResultsRow) -> None:
    def scores(dataset: str) -> str:
        if not row.results(dataset):
            return row.absence(dataset)
        return " ".join(
            f"{metric} {row.score(dataset, 'annotated', metric):5.2f}" for metric in outcome.metrics
        )

    width = max(len(each.label) for each in outcome.rows)
    ran = dict.fromkeys(run.dataset for run in row.runs)
    marks = ["demo"] * bool(outcome.notice) + ["validation"] * (outcome.subset == "validation")
    cells = [row.label.ljust(width), *(f"{dataset}: {scores(dataset)}" for dataset in ran)]
    say("  ".join(cells) + (f"  ({', '.join(marks)})" if marks else ""))


def show_tables(outcomes: Sequence[ResultsTable]) -> None:
    for outcome in outcomes:
        print(f"\n{as_terminal_text(outcome)}\n", flush=True)


def conclude(outcomes: Sequence[ResultsTable], files: Sequence[Path], as_json: bool) -> None:
    say(f"The report is {files[0]}, with Markdown, LaTeX, CSV and figures beside it.")
    if not as_json:
        return
    scores: list[dict[str, Any]] = []
    failures: list[dict[str, Any]] = []
    for outcome in outcomes:
        for row, run in outcome.runs:
            identity = {"suite": outcome.suite, "dataset": run.dataset, "model": row.model}
            whole = identity | {"label": row.label, "seed": run.seed, "run": run.folder.resolve()}
            if run.result:
                scores += [whole | _scores(run.result, scope) for scope in SCOPES]
            elif run.failure:
                failures.append(whole | {"message": run.failure})
    notice = next(filter(None, (outcome.notice for outcome in outcomes)), None)
    print_json(
        {
            "notice": notice,
            "scale": outcomes[0].scale,
            "scores": scores,
            "failures": failures,
            "files": list(files),
        }
    )


def report_scored(
    name: str,
    title: str,
    scored: Sequence[tuple[Path, Result]],
    workspace: Workspace,
    as_json: bool,
) -> None:
    outcomes = [table_of(name, title, scored)]
    if not as_json:
        show_tables(outcomes)
        say("\n".join(f"Counts for `leaderboard add`: {folder}" for folder, _ in scored))
    conclude(outcomes, write_report(name, title, outcomes, workspace), as_json)


def _scores(result: Result, scope: Scope) -> dict[str, Any]:
    counts = result.pooled(scope)
    by_class = class_scores(counts)["mF1"]
    return {
        "scope": scope,
        **{str(metric): score for metric, score in mean_scores(counts).items()},
        "F1": dict(zip(result.cohort.classes, by_class.tolist(), strict=True)),
        "mF1_without_background": float(mean_of_present(by_class[1:])),
        "foreground_F1": detection_f1(counts),
        "pixels_predicted_as_absent_classes": {
            result.cohort.classes[index]: pixels for index, pixels in absent_classes(counts).items()
        },
        "part": result.subset,
        "trained_on": result.run.cohort.name,
        "encoder": result.run.encoder,
        "demo": bool(result.notice),
    }
