import hashlib

import numpy as np
import openslide
import pytest
import shapely
import tifffile
from PIL import Image, ImageDraw
from scipy import ndimage

from benchmark.datasets.cohort import load_cohort
from benchmark.datasets.demo import sparse
from benchmark.datasets.demo.resection import plan_resection
from benchmark.datasets.demo.textures import MPP, Kind
from benchmark.datasets.loading import demo_cards, find_cards
from benchmark.errors import UserError
from benchmark.experiment.options import RunOptions
from benchmark.experiment.suite import find_suite

SIZE = 4000, 3200


def covered(polygons, mpp=1):
    draw = ImageDraw.Draw(mask := Image.new("1", SIZE))
    for polygon in polygons:
        draw.polygon((np.array(polygon.exterior.coords) / mpp).ravel().tolist(), fill=1)
    return np.asarray(mask)


@pytest.mark.parametrize("seed", range(3))
def test_tls_are_rare_and_look_alikes_are_unlabelled(seed):
    plan = plan_resection(np.random.default_rng(seed), SIZE, has_tls=True, has_nodes=True)
    kinds = np.asarray(plan.kinds)
    labelled = covered(shapely.Polygon(ring) for _, ring in plan.outlines)
    assert 0.01 < labelled.sum() / (kinds != Kind.GLASS).sum() < 0.02
    assert {stage for stage, _ in plan.outlines} == {1, 2, 3}
    assert ndimage.label(labelled)[1] == len(plan.outlines)
    assert {"lymph node", "dense tumour", "diffuse lymphocytes", "fold"} <= set(plan.look_alikes)
    for name, polygons in plan.look_alikes.items():
        assert not (covered(polygons, MPP) & labelled).any(), name

    # Labels match the pixels: lymphoid tissue is a TLS, unless it is in a lymph node.
    cores = Kind.DENDRITIC_MESH, Kind.MANTLE, Kind.GERMINAL_CENTRE
    lymphoid = np.isin(kinds, (Kind.LYMPHOCYTES, *cores))
    node = covered(plan.look_alikes["lymph node"], MPP)
    assert ((lymphoid & ~node) != labelled).sum() < 0.001 * labelled.sum()
    assert (kinds[node] == Kind.GERMINAL_CENTRE).any() and (kinds[node] == Kind.CAPSULE).any()


def test_a_further_slide_is_repeatable(tmp_path):
    first, again, other = (
        sparse.draw_further_slide(tmp_path / folder, (3.5, 3), seed, mpp=2)
        for folder, seed in (("a", 0), ("b", 0), ("a", 1))
    )
    assert [file.read_bytes() for file in first] == [file.read_bytes() for file in again]
    assert first.slide.read_bytes() != other.slide.read_bytes()


def test_every_level_and_the_labels_show_the_same_tissue_at_20x(tmp_path):
    drawn, scanned = (sparse.draw_further_slide(tmp_path, (3.5, 3), 0, mpp) for mpp in (2, 0.5))
    full = Image.fromarray(tifffile.imread(drawn.slide)).convert("L")
    for file, factors in ((drawn.slide, (1, 2, 4, 8, 16)), (scanned.slide, (1, 4, 16, 64))):
        with openslide.OpenSlide(file) as slide:
            mpp = float(slide.properties[openslide.PROPERTY_NAME_MPP_X])
            assert np.multiply(slide.dimensions, mpp) == pytest.approx((3500, 3000), abs=16)
            assert slide.level_downsamples == factors
        for level in range(len(factors)):
            image = Image.fromarray(tifffile.imread(file, key=level)).convert("L")
            size = min(image.size, full.size)
            found, expected = (each.resize(size, Image.Resampling.BOX) for each in (image, full))
            assert np.abs(np.asarray(expected, float) - found).mean() < 8
    coarse, fine = (
        shapely.get_coordinates(shapely.from_geojson(each.labels.read_text()))
        for each in (drawn, scanned)
    )
    assert len(fine) and fine == pytest.approx(4 * coarse, abs=0.03)


@pytest.mark.parametrize(("size", "mpp"), [((20_000, 15_000), 2), ((1, 5), 2), ((5, 5), 20)])
def test_an_impossible_slide_is_refused(tmp_path, size, mpp):
    with pytest.raises(UserError, match="cannot be drawn"):
        sparse.draw_further_slide(tmp_path, size, 0, mpp)


def test_the_suite_and_data_give_one_synthetic_cohort(workspace, monkeypatch):
    monkeypatch.setattr(sparse, "SLIDES", 6)
    monkeypatch.setattr(sparse, "SIZES_MM", [(6, 5)])
    cards = find_cards(["demo-sparse"], workspace)
    assert cards == demo_cards(find_suite("sparse").datasets, workspace, None)
    cohort = load_cohort(cards[0], workspace)
    assert cohort.synthetic and not cohort.blocked
    assert cohort.split.sizes() == "4 train, 1 validation, 1 test"
    assert [bool(slide.index.classes) for slide in cohort.slides] == [True] * 5 + [False]


def test_demo_scale_is_the_default_for_the_drawn_cohort_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert RunOptions.of(data="demo-sparse").scale == "demo"
    assert RunOptions.of(data="demo-sparse", scale="paper").scale == "paper"
    assert RunOptions.of(data=["demo-sparse", "mine"]).scale == "paper"
    (tmp_path / "demo-sparse").mkdir()
    (tmp_path / "demo-sparse" / "dataset.toml").touch()
    assert RunOptions.of(data="demo-sparse").scale == "paper"


def test_the_layout_changes_only_with_the_version(tmp_path):
    root = sparse.sparse_cohort(tmp_path, slides=2).root
    digest = hashlib.sha256((root / "annotations/sparse_001.geojson").read_bytes()).hexdigest()
    assert (sparse.VERSION, digest[:16]) == (1, "fd619a5773f8f601")
