"""A slow training command that logs its steps, to be interrupted."""

import os
import signal
import subprocess
import sys

from support.files import make_cohort, write

LOGGING_MODEL = """
import os, time
from torch import nn
from baselines import register

class Net(nn.Sequential):
    def forward(self, image):
        if self.training:
            with open(os.environ["STEP_LOG"], "a") as log:
                log.write(".")
            time.sleep(0.02)
        return super().forward(image)

@register("net")
def net(classes):
    return Net(nn.Conv2d(3, 8, 1), nn.BatchNorm2d(8), nn.Dropout(), nn.Conv2d(8, classes, 1))
"""
STEPS = 120


def command(folder):
    if not (folder / "cohort").exists():
        make_cohort(folder / "cohort")
        write(folder / "plugin.py", LOGGING_MODEL)
    flags = f"--scale demo --models net --set steps={STEPS} --set validations=6 --set batch_size=4"
    return ["run", "--data", folder / "cohort", "--plugin", folder / "plugin.py", *flags.split()]


def start(folder, workdir, *flags):
    arguments = [
        sys.executable,
        "-m",
        "benchmark",
        *command(folder),
        "--workdir",
        folder / workdir,
        *flags,
    ]
    environment = os.environ | {"STEP_LOG": str(folder / f"{workdir}.log")}
    return subprocess.Popen(
        arguments,
        env=environment,
        start_new_session=True,
        # A shell that starts the tests in the background has them ignore Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        stderr=subprocess.PIPE,
        text=True,
    )


def steps_taken(folder, workdir):
    log = folder / f"{workdir}.log"
    return log.stat().st_size if log.exists() else 0


def weights(workdir):
    return [file.read_bytes() for file in sorted(workdir.rglob("model.safetensors"))]
