"""Benchmarks, run by `tox -e bench`. Each group times one stage beside its plain baseline, and
pytest-benchmark prints their ratio. None of them asserts a time."""

import subprocess
import sys
from contextlib import suppress

import pytest
from support.memory import peaks_of


@pytest.fixture
def timed_command(benchmark, capsys):
    """Times one command, and prints the peak memory of its largest process."""
    peaks = [0]

    def watch(*arguments):
        command = [sys.executable, "-m", "benchmark", *map(str, arguments)]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        while True:
            with suppress(subprocess.TimeoutExpired):
                output, _ = process.communicate(timeout=0.1)
                assert process.returncode == 0
                return output
            peaks.extend(peaks_of(process.pid))

    def run(*arguments, rounds=1):
        output = benchmark.pedantic(watch, arguments, rounds=rounds)
        benchmark.extra_info["peak_gb"] = max(peaks)
        with capsys.disabled():
            print(f"\n{benchmark.name}: {max(peaks):.2f} GB")
        return output

    return run
