import errno
import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import h5py
import numpy as np
import pytest
from support.files import (
    CARD,
    feature,
    geojson,
    load,
    make_cohort,
    noise,
    problems,
    square,
    write,
    write_slide,
    write_sparse_slide,
)

from benchmark.datasets.indexing.imported_features import read_features
from benchmark.datasets.store import (
    ExtractionJob,
    SlidePatches,
    View,
    feature_file,
    imported_features,
)
from benchmark.errors import UserError
from gncaf import GridGraph

VIEWS = [None, View(32), View(32, zoom=4)]


def stored_bytes(slide):
    return [SlidePatches(slide, "tissue").rows(view).path.read_bytes() for view in VIEWS]


def test_stored_patches_equal_streamed_ones_and_a_truncated_file_is_rebuilt(root, workspace):
    slide = load(make_cohort(root), workspace).slides[0]
    streamed = [SlidePatches(slide, "tissue").read(range(6), view).tobytes() for view in VIEWS]
    (order := ExtractionJob(slide, "tissue", VIEWS)).fill()
    assert stored_bytes(slide) == streamed and not order.unfilled()

    for file in workspace.cache.rglob("*.*"):
        file.write_bytes(file.read_bytes()[:50])
    ExtractionJob(load(root, workspace).slides[0], "tissue", VIEWS).fill()
    assert stored_bytes(slide) == streamed


def test_masks_of_one_class_equal_painted_ones(root, workspace):
    outline = feature("tumour", square(-10, -10, 300))
    write(make_cohort(root) / "annotations/s0.geojson", geojson(outline))
    slide = load(root, workspace).slides[0]
    masks = SlidePatches(slide, "tissue").read(range(6), None)
    np.testing.assert_array_equal(masks, list(map(slide.truth(slide.layout()[0]).mask, range(6))))
    assert {tuple(np.unique(mask)) for mask in masks} == {(0,), (1,), (0, 1)}


def test_a_full_disk_is_named_once_and_leaves_no_view(root, workspace, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    slide = load(make_cohort(root), workspace).slides[0]
    monkeypatch.setattr(SlidePatches, "extract", fail)
    with pytest.raises(OSError, match="Make room") as raised:
        ExtractionJob(slide, "tissue", VIEWS).fill()
    assert str(raised.value).count("cannot be written") == 1
    assert not list(workspace.cache.glob("patches/*.bin"))


def test_the_wide_view_is_concentric(root, workspace):
    write_slide(make_cohort(root) / "slides/s0.tif", pixels := noise(1280, 1280))
    patches = SlidePatches(load(root, workspace).slides[0], "tissue")
    np.testing.assert_array_equal(patches.read([12], View(256))[0], pixels[512:768, 512:768])
    np.testing.assert_array_equal(patches.read([12], View(1024, 4))[0], pixels[128:1152, 128:1152])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_two_workers_on_one_slide_leave_one_sound_file(root, workspace, method):
    slide = load(make_cohort(root), workspace).slides[0]
    with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        list(pool.map(ExtractionJob.fill, [ExtractionJob(slide, "tissue", VIEWS)] * 2))
    assert len(list(workspace.cache.glob("patches/*.bin"))) == len(VIEWS)
    patches = SlidePatches(slide, "tissue")
    assert stored_bytes(slide) == [
        b"".join(patches.extract(row, view).tobytes() for row in range(6)) for view in VIEWS
    ]


def prepare_alone(root, workspace, open_files=1024):
    """Index and store a cohort in a fresh process; its patches and its peak memory in GB."""
    script = f"""
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, ({open_files}, {open_files}))
from pathlib import Path
from benchmark import parallel
from benchmark.datasets.card import find_card
from benchmark.datasets.cohort import index_cohort
from benchmark.datasets.store import ExtractionJob, View
from benchmark.workspace import Workspace
parallel.cores = lambda: 1
cohort = index_cohort(find_card({str(root)!r}), Workspace.at(Path({str(workspace.root)!r})))
assert not cohort.blocked, cohort.obstacles()
for slide in cohort.slides:
    ExtractionJob(slide, "pool", [None, View(256)]).fill()
peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
print(sum(slide.index.patches for slide in cohort.slides), int(peak) / 1e6)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return tuple(map(float, done.stdout.split()))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_225_slides_need_few_handles_and_little_memory(root, workspace):
    patches, gigabytes = prepare_alone(make_cohort(root, slides=225), workspace, open_files=128)
    assert patches == 225 * 6 and gigabytes < 0.3


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_huge_canvas_with_100_000_vertices_takes_the_memory_of_its_tissue(root, workspace):
    def in_two_corners(left, top, right, bottom):
        return (left < 32_768 and top < 32_768) or (right > 196_608 and bottom > 98_304)

    write_sparse_slide(root / "slides/a.tif", 200_000, 100_000, in_two_corners)
    angles = np.linspace(0, 2 * np.pi, 100_000, endpoint=False)
    ring = 16_000 + (6_000 + 20 * np.sin(900 * angles))[:, None] * np.column_stack(
        [np.cos(angles), np.sin(angles)]
    )
    write(root / "annotations/a.geojson", geojson(feature("tumour", ring.tolist())))
    write(root / "dataset.toml", CARD)
    patches, gigabytes = prepare_alone(root, workspace)
    assert 32**2 < patches < 1100 and gigabytes < 1


FEATURES = '[features]\nfiles = "h5_files/*.h5"\nencoder = "uni_v1"\n'
TRIDENT = {
    "patch_size": 256,
    "patch_size_level0": 256,
    "overlap": 0,
    "level0_width": 768,
    "level0_height": 512,
}
CORNERS = [(256, 0), (0, 0), (0, 256)]


def write_features(root, corners=CORNERS, stated=TRIDENT, encoder="uni_v1", folder="h5_files"):
    (root / folder).mkdir(exist_ok=True)
    for number in range(5):
        with h5py.File(root / folder / f"s{number}.h5", "w") as file:
            file.create_dataset("coords", data=corners).attrs.update(stated)
            features = file.create_dataset(
                "features", data=np.repeat(np.float32(corners), 4, axis=1)
            )
            features.attrs.update({"encoder": encoder} if encoder else {})


def test_tridents_patches_become_the_grid_and_keep_their_own_features(root, workspace):
    write_features(make_cohort(root, card=FEATURES))
    slide = load(root, workspace).slides[0]
    grid, _ = slide.layout()
    np.testing.assert_array_equal(
        np.concatenate(list(read_features(slide.entry.features)))[:, ::4], grid.corners
    )
    assert grid.cells.tolist() == [[1, 0], [0, 0], [0, 1]]
    assert (slide.index.feature_width, slide.index.missed) == (8, [0, 44**2])


def test_features_saved_after_their_check_are_not_imported(root, workspace):
    write_features(make_cohort(root, card=FEATURES))
    slide = load(root, workspace).slides[0]
    with h5py.File(slide.entry.features, "r+") as file:
        file["features"][0, 0] = 7
    with pytest.raises(UserError, match=r"s0\.h5 changed since it was checked"):
        (rows := feature_file(slide, "theirs", 8)).write(imported_features(slide))
    assert not rows.is_complete()
    assert next(imported_features(load(root, workspace).slides[0]))[0, 0] == 7


def test_clams_offset_pieces_are_not_joined_and_no_pixel_counts_twice(root, workspace):
    corners = [(0, 0), (0, 256), (230, 30), (486, 30)]
    write_features(make_cohort(root, card=FEATURES), corners, stated={}, encoder=None)
    assert "patches/s0.h5" in problems(load(root, workspace))
    write_features(root, corners, {"patch_size": 64, "patch_level": 1}, None, folder="patches")
    slide = load(root, workspace).slides[0]
    assert sorted(GridGraph(slide.layout()[0].cells).edges().T.tolist()) == [
        [0, 1],
        [1, 0],
        [2, 3],
        [3, 2],
    ]
    assert sum(slide.index.pixels) == 4 * 256**2 - 26 * 256
    assert slide.index.pixels[1] + slide.index.missed[1] == 40_000
    write_features(root, corners, {"patch_size": 128, "patch_level": 0}, None, folder="patches")
    assert "patches of 128 µm" in problems(load(root, workspace))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"stated": TRIDENT | {"patch_size_level0": 128}}, "patches of 128 µm"),
        ({"stated": TRIDENT | {"overlap": 64}}, "overlap"),
        ({"stated": TRIDENT | {"level0_width": 999}}, "999 × 512"),
        ({"corners": [(0, 0), (128, 0), (0, 128), (128, 128)]}, "overlap"),
        ({"corners": [(0, 0), (2560, 0)]}, "outside"),
        ({"encoder": "resnet50"}, "'resnet50'"),
    ],
)
def test_features_of_another_scale_grid_or_encoder_are_refused(root, workspace, change, cause):
    write_features(make_cohort(root, card=FEATURES), **change)
    assert cause in problems(load(root, workspace))


def test_a_run_on_imported_features_needs_no_encoder_and_names_theirs(root, workspace, cli):
    write_features(make_cohort(root, card=FEATURES))
    flags = (
        "--scale",
        "demo",
        "--models",
        "unet+gncaf",
        "--set",
        "steps=2",
        "--workdir",
        workspace.root,
    )
    scores = cli("run", "--data", root, *flags, "--json").json["scores"]
    assert {each["encoder"] for each in scores} == {"uni_v1 (imported)"}
