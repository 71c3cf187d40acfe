"""Tuning what glibc's allocator does with freed memory. Other allocators are left alone."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Keep freed memory in the process, which saves page faults at every training step."""
    if _glibc:
        _glibc.mallopt(M_MMAP_MAX, 0)
        _glibc.mallopt(M_TRIM_THRESHOLD, -1)


def release_freed_memory() -> None:
    """Return freed memory to the system. Small results that outlive a batch fragment the heap."""
    if _glibc:
        _glibc.malloc_trim(0)
