"""Measuring memory."""

import re
from contextlib import suppress
from pathlib import Path

import psutil


def peaks_of(pid):
    """The peak memory so far, in GB, of a process and each of its descendants. Linux only."""
    with suppress(OSError, psutil.Error):
        for process in [main := psutil.Process(pid), *main.children(recursive=True)]:
            status = Path(f"/proc/{process.pid}/status").read_text()
            yield from (int(kib) * 1024e-9 for kib in re.findall(r"VmHWM:\s*(\d+)", status))
