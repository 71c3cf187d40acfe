"""Which files are slides, and which files a slide is made of."""

from collections.abc import Container, Iterable
from configparser import ConfigParser
from contextlib import suppress
from pathlib import Path

from benchmark.errors import UserError, reading
from benchmark.slides.dicom import DICOM_FILES, broken_in, only_series_in, series_in
from benchmark.slides.slide import PICTURE_SUFFIXES, SLIDE_SUFFIXES

HAMAMATSU_SUFFIXES = (".vms", ".vmu")
HAMAMATSU_PARTS = ("imagefile", "mapfile", "optimisationfile", "macroimage")


def slide_files(path: Path) -> list[Path]:
    """Every file that holds a slide's pixels, in a fixed order, the main one first."""
    if path.is_dir():
        return only_series_in(path)
    suffix, parts = path.suffix.lower(), []
    if suffix == ".dcm":
        parts = next((files for files in series_in(path.parent) if path in files), [])
    elif suffix == ".mrxs":
        parts = sorted(path.with_suffix("").glob("[!.]*"))
    elif suffix in HAMAMATSU_SUFFIXES:
        parts = _hamamatsu_parts(path)
    return [path, *(part for part in parts if part != path and part.is_file())]


def group_slides(paths: Iterable[Path]) -> list[Path]:
    """The slides among matched paths, each once and in order. Unknown files pass through."""
    matched = dict.fromkeys(paths)
    folders = {path for path in matched if path.is_dir()}
    slides_of: dict[Path, list[Path]] = {folder: [] for folder in folders}
    for path in matched:
        if path.suffix.lower() in HAMAMATSU_SUFFIXES:
            with suppress(UserError):  # It is reported when that slide is opened.
                slides_of |= {part: [] for part in _hamamatsu_parts(path)}
    for folder in folders | {path.parent for path in matched if path.suffix.lower() == ".dcm"}:
        if any(folder.glob(DICOM_FILES)):
            slides_of |= _dicom_slides(folder, matched)
    return list(dict.fromkeys(slide for path in matched for slide in slides_of.get(path, [path])))


def _dicom_slides(folder: Path, matched: Container[Path]) -> dict[Path, list[Path]]:
    """The slides that a folder and each of its DICOM files stand for."""
    series = series_in(folder)
    is_alone = len(series) == 1 and not _holds_other_slides(folder)
    if is_alone:
        series[0] += broken_in(folder)
    slides_of: dict[Path, list[Path]] = {}
    for files in series:
        named = [file for file in files if file in matched]
        slide = folder if is_alone and len(named) != 1 else (named or files)[0]
        slides_of |= {file: [slide] for file in files}
    # With no sound series the folder stays, so that opening it tells what is wrong.
    slides_of[folder] = [slides_of[files[0]][0] for files in series] or [folder]
    return slides_of


def _holds_other_slides(folder: Path) -> bool:
    suffixes = set(SLIDE_SUFFIXES) - {".dcm", *PICTURE_SUFFIXES}
    return any(file.suffix.lower() in suffixes for file in folder.iterdir())


def _hamamatsu_parts(path: Path) -> list[Path]:
    index = ConfigParser(interpolation=None, strict=False)
    with reading(path, "a slide"):
        index.read_string(path.read_text(encoding="utf-8-sig", errors="surrogateescape"))
    return sorted(
        path.parent / name
        for section in index.values()
        for key, name in section.items()
        if key.startswith(HAMAMATSU_PARTS)
    )
