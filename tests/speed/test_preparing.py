"""The whole `prepare` command beside the usual OpenSlide pipeline, in CPU seconds."""

import json
import shutil
import subprocess
import sys
import time

import numpy as np
import openslide
import pytest
from support import scans
from support.clocks import cpu_seconds
from support.files import load, write
from support.scans import Scanner

from benchmark.api.preparing import TABLE1_VIEWS
from benchmark.datasets.store import SlidePatches
from benchmark.storage.watching import TICK_NS
from benchmark.workspace import Workspace

# The scanner, the slides, their side in mm, and the share of their tissue that is labelled.
COHORTS = {
    "Aperio 20x": (Scanner(0.499), 5, 10, 0.3),
    "Aperio 40x": (Scanner(0.2527), 5, 10, 0.3),
    "Aperio 20x, small": (Scanner(0.499), 5, 3, 0.3),
    "TIFF 20x": (Scanner(0.4862, 256, (1, 4, 16), False, 85), 5, 12, 0.05),
    "TIFF 40x": (Scanner(0.2431, 512, (1, 2, 4, 8, 16), False, 80), 8, 10, 0.05),
}
STORED = {"train": "pool", "validation": "annotated", "test": "tissue"}

pytestmark = pytest.mark.benchmark(timer=cpu_seconds)


@pytest.fixture(scope="module", params=COHORTS)
def folder(request, tmp_path_factory, real_data):
    with openslide.OpenSlide(real_data / "breast-regions/slides/region_1008.tif") as region:
        tissue = region.read_region((0, 0), 0, region.dimensions).convert("RGB")
    folder = tmp_path_factory.mktemp("preparing")
    scans.write_scans(folder / "cohort", tissue, *COHORTS[request.param])
    time.sleep(TICK_NS / 1e9)  # A file that was saved a moment ago is hashed at every use.
    yield request.param, folder
    shutil.rmtree(folder)


def time_program(benchmark, name, *arguments):
    benchmark.group = f"Preparing: {name}"
    benchmark.pedantic(subprocess.check_call, [[sys.executable, *arguments]])


def test_prepare(benchmark, folder):
    name, folder = folder
    flags = "--data", folder / "cohort", "--workdir", folder / "work"
    assert not (folder / "work").exists()
    time_program(benchmark, name, "-m", "benchmark", "prepare", *flags)


@pytest.mark.parametrize("corners", ["exact", "aligned"])
def test_openslide(benchmark, folder, corners):
    """It is told where the patches are, and makes no masks and no checks."""
    name, folder = folder
    if corners == "aligned" and COHORTS[name][0].is_aperio:
        pytest.skip("these levels' pixels do not start on whole pixels of level 0")
    cohort = load(folder / "cohort", Workspace.at(folder / "work"))
    chosen = [SlidePatches(s, STORED[subset]) for subset in STORED for s in cohort.subset(subset)]
    wanted = [(patches, view) for patches in chosen for view in TABLE1_VIEWS["paper"]]
    jobs = [
        (
            str(patches.slide.entry.path),
            str(folder / f"{corners}-{number}.bin"),
            [patches.grid.box(patch, view.zoom)[:2] for patch in patches.indices],
            patches.grid.step * view.zoom,
        )
        for number, (patches, view) in enumerate(wanted)
    ]
    program = scans.__file__.replace("scans.py", "usual_pipeline.py")
    time_program(benchmark, name, program, write(folder / "jobs.json", json.dumps(jobs)), corners)
    benchmark.extra_info.update(
        stored=sum(map(len, chosen)),
        tissue=sum(slide.index.patches for slide in cohort.slides),
        slide_bytes=sum(slide.entry.path.stat().st_size for slide in cohort.slides),
    )
    for (patches, view), (_, out, *_) in zip(wanted, jobs, strict=True):
        theirs = np.memmap(out, np.uint8, "r", shape=(len(patches), 256, 256, 3))
        [ours] = patches.read([middle := len(patches) // 2], view).astype(int)
        # Theirs start up to half a pixel from ours.
        assert np.median(np.abs(theirs[middle] - ours)) < 10
