"""From predicted patches to a result's counts, whichever program predicted them."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.datasets.store import SlidePatches
from benchmark.labels.outlines import Mask
from benchmark.scoring.cohort_record import CohortRecord
from benchmark.scoring.examples import SIDE, Example, save_examples
from benchmark.scoring.metrics import MIN_OBJECT_UM2, Counts, confusion
from benchmark.scoring.names import SCOPES, Scope
from benchmark.scoring.objects import Numbers, Objects, Pieces, match_objects, overlaps
from benchmark.scoring.predictor import Patch, Predictions
from benchmark.scoring.results import HeldOut, Result, RunRecord, examples_file, result_file
from benchmark.slides.pyramid import Box
from benchmark.slides.slide import Slide

EXAMPLE_MARGIN = 1.4
MAX_EXAMPLES = 4


class PixelTally:
    """One slide's confusion matrices. Foreground outside its patches starts as missed."""

    def __init__(self, slide: IndexedSlide) -> None:
        self._classes = classes = len(slide.card.classes)
        self.counts: dict[Scope, Counts] = {s: np.zeros((classes,) * 2, np.int64) for s in SCOPES}
        for matrix in self.counts.values():
            matrix[:, 0] = slide.index.missed

    def add(self, patch: Patch) -> None:
        if not (patch.truth.any() or patch.prediction.any()):  # As most of a slide is.
            self.counts["tissue"][0, 0] += patch.truth.size
            return
        matrix = confusion(patch.truth, patch.prediction, self._classes)
        self.counts["tissue"] += matrix
        if matrix[1:].any():
            self.counts["annotated"] += matrix


class ObjectTally:
    def __init__(self, slide: IndexedSlide) -> None:
        self._slide = slide
        self._truth, self._predicted = (Pieces(len(slide.card.classes)) for _ in range(2))
        self._shared: list[Numbers] = [np.zeros((3, 0), np.int64)]
        for box, mask in _outside_patches(slide):
            self._truth.add(box, mask)

    def add(self, patch: Patch) -> None:
        true = self._truth.add(patch.box, patch.truth)
        predicted = self._predicted.add(patch.box, patch.prediction)
        if true is not None and predicted is not None:
            self._shared.append(overlaps(true, predicted))

    def matches(self) -> Counts:
        least = MIN_OBJECT_UM2 / self._slide.pixel_um2
        shared = np.hstack(self._shared)
        return match_objects(self._truth.join(), self._predicted.join(), shared, least)


def pooled_counts(predictions: Predictions, scope: Scope) -> Counts:
    """The confusion matrix of all the slides, by which checkpoints are chosen."""
    matrices = []
    for slide, patches in predictions:
        tally = PixelTally(slide)
        for patch in patches:
            tally.add(patch)
        matrices.append(tally.counts[scope])
    return np.sum(matrices, axis=0)


def save_result(
    folder: Path,
    run: RunRecord,
    subset: HeldOut,
    slides: Sequence[IndexedSlide],
    predictions: Predictions,
    tested_on: CohortRecord | None = None,
) -> Result:
    """Count the predictions for `slides`. The result file is written last, and marks the end."""
    result = Result(run=run, subset=subset, tested_on=tested_on, counts={}, objects={})
    examples = choose_examples(slides)
    for slide, patches in predictions:
        name, pixels, objects = slide.entry.id, PixelTally(slide), ObjectTally(slide)
        shown = [example for example in examples if example.slide == name]
        for patch in patches:
            pixels.add(patch)
            objects.add(patch)
            for example in shown:
                example.paste(patch.box, patch.truth, patch.prediction)
        result.counts[name] = {scope: pixels.counts[scope].tolist() for scope in SCOPES}
        result.objects[name] = objects.matches().tolist()
    save_examples(examples_file(folder, subset), examples)
    result.save(result_file(folder, subset))
    return result


def choose_examples(slides: Sequence[IndexedSlide]) -> list[Example]:
    """Choose the objects to show in figures, by `examples.RULE`."""
    by_stage: dict[int, list[tuple[int, int, list[float]]]] = {}
    for number, slide in enumerate(slides):
        objects = _true_objects(slide)
        for stage, area, box in zip(objects.stages, objects.areas, objects.boxes, strict=True):
            if area * slide.pixel_um2 >= MIN_OBJECT_UM2:
                by_stage.setdefault(stage, []).append((area, number, box.tolist()))
    quantiles = (0.25, 0.5, 0.75) if len(by_stage) == 1 else (0.5,)
    chosen = [
        sorted(found)[place]
        for _, found in sorted(by_stage.items())
        for place in sorted({int(quantile * len(found)) for quantile in quantiles})
    ]
    return [_example(slides[number], Box(*box)) for _, number, box in chosen[:MAX_EXAMPLES]]


def _true_objects(slide: IndexedSlide) -> Objects:
    pieces = Pieces(len(slide.card.classes))
    with closing(SlidePatches(slide, "tissue")) as patches:
        for row in np.flatnonzero(patches.foreground).tolist():
            pieces.add(patches.grid.box(row), patches.read([row], None)[0])
    return pieces.join()


def _example(slide: IndexedSlide, around: Box) -> Example:
    x, y = (around.left + around.right) / 2, (around.top + around.bottom) / 2
    half = EXAMPLE_MARGIN * max(around.right - x, around.bottom - y, slide.index.step / 2)
    box = Box(x - half, y - half, x + half, y + half)
    with slide.watch_slide(), Slide(slide.entry.path) as opened:
        image = opened.read(box, SIDE, SIDE)
    return Example(
        slide.entry.id, box, slide.index.mpp, image, *np.zeros((2, SIDE, SIDE), np.uint8)
    )


def _outside_patches(slide: IndexedSlide) -> Iterator[tuple[Box, Mask]]:
    if any(slide.index.missed):
        with slide.watch_labels():
            truth = slide.truth(slide.layout()[0])
            with closing(truth.labels):
                yield from truth.outside()
