"""Submitting and requeueing, with stand-ins for SLURM's commands. tests/slurm has a real SLURM."""

import os
import signal
import sys
import time

import pytest
from support.commands import STEPS, start, steps_taken, weights
from support.files import write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-ins need util-linux")
STAND_INS = {
    "sbatch": """
        script=$(cat "$1")
        [[ $script =~ --array=0-([0-9]+) ]] && jobs=$(seq -f "$$_%g" 0 "${BASH_REMATCH[1]}")
        exec 9> "$STATE/node" && flock 9  # One array at a time, which keeps their order.
        for job in ${jobs:=$$}; do touch "$STATE/queue/$job"; done
        for job in $jobs; do
            [[ $job == *_* ]] && export SLURM_ARRAY_JOB_ID=$$ SLURM_ARRAY_TASK_ID=${job#*_}
            touch "$STATE/pending"
            while rm "$STATE/pending"; do SLURM_JOB_ID=$$ bash -c "$script"; done
            rm "$STATE/queue/$job"
        done >> "$STATE/log" 2>&1 &
        echo "Submitted batch job $$"
    """,
    "srun": """
        while [[ $1 == --* ]]; do [[ $1 == --output ]] && shift; shift; done
        echo $$ > "$STATE/task"
        exec setsid "$@"
    """,
    "scontrol": 'touch "$STATE/pending"; kill -KILL -- "-$(cat "$STATE/task")"',
    "squeue": 'ls "$STATE/queue"',
    "sacct": "",
}


@pytest.mark.slow
def test_a_job_that_is_requeued_resumes_and_equals_a_local_run(tmp_path, monkeypatch):
    for name, script in STAND_INS.items():
        write(tmp_path / "bin" / name, f"#!/usr/bin/env bash\n{script}\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("STATE", str(tmp_path))
    (tmp_path / "queue").mkdir()
    site = write(tmp_path / "site.toml", 'gpus = 0\nsetup = ["echo set-up ran"]')

    process = start(tmp_path, "cluster", "--slurm", site)
    while steps_taken(tmp_path, "cluster") < STEPS // 2:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.05)
    os.kill(int((tmp_path / "task").read_text()), signal.SIGUSR2)  # As before a time limit.
    assert "Submitted 1 run;" in process.communicate()[1] and process.returncode == 0
    log = (tmp_path / "log").read_text()
    assert log.count("set-up ran") == log.count("Job completed successfully") + 1
    assert steps_taken(tmp_path, "cluster") < 1.5 * STEPS

    start(tmp_path, "local").communicate()
    assert len(expected := weights(tmp_path / "local")) == 1
    assert weights(tmp_path / "cluster") == expected
