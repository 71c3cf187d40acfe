"""The speed and the peak memory of a training loop."""

import gc
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from benchmark.training.device import Device
from benchmark.training.heap import release_freed_memory

TIMED_SECONDS = 2.0
PROCESS = Path("/proc/self")


def steps_per_second(step: Callable[[], Tensor]) -> float:
    """Time `step` in bursts that double in length, waiting for the device only after each."""
    count = 1
    while True:
        started = time.perf_counter()
        [step() for _ in range(count)][-1].item()
        if (seconds := time.perf_counter() - started) >= TIMED_SECONDS / 2:
            return count / seconds
        count *= 2


def watch_memory(device: Device) -> Callable[[], int | None]:
    """Free what is unused. The function that is returned gives the peak from now on, in bytes."""
    gc.collect()
    if device.is_cuda:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        return torch.cuda.max_memory_reserved
    if device.name == "cpu":
        release_freed_memory()
        with suppress(OSError):  # Only Linux can start its count of the peak again.
            (PROCESS / "clear_refs").write_text("5")
            return _peak_of_process
    return lambda: None


def _peak_of_process() -> int | None:
    found = re.search(r"VmHWM:\s*(\d+)", (PROCESS / "status").read_text())
    return int(found[1]) << 10 if found else None
