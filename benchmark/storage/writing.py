"""Writing files so that nobody sees half of one, whenever the writer is killed."""

import errno
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path

from filelock import BaseFileLock, FileLock

from benchmark.console import say
from benchmark.storage.hashes import digest

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
DRAFT = ".draft-"
UNWRITTEN = "cannot be written"
NAME_END = 40
"""So much of a name is kept in its draft's, since libraries choose a format by the suffix."""


def lock(path: Path, wait: bool = True) -> BaseFileLock:
    """Held by whichever process is making `path`, and freed however that process ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path.with_name(f".{path.name}.lock"), blocking=wait)


@contextmanager
def atomic_write(path: Path, locked: bool = False) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` only once it is whole.

    The next command to write in the folder deletes a killed process's draft. If the caller
    holds `lock(path)`, the draft's name is fixed, and the next attempt replaces it.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        fixed = nullcontext(path.with_name(DRAFT + path.name))
        with fixed if locked else _unused_name(path) as draft:
            try:
                yield draft
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
    except OSError as error:
        if UNWRITTEN in str(error):  # Several files were being written, and one is named.
            raise
        ours = not error.filename or DRAFT in str(error.filename)
        cause = error.strerror if ours and error.strerror else str(error)
        advice = " Make room, and run the command again." if error.errno in DISK_FULL else ""
        named = type(error)(f"{path} {UNWRITTEN}: {cause.rstrip('.')}.{advice}")
        named.errno = error.errno
        raise named from error


def atomic_write_text(path: Path, text: str) -> None:
    with atomic_write(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def remember(path: Path, text: str) -> None:
    """Cache `text` under a line with its checksum."""
    atomic_write_text(path, f"{digest(text.encode())}\n{text}")


def recall(path: Path) -> str | None:
    """What `remember` wrote, if it is still that."""
    try:
        checksum, _, content = path.read_bytes().partition(b"\n")
    except FileNotFoundError:
        return None
    if checksum == digest(content).encode():
        return content.decode()
    discard_damaged(path)
    return None


def discard_damaged(path: Path) -> None:
    say(f"Note: {path} in the cache is damaged, and will be rebuilt.", "yellow")
    path.unlink(missing_ok=True)


@contextmanager
def _unused_name(path: Path) -> Iterator[Path]:
    """For a draft of `path`. A lock beside it shows that its writer lives."""
    _sweep_once(path.parent)
    held = path.with_name(f"{DRAFT}{uuid.uuid4().hex}.{path.name[-NAME_END:]}.lock")
    try:
        with FileLock(held):
            yield held.with_suffix("")
    finally:
        held.unlink(missing_ok=True)


@cache
def _sweep_once(parent: Path) -> None:
    for held in parent.glob(f"{DRAFT}*.lock"):
        with suppress(OSError):  # Its writer lives, or it is another user's.
            with FileLock(held, blocking=False):
                held.with_suffix("").unlink(missing_ok=True)
            held.unlink(missing_ok=True)
