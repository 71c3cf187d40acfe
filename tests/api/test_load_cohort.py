"""`load_cohort`, against slides whose pixels and labels are known."""

import gc

import numpy as np
import psutil
import pytest
import torch
from support.files import CARD, feature, geojson, noise, square, write, write_slide
from torch.utils.data import DataLoader

from benchmark import UserError, load_cohort

WIDTH, HEIGHT = 600, 512


def pixels_of(slide):
    return noise(WIDTH, HEIGHT, int(slide[1:])) // [2, 4, 2] + [100, 0, 100]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("cohort")
    shapes = feature("tumour", square(100, 50, 100)), feature("unsure", square(300, 300, 20))
    for slide in (f"s{number}" for number in range(6)):
        write_slide(root / f"slides/{slide}.tif", pixels_of(slide).astype(np.uint8))
        write(root / f"annotations/{slide}.geojson", geojson(*shapes))
    write(root / "dataset.toml", CARD + 'ignore = ["unsure"]')
    return root


@pytest.fixture
def cohort(data, tmp_path):
    return load_cohort(data, workdir=tmp_path)


def assert_as_drawn(item):
    image, mask = np.full((512, 768, 3), 255), np.full((512, 768), 255)
    image[:, :WIDTH], mask[:, :WIDTH] = pixels_of(item["slide"]), 0
    mask[50:150, 100:200], mask[300:320, 300:320] = 1, 255
    place = np.s_[item["y"] : item["y"] + 256, item["x"] : item["x"] + 256]
    np.testing.assert_array_equal((item["image"].permute(1, 2, 0) * 255).round(), image[place])
    np.testing.assert_array_equal(item["mask"], mask[place])


@pytest.mark.parametrize("store", [False, True])
def test_patches_are_the_slides_own_pixels_and_ready_for_a_loss(cohort, store, tmp_path):
    patches = cohort.dataset("train", store=store)
    assert any(tmp_path.glob("cache/patches/*.bin")) == store
    items, slides = list(patches), cohort.slides.query("split == 'train'")
    assert len(items) == slides.patches.sum() == 6 * len(slides)
    assert {item["slide"] for item in items} == set(slides.slide)
    for item in [*items, patches[-1]]:
        assert_as_drawn(item)
    batch = next(iter(DataLoader(patches, 6)))
    logits = torch.nn.Conv2d(3, len(cohort.classes), 1)(batch["image"])
    assert torch.nn.CrossEntropyLoss(ignore_index=cohort.ignore_index)(logits, batch["mask"]) > 0


def test_patches_can_be_chosen(cohort, monkeypatch):
    monkeypatch.setattr("benchmark.datasets.store.BACKGROUND_PER_SLIDE", 2)
    assert [(item["x"], item["y"]) for item in cohort.dataset("test", "annotated")] == [(0, 0)]
    assert len(cohort.dataset("val", "pool")) == 3
    for arguments, message in [(["all"], "no subset 'all'"), (["test", "all"], "patches is")]:
        with pytest.raises(UserError, match=message):
            cohort.dataset(*arguments)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_read_rightly_after_their_parent_has_read(cohort, start):
    patches = cohort.dataset("train")
    patches[0]
    workers = {"num_workers": 2 if start == "fork" else 1, "multiprocessing_context": start}
    items = list(DataLoader(patches, None, **workers))
    assert len(items) == len(patches)
    for item in items:
        assert_as_drawn(item)


def test_one_slide_is_open_at_a_time(cohort, data):
    def opened():
        return {f.path for f in psutil.Process().open_files() if f.path.startswith(str(data))}

    gc.collect()  # Other tests' datasets.
    before, patches = opened(), cohort.dataset("train")
    for index in range(0, len(patches), 6):
        patches[index]
        assert len(opened() - before) == 1
    patches.close()
    assert opened() <= before


def test_folds_test_each_slide_once(data, tmp_path):
    folds = [load_cohort(data, workdir=tmp_path, folds=3, fold=fold) for fold in (1, 2, 3)]
    tested = [item["slide"] for fold in folds for item in fold.dataset("test", "annotated")]
    assert sorted(tested) == [f"s{number}" for number in range(6)]
    for options in ({"folds": 3}, {"folds": 3, "fold": 0}, {"fold": 1}):
        with pytest.raises(UserError, match="fold=1"):
            load_cohort(data, workdir=tmp_path, **options)


@pytest.mark.parametrize(
    "options", [{"folds": 0}, {"folds": -1}, {"folds": "3"}, {"fold": 1.0, "folds": 3}]
)
def test_folds_are_whole_numbers_from_two(data, tmp_path, options):
    with pytest.raises(UserError, match=f"{next(iter(options))} is "):
        load_cohort(data, workdir=tmp_path, **options)
