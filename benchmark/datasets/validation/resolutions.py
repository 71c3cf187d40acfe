"""Implausible resolutions in slide files, which the user must confirm."""

from collections.abc import Iterator, Sequence
from statistics import median_low

from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.datasets.validation.problems import Problem

MICROSCOPES = (0.06, 10.0)
"""In µm/px, from a camera behind a 100× lens to a 1× overview."""
SCANNERS = (0.11, 1.2)
"""From 80× to 10×. A cohort may mix any of these."""
MAX_RATIO = 4.5
"""Between any other slide and its cohort's median. A slipped decimal point gives 10."""


def doubtful_resolutions(slides: Sequence[IndexedSlide]) -> Iterator[Problem]:
    possible = [slide.index.mpp for slide in slides if _within(MICROSCOPES, slide.index.mpp)]
    usual = median_low(possible) if possible else 0
    for slide in slides:
        entry, mpp = slide.entry, slide.index.mpp
        if entry.mpp or mpp == slide.card.fallback_mpp:
            continue
        if not _within(MICROSCOPES, mpp):
            doubt = "which is implausible for a light microscope"
        elif max(mpp / usual, usual / mpp) > MAX_RATIO and not _within(SCANNERS, mpp, usual):
            doubt = f"far from the {usual:g} that is usual in this cohort"
        else:
            continue
        yield Problem(
            entry.id,
            f"{entry.path} states a resolution of {mpp:g} µm/px, {doubt}. Give the true value, "
            "even if it is this one, in an `mpp` column of the manifest, or in the card: "
            f'slide_mpp = {{ "{entry.id}" = … }}.',
        )


def _within(limits: tuple[float, float], *values: float) -> bool:
    return all(limits[0] <= value <= limits[1] for value in values)
