"""Scoring what another program predicted: a label image or outlines for each slide, or tiles."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from benchmark.console import ProgressCallback, meter
from benchmark.datasets.card import Card
from benchmark.datasets.cohort import Cohort
from benchmark.datasets.discovery.files import LABEL_SUFFIXES
from benchmark.datasets.exporting.tiles import split_tag
from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.datasets.naming import folded, slide_id, without_label_word
from benchmark.datasets.store import SlidePatches
from benchmark.datasets.validation.slides import MAX_OFF_SLIDE
from benchmark.errors import UserError
from benchmark.inference.tiles import PredictedTiles, find_tiles, is_tile
from benchmark.labels.class_map import BACKGROUND, ClassMap
from benchmark.labels.classifying import meaning
from benchmark.labels.files import LabelFile
from benchmark.labels.images import LabelImage
from benchmark.labels.outlines import Outlines
from benchmark.labels.shapes import Drawing, Frame, Shape
from benchmark.labels.truth import Labels, pixel_centres
from benchmark.scoring.cohorts import describe_cohort
from benchmark.scoring.folds import NO_VALIDATION
from benchmark.scoring.predictor import Patch, Predictions, SlidePredictor, without_ignored
from benchmark.scoring.results import HeldOut, Result, RunRecord, demo_notice
from benchmark.scoring.tally import save_result
from benchmark.settings import ScaleName
from benchmark.storage import key
from benchmark.text import first_few
from benchmark.workspace import Workspace


class ExternalModel(NamedTuple):
    name: str
    seed: int
    scale: ScaleName
    saw_tcga: bool | None


@dataclass(frozen=True)
class FilePredictor(SlidePredictor):
    files: Mapping[str, LabelFile | PredictedTiles]
    """The prediction of each slide, by its id."""

    def predict(self, slides: Sequence[IndexedSlide], progress: ProgressCallback) -> Predictions:
        for done, slide in enumerate(slides):
            progress(done / len(slides))
            if isinstance(file := self.files[slide.entry.id], PredictedTiles):
                yield slide, file.patches(slide)
            else:
                yield slide, _patches(slide, file)


def score_predictions(
    cohort: Cohort, subset: HeldOut, predictions: Path, model: ExternalModel, workspace: Workspace
) -> tuple[Path, Result]:
    """Given any fold of a cross-validation, score all folds: each slide's file must then come
    from the model that was trained without that slide's fold."""
    slides, described = cohort.subset(subset), describe_cohort(cohort)
    if cohort.folds:
        if subset != "test":
            raise UserError(NO_VALIDATION)
        slides, described = cohort.slides, described.pooled()
    files = _find_files(cohort, slides, predictions)
    record = RunRecord(
        notice=demo_notice(cohort.synthetic, model.scale),
        key=key(described.digest, model, [file.checked for file in files]),
        model=model.name,
        title=model.name,
        seed=model.seed,
        scale=model.scale,
        cohort=described,
        saw_tcga=model.saw_tcga,
    )

    folder = workspace.scoring(cohort.card.name, model.name, model.seed, record.key)
    predictor = FilePredictor({s.entry.id: file for s, file in zip(slides, files, strict=True)})
    with meter() as progress:
        predicted = predictor.predict(slides, progress.callback("Scoring"))
        return folder, save_result(folder, record, subset, slides, predicted)


def _find_files(
    cohort: Cohort, slides: list[IndexedSlide], folder: Path
) -> Sequence[LabelFile | PredictedTiles]:
    """Each slide's prediction, with its hash."""
    if not folder.is_dir():
        raise UserError(f"{folder}, given as --predictions, is not a folder.")
    known = {folded(each.entry.id) for each in cohort.slides}
    found: dict[str, list[Path]] = defaultdict(list)
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path.name.lower().endswith(LABEL_SUFFIXES) and not is_tile(path):
            name = folded(slide_id(path.name, cohort.card))
            found[name if name in known else without_label_word(name)].append(path)
    if tiles := find_tiles(folder, slides, split_tag(cohort)):
        if whole := [str(path) for s in slides for path in found[folded(s.entry.id)]]:
            raise UserError(
                f"{folder} holds tiles, and whole slides: {first_few(whole)}. Keep one kind."
            )
        return tiles
    if missing := [each.entry.id for each in slides if not found[folded(each.entry.id)]]:
        raise UserError(
            f"{folder} has no prediction for {first_few(missing)}. "
            "Every held-out slide needs a file "
            "of its name; where nothing was found, give an empty GeoJSON collection or a blank "
            "image."
        )
    files = []
    for slide in slides:
        # A label image holds every pixel, so it wins over the outlines that were traced from it.
        candidates = [LabelFile(path) for path in found[folded(slide.entry.id)]]
        if len(candidates := [each for each in candidates if each.is_image] or candidates) > 1:
            raise UserError(
                f"{slide.entry.id} has several predictions: "
                f"{first_few(map(str, candidates))}. Keep one."
            )
        files += candidates
    return [replace(file, checked=file.digest()) for file in files]


def _open(file: LabelFile, card: Card, frame: Frame) -> Labels:
    class_map = card.model_copy(update={"region": (), "skip": card.skip + card.region}).class_map()
    if file.is_image:
        return LabelImage(file.path, class_map, frame)
    drawing = file.drawing(frame, is_prediction=True)
    drawing.shapes = _predicted_shapes(drawing, class_map, file)
    if not drawing.shapes and drawing.not_drawn.keys() & {"points", "lines"}:
        raise UserError(f"{file} holds points or lines, and no area. Export polygons.")
    return Outlines(drawing, class_map, file, promote=card.promotion(), is_prediction=True)


def _predicted_shapes(drawing: Drawing, class_map: ClassMap, file: LabelFile) -> list[Shape]:
    """QuPath's classifiers make annotations or detections, and either may be the prediction."""
    meanings = [meaning(shape, class_map, file) for shape in drawing.shapes]
    if any(value in range(1, len(class_map.classes)) for value in meanings):
        # Cells and unclassified tiles only subdivide the predicted areas.
        detections = [
            each
            for each in drawing.detections
            if each.name or meaning(each, class_map, file) is not None
        ]
    else:
        detections = drawing.detections + drawing.cells
    # An annotation without a class that holds detections is only their search region.
    tree = shapely.STRtree([each.geometry for each in detections])
    return detections + [
        shape
        for shape, value in zip(drawing.shapes, meanings, strict=True)
        if shape.name or value is not None or not len(tree.query(shape.geometry, "intersects"))
    ]


def _patches(slide: IndexedSlide, file: LabelFile) -> Iterator[Patch]:
    """The slide's tissue patches. Pixels that the prediction ignores count as background."""
    card, frame = slide.card, slide.index.frame
    labels = _open(file, card, frame)
    with closing(labels), closing(SlidePatches(slide, "tissue")) as patches:
        if (outside := labels.share_outside(frame.width, frame.height)) > MAX_OFF_SLIDE:
            raise UserError(f"{outside:.0%} of {file} lies off its slide. Is it in level-0 pixels?")
        for row in range(len(patches)):
            box, [truth] = patches.grid.box(row), patches.read([row], None)
            mask = labels.sample(*pixel_centres(box, card.patch_size))
            mask = np.where(mask < len(card.classes), mask, BACKGROUND)
            yield Patch(box, truth, without_ignored(mask, truth))
    if file.is_image:  # Its tiles are read one by one, so it is checked after the last.
        file.require_checked(file.digest())
