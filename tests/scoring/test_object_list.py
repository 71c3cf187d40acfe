"""The objects that are kept beside a result, against squares drawn at known places."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from support import files, mistakes

from benchmark.errors import UserError
from benchmark.scoring import kept_masks, tally
from benchmark.scoring.object_list import (
    failures_file,
    load_failures,
    load_objects,
    objects_file,
    save_objects,
)
from benchmark.slides.pyramid import Box


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return mistakes.make_cohort(tmp_path_factory.mktemp("cohort"))


@pytest.fixture(scope="module")
def scored(cohort, tmp_path_factory):
    return mistakes.score(cohort, tmp_path_factory.mktemp("work"))


def test_every_object_that_counts_is_listed(scored):
    slides = load_objects(*scored)
    found = [(*row[:5], *row[5]) for row in slides["s1"].tolist()]
    expected = [
        (True, 1, 0, 110**2, 0, 400, 380, 620, 600),
        (True, 1, 1, 60**2, 5 / 7, 100, 700, 220, 820),
        (False, 1, 0, 140**2, 0, 1000, 100, 1280, 380),
        (False, 1, 1, 60**2, 5 / 7, 120, 700, 240, 820),
    ]
    np.testing.assert_allclose(sorted(found), sorted(expected), rtol=1e-6)
    assert slides["s5"]["is_true"].tolist() == [False]
    assert scored[1].objects["s1"] == [[0, 1], [1, 1]]


def test_the_largest_failures_are_pictured_with_masks_that_fit_their_images(scored):
    failures = load_failures(failures_file(scored[0], "test"))
    assert [(each.kind, each.example.slide) for each in failures] == [
        *(("missed", f"s{number}") for number in (4, 3, 2, 1)),
        *(("false", f"s{number}") for number in (0, 1, 2, 3)),
    ]
    for failure in failures:
        example, is_missed = failure.example, failure.kind == "missed"
        mask = example.truth if is_missed else example.prediction
        colour = files.PURPLE if is_missed else mistakes.GREEN
        drawn = np.abs(example.image - np.array(colour)).sum(axis=2) < 100
        assert (drawn != (mask == 1)).mean() < 0.02
        corners, (left, top, right, _) = failure.row["box"].reshape(2, 2), example.box
        x, y = ((corners.mean(axis=0) - (left, top)) / (right - left) * len(mask)).astype(int)
        regions = ndimage.label(mask == 1)[0]
        area = (regions == regions[y, x]).mean() * example.width_um**2
        assert area == pytest.approx(failure.row["area_um2"], rel=0.03)


spans = st.lists(st.integers(0, 3000), min_size=3, max_size=3, unique=True).map(sorted)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(spans, spans)
def test_a_picture_holds_its_object_and_leaves_the_slide_only_where_it_must(across, down):
    (left, right, width), (top, bottom, height) = across, down
    index = SimpleNamespace(frame=(width, height), step=256, mpp=1)
    slide = SimpleNamespace(index=index, entry=SimpleNamespace(id="s"))
    box = tally._around(slide, Box(left, top, right, bottom)).box
    assert box.right - box.left == pytest.approx(box.bottom - box.top)
    assert box.right - box.left <= max(width, height) + 1e-9
    for (start, stop), (first, last, side) in zip(
        (box[::2], box[1::2]), (across, down), strict=True
    ):
        assert start - 1e-9 <= first and last <= stop + 1e-9
        assert min(stop, side) - max(start, 0) == pytest.approx(min(stop - start, side))


def test_masks_on_disk_and_images_in_blocks_give_the_same_pictures(
    scored, cohort, tmp_path, monkeypatch
):
    monkeypatch.setattr(kept_masks, "IN_MEMORY", 1)
    monkeypatch.setattr(tally, "BLOCK", 200)
    again = load_failures(failures_file(mistakes.score(cohort, tmp_path)[0], "test"))
    for (_, first), (_, second) in zip(
        load_failures(failures_file(scored[0], "test")), again, strict=True
    ):
        np.testing.assert_array_equal(first[-2:], second[-2:])
        assert np.abs(first.image - second.image.astype(int)).mean() < 1


def test_a_file_that_is_absent_damaged_later_or_of_another_result(scored, tmp_path):
    result, file = scored[1], objects_file(tmp_path, "test")
    assert load_objects(tmp_path, result) is None
    save_objects(file, {name: rows[1:] for name, rows in load_objects(*scored).items()})
    with pytest.raises(UserError, match="other objects than the result"):
        load_objects(tmp_path, result)
    np.savez(file, format=2)
    with pytest.raises(UserError, match="later release"):
        load_objects(tmp_path, result)
    shutil.copy(objects_file(scored[0], "test"), file)
    file.write_bytes(file.read_bytes()[:999])
    with pytest.raises(UserError, match=r"objects-test\.npz cannot be read"):
        load_objects(tmp_path, result)
