"""Which files make up a DICOM slide. Each level is a file, and they share a series."""

from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from benchmark.errors import UserError, reading

DICOM_FILES = "[!.]*.[dD][cC][mM]"
WHOLE_SLIDE_IMAGE = "1.2.840.10008.5.1.4.1.1.77.1.6"


def series_in(folder: Path) -> list[list[Path]]:
    """The files of each slide in a folder, the full resolution first. Broken files are in none."""
    series = defaultdict(list)
    for file in sorted(folder.glob("[!.]*")):
        with suppress(UserError):
            if header := _header(file):
                uid, width = header
                series[uid].append((-width, file))
    return [[file for _, file in sorted(files)] for files in series.values()]


def broken_in(folder: Path) -> dict[Path, UserError]:
    """The .dcm files whose header cannot be read, and why."""
    broken = {}
    for file in sorted(folder.glob(DICOM_FILES)):
        try:
            _header(file)
        except UserError as error:
            broken[file] = error
    return broken


def only_series_in(folder: Path) -> list[Path]:
    # A broken file may be the finest level, and OpenSlide would do without it.
    if broken := broken_in(folder):
        raise next(iter(broken.values()))
    series = series_in(folder)
    if not series:
        raise UserError(f"{folder} is a folder that holds no DICOM slide.")
    if len(series) > 1:
        raise UserError(f"{folder} holds {len(series)} DICOM slides. Give each its own folder.")
    return series[0]


def _header(file: Path) -> tuple[str, int] | None:
    """The series and the width of a whole-slide image, or None for any other file."""
    if not file.is_file():
        return None
    status = file.stat()
    return _read_header(file, (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(1 << 16)  # Slides that share a folder would each read the headers of all the others.
def _read_header(file: Path, _version: object) -> tuple[str, int] | None:
    with reading(file, "a DICOM file"), file.open("rb") as stream:
        if stream.read(132)[128:] != b"DICM":
            if file.suffix.lower() == ".dcm":
                raise ValueError("it has no DICOM header. Copy it again, or move it away")
            return None
        import pydicom  # Slow to import, and most cohorts have no use for it.

        tags = ["SeriesInstanceUID", "TotalPixelMatrixColumns", "ImageType"]
        header = pydicom.dcmread(file, stop_before_pixels=True, specific_tags=tags)
        if header.file_meta.MediaStorageSOPClassUID != WHOLE_SLIDE_IMAGE:
            return None
        is_level = "VOLUME" in header.ImageType  # As opposed to a photograph of the label.
        return header.SeriesInstanceUID, header.TotalPixelMatrixColumns if is_level else 0
