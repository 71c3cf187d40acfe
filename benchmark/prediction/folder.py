"""The folder that `predict` writes to. It replaces only files that it wrote itself."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from benchmark.console import say
from benchmark.errors import UserError
from benchmark.prediction.exports import SUFFIXES, Files
from benchmark.prediction.method import Method
from benchmark.prediction.page import write_page
from benchmark.prediction.table import write_table
from benchmark.scoring.names import Inference
from benchmark.scoring.stored import Stored
from benchmark.storage import sha256

OTHER_OUT = "Choose another --out."
MAX_NAME_BYTES = 255 - max(map(len, SUFFIXES))
Row = dict[str, Any]


class Marker(Stored):
    """Saved before a slide's files, to reserve their names, and again once they are complete."""

    format: int = 3
    run: str
    """The key of the run, or of the ensemble."""
    weights: list[str] | None = None
    """The checksum of each run's weights; None before format 3."""
    inference: Inference = "grid"
    flips: bool = False
    fingerprint: str
    content: str | None = None
    """A hash of all the slide's bytes; None in format 1."""
    place: str | None = None
    """A hash of its path and size, which a repair in place leaves as they are."""
    mpp: float
    min_area: float | None
    """None where format 1 was given one that is not finite."""
    region: str | None = None
    summary: Row | None = None
    digests: list[str] | None = None
    """Of the `Files` that were written."""

    def row(self) -> Row:
        """The summary under today's headings. Format 1 divided by the area of the patches."""
        assert self.summary
        row = self.summary | {"inference": self.inference, "flips": self.flips}
        if self.format == 1:
            row = {"slide": row["slide"], "tissue_mm2": None} | row | {"damaged_share": None}
            for heading in self.summary:
                if heading.endswith("_per_mm2_of_tissue"):
                    row[heading.removesuffix("tissue") + "patches"] = row[heading]
                    row[heading] = None
        return row


class OutputFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.table = path, path / "slides.csv"
        self._markers = self._load_markers()
        finished = [each for each in self._markers.values() if each.summary]
        self._earlier_rows = [row for each in finished for row in (each.summary, each.row()) if row]
        if self.table.exists() and not self._markers:
            raise UserError(f"{self.table} was not written by `predict`, and is kept. {OTHER_OUT}")

    @staticmethod
    def markers_in(path: Path) -> Path:
        return path / ".done"

    @property
    def inference(self) -> Inference | None:
        """That of the slides that it holds."""
        return next((each.inference for each in self._markers.values()), None)

    def require_only(self, method: Method) -> None:
        for each in self._markers.values():
            if each.run != method.key or each.weights not in (None, method.weights):
                raise UserError(
                    f"{self.path} holds the predictions of another run or ensemble. {OTHER_OUT}"
                )
            if (each.inference, each.flips) != (method.inference, method.flips):
                flips = "and" if each.flips else "and no"
                raise UserError(
                    f"{self.path} holds predictions made with --inference {each.inference} {flips} "
                    "--flips. Give the same to add to them, or choose another --out."
                )

    def finished(self, name: str, wanted: Marker, probabilities: bool) -> Row | None:
        """The slide's row if it is done as wanted; None if its files may be written."""
        if len(os.fsencode(name)) > MAX_NAME_BYTES:
            raise UserError(
                f"Its name is over {MAX_NAME_BYTES} bytes, too long for its files. Shorten it."
            )
        earlier, files = self._markers.get(name), Files.of(self.path, name)
        if (
            earlier
            and earlier.summary
            and any(file.exists() for file in files if file != files.view)
        ):
            if earlier.fingerprint != wanted.fingerprint and earlier.place != wanted.place:
                raise UserError(
                    f"{self.path} holds another slide called {name}. {OTHER_OUT} "
                    "If this one replaces it, delete its files there."
                )
            needed = [*files[:4], *[files.view] * (earlier.format > 2)]
            needed += [files.probabilities] * probabilities
            options = [(each.mpp, each.min_area, each.region) for each in (earlier, wanted)]
            is_complete = all(file.exists() for file in needed) and options[0] == options[1]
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
            elif earlier.region != wanted.region:
                say(f"Note: the results for {name} are out of date: its region differs.", "yellow")
        self._require_unedited(name)
        return None

    def write(self, name: str, marker: Marker, write: Callable[[Files], Row]) -> Row:
        """Until now, the slide's earlier results stood, and may have been edited."""
        self._require_unedited(name)
        self._mark(name, marker)
        summary = write(files := Files.of(self.path, name))
        digests = [sha256(file) for file in files if file != files.probabilities or file.exists()]
        self._mark(name, marker.model_copy(update={"summary": summary, "digests": digests}))
        return summary

    def write_summaries(self, method: Method, failures: Mapping[str, str]) -> Path | None:
        """The table and the page of every finished slide, whichever process finished it.
        Returns the page, if it was written."""
        rows = [each.row() for _, each in sorted(self._load_markers().items()) if each.summary]
        if not rows:
            return None
        write_table(self.table, rows, self._earlier_rows)
        return write_page(self.path, method, rows, failures)

    def _load_markers(self) -> dict[str, Marker]:
        files = self.markers_in(self.path).glob("[!.]*.json")
        return {file.stem: Marker.load(file) for file in files}

    def _edited_file(self, name: str) -> Path | None:
        """A file of this slide that `predict` did not write, or that was edited since."""
        earlier = self._markers.get(name)
        for number, file in enumerate(Files.of(self.path, name)):
            if file.exists() and not (
                earlier
                and (not earlier.digests or earlier.digests[number : number + 1] == [sha256(file)])
            ):
                return file
        return None

    def _require_unedited(self, name: str) -> None:
        if file := self._edited_file(name):
            raise UserError(f"{file} is not as `predict` wrote it, and is kept. {OTHER_OUT}")

    def _mark(self, name: str, marker: Marker) -> None:
        marker.save(self.markers_in(self.path) / f"{name}.json")
        self._markers[name] = marker
