"""Knowing a slide by its pixels, and its labels by the classes that they paint."""

import hashlib

import numpy as np

from benchmark.datasets.slide_index import SlideIndex
from benchmark.labels.truth import Labels
from benchmark.slides.pyramid import Box
from benchmark.slides.slide import Slide
from benchmark.storage import key

ROWS_AT_ONCE = 256


def identified_by_pixels(index: SlideIndex, slide: Slide, labels: Labels) -> SlideIndex:
    """`index` with digests that are the same for any lossless copy of the slide and its labels."""
    width, height = slide.width, slide.height
    xs, ys = (np.arange(0.5, side, dtype=np.float64) for side in (width, height))
    colours, classes = hashlib.sha256(), hashlib.sha256()
    for top in range(0, height, ROWS_AT_ONCE):
        bottom = min(top + ROWS_AT_ONCE, height)
        colours.update(slide.read(Box(0, top, width, bottom), width, bottom - top, 0).tobytes())
        classes.update(labels.sample(xs, ys[top:bottom]).tobytes())
    content, painted = (key(width, height, each.hexdigest()) for each in (colours, classes))
    digests = {"content": content, "fingerprint": content, "labels_digest": painted}
    return index.model_copy(update=digests | {"bytes_digest": index.content})
