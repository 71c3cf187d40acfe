"""Naming stored work by its content, writing it whole, and noticing when it has changed."""

from benchmark.storage.hashes import digest, fingerprint, key, sha256
from benchmark.storage.rows import Rows
from benchmark.storage.watching import DIGESTS, ChangedError, Watch, file_digest
from benchmark.storage.writing import DISK_FULL, lock, publish_text, publishing, recall, remember

__all__ = [
    "DIGESTS",
    "DISK_FULL",
    "ChangedError",
    "Rows",
    "Watch",
    "digest",
    "file_digest",
    "fingerprint",
    "key",
    "lock",
    "publish_text",
    "publishing",
    "recall",
    "remember",
    "sha256",
]
