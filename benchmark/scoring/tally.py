"""From predicted patches to a result's counts, whichever program predicted them."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import product
from pathlib import Path

import numpy as np

from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.datasets.store import SlidePatches
from benchmark.labels.outlines import Mask
from benchmark.scoring.cohort_record import CohortRecord
from benchmark.scoring.examples import SIDE, Example, save_examples
from benchmark.scoring.kept_masks import KeptMasks
from benchmark.scoring.metrics import MIN_OBJECT_UM2, Counts, confusion
from benchmark.scoring.names import SCOPES, Scope
from benchmark.scoring.object_list import (
    Failure,
    failures_file,
    largest,
    objects_file,
    save_failures,
    save_objects,
    worst,
)
from benchmark.scoring.objects import (
    Numbers,
    ObjectRows,
    Objects,
    Pieces,
    count_matches,
    list_objects,
    overlaps,
)
from benchmark.scoring.predictor import Patch, Predictions
from benchmark.scoring.results import HeldOut, Result, RunRecord, examples_file, result_file
from benchmark.slides.pyramid import Box
from benchmark.slides.slide import BLOCK, Slide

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
    """One slide's objects. Its masks are kept until `close`, since an object is known to be false
    or missed only when all patches have been seen."""

    def __init__(self, slide: IndexedSlide) -> None:
        self._slide, self.masks = slide, KeptMasks()
        self._truth, self._predicted = (Pieces(len(slide.card.classes)) for _ in range(2))
        self._shared: list[Numbers] = [np.zeros((3, 0), np.int64)]
        for box, mask in _outside_patches(slide):
            self.add(Patch(box, mask, np.zeros_like(mask)))

    def add(self, patch: Patch) -> None:
        true = self._truth.add(patch.box, patch.truth)
        predicted = self._predicted.add(patch.box, patch.prediction)
        if true is not None and predicted is not None:
            self._shared.append(overlaps(true, predicted))
        if predicted is not None or patch.truth.any():
            self.masks.add(patch)

    def rows(self) -> ObjectRows:
        truth, predicted, shared = self._truth.join(), self._predicted.join(), self._shared
        pixel_um2 = self._slide.pixel_um2
        return list_objects(truth, predicted, np.hstack(shared), pixel_um2, MIN_OBJECT_UM2)

    def close(self) -> None:
        self.masks.close()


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
    examples, listed = choose_examples(slides), {}
    failures: list[Failure] = []
    for slide, patches in predictions:
        name, pixels = slide.entry.id, PixelTally(slide)
        shown = [example for example in examples if example.slide == name]
        with closing(ObjectTally(slide)) as objects:
            for patch in patches:
                pixels.add(patch)
                objects.add(patch)
                for example in shown:
                    example.paste(patch.box, patch.truth, patch.prediction)
            listed[name] = rows = objects.rows()
            found = [Failure(row, _around(slide, Box(*row["box"].tolist()))) for row in worst(rows)]
            failures = largest(failures + found)
            for failure in failures:
                if failure.example.slide == name:
                    objects.masks.paste_into(failure.example)
        result.counts[name] = {scope: pixels.counts[scope].tolist() for scope in SCOPES}
        result.objects[name] = count_matches(rows, len(slide.card.classes)).tolist()
    by_name = {slide.entry.id: slide for slide in slides}
    for _, example in failures:
        _read_image(by_name[example.slide], example)
    save_objects(objects_file(folder, subset), listed)
    save_failures(failures_file(folder, subset), failures)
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
    examples = []
    for _, number, box in chosen[:MAX_EXAMPLES]:
        examples.append(_around(slides[number], Box(*box)))
        _read_image(slides[number], examples[-1])
    return examples


def _true_objects(slide: IndexedSlide) -> Objects:
    pieces = Pieces(len(slide.card.classes))
    with closing(SlidePatches(slide, "tissue")) as patches:
        for row in np.flatnonzero(patches.foreground).tolist():
            pieces.add(patches.grid.box(row), patches.read([row], None)[0])
    return pieces.join()


def _around(slide: IndexedSlide, inner: Box) -> Example:
    """A blank example of the square around an object, with as little off the slide as can be."""
    x, y = (inner.left + inner.right) / 2, (inner.top + inner.bottom) / 2
    half = EXAMPLE_MARGIN * max(inner.right - x, inner.bottom - y, slide.index.step / 2)
    sides = slide.index.frame[:2]
    half = min(half, max(sides) / 2)
    x, y = (
        min(max(middle, half), side - half) if side > 2 * half else side / 2
        for middle, side in zip((x, y), sides, strict=True)
    )
    box, image = Box(x - half, y - half, x + half, y + half), np.zeros((SIDE, SIDE, 3), np.uint8)
    return Example(
        slide.entry.id, box, slide.index.mpp, image, *np.zeros((2, SIDE, SIDE), np.uint8)
    )


def _read_image(slide: IndexedSlide, example: Example) -> None:
    """In blocks, since a false object may cover the whole of a slide that has only one level."""
    box = example.box
    scale = (box.right - box.left) / SIDE
    with slide.watch_slide(), Slide(slide.entry.path) as opened:
        level = opened.pyramid.levels[opened.pyramid.level_for(scale)]
        step = max(int(BLOCK * level.downsample / scale), 1)
        for top, left in product(range(0, SIDE, step), repeat=2):
            block = example.image[top : top + step, left : left + step]
            height, width, _ = block.shape
            x, y = box.left + left * scale, box.top + top * scale
            block[:] = opened.read(Box(x, y, x + width * scale, y + height * scale), width, height)


def _outside_patches(slide: IndexedSlide) -> Iterator[tuple[Box, Mask]]:
    if any(slide.index.missed):
        with slide.watch_labels():
            truth = slide.truth(slide.layout()[0])
            with closing(truth.labels):
                yield from truth.outside()
