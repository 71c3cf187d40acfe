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


def scores_document(outcomes: list[Outcome]) -> dict[str, Any]:
    scores: list[dict[str, Any]] = []
    failures: list[dict[str, Any]] = []
    for outcome, row, run in ((each, *pair) for each in outcomes for pair in each.runs):
        identity = {
            "suite": outcome.suite,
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
                    **{str(metric): score for metric, score in mean_scores(counts).items()},
                    "F1": dict(zip(record.cohort.classes, by_class.tolist(), strict=True)),
                    "mF1_without_background": float(mean_of_present(by_class[1:])),
                    "foreground_F1": detection_f1(counts),
                    "part": outcome.part,
                    "encoder": record.encoder,
                    "demo": bool(record.notice),
                }
            )
    notice = next((outcome.notice for outcome in outcomes if outcome.notice), None)
    return {"notice": notice, "scale": outcomes[0].scale, "scores": scores, "failures": failures}


def show_plans(plans: list[Plan], as_json: bool) -> None:
    choices, files = plans[0].choices, plans[0].sources.files.values()
    # Told apart by name, since keys need the weights, which a dry run does not fetch.
    runs = list({str(run): run for plan in plans for run in plan.runs}.values())
    finished = [run.has_its_weights and run.is_finished(choices.part) for run in runs]
    preparation = preparation_for(
        plans[0], [run for run, done in zip(runs, finished, strict=True) if not done]
    )
    if as_json:
        listed = [
            {
                "dataset": run.cohort.card.name,
                "model": run.model_name,
                "seed": run.seed,
                "finished": done,
                "settings": run.recipe,
            }
            for run, done in zip(runs, finished, strict=True)
        ]
        print_json(
            {
                "notice": demo_notice(any(run.cohort.drawn for run in runs), choices.scale),
                "runs": listed,
                "weights": [{"name": file.name, "at_hand": file.is_at_hand} for file in files],
                "disk": {
                    "required_bytes": preparation.required_bytes,
                    "optional_bytes": preparation.optional_bytes,
                },
            }
        )
        return
    for run, done in zip(runs, finished, strict=True):
        print(f"{'finished' if done else 'to do':8}  {run}")
    for file in files:
        state = "at hand" if file.is_at_hand else "not here yet"
        print(f"Weights of {file.name}: {file.local or file.hub.repository} ({state})")
    print(
        f"{finished.count(False)} of {len(finished)} runs to do. Patches and features need "
        f"{preparation.required_bytes / 1e9:.2f} GB more; held-out patches take "
        f"{preparation.optional_bytes / 1e9:.2f} GB if the disk allows."
    )
