"""Label files, loose or in a zip archive, parsed within stated limits."""

import io
import json
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from xml.etree.ElementTree import Element

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from benchmark.errors import UserError, reading
from benchmark.labels.asap import read_asap
from benchmark.labels.imagescope import read_imagescope
from benchmark.labels.ndpa import read_ndpa
from benchmark.labels.qupath import read_qupath
from benchmark.labels.shapes import Drawing, Frame
from benchmark.storage import digest, sha256

OUTLINE_SUFFIXES = (".xml", ".geojson", ".json", ".ndpa")
IMAGE_SUFFIXES = (".ome.tiff", ".ome.tif", ".tiff", ".tif", ".png")
MAX_BYTES = 256 << 20
MAX_VERTICES = 2_000_000
MAX_NESTING = 64


@dataclass(frozen=True)
class LabelFile:
    path: Path
    member: str | None = None
    """Its name within the archive at `path`. Archives are read in memory, never unpacked."""
    checked: str | None = None
    """The digest that it had when it was checked. No other bytes are parsed."""

    def __str__(self) -> str:
        return f"{self.path}:{self.member}" if self.member else str(self.path)

    @property
    def name(self) -> str:
        return PurePosixPath(self.member).name if self.member else self.path.name

    @property
    def is_image(self) -> bool:
        return self.name.lower().endswith(IMAGE_SUFFIXES)

    def digest(self) -> str:
        with reading(self, "labels"):
            return sha256(self.path) if self.is_image else digest(self._content())

    def drawing(self, frame: Frame | None) -> Drawing:
        with reading(self, "labels"):
            content = self._content()
            if self.checked:
                self.require_checked(digest(content))
            if not content.strip():
                return Drawing()
            if self.name.lower().endswith("json"):
                return read_qupath(_parse_json(content), frame)
            match (root := _parse_xml(content)).tag:
                case "ASAP_Annotations":
                    return read_asap(root)
                case "Annotations":
                    return read_imagescope(root)
                case "annotations":
                    return read_ndpa(root, frame)
            raise ValueError(f"<{root.tag}> does not start an ASAP, ImageScope or NDPA file")

    def require_checked(self, found: str) -> None:
        if found != self.checked:
            raise UserError(f"{self} changed since it was checked. Run the command again.")

    def _content(self) -> bytes:
        if self.member is None:
            self._check_size(self.path.stat().st_size)
            return self.path.read_bytes()
        with zipfile.ZipFile(self.path) as archive, archive.open(self.member) as file:
            size = archive.getinfo(self.member).file_size
            self._check_size(size)
            return file.read(size)

    def _check_size(self, size: int) -> None:
        if size > MAX_BYTES:
            raise UserError(
                f"{self} is {size >> 20:,} MiB, and an outline file may be {MAX_BYTES >> 20} MiB. "
                "Export the annotations without detections."
            )


def archive_members(path: Path) -> list[LabelFile]:
    with reading(path, "a zip archive"), zipfile.ZipFile(path) as archive:
        files = [LabelFile(path, name) for name in archive.namelist() if not name.endswith("/")]
    return [file for file in files if not file.name.startswith(".")]


def _check_vertices(count: int) -> None:
    if count > MAX_VERTICES:
        raise ValueError(f"it has about {count:,} vertices, and the limit is {MAX_VERTICES:,}")


def _check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise ValueError(f"it is nested more than {MAX_NESTING} deep")


def _parse_json(content: bytes) -> object:
    _check_vertices(content.count(b"[") + content.count(b"{"))
    brackets = re.sub(rb'"(?:[^"\\]++|\\.)*+"?', b"", content, flags=re.DOTALL)
    brackets = brackets.translate(None, bytes(set(range(256)) - set(b"[]{}")))
    opens = np.isin(np.frombuffer(brackets[: 2 * MAX_VERTICES], np.uint8), list(b"[{"))
    _check_nesting(np.where(opens, 1, -1).cumsum().max(initial=0))
    return json.loads(content)


def _parse_xml(content: bytes) -> Element:
    # NDPA spends three elements on a vertex, and the other formats one.
    _check_vertices(content.count(b"<") - content.count(b"</") - 2 * content.count(b"<point>"))
    depth = 0
    events = ElementTree.iterparse(io.BytesIO(content), ("start", "end"))
    try:
        for event, element in events:  # noqa: B007 (the last element to end is the root)
            depth += 1 if event == "start" else -1
            _check_nesting(depth)
    except DefusedXmlException as error:
        raise ValueError("it declares XML entities, which are not expanded") from error
    return element
