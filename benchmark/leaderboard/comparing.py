"""What the page that compares two entries holds. It only looks numbers up, and computes none."""

import math
from typing import Any

from benchmark.leaderboard import details
from benchmark.leaderboard.rankings import Ranking, Standing
from benchmark.reporting.comparisons import format_interval
from benchmark.scoring.names import Scope
from benchmark.scoring.statistics import LEVEL, Difference, difference

SCOPES: tuple[Scope, ...] = ("tissue", "annotated")


def comparison(ranking: Ranking) -> dict[str, Any]:
    """`gaps[i][j]`, for j < i, is entry j minus entry i, in each of `SCOPES`."""
    standings = ranking.standings
    return {
        "entries": [_entry(each) for each in standings],
        "gaps": [
            [
                [
                    _gap(difference(above.samples[s], below.samples[s]), ranking.comparisons)
                    for s in SCOPES
                ]
                for above in standings[:place]
            ]
            for place, below in enumerate(standings)
        ],
    }


def _gap(gap: Difference, comparisons: int) -> list[float | None]:
    """Its value, its interval, the gap that would be significant, and 1 if it is."""
    needed = gap.noise.margin(LEVEL / comparisons) if gap.noise.is_known else math.nan
    numbers = [None if math.isnan(each) else round(each, 2) for each in (*gap.interval, needed)]
    return [*numbers, int(gap.is_significant(comparisons))]


def _entry(standing: Standing) -> dict[str, Any]:
    scores = {"Rank (95%)": details.rank(standing), "Seeds": str(len(standing.entry.seeds))}
    for scope in SCOPES:
        scores[f"{scope.capitalize()} mF1"] = format_interval(standing.samples[scope].interval())
    by_class = zip(standing.cohort.classes, details.class_scores(standing, "mF1"), strict=True)
    scores |= {f"F1 of {name}": score for name, score in by_class}
    return {
        "id": standing.file.stem,
        "name": standing.entry.name,
        "page": standing.page,
        "facts": list((scores | details.facts(standing)).items()),
        "settings": list(details.settings(standing).items()),
    }
