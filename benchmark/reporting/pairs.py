"""Two rows compared, and the correction of a family of such pairs."""

from collections.abc import Sequence
from dataclasses import dataclass

from benchmark.reporting.document import Record
from benchmark.reporting.results_table import Column, ResultsRow
from benchmark.scoring.names import Scope
from benchmark.scoring.statistics import LEVEL, Sample, difference, holm, why_not_significant

LARGE_GAP = 5
"""In points. A reader wants to know why so large a gap is not significant."""


@dataclass
class Pair:
    """A row's mF1 minus another's, on one cohort and scope."""

    column: Column
    scope: Scope
    row: ResultsRow
    against: ResultsRow
    samples: tuple[Sample, Sample]
    unit: str
    """What is resampled: "patient" or "slide"."""

    def __post_init__(self) -> None:
        self.gap = difference(*self.samples)
        self.interval = self.gap.interval
        self.p = self.uncorrected_p = self.gap.p
        self.divisor = 1
        """What Holm's correction divides the level by, for a pair that is not significant."""

    @property
    def label(self) -> str:
        return f"{self.row.label} vs {self.against.label}"

    @property
    def is_significant(self) -> bool:
        return self.p < LEVEL

    @property
    def needs_explaining(self) -> bool:
        """Whether it looks like a difference, and is not significant."""
        return self.p >= LEVEL and (abs(self.gap.value) >= LARGE_GAP or self.uncorrected_p < LEVEL)

    @property
    def explanation(self) -> str:
        return (
            f"{self.label} ({self.gap.value:+.1f} points, {self.column.title}, {self.scope}) is "
            f"not significant: {why_not_significant(*self.samples, self.divisor, self.unit)}."
        )

    @property
    def record(self) -> Record:
        is_open = self.p >= LEVEL
        return {
            "method": self.row.label,
            "against": self.against.label,
            "cohort": self.column.name,
            "scope": self.scope,
            "seeds": self.samples[0].seeds,
            "seeds_against": self.samples[1].seeds,
            **dict(zip(("difference_mF1", "low", "high"), self.interval, strict=True)),
            "p_uncorrected": self.uncorrected_p,
            "p": self.p,
            "gap_needed": self.gap.noise.margin(LEVEL / self.divisor) if is_open else None,
        }


def correct(family: Sequence[Pair]) -> None:
    """Replace each pair's p-value by Holm's correction of it."""
    corrected = holm([pair.uncorrected_p for pair in family])
    divisor = max(sum(p >= LEVEL for p in corrected), 1)
    for pair, p in zip(family, corrected, strict=True):
        pair.p, pair.divisor = p, divisor
