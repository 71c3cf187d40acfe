"""The folder that `predict` writes to. It replaces only files that it wrote itself."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from benchmark.datasets.survey import SurveyedSlide
from benchmark.errors import UserError
from benchmark.prediction.exports import Findings
from benchmark.prediction.masks import MaskPyramid
from benchmark.prediction.outlines import Tracer
from benchmark.scoring.results import Stored
from benchmark.scoring.tally import Patch
from benchmark.storage import publish_text, sha256
from benchmark.text import csv_text

SUFFIXES = "_mask.tif", ".geojson", "_objects.csv", "_overlay.jpg"
ELSEWHERE = "Choose another --out."


class Marker(Stored):
    """Saved before a slide's files, to claim their names, and again when they are whole."""

    run: str
    fingerprint: str
    mpp: float
    min_area: float
    summary: dict[str, Any] | None = None
    digests: list[str] | None = None


class OutputFolder:
    def __init__(self, path: Path, run_key: str) -> None:
        self.path, self.table = path, path / "slides.csv"
        self._markers = {
            file.stem: Marker.load(file) for file in self.markers_in(path).glob("[!.]*.json")
        }
        if any(each.run != run_key for each in self._markers.values()):
            raise UserError(f"{path} holds the predictions of another run. {ELSEWHERE}")
        if self.table.exists() and not self._markers:
            raise UserError(f"{self.table} was not written by `predict`, and is kept. {ELSEWHERE}")

    @staticmethod
    def markers_in(path: Path) -> Path:
        return path / ".done"

    def finished(self, name: str, wanted: Marker) -> dict[str, Any] | None:
        """The slide's row if it is done as wanted; None if its files may be written."""
        earlier, files = self._markers.get(name), _files(self.path, name)
        if earlier and earlier.summary:
            if earlier.fingerprint != wanted.fingerprint:
                raise UserError(f"{self.path} holds another slide called {name}. {ELSEWHERE}")
            is_same = (earlier.mpp, earlier.min_area) == (wanted.mpp, wanted.min_area)
            if is_same and all(file.exists() for file in files):
                return earlier.summary
        for number, file in enumerate(files):
            if not file.exists():
                continue
            is_ours = earlier and (not earlier.digests or earlier.digests[number] == sha256(file))
            if not is_ours:
                raise UserError(f"{file} is not as `predict` wrote it, and is kept. {ELSEWHERE}")
        return None

    def write(
        self, slide: SurveyedSlide, patches: Iterable[Patch], marker: Marker, provenance: str
    ) -> dict[str, Any]:
        name = slide.entry.id
        self._mark(name, marker)
        summary = export(slide, patches, marker.min_area, provenance, self.path)
        digests = [sha256(file) for file in _files(self.path, name)]
        self._mark(name, marker.model_copy(update={"summary": summary, "digests": digests}))
        return summary

    def write_table(self) -> None:
        """Of every finished slide, whichever command finished it."""
        if rows := [each.summary for _, each in sorted(self._markers.items()) if each.summary]:
            cells = [["" if value is None else value for value in row.values()] for row in rows]
            publish_text(self.table, csv_text([rows[0], *cells]))

    def _mark(self, name: str, marker: Marker) -> None:
        marker.save(self.markers_in(self.path) / f"{name}.json")
        self._markers[name] = marker


def export(
    slide: SurveyedSlide, patches: Iterable[Patch], min_area: float, provenance: str, out: Path
) -> dict[str, Any]:
    """Write one slide's files, and return its row of the table."""
    tracer, pyramid = Tracer(len(slide.card.classes)), MaskPyramid(slide)
    for patch in patches:
        tracer.add(patch)
        pyramid.add(patch)
    found = tracer.objects()
    count = sum(each.pixels.sum() >= min_area / slide.pixel_um2 for each in found)
    findings = Findings(slide, found[:count], found[count:], provenance)
    mask, outlines, objects, overlay = _files(out, slide.entry.id)
    pyramid.write(mask, json.dumps({"classes": slide.card.classes, "model": provenance}))
    findings.write_geojson(outlines)
    findings.write_table(objects)
    findings.write_overlay(overlay)
    return findings.summary() | {"min_object_um2": min_area, "model": provenance}


def _files(folder: Path, name: str) -> list[Path]:
    return [folder / (name + suffix) for suffix in SUFFIXES]
