"""Kills, full disks and commands that share a work directory."""

import os
import shutil
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from support.commands import STEPS, start, steps_taken, weights
from support.files import make_cohort, write

from benchmark.errors import UserError
from benchmark.execution.launch import launch
from benchmark.execution.local import Local
from benchmark.execution.site import Site, read_site
from benchmark.execution.status import statuses
from benchmark.experiment.options import RunOptions
from benchmark.experiment.plan import make_plans
from benchmark.reporting.experiments import latest_experiment
from benchmark.storage import ArrayFile, atomic_write, atomic_write_text
from benchmark.training.device import Device
from benchmark.workspace import Workspace


def test_killed_and_concurrent_commands_end_as_one_unbroken_command(tmp_path):
    def states():
        found = latest_experiment("table1", "", ["table1"], Workspace.at(tmp_path / "broken"))
        return [each.state for each in statuses(found.with_results().tables)]

    together = [start(tmp_path, "shared", "--seeds", "0,1", "--jobs", "1") for _ in range(2)]
    assert [(each.communicate(), each.returncode)[1] for each in together] == [0, 0]
    assert steps_taken(tmp_path, "shared") - 2 * STEPS in (1, 2)  # One or both probe the model.

    for stop, after in ((signal.SIGKILL, 35), (signal.SIGINT, 85)):
        process = start(tmp_path, "broken")
        while steps_taken(tmp_path, "broken") < after:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
        assert states() == ["running"]
        os.killpg(process.pid, stop)
        assert "Traceback" not in process.communicate()[1] and process.returncode
        assert states() == ["to do"]
    start(tmp_path, "broken").communicate()
    assert states() == ["done"] and STEPS < steps_taken(tmp_path, "broken") < 2 * STEPS
    assert weights(tmp_path / "broken") == weights(tmp_path / "shared")[:1]


def test_work_that_would_fill_the_disk_is_refused_first(root, workspace, monkeypatch):
    options = RunOptions.of(scale="demo", models="unet", data=make_cohort(root))
    plans = make_plans("table1", options, workspace)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=5_000_000))
    with pytest.raises(UserError, match="Make room"):  # The patches alone would fit.
        launch(plans, Local([Device("cpu", 1)]))
    assert not (workspace.cache / "patches").exists() and not (workspace.root / "runs").exists()


def test_a_write_that_fills_the_disk_leaves_nothing_that_looks_whole(tmp_path):
    def rows():
        yield bytearray(4)
        raise OSError(28, "No space left on device")

    with pytest.raises(OSError, match=r"patches\.bin cannot be written: No space.*Make room"):
        ArrayFile(tmp_path / "patches.bin", 2, (4,)).write(rows())
    assert not list(tmp_path.glob("*.bin"))


def test_a_killed_writers_draft_is_deleted_and_a_living_ones_is_not(tmp_path):
    script = """
import pathlib, sys
from benchmark.storage import atomic_write
with atomic_write(pathlib.Path(sys.argv[1])) as draft:
    draft.write_text("whole")
    print(flush=True)
    input()
"""

    def writer(name):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen([sys.executable, "-c", script, tmp_path / name], **pipes)
        process.stdout.readline()
        return process

    with writer("living") as living, writer("killed") as killed:
        killed.kill()
        killed.wait()
        atomic_write_text(tmp_path / "next", "")
        living.communicate(b"\n")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["living", "next"]
    assert (tmp_path / "living").read_text() == "whole"


def test_the_longest_name_can_be_published_and_its_draft_keeps_the_suffix(tmp_path):
    with atomic_write(path := tmp_path / ("a" * 247 + ".ome.tif")) as draft:
        assert draft.name.endswith(".ome.tif")
        draft.touch()
    assert path.exists()


@pytest.mark.parametrize(
    ("time", "minutes"),
    {90: 90, "90:30": 91, "12:00:00": 720, "2-3": 3060, "2-3:05": 3065, "1-00:10:00": 1450}.items(),
)
def test_times_are_read_as_sbatch_reads_them(time, minutes):
    assert Site(time=time).time == minutes


@pytest.mark.parametrize("line", ['partition = "a\\nrm x"', 'time = "soon"', 'partiton = "gpu"'])
def test_a_faulty_site_file_names_its_key(tmp_path, line):
    with pytest.raises(UserError, match=f"site.toml.*{line.split()[0]}"):
        read_site(write(tmp_path / "site.toml", line))
