import subprocess
import sys
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support.files import (
    CARD,
    corrupt_tile,
    feature,
    geojson,
    load,
    make_cohort,
    square,
    write,
    write_sparse_slide,
)

from baselines.plugins import ENTRY_POINTS
from benchmark.api import preparing
from benchmark.datasets.loading import draft_cohorts, find_cards
from benchmark.datasets.splits import Placement, Split
from benchmark.datasets.store import SlidePatches, View
from benchmark.errors import UserError
from benchmark.execution.prepare import Preparation
from benchmark.experiment.options import RunOptions
from benchmark.experiment.plan import plans_for
from benchmark.slides.tiff import TiffPyramid
from benchmark.storage import sha256
from benchmark.training.model_config import views_of
from benchmark.training.sources import FeatureSource
from benchmark.workspace import Workspace

VIEWS = [None, View(32), View(32, zoom=4)]
SUBSETS = ["train", "train", "train", "validation", "test"]


@pytest.fixture
def folds(root, workspace):
    cohort = load(make_cohort(root), workspace)

    def fold(turn):
        subsets = zip(cohort.entries, SUBSETS[turn:] + SUBSETS[:turn], strict=True)
        return replace(cohort, split=Split({e.id: Placement(e.patient, s) for e, s in subsets}))

    return [fold(turn) for turn in range(5)]


@pytest.mark.parametrize("has_room", [True, False])
def test_folds_store_each_slide_once_and_read_it_in_every_role(
    folds, workspace, monkeypatch, has_room
):
    monkeypatch.setattr("benchmark.datasets.store.BACKGROUND_PER_SLIDE", 2)
    slides, roles = folds[0].slides, ["annotated", "pool", "tissue"][: 2 + has_room]
    wanted = [(slide, role, view) for slide in slides for role in roles for view in VIEWS]

    def read(slide, role, view):
        return (patches := SlidePatches(slide, role)).read(range(len(patches)), view)

    def plan():
        preparation = Preparation(workspace)
        for fold in folds:
            preparation.add_patches(fold, "test", VIEWS)
        preparation.optional *= has_room
        return preparation

    streamed, preparation = [read(*each) for each in wanted], plan()
    for shard in preparation.shards(3):
        shard.run([])
    sizes = [file.stat().st_size for file in workspace.cache.glob("patches/*.bin")]
    assert len(sizes) == len(slides) * len(VIEWS) and not plan().patches
    assert sum(sizes) == preparation.required_bytes + preparation.optional_bytes
    monkeypatch.delattr(SlidePatches, "extract")
    for each, expected in zip(wanted, streamed, strict=True):
        np.testing.assert_array_equal(read(*each), expected)


def test_folds_encode_each_slide_once(folds, workspace):
    preparation = Preparation(workspace)
    for fold in folds:
        for name in ("one", "other"):
            preparation.add_features(fold, "validation", FeatureSource(name, 8))
    assert [sorted(s.entry.id for s in slides) for _, slides in preparation.features] == [
        ["s0", "s1", "s2", "s3", "s4"]
    ] * 2


def prepare(root, workspace, **options):
    return preparing.prepare(RunOptions(scale="paper", data=root, **options), workspace)


def stored(workspace):
    return {file.name: sha256(file) for file in workspace.cache.glob("patches/*.bin")}


@pytest.fixture
def scans(root, monkeypatch):
    """Slides with tiles that only the test slide's patches are read from."""
    monkeypatch.setattr("benchmark.datasets.store.BACKGROUND_PER_SLIDE", 2)
    monkeypatch.setattr("benchmark.parallel.cores", lambda: 1)
    monkeypatch.setitem(preparing.TABLE1_VIEWS, "paper", [View(64), View(48), View(64, 4)])
    for number in range(3):
        path = root / f"slides/s{number}.tif"
        write_sparse_slide(path, 2048 + 4 * number, 1024, lambda *_: True, 0.5, factors=(1, 4))
        outline = feature("tumour", square(50, 50, 300))
        write(root / f"annotations/s{number}.geojson", geojson(outline))
    write(root / "dataset.toml", "patch_size = 64\n" + CARD)
    return root


@pytest.mark.parametrize("folds", [None, 3])
def test_prepare_decodes_each_tile_once_for_the_check_and_all_views(
    scans, workspace, monkeypatch, folds
):
    decoded, decode = Counter(), TiffPyramid.decode

    def counting(pyramid, *tile, **jpeg):
        decoded[pyramid.levels[0].width, *tile] += tile[0] == 0
        return decode(pyramid, *tile, **jpeg)

    monkeypatch.setattr(TiffPyramid, "decode", counting)
    prepare(scans, workspace, folds=folds)
    assert set((+decoded).values()) == {1} and len(+decoded) >= 3 * 8


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(("loaders", "damaged"), [(0, False), (2, True)])
def test_the_encoder_shares_that_pass_and_gives_the_same_features(
    scans, tmp_path, monkeypatch, loaders, damaged
):
    def in_this_process(_title, jobs, devices):
        return [(0, job.work(devices[0], lambda *_: None)) for job in jobs]

    def counting(pyramid, *tile, **jpeg):
        decoded[pyramid.levels[0].width, *tile] += tile[0] == 0
        return decode(pyramid, *tile, **jpeg)

    def files(name, cores):
        monkeypatch.setattr("benchmark.execution.prepare.cores", lambda: cores)
        workspace = Workspace.at(tmp_path / name)
        settings = {"encoder": "resnet18", "encoder_size": 32, "size": 64}
        prepare(scans, workspace, models=["unet"], settings=settings)
        return {file.name: sha256(file) for file in workspace.cache.glob("*/*.bin")}

    if damaged:
        corrupt_tile(scans / "slides/s1.tif", 7, midway=True)
        monkeypatch.setattr("benchmark.datasets.validation.slides.MAX_DAMAGED_SHARE", 1.1)
    decoded, decode = Counter(), TiffPyramid.decode
    monkeypatch.setattr("benchmark.training.jobs.run_jobs", in_this_process)
    apart = files("apart", cores=64)
    monkeypatch.setattr(TiffPyramid, "decode", counting)
    monkeypatch.setattr("benchmark.training.device.Device.loaders", loaders)
    together = files("together", cores=1)
    assert together == apart and len(list(tmp_path.glob("together/cache/features/*.bin"))) == 3
    assert damaged or set((+decoded).values()) == {1}


@pytest.mark.parametrize(
    ("tile", "level"), [(None, 0), (1, 0), (7, 0), (0, 1)], ids=["no", "read", "unread", "coarse"]
)
def test_prepare_stores_and_finds_what_checking_first_does(
    scans, tmp_path, monkeypatch, tile, level
):
    for path in scans.glob("slides/*") if tile is not None else ():
        corrupt_tile(path, tile, level, midway=True)
    monkeypatch.setattr("benchmark.datasets.validation.slides.MAX_DAMAGED_SHARE", 1.1)
    at_once, in_turn = (Workspace.at(tmp_path / name) for name in ("at once", "in turn"))
    checked = load(scans, in_turn)
    prepare(scans, in_turn)
    [cohort] = prepare(scans, at_once)
    assert [s.index for s in cohort.slides] == [s.index for s in checked.slides]
    assert all(bool(s.index.damage) == (tile in (1, 7)) for s in cohort.slides)
    assert not any(slide.draft_for for slide in cohort.slides)
    assert stored(at_once) == stored(in_turn) and len(stored(at_once)) == 3 * 4


def test_prepare_refuses_a_slide_with_too_much_damage(scans, workspace):
    corrupt_tile(scans / "slides/s1.tif", 7, midway=True)
    with pytest.raises(UserError, match=r"s1\.tif"):
        prepare(scans, workspace)
    assert not workspace.split("mine").exists()


def test_a_draft_is_not_taken_for_a_check(scans, workspace):
    corrupt_tile(scans / "slides/s1.tif", 7, midway=True)
    assert draft_cohorts(find_cards([str(scans)], workspace), [], workspace)
    assert load(scans, workspace).blocked


def test_prepare_stores_nothing_on_a_disk_that_it_would_fill(scans, workspace, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(UserError, match="Make room"):
        prepare(scans, workspace)
    assert not stored(workspace)


@pytest.mark.parametrize(("recipe", "is_whole"), [(None, False), ("strong", True)])
def test_prepare_stores_all_tissue_for_the_recipe_that_reads_it(scans, workspace, recipe, is_whole):
    [cohort] = prepare(scans, workspace, models="unet", settings={"size": 64}, recipe=recipe)
    [slide] = cohort.subset("train")
    assert (not SlidePatches(slide, "tissue").missing([View(64)])) == is_whole


@pytest.mark.parametrize("scale", ["paper", "demo"])
def test_the_views_that_prepare_assumes_are_table_1s(workspace, scale):
    [plan] = plans_for("table1", RunOptions(scale=scale), workspace)
    rows = [row for row in plan.rows if not row.spec.architecture.plugin]
    views = {view for row in rows for view in views_of(row.spec, row.settings.network).values()}
    assert sorted(views) == preparing.TABLE1_VIEWS[scale]
    assert preparing.PLUGIN_ENTRY_POINTS == ENTRY_POINTS


def test_prepare_imports_no_torch(root, workspace):
    command = [sys.executable, "-X", "importtime", "-m", "benchmark", "prepare", "--data"]
    command += [make_cohort(root), "--workdir", workspace.root]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert " numpy\n" in imports and " torch\n" not in imports
