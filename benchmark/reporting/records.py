"""Results as flat records, for JSON and for data frames."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from benchmark.reporting.results_table import ResultsTable
from benchmark.scoring.metrics import (
    Counts,
    absent_classes,
    class_scores,
    class_totals,
    detection_f1,
    mean_of_present,
    mean_scores,
)
from benchmark.scoring.names import CLASS_METRICS, SCOPES
from benchmark.scoring.results import Result
from benchmark.text import format_settings

Record = dict[str, Any]
Level = Literal["run", "class", "slide"]


def table_records(tables: Sequence[ResultsTable]) -> list[Record]:
    """The scores of each row, cohort, seed and scope."""
    return [
        {"suite": table.suite, "label": row.label} | record
        for table in tables
        for row in table.rows
        for folders, result in row.finished()
        for record in records(result, folders, "run")
    ]


def failure_records(tables: Sequence[ResultsTable]) -> list[Record]:
    return [
        {"suite": table.suite, "label": row.label, "dataset": run.dataset, "model": row.model}
        | {"seed": run.seed, "fold": run.fold, "run": str(run.folder.resolve())}
        | {"message": run.failure}
        for table in tables
        for row, run in table.runs
        if run.failure
    ]


def records(result: Result, folders: Sequence[Path], by: Level) -> Iterator[Record]:
    """`folders` are the run's, or those of its folds."""
    run, cohort, runs = result.run, result.cohort, [str(each.resolve()) for each in folders]
    which = {"dataset": cohort.name, "model": run.model, "seed": run.seed}
    how = {
        "part": result.subset,
        "scale": run.scale,
        "demo": bool(result.notice),
        "settings": format_settings(run.brief_changes),
        "inference": run.inference,
        "flips": run.flips,
        "members": len(run.members) or 1,
        "search": run.search and run.search.model_dump(),
        "encoder": run.encoder,
        "trained_on": run.cohort.name,
        "trained_on_fold": run.cohort.fold,
        "split": cohort.split_hash,
        "folds": cohort.folds,
        "run": runs[0],
        "runs": runs,
    }
    for scope in SCOPES:
        if by == "run":
            scores = [_overall(result.pooled(scope), cohort.classes)]
        elif by == "class":
            scores = list(_by_class(result.pooled(scope), cohort.classes))
        else:
            scores = [
                {"slide": name, "patient": cohort.slides[name].patient, **each}
                for name, counts in result.counts.items()
                for each in _by_class(counts[scope], cohort.classes)
            ]
        yield from (which | {"scope": scope} | each | how for each in scores)


def _overall(counts: Counts, classes: Sequence[str]) -> Record:
    by_class = class_scores(counts)["mF1"]
    return {
        **{str(metric): score for metric, score in mean_scores(counts).items()},
        "F1": dict(zip(classes, by_class.tolist(), strict=True)),
        "mF1_without_background": float(mean_of_present(by_class[1:])),
        "foreground_F1": detection_f1(counts),
        "pixels_predicted_as_absent_classes": {
            classes[index]: pixels for index, pixels in absent_classes(counts).items()
        },
    }


def _by_class(counts: Any, classes: Sequence[str]) -> Iterator[Record]:
    names = (*CLASS_METRICS.values(), "correct_pixels", "true_pixels", "predicted_pixels")
    columns = [each.tolist() for each in (*class_scores(counts).values(), *class_totals(counts))]
    for name, *values in zip(classes, *columns, strict=True):
        yield {"class": name, **dict(zip(names, values, strict=True))}
