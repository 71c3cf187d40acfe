"""The slides among the files and folders that `predict` is given."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from benchmark.errors import UserError
from benchmark.prediction.exports import SUFFIXES
from benchmark.scoring.results import RECORD_FILE, WEIGHTS_FILE
from benchmark.slides.files import group_slides
from benchmark.slides.slide import SLIDE_SUFFIXES


def is_run(path: Path) -> bool:
    """An unfinished one counts too, or it would pass for a folder without slides, and an ensemble
    would lack a member."""
    is_named_so = re.fullmatch(r"seed\d+-[0-9a-f]{20}", path.name)
    return bool(is_named_so) or any((path / name).exists() for name in (RECORD_FILE, WEIGHTS_FILE))


def find_slides(given: Iterable[Path]) -> list[Path]:
    """Each slide once, in order. Unreadable folders and broken links are listed too, so that
    they are reported as failures."""
    files: list[Path] = []
    seen: set[Path] = set()
    for path in given:
        if is_run(path):
            raise UserError(f"{path} is a run among the slides. Give all runs first.")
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
