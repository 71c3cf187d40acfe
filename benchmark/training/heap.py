"""Tuning what Python's collector and glibc's allocator do. Other allocators are left alone."""

import atexit
import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Keep freed memory in the process, which saves page faults at every training step."""
    if _glibc:
        _glibc.mallopt(M_MMAP_MAX, 0)
        _glibc.mallopt(M_TRIM_THRESHOLD, -1)


@contextmanager
def without_collections() -> Iterator[None]:
    """For imports. What they make lasts to the end, and searching it for garbage takes seconds."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def freeze_objects() -> None:
    """Keep all objects made so far out of garbage collection, until the process exits."""
    gc.freeze()
    atexit.register(gc.unfreeze)  # Or Triton reports its objects as leaked.


def release_freed_memory() -> None:
    """Return freed memory to the system. Small results that outlive a batch fragment the heap."""
    if _glibc:
        _glibc.malloc_trim(0)
