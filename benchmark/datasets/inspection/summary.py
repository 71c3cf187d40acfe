"""What `check` shows of a cohort: as rows, as text and as a page."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader
from markupsafe import Markup, escape

from benchmark.datasets.cohort import Cohort
from benchmark.datasets.discovery.patients import patient_count, unknown_patients
from benchmark.datasets.folds import folds_hash
from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.datasets.inspection.thumbnails import write_thumbnail
from benchmark.datasets.splits import SUBSETS
from benchmark.palette import class_colours
from benchmark.parallel import for_each
from benchmark.storage import atomic_write_text
from benchmark.text import columns
from benchmark.workspace import Workspace


def slide_rows(cohort: Cohort) -> list[dict[str, Any]]:
    """A row for every slide that is not excluded, whether or not it could be read."""
    indexes = {slide.entry.id: slide.index for slide in cohort.slides}
    placed = cohort.split.slides
    folds = {
        slide.entry.id: each.fold for each in cohort.each_fold() for slide in each.subset("test")
    }
    subsets = {name: "test" if cohort.folds else each.subset for name, each in placed.items()}
    return [
        {
            "dataset": cohort.card.name,
            "id": entry.id,
            "patient": entry.patient,
            "has_patient": entry.has_patient,
            "split": subsets.get(entry.id),
            "fold": folds.get(entry.id),
            "mpp": indexes[entry.id].mpp if entry.id in indexes else None,
            "patches": indexes[entry.id].patches if entry.id in indexes else None,
            "path": entry.path,
        }
        for entry in cohort.entries
    ]


def patient_row(cohort: Cohort) -> dict[str, Any]:
    return {
        "dataset": cohort.card.name,
        "count": patient_count(cohort.entries),
        "note": unknown_patients(cohort.entries),
    }


def problem_rows(cohort: Cohort) -> list[dict[str, Any]]:
    return [
        {
            "dataset": cohort.card.name,
            "slide": each.slide,
            "message": each.message,
            "blocking": each.blocking,
        }
        for each in sorted(cohort.problems, key=lambda problem: not problem.blocking)
    ]


def totals(cohort: Cohort) -> list[list[str]]:
    """What each subset or fold holds, beside the counts that the card says were published."""
    card = cohort.card

    def column(slides: list[IndexedSlide]) -> dict[str, str]:
        indexes = [slide.index for slide in slides]
        patients = patient_count([slide.entry for slide in slides])
        cells = {
            "slides": f"{len(slides):,}",
            "patients": "unknown" if patients is None else f"{patients:,}",
            "tissue patches": f"{sum(index.patches for index in indexes):,}",
        }
        for value, name in enumerate(card.classes[1:], 1):
            shapes = [index.shapes[value] for index in indexes if index.shapes]
            pixels = np.sum([index.pixels[value] + index.missed[value] for index in indexes])
            cells[f"{name} outlines"] = f"{sum(shapes):,}" if len(shapes) == len(indexes) else "–"
            cells[f"{name} mm²"] = f"{pixels * (card.mpp / 1000) ** 2:,.2f}"
        return cells

    columns: dict[str, dict[str, str]] = {}
    if cohort.folds:
        for each in cohort.each_fold():
            columns[f"fold {each.fold}"] = column(each.subset("test")) | {
                f"{subset} slides, from other folds": f"{len(each.subset(subset)):,}"
                for subset in ("train", "validation")
            }
    elif cohort.split.slides:
        columns = {subset: column(cohort.subset(subset)) for subset in SUBSETS}
    columns["all"] = column(cohort.slides)
    if card.published and not cohort.synthetic:
        columns["published"] = {
            name if name in ("slides", "patients") else f"{name} outlines": f"{count:,}"
            for name, count in card.published.items()
        }
    rows = next(iter(columns.values()))
    return [
        ["", *columns],
        *([name, *(each.get(name, "") for each in columns.values())] for name in rows),
    ]


def verdict(cohort: Cohort) -> str:
    blocking = sum(problem.blocking for problem in cohort.problems)
    return f"Problems that block a run: {blocking}." if blocking else "Ready to run."


def summary(cohort: Cohort) -> str:
    lines = [f"{cohort.card.name} in {cohort.card.root}", "", columns(totals(cohort), right=True)]
    problems = sorted(cohort.problems, key=lambda problem: not problem.blocking)
    listed = "\n".join(f"{'Problem' if each.blocking else 'Note'}: {each}" for each in problems)
    paragraphs = ["\n".join(lines), listed, unknown_patients(cohort.entries), verdict(cohort)]
    return "\n\n".join(filter(None, paragraphs))


def write_page(cohort: Cohort, workspace: Workspace) -> Path:
    page = workspace.check_page(cohort.card.name)
    drawn = for_each("Drawing thumbnails", partial(write_thumbnail, page.parent), cohort.slides)
    templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
    templates.filters["with_code"] = _with_code
    text = templates.get_template("check.html").render(
        cohort=cohort,
        split_hash=folds_hash(cohort.fold_splits)
        if cohort.folds
        else cohort.split.anonymous().hash,
        verdict=verdict(cohort),
        unknown_patients=unknown_patients(cohort.entries),
        totals=totals(cohort),
        problems=problem_rows(cohort),
        slides=slide_rows(cohort),
        pictures={slide.entry.id: each for slide, each in zip(cohort.slides, drawn, strict=True)},
        colours=class_colours(cohort.card.classes),
    )
    atomic_write_text(page, text)
    names = {name for each in drawn for name in (each.labelled, each.plain)}
    for outdated in {picture.name for picture in page.parent.glob("[!.]*.jpg")} - names:
        (page.parent / outdated).unlink(missing_ok=True)
    return page


def _with_code(message: str) -> Markup:
    """The message as HTML, with what stands between backticks set as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(message))))
