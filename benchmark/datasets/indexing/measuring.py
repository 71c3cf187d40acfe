"""One pass over a slide and its labels: resolution, grid, truth totals and faults."""

from contextlib import ExitStack, closing
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from benchmark.datasets.card import Card
from benchmark.datasets.discovery.files import Entry
from benchmark.datasets.indexing.imported_features import adopt_grid
from benchmark.datasets.indexing.pixel_identity import identified_by_pixels
from benchmark.datasets.slide_index import SlideIndex
from benchmark.datasets.validation.problems import Problem
from benchmark.datasets.validation.slides import HOW_TO_EXCLUDE, label_findings, slide_findings
from benchmark.errors import UserError
from benchmark.labels.class_map import BACKGROUND, IGNORE
from benchmark.labels.images import LabelImage
from benchmark.labels.outlines import Outlines
from benchmark.labels.shapes import Drawing, Frame
from benchmark.labels.truth import Labels, Truth
from benchmark.slides.grid import Grid, lattice, on_tissue
from benchmark.slides.pyramid import Box
from benchmark.slides.slide import Slide
from benchmark.slides.tissue import TISSUE_MPP, all_tissue, find_tissue
from benchmark.storage import digest, fingerprint, key
from benchmark.text import first_few

SYNTHETIC_MARK = "Drawn by gncaf-bench for its demo; not a patient's tissue"
MAX_CANVAS_MM2 = 25_000


class Identity(NamedTuple):
    """What is known of a slide's inputs before any is opened."""

    inputs: str
    """The key of them all."""
    source: str
    """The key of those that decide its pixels."""
    content: str
    labels: str | None
    features: str


def open_labels(card: Card, entry: Entry, frame: Frame | None) -> Labels:
    file = entry.labels[0] if entry.labels else None
    unlabelled = IGNORE if entry.partial else BACKGROUND
    if file and file.is_image:
        return LabelImage(file.path, card.class_map(), frame, unlabelled, entry.instance_class)
    drawing = file.drawing(frame) if file else Drawing()
    return Outlines(drawing, card.class_map(), file, unlabelled, card.promotion())


def measure(
    card: Card, entry: Entry, identity: Identity, draft: bool = False
) -> tuple[SlideIndex, NDArray[np.float64]] | list[Problem]:
    """The index and a table of its patches, or the problems that prevent them.

    A `draft` leaves out `inspect_patches`, and is the index itself if that finds no damage.
    """
    with ExitStack() as files:
        opened = _open(card, entry, files)
        if isinstance(opened, list):
            return opened
        return _measure(card, entry, *opened, identity, draft)


def inspect_patches(slide: Slide, grid: Grid, card: Card) -> None:
    """Test the tiles that the patches are read from."""
    slide.inspect(map(grid.box, range(len(grid))), _patch_level(slide, grid, card))


def _patch_level(slide: Slide, grid: Grid, card: Card) -> int:
    return slide.pyramid.level_for(grid.step / card.patch_size)


def frame_of(slide: Slide, mpp: float | None) -> Frame:
    pyramid = slide.pyramid
    return Frame(slide.width, slide.height, mpp, pyramid.scan_origin, pyramid.glass_centre)


def resolution(slide: Slide, own: float | None, fallback: float | None) -> float | None:
    """The µm/px given for this very slide, else the file's. A fallback serves only a silent one."""
    return own or slide.mpp or (None if slide.mpp_conflict else fallback)


def lack_of_resolution(slide: Slide) -> str:
    cause = f": {slide.mpp_conflict}" if slide.mpp_conflict else ""
    return f"{slide.path} states no usable resolution{cause}."


def _open(
    card: Card, entry: Entry, files: ExitStack
) -> tuple[Slide, float, Labels] | list[Problem]:
    """Each file is tried even if another has failed, so that all faults are reported together."""
    faults: list[str] = []
    slide = mpp = labels = None
    try:
        slide = files.enter_context(Slide(entry.path))
        mpp = resolution(slide, entry.mpp, card.fallback_mpp)
        if mpp is None:
            faults.append(
                f"{lack_of_resolution(slide)} Give its µm/px in an `mpp` column of "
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
            f"{entry.labels[0]} marks no annotated region ({first_few(card.region)}). "
            "Draw one, or exclude the slide."
        )
    return None


def _damaged_share(slide: Slide, grid: Grid, damage: list[Box], unseen: list[Box]) -> float:
    """`unseen` is the damage that read as glass when the tissue was looked for."""
    if not damage:
        return 0.0

    def union(*boxes: Box) -> shapely.Geometry:
        return shapely.union_all([shapely.box(*box) for box in boxes])

    canvas = shapely.box(0, 0, slide.width, slide.height)
    tissue = union(*map(grid.box, range(len(grid))), *unseen) & canvas
    return float((union(*damage) & tissue).area / tissue.area) if tissue.area else 0.0


def _measure(
    card: Card,
    entry: Entry,
    slide: Slide,
    mpp: float,
    labels: Labels,
    identity: Identity,
    draft: bool,
) -> tuple[SlideIndex, NDArray[np.float64]]:
    feature_width = tissue = None
    if entry.features:
        grid, feature_width = adopt_grid(entry.features, slide, mpp, card)
    else:
        canvas = lattice(slide.width, slide.height, card.patch_size * card.mpp / mpp)
        tissue = all_tissue(slide, mpp) if card.all_tissue else find_tissue(slide, mpp)
        grid = canvas if card.all_tissue else on_tissue(canvas, tissue.mask, TISSUE_MPP / mpp)
    unseen = [box for damaged, box in slide.damage if damaged == 0]
    if not draft:
        inspect_patches(slide, grid, card)
    level = _patch_level(slide, grid, card)
    # Damage to a coarser level is made good from a finer one, and costs no pixel.
    damage = sorted(box for damaged, box in slide.damage if damaged <= level)

    def count(ignored: list[Box]) -> tuple[NDArray[np.int64], NDArray[np.int64], int]:
        truth = Truth(labels, grid, (slide.width, slide.height), card.patch_size, ignored)
        counts, missed = truth.counts(len(card.classes)), truth.missed(len(card.classes))
        return counts, missed, int(counts[:, 1:].sum() + missed.sum())

    counts, missed, foreground = count(damage)
    labelled = count([])[2] if damage else foreground
    grid_digest = digest(grid.boxes().tobytes())
    slide_index = SlideIndex(
        key=key(identity.inputs, damage),
        pixels_key=key(identity.source, grid_digest, damage),
        content=identity.content,
        fingerprint=fingerprint(entry.path),
        labels_digest=identity.labels,
        features_digest=identity.features,
        grid_digest=grid_digest,
        frame=frame_of(slide, mpp),
        mpp=mpp,
        step=grid.step,
        patches=len(grid),
        tissue_mm2=tissue.area_mm2 if tissue else None,
        pen_mm2=tissue.pen_mm2 if tissue else 0.0,
        pixels=counts.sum(axis=0).tolist(),
        annotated_background=counts[counts[:, 1:].sum(axis=1) > 0, BACKGROUND].sum(),
        missed=missed.tolist(),
        shapes=labels.shape_counts(),
        damage=damage,
        damaged_share=_damaged_share(slide, grid, damage, unseen),
        damaged_foreground=(labelled - foreground) / max(labelled, 1),
        synthetic=SYNTHETIC_MARK in slide.pyramid.description,
        feature_width=feature_width,
        problems=[],
    )
    slide_index.problems.extend(slide_findings(card, entry, slide, slide_index))
    slide_index.problems.extend(label_findings(card, entry, labels, slide_index))
    if card.identify_by == "pixels":
        slide_index = identified_by_pixels(slide_index, slide, labels)
    return slide_index, np.hstack([grid.corners, grid.cells, counts])
