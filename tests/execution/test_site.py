"""The options that a site file puts in the batch script."""

import re

import pytest
from submitit.slurm.slurm import _make_sbatch_string
from support.files import write

from benchmark.errors import UserError
from benchmark.execution.site import read_site


def script(folder, text):
    return _make_sbatch_string(
        "job", folder, **read_site(write(folder / "site.toml", text)).parameters()
    )


@pytest.mark.parametrize(
    ("text", "added", "removed"),
    [
        ("exclusive = false", [], []),
        ("exclusive = true\nnice = 0", ["exclusive", "nice=0"], []),
        ("mem = false\nrequeue = false", [], ["mem=64G", "requeue"]),
        ('mem-per-cpu = "4G"', ["mem-per-cpu=4G"], ["mem=64G"]),
        ('gpus_per_node = "a100:1"', ["gpus-per-node=a100:1"], ["gres=gpu:1"]),
        ("cpus-per-task = 4", ["cpus-per-task=4"], ["cpus-per-task=8"]),
    ],
)
def test_sbatch_options_add_replace_and_drop(tmp_path, text, added, removed):
    usual, found = (
        re.findall(r"#SBATCH --(.*)", script(tmp_path, each)) for each in ("", f"[sbatch]\n{text}")
    )
    assert set(removed) <= set(usual)
    assert sorted(found) == sorted({*usual, *added} - set(removed))


def test_srun_gets_the_cpus_that_sbatch_does(tmp_path):
    assert script(tmp_path, "[sbatch]\ncpus-per-task = 4").count("--cpus-per-task=4") == 2


def test_two_ways_of_asking_for_memory_are_refused(tmp_path):
    with pytest.raises(UserError, match="memory clashes with mem-per-cpu"):
        script(tmp_path, 'memory = "8G"\n[sbatch]\nmem-per-cpu = "4G"')
