"""What scoring and `predict` ask of anything that segments slides."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from benchmark.console import ProgressCallback
from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.labels.class_map import IGNORE
from benchmark.labels.outlines import Mask
from benchmark.slides.pyramid import Box

Shares = NDArray[np.float32]


class Patch(NamedTuple):
    box: Box
    truth: Mask
    prediction: Mask
    """Background wherever the truth is ignored."""
    probabilities: Callable[[], Shares] | None = None
    """Computes (classes, height, width). None where a predictor knows only the classes."""
    agreement: Callable[[], Shares] | None = None
    """Computes, for each pixel, the share of an ensemble's members that give it this class."""


Predictions = Iterable[tuple[IndexedSlide, Iterable[Patch]]]


class SlidePredictor(Protocol):
    def predict(self, slides: Sequence[IndexedSlide], progress: ProgressCallback) -> Predictions:
        """Each slide's tissue patches, which are read to their end before the next slide's."""


def without_ignored(prediction: Mask, truth: Mask) -> Mask:
    return np.where(truth == IGNORE, 0, prediction) if truth.any() else prediction
