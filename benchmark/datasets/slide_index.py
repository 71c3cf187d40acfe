"""What one pass over a slide and its labels finds."""

import numpy as np
from pydantic import BaseModel

from benchmark.datasets.validation.problems import Problem
from benchmark.labels.class_map import BACKGROUND
from benchmark.labels.shapes import Frame
from benchmark.slides.pyramid import Box


class SlideIndex(BaseModel, frozen=True):
    key: str
    """Changes with anything that could change this slide's pixels, grid or masks."""
    pixels_key: str
    """The same, but for the labels."""
    content: str
    """A hash of all the slide's bytes, or of its pixels if the card identifies it by them."""
    bytes_digest: str | None = None
    """The hash of its bytes, where `content` is not that."""
    fingerprint: str
    """How boards and stored runs know the slide: by a sample of its bytes, or all its pixels."""
    labels_digest: str | None
    features_digest: str
    grid_digest: str
    frame: Frame
    mpp: float
    step: float
    patches: int
    tissue_mm2: float | None
    """The area of tissue, without pen marks. None if the patches were imported."""
    pen_mm2: float
    pixels: list[int]
    """The pixels of each class within the patches."""
    annotated_background: int
    """The background pixels of the patches that hold foreground."""
    missed: list[int]
    """The pixels of each foreground class outside all patches."""
    shapes: list[int] | None
    """The outlines of each class; None for a label image."""
    damage: list[Box]
    damaged_share: float
    """The share of the tissue patches' area on corrupt tiles. A tile that may hide tissue counts
    as tissue."""
    damaged_foreground: float
    """The share of the labelled foreground that lies on them."""
    synthetic: bool
    feature_width: int | None
    problems: list[Problem]

    @property
    def classes(self) -> frozenset[int]:
        """The foreground classes that the slide holds."""
        return frozenset(np.flatnonzero(np.add(self.pixels, self.missed)).tolist()) - {BACKGROUND}
