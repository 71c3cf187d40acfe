"""Label files, loose or in a zip archive, parsed within stated limits."""

import gzip
import io
import json
import re
import zipfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from xml.etree.ElementTree import Element

import numpy as np
import shapely
from defusedxml import DefusedXmlException, ElementTree

from benchmark.errors import UserError, reading
from benchmark.labels.asap import read_asap
from benchmark.labels.imagescope import read_imagescope
from benchmark.labels.ndpa import read_ndpa
from benchmark.labels.qupath import read_qupath
from benchmark.labels.rasters import IMAGE_STARTS
from benchmark.labels.shapes import Drawing, Frame
from benchmark.storage import digest, sha256

PLAIN_SUFFIXES = (".xml", ".geojson", ".json", ".ndpa", ".annotations")
OUTLINE_SUFFIXES = (*(f"{suffix}.gz" for suffix in PLAIN_SUFFIXES), *PLAIN_SUFFIXES)
IMAGE_SUFFIXES = (".ome.tiff", ".ome.tif", ".tiff", ".tif", ".png", ".bmp")
GZIP_START, ZIP_START = b"\x1f\x8b", b"PK"
XML_FORMATS = {
    "ASAP_Annotations": {"Annotations", "AnnotationGroups", "Annotation"},
    "Annotations": {"Annotation"},
    "annotations": {"ndpviewstate"},
}
"""The root of each format, and what may lie in it. Other programs use the same roots."""
FORMATS = "GeoJSON, or the XML of HALO, ASAP, ImageScope or NDPA"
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

    def size(self) -> int:
        """In bytes, unpacked."""
        with reading(self, "labels"):
            return len(self._content())

    def drawing(self, frame: Frame | None, is_prediction: bool = False) -> Drawing:
        """A prediction's detections are read too, and its file may not be blank."""
        with reading(self, "labels"):
            content = self._content()
            if self.checked:
                self.require_checked(digest(content))
            if content and not content.isspace():
                drawing = _parse(content, frame, is_prediction)
            elif is_prediction:
                raise ValueError(
                    "it is empty. Where nothing was found, give a GeoJSON collection of no features"
                )
            else:
                drawing = Drawing()
        drawing.canvas = shapely.box(0, 0, frame.width, frame.height) if frame else None
        return drawing

    def require_checked(self, found: str) -> None:
        if found != self.checked:
            raise UserError(f"{self} changed since it was checked. Run the command again.")

    def _content(self) -> bytes:
        if not (stored := self._stored()).startswith(GZIP_START):
            return stored
        content = gzip.GzipFile(fileobj=io.BytesIO(stored)).read(MAX_BYTES + 1)
        self._check_size(len(content))
        return content

    def _stored(self) -> bytes:
        if self.member is None:
            self._check_size(self.path.stat().st_size)
            return self.path.read_bytes()
        with zipfile.ZipFile(self.path) as archive, archive.open(self.member) as file:
            stated = archive.getinfo(self.member)
            self._check_size(stated.file_size)
            # `zipfile` unpacks the other methods without a bound, whatever size is stated.
            if stated.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("it is not packed in zip's usual way, deflate. Unpack it")
            return file.read(stated.file_size)

    def _check_size(self, size: int) -> None:
        if size > MAX_BYTES:
            raise UserError(
                f"{self} is too large: an outline file may be {MAX_BYTES >> 20} MiB, unpacked. "
                "Export the annotations without detections."
            )


def archive_members(path: Path) -> list[LabelFile]:
    with reading(path, "a zip archive"), zipfile.ZipFile(path) as archive:
        files = [LabelFile(path, name) for name in archive.namelist() if not name.endswith("/")]
    files = [file for file in files if not file.name.startswith(".")]
    if twice := [file.member for file, count in Counter(files).items() if count > 1]:
        raise UserError(f"{path} holds two files called {twice[0]}. Pack it again with one.")
    return files


def first_character(content: bytes) -> bytes:
    """The first character of a text in UTF-8 or UTF-16 that is not a space."""
    return content.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1]


def _parse(content: bytes, frame: Frame | None, detections: bool) -> Drawing:
    if content.startswith((*IMAGE_STARTS, ZIP_START)):
        kind = "a zip archive" if content.startswith(ZIP_START) else "an image"
        raise ValueError(f"it is {kind}. Give it the suffix of one")
    if (first := first_character(content)) in (b"{", b"["):
        return read_qupath(_parse_json(content), frame, detections)
    if first != b"<":
        raise ValueError(f"it is not {FORMATS}")
    root = _parse_xml(content)
    expected, inside = XML_FORMATS.get(root.tag), {child.tag for child in root}
    if expected is None or (inside and not inside & expected):
        raise ValueError(f"its <{root.tag}> does not hold {FORMATS}")
    if root.tag == "annotations":
        return read_ndpa(root, frame)
    return read_imagescope(root) if root.tag == "Annotations" else read_asap(root)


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
    _check_nesting(int(np.where(opens, 1, -1).cumsum().max(initial=0)))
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
