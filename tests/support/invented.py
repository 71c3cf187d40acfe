"""Results with made-up counts, for testing all that is computed from stored results."""

import numpy as np

from benchmark.datasets.splits import Placement, Split
from benchmark.reporting.experiments import Experiment, load_experiment
from benchmark.reporting.results_table import Column, ResultsRow, ResultsTable, RunEntry
from benchmark.scoring import format1
from benchmark.scoring.cohort_record import CohortRecord, SlideRecord
from benchmark.scoring.results import Result, RunRecord, ValidationPoint, demo_notice, result_file

CLASSES = ["background", "e-TLS", "pel-TLS", "sel-TLS"]


def cohort(name="tcga-coad", slides=20, synthetic=False, first=0):
    rng, records = np.random.default_rng(first), {}
    for number in range(first, first + slides):
        foreground = rng.integers(1_000, 9_000, 3).tolist()
        records[f"s{number}"] = SlideRecord(
            patient=f"s{number}", has_patient=True, subset="test", fingerprint="f", content="c",
            labels="l", grid="g", patches=9,
            truth={"annotated": [50_000, *foreground], "tissue": [900_000, *foreground]},
        )  # fmt: skip
    split = Split({slide: Placement(each.patient, "test") for slide, each in records.items()})
    return CohortRecord(
        name=name, title=name.upper(), stands_for=name, synthetic=synthetic, classes=CLASSES, mpp=1,
        patch_size=256, split_hash=split.hash, slides=records,
    )  # fmt: skip


def result(cohort, model="unet", skill=0.6, seed=0, scale="paper", settings=None, **fields):
    """`skill` is about the share of each foreground class that is right."""
    rng, counts = np.random.default_rng([seed, round(1000 * skill)]), {}
    for name, slide in cohort.slides.items():
        right = np.clip(skill + rng.normal(0, 0.03), 0, 1)
        shares = np.where(np.eye(4), right, (1 - right) / 3)
        shares[0] = 0.97, 0.01, 0.01, 0.01
        annotated = rng.multinomial(slide.truth["annotated"], shares)
        tissue = annotated + np.diag([850_000, 0, 0, 0])
        counts[name] = {"annotated": annotated.tolist(), "tissue": tissue.tolist()}
    defaults = format1.DEMO_SCALE if scale == "demo" else format1.PAPER_SCALE
    settings = dict(list(defaults.items())[: None if "+" in model else 13]) | (settings or {})
    record = {
        "notice": demo_notice(cohort.synthetic, scale),
        "key": f"{model}{seed}",
        "title": model,
        "revision": "r",
        "saw_tcga": False,
        "encoder": "uni" if "+" in model else None,
        "settings": settings,
        "changed": format1.changed_settings(settings, scale),
        "descriptions": format1.descriptions(settings),
        "curve": [ValidationPoint(step=n, loss=1 / n, mf1=100 * skill - 1 / n) for n in (1, 2, 3)],
        "parameters": round(1e8 * skill),
        "seconds": 3600 * skill,
    }
    run = RunRecord(model=model, seed=seed, scale=scale, cohort=cohort, **record | fields)
    objects = {name: [[0, 1, 0, 0], [1, 2, 1, 0], [0, 0, 2, 0], [0, 0, 0, 1]] for name in counts}
    return Result(run=run, subset="test", counts=counts, objects=objects)


def results_table(cohort, rows, seeds=(0, 1, 2), scale="paper", suite="table1", **fields):
    """Each row is (model, skill), or (model, skill, settings)."""
    models, made = [row[0] for row in rows], []
    for number, (model, skill, *changes) in enumerate(rows):
        runs = [
            RunEntry(
                dataset=cohort.name,
                seed=seed,
                folder=f"{number}-{seed}",
                result=result(cohort, model, skill, seed + 100 * number, scale, *changes),
            )
            for seed in seeds
        ]
        plain = model.partition("+")[0]
        backbone = models.index(plain) if "+" in model and plain in models else None
        label = f"{model} {changes[0]}" if changes else model
        made.append(
            ResultsRow(
                id=model, label=label, model=model, backbone=backbone, is_unchanged=True, runs=runs
            )
        )
    return ResultsTable(
        suite=suite, title="A table", notice=demo_notice(cohort.synthetic, scale),
        synthetic=cohort.synthetic,
        scale=scale, subset="test", seeds=list(seeds), rows=made, **fields,
        columns=[Column(name=cohort.name, title=cohort.title, stands_for=cohort.name)],
    )  # fmt: skip


def store(outcome, workspace):
    """As `run` would have left it."""
    for _, run in outcome.runs:
        run.folder = saved(run.result, workspace.root / "runs" / run.folder)
    Experiment(suite=outcome.suite, title=outcome.title, tables=[outcome]).store(workspace)
    return outcome


def saved(result, folder):
    result.save(result_file(folder, "test"))
    return folder


def load_table(name, workspace):
    [table] = load_experiment(name, workspace).with_results().tables
    return table
