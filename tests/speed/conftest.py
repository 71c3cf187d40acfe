"""Benchmarks, run by `tox -e bench`. Each group times one stage beside its plain baseline, and
pytest-benchmark prints their ratio. None of them asserts a time."""

import subprocess
import sys

import pytest

MEASURE = """
import resource, sys, benchmark.cli
benchmark.cli.app(standalone_mode=False)
whose = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
print(max(resource.getrusage(each).ru_maxrss for each in whose) / 1e6)
"""


@pytest.fixture
def timed_command(benchmark, capsys):
    """Times one command, and prints the peak memory of its largest process."""

    def run(*arguments, rounds=1):
        command = [sys.executable, "-c", MEASURE, *map(str, arguments)]
        options = {"capture_output": True, "text": True, "check": True}
        done = benchmark.pedantic(subprocess.run, [command], options, rounds=rounds)
        benchmark.extra_info["peak_gb"] = peak = float(done.stdout.split()[-1])
        with capsys.disabled():
            print(f"\n{benchmark.name}: {peak:.2f} GB")
        return done.stdout

    return run
