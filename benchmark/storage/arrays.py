"""Cached arrays, with a checksum for every row."""

import math
import os
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from benchmark.errors import UserError
from benchmark.storage.watching import TICK_NS, Stamp
from benchmark.storage.writing import atomic_write, discard_damaged, lock

SUM_BYTES = 8


@dataclass(frozen=True)
class ArrayFile:
    """Equal-shaped arrays, end to end in one raw file. No handle outlives a read.

    A second file holds a seal, and then each row's checksum. The seal is a hash of the checksums
    and of the stamp that the first file had when it last matched them.
    """

    path: Path
    count: int
    shape: tuple[int, ...]
    dtype: str = "uint8"

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def size(self) -> int:
        return self.count * self.row_bytes

    def is_complete(self) -> bool:
        """The file is read through only if it was touched, and is discarded if it is damaged."""
        if not self.path.exists():
            return False
        if self._is_sealed():
            return True
        with lock(self.path):
            return self._check()

    def write(self, rows: Iterable[NDArray[Any]]) -> None:
        """Rows, or blocks of them. They are left unread if another process has written them."""
        with self.writing() as append:
            if append:
                for each in rows:
                    append(each)

    @contextmanager
    def writing(self) -> Iterator[Callable[[NDArray[Any]], None] | None]:
        """A function that takes the next rows, or None if another process has written them."""
        with lock(self.path):
            if self._check():
                yield None
                return
            sums = array("Q")
            with atomic_write(self.path, locked=True) as draft:
                with draft.open("wb") as file:

                    def append(rows: NDArray[Any]) -> None:
                        block = np.ascontiguousarray(rows, self.dtype).reshape(-1, *self.shape)
                        sums.extend(xxh3_64_intdigest(row.data) for row in block)
                        file.write(block.data)

                    yield append
                if len(sums) != self.count:
                    raise ValueError(f"{self.path} takes {self.count} rows, not {len(sums)}")
                # Dated back, so that even a write within this tick changes the stamp.
                earlier = draft.stat().st_mtime_ns - TICK_NS
                os.utime(draft, ns=(earlier, earlier))
            self._seal(Stamp.of(self.path), sums.tobytes())

    def read(self, indices: Iterable[int]) -> NDArray[Any]:
        wanted, row_bytes, sums = [int(index) for index in indices], self.row_bytes, self._sums
        rows = np.empty((len(wanted), *self.shape), self.dtype)
        content = rows.reshape(-1).view(np.uint8).data
        with self.path.open("rb", buffering=0) as file:
            for place, index in enumerate(wanted):
                row = content[place * row_bytes : (place + 1) * row_bytes]
                file.seek(index * row_bytes)
                if file.readinto(row) != row_bytes or xxh3_64_intdigest(row) != sums[index]:
                    self._sums_path.unlink(missing_ok=True)
                    raise self._damaged()
        return rows

    @property
    def _sums_path(self) -> Path:
        return self.path.with_suffix(".sums")

    @cached_property
    def _sums(self) -> array[int]:
        _, sums = self._stored_sums()
        if len(sums) != self.count * SUM_BYTES:
            raise self._damaged()
        return array("Q", sums)

    def _damaged(self) -> UserError:
        return UserError(
            f"{self.path} in the cache was damaged or deleted while in use. "
            "Run the command again, and it will be rebuilt."
        )

    def _stored_sums(self) -> tuple[bytes, bytes]:
        try:
            content = self._sums_path.read_bytes()
        except FileNotFoundError:
            content = b""
        return content[:SUM_BYTES], content[SUM_BYTES:]

    def _is_sealed(self) -> bool:
        seal, sums = self._stored_sums()
        stamp = Stamp.of(self.path)
        return stamp.size == self.size and seal == _seal_of(stamp, sums)

    def _seal(self, stamp: Stamp, sums: bytes) -> None:
        with atomic_write(self._sums_path, locked=True) as draft:
            draft.write_bytes(_seal_of(stamp, sums) + sums)

    def _check(self) -> bool:
        """`is_complete`, for the holder of the lock."""
        if not self.path.exists():
            return False
        if self._is_sealed():
            return True
        stamp, found = Stamp.of(self.path), array("Q")
        is_settled = stamp.is_settled()
        with self.path.open("rb") as file:
            found.extend(xxh3_64_intdigest(file.read(self.row_bytes)) for _ in range(self.count))
        if stamp.size != self.size or found.tobytes() != self._stored_sums()[1]:
            discard_damaged(self.path)
            return False
        if is_settled:
            self._seal(stamp, found.tobytes())
        return True


def _seal_of(stamp: Stamp, sums: bytes) -> bytes:
    return xxh3_64_digest(repr(tuple(stamp)).encode() + sums)
