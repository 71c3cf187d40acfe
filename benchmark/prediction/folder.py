"""The folder that `predict` writes to. It replaces only files that it wrote itself."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from benchmark.console import say
from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.errors import UserError
from benchmark.prediction.exports import SlideObjects
from benchmark.prediction.masks import MaskPyramid
from benchmark.prediction.outlines import Tracer
from benchmark.prediction.table import write_table
from benchmark.scoring.predictor import Patch
from benchmark.scoring.stored import Stored
from benchmark.storage import sha256

SUFFIXES = "_mask.tif", ".geojson", "_objects.csv", "_overlay.jpg"
OTHER_OUT = "Choose another --out."
MAX_NAME_BYTES = 255 - max(map(len, SUFFIXES))


class Marker(Stored):
    """Saved before a slide's files, to reserve their names, and again once they are complete."""

    format: int = 2
    run: str
    fingerprint: str
    content: str | None = None
    """A hash of all the slide's bytes; None in format 1."""
    place: str | None = None
    """A hash of its path and size, which a repair in place leaves as they are."""
    mpp: float
    min_area: float | None
    """None where format 1 was given one that is not finite."""
    summary: dict[str, Any] | None = None
    digests: list[str] | None = None

    def row(self) -> dict[str, Any]:
        """The summary under today's headings. Format 1 divided by the area of the patches."""
        if self.format > 1 or not self.summary:
            return self.summary or {}
        row = {"slide": self.summary["slide"], "tissue_mm2": None} | self.summary
        row["damaged_share"] = None
        for heading in self.summary:
            if heading.endswith("_per_mm2_of_tissue"):
                row[heading.removesuffix("tissue") + "patches"], row[heading] = row[heading], None
        return row


class OutputFolder:
    def __init__(self, path: Path, run_key: str) -> None:
        self.path, self.table = path, path / "slides.csv"
        self._markers = {
            file.stem: Marker.load(file) for file in self.markers_in(path).glob("[!.]*.json")
        }
        finished = [each for each in self._markers.values() if each.summary]
        self._earlier_rows = [row for each in finished for row in (each.summary, each.row()) if row]
        if any(each.run != run_key for each in self._markers.values()):
            raise UserError(f"{path} holds the predictions of another run. {OTHER_OUT}")
        if self.table.exists() and not self._markers:
            raise UserError(f"{self.table} was not written by `predict`, and is kept. {OTHER_OUT}")

    @staticmethod
    def markers_in(path: Path) -> Path:
        return path / ".done"

    def finished(self, name: str, wanted: Marker) -> dict[str, Any] | None:
        """The slide's row if it is done as wanted; None if its files may be written."""
        if len(os.fsencode(name)) > MAX_NAME_BYTES:
            raise UserError(
                f"Its name is over {MAX_NAME_BYTES} bytes, too long for its files. Shorten it."
            )
        earlier, exist = self._markers.get(name), [f.exists() for f in _files(self.path, name)]
        if earlier and earlier.summary and any(exist):
            if earlier.fingerprint != wanted.fingerprint and earlier.place != wanted.place:
                raise UserError(
                    f"{self.path} holds another slide called {name}. {OTHER_OUT} "
                    "If this one replaces it, delete its files there."
                )
            same_options = (earlier.mpp, earlier.min_area) == (wanted.mpp, wanted.min_area)
            is_complete = all(exist) and same_options
            if is_complete and earlier.content == wanted.content:
                return earlier.row()
            if is_complete and not earlier.content and self._edited_file(name):
                say(
                    f"Note: {name} stays as 0.1.0 predicted it, since its files were edited.",
                    "yellow",
                )
                return earlier.row()
            if earlier.content != wanted.content:
                cause = "the slide has changed" if earlier.content else "they are from 0.1.0"
                say(f"Note: the results for {name} are out of date: {cause}.", "yellow")
        self._require_unedited(name)
        return None

    def write(
        self, slide: IndexedSlide, patches: Iterable[Patch], marker: Marker, provenance: str
    ) -> dict[str, Any]:
        name = slide.entry.id

        def then_reserve_names() -> Iterator[Patch]:
            """Earlier results stand, and may be edited, until the last patch is predicted."""
            yield from patches
            self._require_unedited(name)
            self._mark(name, marker)

        assert marker.min_area is not None
        summary = export(slide, then_reserve_names(), marker.min_area, provenance, self.path)
        digests = [sha256(file) for file in _files(self.path, name)]
        self._mark(name, marker.model_copy(update={"summary": summary, "digests": digests}))
        return summary

    def write_table(self) -> None:
        """Of every finished slide, whichever command finished it."""
        if rows := [each.row() for _, each in sorted(self._markers.items()) if each.summary]:
            write_table(self.table, rows, self._earlier_rows)

    def _edited_file(self, name: str) -> Path | None:
        """A file of this slide that `predict` did not write, or that was edited since."""
        earlier = self._markers.get(name)
        for number, file in enumerate(_files(self.path, name)):
            if file.exists() and not (
                earlier and (not earlier.digests or earlier.digests[number] == sha256(file))
            ):
                return file
        return None

    def _require_unedited(self, name: str) -> None:
        if file := self._edited_file(name):
            raise UserError(f"{file} is not as `predict` wrote it, and is kept. {OTHER_OUT}")

    def _mark(self, name: str, marker: Marker) -> None:
        marker.save(self.markers_in(self.path) / f"{name}.json")
        self._markers[name] = marker


def export(
    slide: IndexedSlide, patches: Iterable[Patch], min_area: float, provenance: str, out: Path
) -> dict[str, Any]:
    """Write one slide's files, and return its row of the table."""
    tracer, pyramid = Tracer(len(slide.card.classes)), MaskPyramid(slide)
    for patch in patches:
        tracer.add(patch)
        pyramid.add(patch)
    found = tracer.objects()
    count = sum(each.pixels.sum() >= min_area / slide.pixel_um2 for each in found)
    results = SlideObjects(slide, found[:count], found[count:], provenance)
    mask, outlines, objects, overlay = _files(out, slide.entry.id)
    pyramid.write(mask, json.dumps({"classes": slide.card.classes, "model": provenance}))
    results.write_geojson(outlines)
    results.write_table(objects)
    results.write_overlay(overlay)
    damaged = float(f"{slide.index.damaged_share:.3g}")  # So that none is rounded away.
    last = {"min_object_um2": min_area, "model": provenance, "damaged_share": damaged}
    return results.summary() | last


def _files(folder: Path, name: str) -> list[Path]:
    return [folder / (name + suffix) for suffix in SUFFIXES]
