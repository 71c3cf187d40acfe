from dataclasses import replace

import numpy as np
import pytest
from support.files import load, make_cohort

from benchmark.datasets.splits import Placement, Split
from benchmark.datasets.store import SlidePatches, View
from benchmark.execution.prepare import Preparation
from benchmark.training.sources import FeatureSource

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
