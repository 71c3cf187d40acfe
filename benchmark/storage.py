"""Naming stored work by its content, and writing it so that nobody sees half a file."""

import hashlib
import json
import math
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from filelock import BaseFileLock, FileLock
from numpy.typing import NDArray

SAMPLES, SAMPLE_BYTES = 32, 1 << 15


def key(*parts: object) -> str:
    """A short hash of JSON-like values."""
    return digest(json.dumps(parts, sort_keys=True).encode())


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def xxh3(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def fingerprint(path: Path) -> str:
    """A hash of a large file's size and of 1 MiB spread evenly from its start to its end."""
    size = path.stat().st_size
    content = hashlib.sha256()
    with path.open("rb") as file:
        for sample in range(SAMPLES):
            file.seek(max(size - SAMPLE_BYTES, 0) * sample // (SAMPLES - 1))
            content.update(file.read(SAMPLE_BYTES))
    return key(size, content.hexdigest())


def lock(path: Path, wait: bool = True) -> BaseFileLock:
    """Held by whichever process is making `path`, and freed however that process ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path.with_name(f".{path.name}.lock"), blocking=wait)


@contextmanager
def publishing(path: Path, locked: bool = False) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` only once it is whole.

    Under a lock the draft's name is fixed, so that one left by a killed process is replaced.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{'draft' if locked else uuid.uuid4().hex}.{path.name}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def publish_text(path: Path, text: str) -> None:
    with publishing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


@dataclass(frozen=True)
class Rows:
    """Equal-shaped arrays, end to end in one raw file. No handle outlives a read."""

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
        return self.path.exists() and self.path.stat().st_size == self.size

    def write(self, rows: Iterable[NDArray[Any]]) -> None:
        """`rows` is left unread if another process has written them meanwhile."""
        with lock(self.path):
            if not self.is_complete():
                with publishing(self.path, locked=True) as draft, draft.open("wb") as file:
                    for row in rows:
                        file.write(np.ascontiguousarray(row, self.dtype).data)

    def read(self, indices: Iterable[int]) -> NDArray[Any]:
        content, row_bytes = bytearray(), self.row_bytes
        with self.path.open("rb", buffering=0) as file:
            for index in indices:
                file.seek(int(index) * row_bytes)
                content += file.read(row_bytes)
        return np.frombuffer(content, self.dtype).reshape(-1, *self.shape)
