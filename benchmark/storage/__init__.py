"""Naming stored work by its content, writing it whole, and noticing when it has changed."""

from benchmark.storage.arrays import ArrayFile
from benchmark.storage.hashes import digest, fingerprint, key, sha256
from benchmark.storage.watching import DIGESTS, ChangedError, Watch, file_digest
from benchmark.storage.writing import (
    DISK_FULL,
    atomic_write,
    atomic_write_text,
    lock,
    recall,
    remember,
)

__all__ = [
    "DIGESTS",
    "DISK_FULL",
    "ArrayFile",
    "ChangedError",
    "Watch",
    "atomic_write",
    "atomic_write_text",
    "digest",
    "file_digest",
    "fingerprint",
    "key",
    "lock",
    "recall",
    "remember",
    "sha256",
]
