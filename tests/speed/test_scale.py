"""Whole commands, on inputs of the usual size and of ten times that."""

import os
import time
from functools import partial

import numpy as np
import pytest
from scipy import ndimage
from support import invented
from support.files import CARD, feature, geojson, make_cohort, square, write, write_sparse_slide
from support.memory import peaks_of

from benchmark.datasets.discovery.files import Entry
from benchmark.datasets.indexing.cache import index_slide
from benchmark.parallel import Failure, in_processes
from benchmark.prediction.exports import Export, Files, SlideExport
from benchmark.prediction.method import LoadedMethod, Method
from benchmark.scoring.metrics import MIN_OBJECT_UM2
from benchmark.scoring.predictor import without_ignored
from benchmark.storage.watching import TICK_NS
from benchmark.training.device import Device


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


def invented_foreground(kind):
    """The classes of the patch at any place; they repeat after 4 patches.

    "sparse" has a disc in one patch of 16. "ragged" covers 60% of the slide, nearly all of it as
    one object, with a hole or an island every few dozen pixels and a wavering edge.
    """
    if kind == "sparse":
        classes = np.hypot(*np.indices((1024, 1024)) - 128) < 100
    else:
        noise = np.random.default_rng(0).normal(size=(1024, 1024))
        field = sum(s**1.5 * ndimage.gaussian_filter(noise, s, mode="wrap") for s in (4, 16))
        classes = field > np.quantile(field, 0.4)
    parts = classes.astype(np.uint8).reshape(4, 256, 4, 256).swapaxes(1, 2).copy()
    return lambda box: parts[round(box.top / 1024) % 4, round(box.left / 1024) % 4]


def measure_exports(trained, path, inference, foreground, probabilities, *_):
    """The CPU seconds of the inference and of the exports, and the GB that both take.

    The model runs on every patch, and then its classes are replaced.
    """
    model = LoadedMethod(Method.of(trained, inference, False, ()), Device("cpu", 1))
    loaded_gb, classes = max(peaks_of(os.getpid())), invented_foreground(foreground)
    slide = index_slide(model.method.card(), path.parent, Entry("a", path, "a", negative=True))
    files = SlideExport(Export(model.method, MIN_OBJECT_UM2, probabilities), slide)
    started, adding = time.process_time(), 0
    for _, patches in model.predict([slide], lambda *_: None):
        for patch in patches:
            patch = patch._replace(prediction=without_ignored(classes(patch.box), patch.truth))
            before = time.thread_time()
            files.add(patch)
            adding += time.thread_time() - before
    predicted = time.process_time()
    row = files.write(Files.of(path.parent, "a"))
    return {
        "inference_s": predicted - started - adding,
        "exports_s": time.process_time() - predicted + adding,
        "beyond_the_model_gb": max(peaks_of(os.getpid())) - loaded_gb,
        "patches": slide.index.patches,
        "foreground_mm2": row["all_area_mm2"],
        "geojson_mb": path.with_suffix(".geojson").stat().st_size / 1e6,
    }


@pytest.mark.benchmark(group="Inference with stitching, outlines and files")
@pytest.mark.parametrize(
    ("size", "inference", "foreground", "probabilities"),
    [
        ((48_000, 48_000), "blend", "sparse", False),
        ((48_000, 48_000), "blend", "ragged", False),
        ((48_000, 48_000), "blend", "ragged", True),
        ((48_000, 48_000), "grid", "sparse", False),
        ((48_000, 48_000), "grid", "ragged", False),
        ((200_000, 100_000), "blend", "ragged", False),
    ],
    ids=str,
)
def test_exports(benchmark, capsys, trained, tmp_path, size, inference, foreground, probabilities):
    """The slide is all tissue and the model is small, so the exports' share is at its largest."""
    path = write_sparse_slide(tmp_path / "a.tif", *size, lambda *_: True, quality=20)
    time.sleep(TICK_NS / 1e9)  # A file that was only just written is hashed at every read.
    work = partial(measure_exports, trained, path, inference, foreground, probabilities)
    [(_, found)] = benchmark.pedantic(lambda: list(in_processes([work], [None], "spawn")))
    assert not isinstance(found, Failure), found.trace
    benchmark.extra_info.update(found)
    with capsys.disabled():
        figures = ", ".join(f"{name} {value:,.2f}" for name, value in found.items())
        print(f"\n{benchmark.name}: +{found['exports_s'] / found['inference_s']:.1%}; {figures}")
    assert found["foreground_mm2"] > 1 and found["beyond_the_model_gb"] < 3
