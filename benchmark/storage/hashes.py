"""Hashes of values and of files."""

import hashlib
import json
from pathlib import Path

import xxhash

SAMPLES, SAMPLE_BYTES = 32, 1 << 15
CHUNK_BYTES = 1 << 20


def key(*parts: object) -> str:
    """A short hash of JSON-like values."""
    return digest(json.dumps(parts, sort_keys=True).encode())


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def xxh3(path: Path) -> str:
    """A hash of all of a file, at the speed of its disk."""
    content = xxhash.xxh3_128()
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(CHUNK_BYTES):
            content.update(chunk)
    return content.hexdigest()


def fingerprint(path: Path) -> str:
    """A hash of a file's size and of 1 MiB spread evenly over it, or of those of a folder's files.

    It tells slides apart, and can miss an edit of one.
    """
    if path.is_dir():
        return key(sorted(fingerprint(file) for file in path.glob("[!.]*") if file.is_file()))
    size = path.stat().st_size
    content = hashlib.sha256()
    with path.open("rb") as file:
        for sample in range(SAMPLES):
            file.seek(max(size - SAMPLE_BYTES, 0) * sample // (SAMPLES - 1))
            content.update(file.read(SAMPLE_BYTES))
    return key(size, content.hexdigest())
