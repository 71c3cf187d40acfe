"""Where models fail: scores by slide, and the worst slides. Only the results' counts are needed."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from benchmark.reporting.document import Record, Table, line
from benchmark.reporting.methods import scope_caption
from benchmark.reporting.results_table import Column, ResultsTable
from benchmark.scoring.metrics import Counts, Scores, class_totals, mean_of_present, score_of_totals
from benchmark.scoring.results import Result

LOWEST, MOST_FALSE = 8, 3
"""How many slides are listed as the worst, by their score and then by their false objects."""
SLIDE_SCORE = "A slide's mF1 is over the classes that its own truth holds."


class BySlide(NamedTuple):
    """One row's means over seeds, with a value for each slide."""

    mf1: Scores
    labelled: Scores
    missed: Scores
    false: Scores

    @classmethod
    def of(cls, results: Sequence[Result], slides: Sequence[str]) -> BySlide:
        def values(result: Result, slide: str) -> tuple[Counts, tuple[float, ...]]:
            objects: tuple[float, ...] = (math.nan,) * 3  # A board's entry has none.
            if result.objects:
                none, *true = result.objects[slide]
                objects = sum(map(sum, true)), sum(each[0] for each in true), sum(none)
            return class_totals(result.counts[slide]["tissue"]), objects

        seeds = []
        for result in results:
            totals, objects = zip(*(values(result, slide) for slide in slides), strict=True)
            mf1 = mean_of_present(score_of_totals(np.array(totals), "mF1"))
            seeds.append([mf1, *np.transpose(objects)])
        return cls(*np.mean(seeds, axis=0))


def slide_tables(table: ResultsTable, column: Column) -> Iterator[Table]:
    """The worst slides of the best row, and then every slide under every row."""
    slides = list(table.cohort(column).subset(table.subset))
    rows = [(row, results) for row in table.rows if (results := row.results(column.name))]
    scores = {row.label: BySlide.of(results, slides) for row, results in rows}
    best = table.ranked_rows(column)[0]
    yield _worst(table, column, best.label, best.results(column.name), slides, scores)
    yield _every_slide(table, column, best.label, slides, scores)


def _worst(
    table: ResultsTable,
    column: Column,
    label: str,
    results: Sequence[Result],
    slides: Sequence[str],
    scores: dict[str, BySlide],
) -> Table:
    own, others = scores[label], [each.mf1 for name, each in scores.items() if name != label]
    places = [p for p in np.argsort(own.mf1, kind="stable") if not math.isnan(own.mf1[p])][:LOWEST]
    # A slide without foreground scores well, however many objects are found on it.
    most_false = np.argsort(-own.false, kind="stable")[:MOST_FALSE]
    places += [place for place in most_false if own.false[place] > 0 and place not in places]
    usual = np.median(others, axis=0) if others else np.full(len(slides), np.nan)
    body, data = [], list[Record]()
    for place in places:
        slide, classes = slides[place], table.cohort(column).classes
        mistake = _commonest(np.sum([each.counts[slide]["tissue"] for each in results], axis=0))
        true, predicted = (classes[each] for each in mistake) if mistake else (None, None)
        cells = _score(own.mf1[place]), _score(usual[place]), *_objects(own, place)
        body.append(line(slide, *cells, f"{true} as {predicted}" if mistake else "–"))
        data.append(
            {**_record(label, column, slide, own, place), "median_mF1_of_others": usual[place]}
            | {"most_mistaken": true, "taken_for": predicted}
        )
    return Table(
        f"{table.suite}-{column.name}-worst-slides",
        f"The worst slides of {label}: {column.title}",
        [
            ("mF1", ["this row", "others"]),
            ("Objects", ["labelled", "missed", "false"]),
            ("", ["most wrong pixels"]),
        ],
        body,
        corner="Slide",
        caption=(
            f"{scope_caption(table, 'tissue', column)} Of the best row, the {LOWEST} slides of "
            f"lowest mF1, and then the {MOST_FALSE} with most false objects if they are others. "
            f"{SLIDE_SCORE} “Others” is the median of the other rows: where it is low too, the "
            "slide or its labels are worth a look."
        ),
        data=data,
    )


def _every_slide(
    table: ResultsTable,
    column: Column,
    best: str,
    slides: Sequence[str],
    scores: dict[str, BySlide],
) -> Table:
    return Table(
        f"{table.suite}-{column.name}-slides",
        f"Every slide: {column.title}",
        [("Objects", ["labelled", "missed", "false"]), ("mF1", list(scores))],
        [
            line(slide, *_objects(scores[best], i), *(_score(s.mf1[i]) for s in scores.values()))
            for i, slide in enumerate(slides)
        ],
        corner="Slide",
        caption=(
            f"{scope_caption(table, 'tissue', column)} {SLIDE_SCORE} Missed and false objects are "
            f"those of {best}; the CSV file has every row's. Click a heading to sort."
        ),
        is_long=True,
        data=[
            _record(label, column, slide, own, place)
            for label, own in scores.items()
            for place, slide in enumerate(slides)
        ],
    )


def _commonest(counts: Counts) -> tuple[int, int] | None:
    """The true and the predicted class of the most wrong pixels."""
    wrong = counts - np.diag(counts.diagonal())
    return divmod(int(wrong.argmax()), len(wrong)) if wrong.any() else None


def _score(value: float) -> float | str:
    return "–" if math.isnan(value) else float(value)


def _objects(own: BySlide, place: int) -> list[str]:
    if math.isnan(own.labelled[place]):
        return ["–"] * 3
    return [f"{own.labelled[place]:.0f}", f"{own.missed[place]:.1f}", f"{own.false[place]:.1f}"]


def _record(label: str, column: Column, slide: str, own: BySlide, place: int) -> Record:
    names = "mF1", "labelled_objects", "missed_objects", "false_objects"
    values = {name: each[place] for name, each in zip(names, own, strict=True)}
    return {"method": label, "cohort": column.name, "slide": slide, **values}
