"""Whole commands, on inputs of the usual size and of ten times that."""

import os
from pathlib import Path

import numpy as np
import pytest
from support import invented
from support.files import CARD, feature, geojson, make_cohort, square, write, write_sparse_slide
from support.predicting import export

from benchmark.datasets.card import find_card
from benchmark.datasets.discovery.files import Entry
from benchmark.datasets.indexing.cache import index_slide
from benchmark.inference.trained import TrainedRun
from benchmark.training.device import choose_devices


@pytest.mark.benchmark(group="Starting")
@pytest.mark.parametrize("command", ["--help", "list suites"])
def test_starting(timed_command, command):
    assert timed_command(*command.split(), rounds=5)


@pytest.mark.benchmark(group="Checking, preparing, training briefly, scoring and reporting")
@pytest.mark.parametrize("slides", [225, 2250])
def test_many_slides(timed_command, root, workspace, slides):
    flags = "--scale", "demo", "--models", "unet", "--set", "steps=2", "--workdir", workspace.root
    assert f"{slides // 5} test slides" in timed_command(
        "run", "--data", make_cohort(root, slides), *flags
    )


@pytest.mark.benchmark(group="Reporting")
@pytest.mark.parametrize("runs", [20, 200])
def test_report_of_200_slides(timed_command, workspace, runs):
    rows = [(f"model{n // 2}" + "+gncaf" * (n % 2), 0.3 + n / 200) for n in range(runs // 4)]
    invented.store(
        invented.results_table(invented.cohort(slides=200), rows, seeds=range(4)), workspace
    )
    assert "model0" in timed_command("report", "--workdir", workspace.root)


@pytest.mark.benchmark(group="Preparing 24 slides")
@pytest.mark.parametrize("cores", ["one core", "all cores"])
def test_cores(timed_command, root, workspace, cores):
    for number in range(24):
        write_sparse_slide(
            root / f"slides/s{number}.tif", 12_000 + number, 12_000, lambda *_: True, 0.5
        )
        write(
            root / f"annotations/s{number}.geojson",
            geojson(feature("tumour", square(900, 900, 3000))),
        )
    write(root / "dataset.toml", CARD)
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[: 1 if cores == "one core" else None])
    try:
        assert "24 slides" in timed_command("prepare", "--data", root, "--workdir", workspace.root)
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, cli):
    folder = tmp_path_factory.mktemp("trained")
    flags = (
        "--scale",
        "demo",
        "--models",
        "unet",
        "--set",
        "steps=60",
        "--set",
        "learning_rate=0.01",
    )
    return cli(
        "run", "--data", make_cohort(folder), *flags, "--workdir", folder / "work", "--json"
    ).json["scores"][0]["run"]


@pytest.mark.benchmark(group="Predicting 200,000 × 100,000 px")
def test_huge_slide(benchmark, timed_command, trained, tmp_path):
    def corners(left, top, right, bottom):
        return (left < 40_000 and top < 40_000) or (right > 160_000 and bottom > 60_000)

    slide = write_sparse_slide(tmp_path / "huge.tif", 200_000, 100_000, corners)
    assert "huge" in timed_command("predict", trained, slide, "--out", tmp_path / "out")
    assert benchmark.extra_info["peak_gb"] < 2


@pytest.mark.benchmark(group="Inference, and the same with stitching, outlines and files")
@pytest.mark.parametrize("stage", ["inference", "with exports"])
def test_exports(benchmark, trained, tmp_path, stage):
    """A small model, so that the exports' share is at its largest. One patch in 16 is marked."""
    path = write_sparse_slide(tmp_path / "a.tif", 48_000, 48_000, lambda *_: True)
    slide = index_slide(
        find_card(str(write(tmp_path / "dataset.toml", CARD))),
        tmp_path,
        Entry("a", path, "a", negative=True),
    )
    run = TrainedRun(Path(trained), choose_devices(None, True)[0])
    disc = (np.hypot(*np.indices((256, 256)) - 128) < 100).astype(np.uint8)

    def work():
        for _, patches in run.predict([slide], lambda _: None):
            marked = (p._replace(prediction=disc * (n % 16 == 0)) for n, p in enumerate(patches))
            found = (
                export(slide, marked, 0, tmp_path)["all_count"]
                if stage != "inference"
                else len(list(marked))
            )
        return found

    assert benchmark.pedantic(work, rounds=2) > 100
