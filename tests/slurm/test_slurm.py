"""On a real SLURM, which `tox -e slurm` starts."""

import os
import signal
import subprocess
import time

import pytest
from support.commands import STEPS, command, start, steps_taken, weights
from support.files import write

pytestmark = pytest.mark.skipif("PRIVATE_NETWORK" not in os.environ, reason="run by `tox -e slurm`")
SITE = """
partition = "small"
account = "lab"
time = "01:00:00"
memory = "3G"
cpus = 1
gpus = 0
setup = ["echo set-up ran"]
"""


def slurm(*words):
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout


def test_arrays_are_requeued_followed_and_equal_to_a_local_run(cli, tmp_path):
    def totals():
        return cli("status", "--workdir", tmp_path / "cluster", "--json").json["totals"]

    seeds, site = ("--seeds", "0,1,2"), ("--slurm", write(tmp_path / "site.toml", SITE))
    process = start(tmp_path, "cluster", *seeds, *site)
    while steps_taken(tmp_path, "cluster") < 60:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.05)
    job, *asked = slurm("squeue", "-h", "-t", "R", "-o", "%i %P %a %l %m").splitlines()[0].split()
    assert "_" in job and asked == ["small", "lab", "1:00:00", "3G"]
    slurm("scancel", "--signal=USR2", job)  # As before a time limit.
    os.killpg(process.pid, signal.SIGINT)
    process.communicate()
    assert totals()["queued"] >= 1

    process = start(tmp_path, "cluster", *seeds, *site)
    while process.poll() is None:
        # SLURM holds a requeued job for two minutes, unless it is told otherwise.
        subprocess.run(["scontrol", "update", f"job={job}", "StartTime=now"], capture_output=True)
        time.sleep(2)
    assert "Submitted 0 runs" in process.stderr.read() and process.returncode == 0
    assert totals() == {"done": 3} and steps_taken(tmp_path, "cluster") < 3.5 * STEPS
    log = (tmp_path / f"cluster/slurm/{job}_0_log.out").read_text()
    assert log.count("set-up ran") == 2 and "Requeued" in log

    start(tmp_path, "local", *seeds).communicate()
    assert len(weights(tmp_path / "local")) == 3 and weights(tmp_path / "local") == weights(
        tmp_path / "cluster"
    )
    counts = [
        sorted(
            f.read_text().partition('"counts"')[2] for f in (tmp_path / w).rglob("result-test.json")
        )
        for w in ("local", "cluster")
    ]
    assert counts[0] == counts[1]


def test_a_refused_or_lost_job_is_explained(cli, tmp_path):
    def run(site):
        return cli(
            *command(tmp_path),
            "--workdir",
            tmp_path,
            "--slurm",
            write(tmp_path / "site.toml", site),
            status=1,
        )

    assert "nvalid partition" in run(SITE.replace("small", "large")).stderr
    assert "ended with no result" in run(SITE.replace("echo set-up ran", "exit 1")).stderr
    assert cli("status", "--workdir", tmp_path, status=1).stdout.startswith("failed")
