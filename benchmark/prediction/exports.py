"""All the files of one slide, from its patches."""

import json
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple, Self

from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.prediction.geojson import write_geojson
from benchmark.prediction.method import Method
from benchmark.prediction.objects import SlideObjects
from benchmark.prediction.outlines import Tracer
from benchmark.prediction.overlay import overview_of, write_overlay
from benchmark.prediction.page import view_file, write_view
from benchmark.prediction.pyramids import Pyramids
from benchmark.prediction.region import Region
from benchmark.scoring.predictor import Patch
from benchmark.slides.slide import Slide

SUFFIXES = "_mask.tif", ".geojson", "_objects.csv", "_overlay.jpg", "_probabilities.ome.tif"


class Files(NamedTuple):
    """In the order of a marker's digests, of which earlier releases stored the first four."""

    mask: Path
    outlines: Path
    objects: Path
    overlay: Path
    view: Path
    probabilities: Path

    @classmethod
    def of(cls, folder: Path, name: str) -> Self:
        mask, outlines, objects, overlay, maps = (folder / (name + each) for each in SUFFIXES)
        return cls(mask, outlines, objects, overlay, folder / view_file(name), maps)


@dataclass(frozen=True)
class Export:
    """What is asked for, of every slide."""

    method: Method
    min_area: float
    probabilities: bool = False


class SlideExport:
    """Takes a slide's patches, row by row, and touches none of its files before `write`."""

    def __init__(self, export: Export, slide: IndexedSlide, region: Region | None = None) -> None:
        self._export, self._slide, self._region = export, slide, region
        self._spool = TemporaryFile(dir=slide.cache)  # noqa: SIM115
        self._tracer = Tracer(len(slide.card.classes))
        self._pyramids = Pyramids(slide, export.probabilities, self._spool)

    def needs(self, patch: Patch) -> bool:
        return self._export.probabilities or bool(patch.prediction.any())

    def add(self, patch: Patch) -> None:
        self._tracer.add(patch)
        self._pyramids.add(patch)

    def close(self) -> None:
        self._spool.close()

    def write(self, files: Files) -> dict[str, Any]:
        """Returns the slide's row of the table."""
        slide, region, method = self._slide, self._region, self._export.method
        results = SlideObjects(
            *(slide, region, self._tracer.objects(), self._export.min_area),
            *(method.provenance, len(method.records) > 1),
        )
        inference = {"inference": method.inference, "flips": method.flips}
        roi = {"roi": region.name, "roi_mm2": round(region.area_mm2(slide), 4)} if region else {}
        runs = [record.key for record in method.records.values()]
        about = {"classes": slide.card.classes, "model": method.provenance, "runs": runs}
        self._pyramids.write(files.mask, files.probabilities, json.dumps(about | inference | roi))
        write_geojson(results, files.outlines)
        results.write_table(files.objects)
        with slide.watch_slide(), Slide(slide.entry.path) as opened:
            write_overlay(results, overview := overview_of(opened), files.overlay)
            write_view(results, overview, opened, files.view)
        # Three digits, so that none is rounded away. A draft's tiles were not all tested.
        damaged = None if slide.draft_for else float(f"{slide.index.damaged_share:.3g}")
        last = {"min_object_um2": results.min_area, "model": method.provenance}
        return results.summary | last | {"damaged_share": damaged} | inference | roi
