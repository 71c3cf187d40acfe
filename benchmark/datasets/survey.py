"""One pass over a slide and its labels: resolution, grid, truth totals and faults. Cached."""

from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError

from benchmark.datasets.card import Card
from benchmark.datasets.discovery import Entry
from benchmark.datasets.findings import label_findings, slide_findings
from benchmark.datasets.imported import adopt_grid
from benchmark.datasets.problems import Problem
from benchmark.errors import UserError, reading
from benchmark.labels.images import LabelImage
from benchmark.labels.legend import BACKGROUND, IGNORE
from benchmark.labels.outlines import Outlines
from benchmark.labels.shapes import Drawing, Frame
from benchmark.labels.truth import Labels, Truth
from benchmark.slides.grid import Grid, lattice, on_tissue
from benchmark.slides.pyramid import Box
from benchmark.slides.slide import Slide
from benchmark.slides.tissue import TISSUE_MPP, find_tissue
from benchmark.storage import Rows, digest, fingerprint, key, lock, publish_text, xxh3
from benchmark.text import some

VERSION = 2
DRAWN_MARK = "Drawn by gncaf-bench for its demo; not a patient's tissue"
MAX_CANVAS_MM2 = 25_000
HOW_TO_EXCLUDE = 'exclude = ["{0}"] in the card, or yes in an `exclude` column of the manifest'


class Survey(BaseModel, frozen=True):
    key: str
    """Changes with anything that could change this slide's pixels, grid or masks."""
    pixels_key: str
    """The same, but for the labels."""
    content: str
    """A hash of all the slide's bytes."""
    fingerprint: str
    """A hash of a sample of them, by which boards and stored runs know the slide."""
    labels_digest: str | None
    grid_digest: str
    frame: Frame
    mpp: float
    step: float
    patches: int
    pixels: list[int]
    """Of each class, within the patches."""
    annotated_background: int
    """Within the patches that hold foreground."""
    missed: list[int]
    """Of each foreground class, outside them."""
    shapes: list[int] | None
    """The outlines of each class; None for a label image."""
    damage: list[Box]
    damaged_share: float
    """Of the tissue patches' area, lost to corrupt tiles. Where those hide whether there is
    tissue, it is taken that there is."""
    drawn: bool
    feature_width: int | None
    problems: list[Problem]

    @property
    def classes(self) -> frozenset[int]:
        """The foreground classes that the slide holds."""
        return frozenset(np.flatnonzero(np.add(self.pixels, self.missed)).tolist()) - {BACKGROUND}


@dataclass(frozen=True)
class SurveyedSlide:
    """All that later stages need of one slide. It is small, and can be sent to a worker."""

    card: Card
    entry: Entry
    survey: Survey
    cache: Path

    @property
    def pixel_um2(self) -> float:
        """The area of one pixel of a mask."""
        return (self.survey.step * self.survey.mpp / self.card.patch_size) ** 2

    def table(self) -> Rows:
        """For each patch: its corner, its cell, and its pixels of each class."""
        shape = (4 + len(self.card.classes),)
        return Rows(
            self.cache / "surveys" / f"{self.survey.key}.bin", self.survey.patches, shape, "float64"
        )

    def layout(self) -> tuple[Grid, NDArray[np.int64]]:
        """The grid, and each patch's pixels of each class."""
        rows = self.table()
        table = np.fromfile(rows.path, rows.dtype).reshape(rows.count, *rows.shape)
        grid = Grid(self.survey.step, table[:, :2].copy(), table[:, 2:4].astype(np.int64))
        return grid, table[:, 4:].astype(np.int64)

    def truth(self, grid: Grid) -> Truth:
        frame = self.survey.frame
        labels = open_labels(self.card, self.entry, frame)
        return Truth(labels, grid, frame[:2], self.card.patch_size, self.survey.damage)


class _Keys(NamedTuple):
    inputs: str
    source: str
    content: str
    slide: str
    labels: str | None


def open_labels(card: Card, entry: Entry, frame: Frame | None) -> Labels:
    file = entry.labels[0] if entry.labels else None
    unlabelled = IGNORE if entry.partial else BACKGROUND
    if file and file.is_image:
        return LabelImage(file.path, card.legend(), frame, unlabelled)
    drawing = file.drawing(frame) if file else Drawing()
    return Outlines(drawing, card.legend(), file, unlabelled, card.promotion())


def survey_slide(card: Card, cache: Path, entry: Entry) -> SurveyedSlide | list[Problem]:
    """The slide's survey, or the problems that prevent one."""
    try:
        with reading(entry.path, "a slide"):
            content, slide_print = xxh3(entry.path), fingerprint(entry.path)
        digests = {file.digest() for file in entry.labels}
        features = entry.features and fingerprint(entry.features)
    except (UserError, OSError) as error:
        return [Problem(entry.id, str(error))]
    if len(digests) > 1:
        differing = f"It has label files that differ: {some(map(str, entry.labels))}."
        return [Problem(entry.id, f"{differing} Narrow `labels` in the card to one.")]

    source = key(
        VERSION, entry.id, content, entry.mpp, card.fallback_mpp, card.mpp, card.patch_size
    )
    inputs = key(
        *(source, features, card.features and card.features.encoder, sorted(digests)),
        *(card.label_rules(), card.max_off_tissue, card.drop_without_foreground),
        *(entry.negative, entry.partial),
    )
    keys = _Keys(inputs, source, content, slide_print, min(digests, default=None))
    record = cache / "surveys" / f"{inputs}.json"
    with lock(record):
        return _recall(card, entry, cache, record) or _make(card, entry, cache, record, keys)


def _recall(card: Card, entry: Entry, cache: Path, record: Path) -> SurveyedSlide | None:
    with suppress(FileNotFoundError, ValidationError):
        known = SurveyedSlide(card, entry, Survey.model_validate_json(record.read_bytes()), cache)
        # A fingerprint could miss the mending of one tile, and a message could name an old path.
        unsettled = known.survey.damage or any(each.blocking for each in known.survey.problems)
        if known.table().is_complete() and not unsettled:
            return known
    return None


def _make(
    card: Card, entry: Entry, cache: Path, record: Path, keys: _Keys
) -> SurveyedSlide | list[Problem]:
    with ExitStack() as files:
        opened = _open(card, entry, files)
        if isinstance(opened, list):
            return opened
        try:
            survey, table = _measure(card, entry, *opened, keys)
        except UserError as error:
            return [Problem(entry.id, str(error))]
    surveyed = SurveyedSlide(card, entry, survey, cache)
    surveyed.table().write([table])
    publish_text(record, survey.model_dump_json())
    return surveyed


def frame_of(slide: Slide, mpp: float | None) -> Frame:
    pyramid = slide.pyramid
    return Frame(slide.width, slide.height, mpp, pyramid.scan_origin, pyramid.glass_centre)


def _open(
    card: Card, entry: Entry, files: ExitStack
) -> tuple[Slide, float, Labels] | list[Problem]:
    """Each file is tried even if another has failed, so that all faults are reported together."""
    faults: list[str] = []
    slide = mpp = labels = None
    try:
        slide = files.enter_context(Slide(entry.path))
        mpp = entry.mpp or slide.mpp or card.fallback_mpp
        if mpp is None:
            faults.append(
                f"{entry.path} states no usable resolution. Give its µm/px in an `mpp` column of "
                f'the manifest, or in the card: slide_mpp = {{ "{entry.id}" = 0.25 }}.'
            )
        elif slide.width * slide.height * (mpp / 1000) ** 2 > MAX_CANVAS_MM2:
            faults.append(
                f"At {mpp:g} µm/px {entry.path} would cover over {MAX_CANVAS_MM2:,} mm². "
                "Is that resolution right?"
            )
    except UserError as error:
        faults.append(str(error))
    try:
        labels = files.enter_context(
            closing(open_labels(card, entry, frame_of(slide, mpp) if slide else None))
        )
        if fault := _label_fault(card, entry, labels):
            faults.append(fault)
    except UserError as error:
        faults.append(str(error))
    if slide and mpp and labels and not faults:
        return slide, mpp, labels
    return [Problem(entry.id, fault) for fault in faults]


def _label_fault(card: Card, entry: Entry, labels: Labels) -> str | None:
    if entry.negative or (entry.labels and labels.is_empty and card.drop_without_foreground):
        return None
    if labels.is_empty:
        cause = (
            f"{entry.labels[0]} is empty of areas"
            if entry.labels
            else f"No label file matches {entry.path}"
        )
        return (
            f"{cause}. Exclude the slide ({HOW_TO_EXCLUDE.format(entry.id)}) or, if it was "
            "read and holds no foreground, declare it `negative` in the same way."
        )
    if labels.lacks_region:
        return (
            f"{entry.labels[0]} marks no annotated region ({some(card.region)}). "
            "Draw one, or exclude the slide."
        )
    return None


def _damaged_share(slide: Slide, grid: Grid, damage: list[Box], unseen: list[Box]) -> float:
    if not damage:
        return 0.0

    def union(*boxes: Box) -> shapely.Geometry:
        return shapely.union_all([shapely.box(*box) for box in boxes])

    canvas = shapely.box(0, 0, slide.width, slide.height)
    tissue = union(*map(grid.box, range(len(grid))), *unseen) & canvas
    return float((union(*damage) & tissue).area / tissue.area) if tissue.area else 0.0


def _measure(
    card: Card, entry: Entry, slide: Slide, mpp: float, labels: Labels, keys: _Keys
) -> tuple[Survey, NDArray[np.float64]]:
    feature_width = None
    if entry.features:
        grid, feature_width = adopt_grid(entry.features, slide, mpp, card)
    else:
        canvas = lattice(slide.width, slide.height, card.patch_size * card.mpp / mpp)
        grid = on_tissue(canvas, find_tissue(slide, mpp).mask, TISSUE_MPP / mpp)
    unseen = [box for damaged, box in slide.damage if damaged == 0]
    level = slide.pyramid.level_for(grid.step / card.patch_size)
    slide.inspect(map(grid.box, range(len(grid))), level)
    # Damage to a coarser level is made good from a finer one, and costs no pixel.
    damage = sorted(box for damaged, box in slide.damage if damaged <= level)

    truth = Truth(labels, grid, (slide.width, slide.height), card.patch_size, damage)
    counts, missed = truth.counts(len(card.classes)), truth.missed(len(card.classes))
    grid_digest = digest(grid.boxes().tobytes())
    survey = Survey(
        key=key(keys.inputs, damage),
        pixels_key=key(keys.source, grid_digest, damage),
        content=keys.content,
        fingerprint=keys.slide,
        labels_digest=keys.labels,
        grid_digest=grid_digest,
        frame=frame_of(slide, mpp),
        mpp=mpp,
        step=grid.step,
        patches=len(grid),
        pixels=counts.sum(axis=0).tolist(),
        annotated_background=counts[counts[:, 1:].sum(axis=1) > 0, BACKGROUND].sum(),
        missed=missed.tolist(),
        shapes=labels.shape_counts(),
        damage=damage,
        damaged_share=_damaged_share(slide, grid, damage, unseen),
        drawn=DRAWN_MARK in slide.pyramid.description,
        feature_width=feature_width,
        problems=[],
    )
    survey.problems.extend(slide_findings(card, entry, slide, survey))
    survey.problems.extend(label_findings(card, entry, labels, survey))
    return survey, np.hstack([grid.corners, grid.cells, counts])
