"""The slides among the files and folders that `predict` is given."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from benchmark.errors import UserError
from benchmark.prediction.folder import SUFFIXES
from benchmark.scoring.results import RECORD_FILE
from benchmark.slides.files import group_slides
from benchmark.slides.slide import SLIDE_SUFFIXES


def find_slides(given: Iterable[Path]) -> list[Path]:
    """Each slide once, in order. Unreadable folders and broken links are listed too, so that
    they are reported as failures."""
    files: list[Path] = []
    seen: set[Path] = set()
    for path in given:
        if (path / RECORD_FILE).exists():
            raise UserError(f"{path} is a second run. Give one; `status` shows each row's folder.")
        files += _walk(path, seen) if path.is_dir() else [path]
    slides: dict[Path, Path] = {}
    for _, group in groupby(files, lambda file: file.parent):
        neighbours = list(group)
        with suppress(UserError):  # The file at fault raises it again, and the others go on.
            neighbours = group_slides(neighbours)
        slides |= {_real(path): path for path in neighbours}
    return list(slides.values())


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """The slide files under `folder`. Links are followed, and no folder is visited twice."""
    if _real(folder) in seen:
        return
    seen.add(_real(folder))
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError:
        yield folder
        return
    for path in sorted(paths, key=Path.is_dir):  # Files first, so a slide's stay together.
        is_slide = path.name.lower().endswith(SLIDE_SUFFIXES) and not path.name.endswith(SUFFIXES)
        if path.is_dir():
            yield from _walk(path, seen)
        elif is_slide or not (path.suffix or path.exists()):  # A link to an unmounted drive.
            yield path


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `resolve` raises an error for a link to itself.
