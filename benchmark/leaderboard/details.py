"""What the page of one entry shows."""

import re
from typing import Any

import numpy as np

from benchmark.datasets.card import built_in_card, built_in_names
from benchmark.leaderboard.rankings import Ranking, Standing
from benchmark.reporting.comparisons import format_interval, format_ranks
from benchmark.reporting.document import Table, line
from benchmark.reporting.formats.latex import escape
from benchmark.scoring.metrics import score_of_totals
from benchmark.scoring.names import METRICS, SCOPES, Metric
from benchmark.text import counted

CLASS_METRICS: dict[Metric, str] = {"mF1": "F1", "mIoU": "IoU", "mP": "Precision", "mR": "Recall"}


def rank(standing: Standing) -> str:
    """Its rank, with the interval if it has one."""
    ranks = standing.ranks
    return f"{standing.rank} ({format_ranks(*ranks)})" if ranks else str(standing.rank)


def headline(standing: Standing) -> str:
    score = format_interval(standing.samples["tissue"].interval())
    return f"Tissue mF1 {score}, {counted(len(standing.entry.seeds), 'seed')}."


def score_table(ranking: Ranking, standing: Standing) -> Table:
    body = [
        line(metric, *(format_interval(standing.samples[s].interval(metric)) for s in SCOPES[::-1]))
        for metric in METRICS
    ]
    headings = [scope.capitalize() for scope in SCOPES[::-1]]
    title, caption = "Scores, with 95% intervals", ranking.caption([standing])
    return Table("scores", title, [("", headings)], body, corner="Metric", caption=caption)


def class_table(standing: Standing) -> Table:
    columns = [class_scores(standing, metric) for metric in CLASS_METRICS]
    return Table(
        "classes",
        "By class, on all tissue",
        [("", list(CLASS_METRICS.values()))],
        [line(*row) for row in zip(standing.cohort.classes, *columns, strict=True)],
        corner="Class",
        caption="Means over the seeds. A class that the test slides lack has no score.",
    )


def class_scores(standing: Standing, metric: Metric) -> list[str]:
    scores = score_of_totals(standing.samples["tissue"].totals.sum(axis=1), metric).mean(axis=0)
    return ["–" if np.isnan(each) else f"{each:.2f}" for each in scores]


def seed_table(standing: Standing) -> Table:
    tissue, annotated = (standing.samples[scope].by_seed for scope in ("tissue", "annotated"))
    body = [
        line(str(seed.seed), *scores, "–" if seed.hours is None else f"{seed.hours:.3g}")
        for seed, *scores in zip(standing.entry.seeds, tissue, annotated, strict=True)
    ]
    headings = ["Tissue mF1", "Annotated mF1", "Hours of training"]
    return Table("seeds", "By seed", [("", headings)], body, corner="Seed")


def facts(standing: Standing) -> dict[str, str]:
    """The model and what it costs."""
    entry, parameters = standing.entry, standing.million_parameters
    encoder = entry.encoder or "none"
    if parameters.encoder:
        encoder += f", frozen, with {parameters.encoder:.3g} million parameters"
    return {
        "Model": entry.model,
        "Encoder": encoder if entry.settings else "unknown",
        "Pretrained on TCGA": standing.saw_tcga,
        "Million parameters": str(parameters),
        "Hours": str(standing.hours),
        "Remarks": standing.own_remarks or "none",
    }


def settings(standing: Standing) -> dict[str, str]:
    entry = standing.entry
    values: dict[str, Any] = entry.changed if entry.is_mixed else entry.settings | entry.changed
    if entry.settings:
        values = values | {"inference": entry.inference, "flips": entry.flips}
    return {n: str(v).lower() if isinstance(v, bool | None) else str(v) for n, v in values.items()}


def provenance(standing: Standing) -> dict[str, str]:
    """Its weights, runs, code, machines and libraries. Where seeds differ, every value is given."""
    entry = standing.entry
    found = {
        f"weights of {name}": f"{each.source}, SHA-256 {each.sha256}"
        for name, each in entry.weights.items()
    }
    found |= {f"member {n}": f"SHA-256 {each}" for n, each in enumerate(entry.members, 1)}
    if entry.revision:  # 0.1.0 has none, and hashed patients' names into its keys.
        found |= {f"key of seed {each.seed}": each.key for each in entry.seeds}
        found["model revision"] = entry.revision
    records = [seed.hardware | seed.versions for seed in entry.seeds]
    for name in dict.fromkeys(name for record in records for name in record):
        found[name] = ", ".join(dict.fromkeys(each[name] for each in records if name in each))
    return found


def bibtex(ranking: Ranking, standing: Standing) -> str:
    """A citation of the result. It gives no rank, which later entries change."""
    entry, cohort = standing.entry, standing.cohort
    note = f"{headline(standing)} Cohort file {cohort.digest}. {ranking.notice or ''}".strip()
    fields = {
        "title": f"{entry.name} on {ranking.title}",
        "howpublished": "Entry on the gncaf-bench leaderboard",
        "note": note,
    }
    # BibTeX counts every brace, even an escaped one. The inner pair keeps the capitals.
    texts = {n: escape(v.replace("{", "(").replace("}", ")")) for n, v in fields.items()}
    texts |= {"key": "gncaf-bench", "title": f"{{{texts['title']}}}"}
    name = re.sub(r"[^A-Za-z0-9]+", "-", f"{ranking.board.folder.name} {standing.file.stem}")
    return ",\n".join([f"@misc{{{name}", *(f"  {n} = {{{v}}}" for n, v in texts.items())]) + "\n}"


def data_citations(standing: Standing) -> list[str]:
    """What the makers of a built-in dataset ask to be cited."""
    cohort = standing.cohort
    if cohort.synthetic or cohort.stands_for not in built_in_names():
        return []
    return list(dict.fromkeys(each.citation for each in built_in_card(cohort.stands_for).sources))
