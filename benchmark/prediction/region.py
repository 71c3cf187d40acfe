"""A region of interest: the part of a slide to which predictions and areas are confined."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from benchmark.console import say
from benchmark.datasets.card import Card
from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.datasets.naming import folded, slide_id, without_label_word
from benchmark.errors import UserError, reading
from benchmark.labels.class_map import IGNORE, spelling
from benchmark.labels.files import OUTLINE_SUFFIXES, LabelFile, archive_members
from benchmark.labels.outlines import edges_of, inside
from benchmark.labels.shapes import Frame
from benchmark.labels.truth import pixel_centres
from benchmark.scoring.predictor import Patch, without_ignored
from benchmark.slides.slide import Slide
from benchmark.slides.tissue import TISSUE_MPP, all_tissue, find_tissue
from benchmark.storage import digest
from benchmark.text import first_few

CUT_OUT = "Ignore*"
"""QuPath's own class for what is not to be analysed."""
MAX_OFF_SLIDE = 0.5


class RegionFiles:
    """What `--roi` names: one slide's file, or a folder with a file for each slide."""

    def __init__(self, path: Path, slides: Sequence[str], card: Card) -> None:
        self._path, names = path, set(map(folded, slides))
        self._files: dict[str, list[Path]] = defaultdict(list)
        if path.is_dir():
            for file in sorted(path.glob("[!.]*")):
                if file.name.lower().endswith((*OUTLINE_SUFFIXES, ".zip")):
                    name = folded(slide_id(file.stem if _is_zip(file) else file.name, card))
                    self._files[name if name in names else without_label_word(name)].append(file)
        elif not path.exists():
            raise UserError(f"--roi {path} does not exist.")
        elif len(slides) > 1:
            raise UserError(
                f"--roi {path} outlines one slide, and {len(slides)} were given. Give a folder "
                "with a file for each, named like its slide."
            )
        else:
            self._files[folded(slides[0])] = [path]

    def of(self, slide: str) -> LabelFile:
        if not (paths := self._files.get(folded(slide))):
            raise UserError(f"{self._path} has no region for it. Add {slide}.geojson there.")
        files = [f for p in paths for f in (archive_members(p) if _is_zip(p) else [LabelFile(p)])]
        if len(files) != 1:
            raise UserError(
                f"Its region must be one file, not {len(files)}: "
                f"{first_few(map(str, files or paths))}."
            )
        return files[0]


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


@dataclass(frozen=True)
class Region:
    name: str
    """That of its file."""
    shape: BaseGeometry
    """In level-0 pixels, and within the slide."""

    @classmethod
    def read(cls, file: LabelFile, frame: Frame) -> Self:
        """All that the file's annotations enclose, except for those that are to be ignored."""
        drawing = file.drawing(frame)
        left_out = first_few(f"{kind}: {n}" for kind, n in sorted(drawing.not_drawn.items()))
        kept = [each for each in drawing.shapes if spelling(each.label) != spelling(CUT_OUT)]
        cut = [
            each.geometry for each in drawing.shapes if spelling(each.label) == spelling(CUT_OUT)
        ]
        with reading(file, "a region"):
            drawn = shapely.union_all([each.geometry for each in kept]) - shapely.union_all(cut)
        if not drawn.area:
            holds = f" It holds only {left_out}." if left_out else ""
            raise UserError(f"{file} outlines no region.{holds} Draw it as an area annotation.")
        parts = shapely.get_parts(drawn & drawing.canvas)
        shape = shapely.multipolygons(parts[shapely.area(parts) > 0])
        if not shape or shape.area < (1 - MAX_OFF_SLIDE) * drawn.area:
            raise UserError(
                f"Most of the region in {file} lies off the slide, which is {frame.width:,} × "
                f"{frame.height:,} px. Was it drawn at another scale, or for another slide?"
            )
        if len(names := sorted({each.label for each in kept})) > 1:
            say(f"Note: the region in {file} is all of {first_few(names)} together.", "yellow")
        if left_out:
            say(f"Note: not part of the region in {file}: {left_out}.", "yellow")
        return cls(file.name, shape)

    @property
    def key(self) -> str:
        """The same whenever the same shapes are exported again."""
        return digest(self.shape.normalize().wkb)

    def confine(self, slide: IndexedSlide) -> IndexedSlide:
        """The slide with the region's patches chosen, and with the region's areas as its own."""
        shapely.prepare(self.shape)
        boxes = shapely.box(*slide.layout()[0].boxes().T)
        chosen, whole = shapely.intersects(self.shape, boxes), shapely.covers(self.shape, boxes)
        rim = shapely.intersection(self.shape, boxes[chosen & ~whole])
        patches = whole.sum() + shapely.area(rim).sum() / slide.index.step**2
        areas = {
            "pixels": [round(patches * slide.card.patch_size**2)],
            "tissue_mm2": self._tissue_share(slide) * self.area_mm2(slide),
        }
        if not chosen.any():
            say(f"Note: {slide.entry.id} has no tissue within {self.name}.", "yellow")
        return replace(slide, index=slide.index.model_copy(update=areas)).within(chosen)

    def area_mm2(self, slide: IndexedSlide) -> float:
        return float(self.shape.area * (slide.index.mpp / 1000) ** 2)

    def clip(self, patches: Iterable[Patch]) -> Iterator[Patch]:
        """Pixels whose centres lie outside are ignored, like those off the slide."""
        edges = edges_of(self.shape)
        for patch in patches:
            if not self.shape.covers(shapely.box(*patch.box)):
                is_in = inside(edges, *pixel_centres(patch.box, len(patch.truth)))
                truth = np.where(is_in, patch.truth, IGNORE)
                classes = without_ignored(patch.prediction, truth)
                patch = patch._replace(truth=truth, prediction=classes)
            yield patch

    def _tissue_share(self, slide: IndexedSlide) -> float:
        find, mpp = all_tissue if slide.card.all_tissue else find_tissue, slide.index.mpp
        with slide.watch_slide(), Slide(slide.entry.path) as opened:
            coverage = find(opened, mpp).coverage
        ys, xs = ((np.arange(side) + 0.5) * TISSUE_MPP / mpp for side in coverage.shape)
        if (is_in := inside(edges_of(self.shape), xs, ys)).any():
            return float(coverage[is_in].mean(dtype=np.float64))
        x, y = shapely.get_coordinates(self.shape.point_on_surface())[0] * mpp / TISSUE_MPP
        return float(coverage[int(y), int(x)])
