import os
import time


def cpu_seconds():
    """Of this process and all its finished descendants, in the kernel too."""
    return time.process_time() + sum(os.times()[2:4])
