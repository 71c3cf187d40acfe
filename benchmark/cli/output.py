"""What `run` prints: its plan, its rows as they finish, and its scores as JSON."""

from typing import Any

from benchmark.cli.options import print_json
from benchmark.console import say
from benchmark.reporting.outcome import Outcome, RowOutcome
from benchmark.scoring.metrics import (
    SCOPES,
    class_scores,
    detection_f1,
    mean_of_present,
    mean_scores,
)
from benchmark.scoring.results import demo_notice
from benchmark.suites.launch import preparation_for
from benchmark.suites.plan import Plan


def show_row(outcome: Outcome, row: RowOutcome) -> None:
    def scores(dataset: str) -> str:
        if not row.results(dataset):
            return row.absence(dataset)
        return " ".join(
            f"{metric} {row.score(dataset, 'annotated', metric):5.2f}" for metric in outcome.metrics
        )

    width = max(len(each.label) for each in outcome.rows)
    ran = dict.fromkeys(run.dataset for run in row.runs)
    marks = ["demo"] * bool(outcome.notice) + ["validation"] * (outcome.part == "validation")
    cells = [row.label.ljust(width), *(f"{dataset}: {scores(dataset)}" for dataset in ran)]
    say("  ".join(cells) + (f"  ({', '.join(marks)})" if marks else ""))


def scores_document(outcome: Outcome) -> dict[str, Any]:
    scores: list[dict[str, Any]] = []
    failures: list[dict[str, Any]] = []
    for row, run in outcome.runs:
        identity = {
            "dataset": run.dataset,
            "model": row.model,
            "label": row.label,
            "seed": run.seed,
        }
        identity |= {"run": run.folder.resolve()}
        if run.result is None:
            failures.append(identity | {"message": run.failure})
            continue
        for scope in SCOPES:
            counts, record = run.result.pooled(scope), run.result.run
            by_class = class_scores(counts)["mF1"]
            scores.append(
                {
                    **identity,
                    "scope": scope,
                    **mean_scores(counts),
                    "F1": dict(zip(record.cohort.classes, by_class.tolist(), strict=True)),
                    "mF1_without_background": float(mean_of_present(by_class[1:])),
                    "foreground_F1": detection_f1(counts),
                    "part": outcome.part,
                    "encoder": record.encoder,
                    "demo": bool(record.notice),
                }
            )
    return {
        "notice": outcome.notice,
        "scale": outcome.scale,
        "scores": scores,
        "failures": failures,
    }


def show_plan(plan: Plan, as_json: bool) -> None:
    finished = [run.has_its_weights and run.is_finished(plan.choices.part) for run in plan.runs]
    preparation = preparation_for(
        plan, [run for run, done in zip(plan.runs, finished, strict=True) if not done]
    )
    files = plan.sources.files.values()
    if as_json:
        runs = [
            {
                "dataset": run.cohort.card.name,
                "model": run.model_name,
                "seed": run.seed,
                "finished": done,
            }
            for run, done in zip(plan.runs, finished, strict=True)
        ]
        print_json(
            {
                "notice": demo_notice(
                    any(cohort.drawn for cohort in plan.cohorts), plan.choices.scale
                ),
                "runs": runs,
                "weights": [{"name": file.name, "at_hand": file.is_at_hand} for file in files],
                "disk": {
                    "required_bytes": preparation.required_bytes,
                    "optional_bytes": preparation.optional_bytes,
                },
            }
        )
        return
    for run, done in zip(plan.runs, finished, strict=True):
        print(f"{'finished' if done else 'to do':8}  {run}")
    for file in files:
        print(
            f"Weights of {file.name}: {file.local or file.hub.repository} ({'at hand' if file.is_at_hand else 'not here yet'})"
        )
    print(
        f"{finished.count(False)} of {len(finished)} runs to do. Patches and features need {preparation.required_bytes / 1e9:.2f} GB "
        f"more; held-out patches take {preparation.optional_bytes / 1e9:.2f} GB if the disk allows."
    )
