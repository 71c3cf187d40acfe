"""What becomes of freed memory. Only glibc is told; other allocators are left as they are."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Or it would be given back, and faulted in again, at every step."""
    if _glibc:
        _glibc.mallopt(M_MMAP_MAX, 0)
        _glibc.mallopt(M_TRIM_THRESHOLD, -1)


def release_freed_memory() -> None:
    """Small results that outlive a batch strand the room of its tensors, which adds up."""
    if _glibc:
        _glibc.malloc_trim(0)
