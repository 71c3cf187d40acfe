"""Detecting a provider's rescaled outlines, once they are out of their own folder."""

from collections.abc import Iterator, Sequence

from benchmark.datasets.card import Card
from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.datasets.validation.problems import Problem
from benchmark.text import first_few

MARGIN = 1.2
"""The other set's resolution is only nominal: it is that of the slide's nearest level."""


def rescaled_labels(card: Card, slides: Sequence[IndexedSlide]) -> Iterator[Problem]:
    """Outlines for a coarser resolution all lie in the top left corner of a finer slide. One
    outline beyond that corner, on any slide, shows that the set is the right one."""
    if not (rule := card.rescaled_labels):
        return
    doubtful = []
    for slide in slides:
        files, frame = slide.entry.labels, slide.index.frame
        corner = MARGIN * slide.index.mpp / rule.mpp
        if corner >= 1 or not files or any(rule.right_folder in str(file) for file in files):
            continue
        for shape in files[0].drawing(frame).shapes:
            _, _, right, bottom = shape.geometry.bounds
            if max(right / frame.width, bottom / frame.height) > corner:
                return
        doubtful.append(str(files[0]))
    if doubtful:
        yield Problem(
            None,
            f"These outlines all lie in the top left of their slides, as do those that were saved "
            f"for {rule.mpp:g} µm/px: {first_few(doubtful, 3)}. "
            "Replace them with the provider's folder "
            f"{rule.right_folder}, and keep its name.",
        )
