"""How often `predict`'s classes change on the borders of patches and windows, on real tissue."""

import numpy as np
import pytest
import tifffile

import benchmark as api
from benchmark.datasets.discovery.files import Entry
from benchmark.datasets.indexing.cache import index_slide
from benchmark.prediction.finding import find_slides
from benchmark.prediction.method import Method

PATCH = 256
BORDERS = [0, PATCH // 2]
SLIDES = {"breast": "breast-regions/slides", "skin": "slides/cmu-1-small-region.svs"}


@pytest.fixture(scope="module", params=["unet", "unet+gncaf", "unet+context-map"])
def run(request, real_data):
    work = request.config.cache.mkdir("seams")
    done = api.run(
        data=real_data / "breast-regions", models=request.param, scale="demo", workdir=work
    )
    return done.scores.run[0]


def changes_by_place(mask, counted):
    """The share of `counted` neighbours that differ in class, by their place within a patch."""
    changes, pairs = np.zeros((2, PATCH))
    for classes, known in ((mask, counted), (mask.T, counted.T)):
        both, places = known[1:] & known[:-1], np.arange(1, len(classes)) % PATCH
        changes += np.bincount(places, ((classes[1:] != classes[:-1]) & both).sum(axis=1))
        pairs += np.bincount(places, both.sum(axis=1))
    return changes / pairs


def ratios(run, slides, out):
    """Of changes on the borders of patches and of windows to changes elsewhere."""
    card, found = Method.of(run, "grid", False, ()).card(), np.zeros((2, PATCH))
    for slide in find_slides([slides]):
        mask = tifffile.imread(out / f"{slide.stem}_mask.tif")
        grid = index_slide(card, out / "cache", Entry("a", slide, "a", negative=True)).layout()[0]
        segmented = np.zeros(mask.shape, bool)
        for x, y in grid.cells * PATCH:
            segmented[y : y + PATCH, x : x + PATCH] = True
        found += [changes_by_place(mask, each) for each in (segmented, np.ones_like(segmented))]
    elsewhere = np.delete(found, BORDERS, axis=1).mean(axis=1, keepdims=True)
    assert elsewhere.all()
    names = "among tissue patches", "with their outer rim"
    return dict(zip(names, (found[:, BORDERS] / elsewhere).round(2).tolist(), strict=True))


@pytest.mark.parametrize("flags", [["--inference", "grid"], []], ids=["grid", "default"])
@pytest.mark.parametrize("tissue", SLIDES)
def test_seams(benchmark, timed_command, capsys, real_data, run, tissue, flags, tmp_path):
    benchmark.group = f"Predicting real {tissue}"
    timed_command("predict", run, slides := real_data / SLIDES[tissue], "--out", tmp_path, *flags)
    benchmark.extra_info.update(found := ratios(run, slides, tmp_path))
    with capsys.disabled():
        print(f"On borders of patches and of windows: {found}")
