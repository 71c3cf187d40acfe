"""Knowing that a large file is unchanged, without reading it again."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from benchmark.errors import UserError
from benchmark.storage.hashes import key, xxh3
from benchmark.storage.writing import recall, remember

DIGESTS = "digests"
TICK_NS = 2 * 10**9
"""The coarsest step of a file system's clock, which is FAT's."""


class Stamp(NamedTuple):
    """A program can put a file's modification time back, but not its change time."""

    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int

    @classmethod
    def of(cls, path: Path) -> Self:
        status = path.stat()
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)

    def is_settled(self) -> bool:
        """Whether a write from now on must change the stamp. One in the same tick need not."""
        now = time.time_ns()
        return min(abs(now - self.mtime_ns), abs(now - self.ctime_ns)) > TICK_NS


def file_digest(path: Path, cache: Path, method: Callable[[Path], str] = xxh3) -> str:
    """A hash of all the file's bytes, which `cache` remembers for as long as its stamp lasts."""
    record = cache / DIGESTS / key(str(path.resolve()), method.__name__)
    stamp = Stamp.of(path)
    stamped, _, found = (recall(record) or "").partition(" ")
    if stamped != key(stamp):
        is_settled, found = stamp.is_settled(), method(path)
        if is_settled and Stamp.of(path) == stamp:
            remember(record, f"{key(stamp)} {found}")
    return found


class ChangedError(UserError):
    """An input is no longer what the work's key says. Its argument is the file."""

    def __str__(self) -> str:
        return f"{self.args[0]} changed since it was checked. Run the command again."


class Watch:
    """Vouches that what was read from `files`, from now until `verify`, is what was checked.

    As a context, it verifies at its end.
    """

    def __init__(self, files: Sequence[Path], is_as_checked: Callable[[], bool]) -> None:
        self._files, self._is_as_checked = files, is_as_checked
        self._stamps, self._is_settled = self._look(), False
        self.verify()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None or issubclass(kind, Exception):  # A change would explain the error.
            self.verify()

    def verify(self) -> None:
        if not self._is_settled:
            is_settled = all(stamp.is_settled() for stamp in self._stamps)
            if self._look() != self._stamps or not self._is_as_checked():
                raise self._changed()
            self._is_settled = is_settled
        if self._look() != self._stamps:
            raise self._changed()

    def _look(self) -> list[Stamp]:
        try:
            return [Stamp.of(file) for file in self._files]
        except FileNotFoundError as error:
            raise self._changed() from error

    def _changed(self) -> ChangedError:
        return ChangedError(self._files[0])
