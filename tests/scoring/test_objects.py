"""Objects gathered patch by patch, against SciPy on the whole picture."""

from unittest import mock

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from benchmark.prediction import tracing
from benchmark.prediction.outlines import Tracer
from benchmark.scoring.metrics import object_scores
from benchmark.scoring.objects import Pieces, count_matches, list_objects, overlaps
from benchmark.scoring.predictor import Patch
from benchmark.slides.grid import lattice

SIDE, STEP = 8, 1011.0593


def cut(mask):
    grid = lattice(*np.multiply(mask.shape[::-1], STEP / SIDE) - 1, STEP)
    return [
        (grid.box(patch), mask[y * SIDE :, x * SIDE :][:SIDE, :SIDE])
        for patch, (x, y) in enumerate(grid.cells)
    ]


def blobs(seed, smoothing=1.2):
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=(3 * SIDE, 4 * SIDE)), smoothing)
    return ((field > 0) * rng.integers(1, 4, field.shape)).astype(np.uint8)


def listed(truth, prediction, least):
    sides, shared = (Pieces(4), Pieces(4)), [np.zeros((3, 0), int)]
    for (box, first), (_, second) in zip(cut(truth), cut(prediction), strict=True):
        pieces = sides[0].add(box, first), sides[1].add(box, second)
        shared += [overlaps(*pieces)] if all(each is not None for each in pieces) else []
    return list_objects(sides[0].join(), sides[1].join(), np.hstack(shared), 4, 4 * least)


def matched(truth, prediction, least):
    return count_matches(listed(truth, prediction, least), 4)


def whole_objects(mask, least):
    labelled, count = ndimage.label(mask > 0)
    regions = [labelled == number for number in range(1, count + 1)]
    return [(each, np.bincount(mask[each]).argmax()) for each in regions if each.sum() >= least]


def test_an_object_on_the_corner_of_four_patches_is_one_of_its_majority_stage():
    mask = np.zeros((2 * SIDE, 2 * SIDE), np.uint8)
    mask[3:13, 3:13], mask[3:6, 3:13] = 3, 1
    pieces = Pieces(4)
    for patch in cut(mask):
        pieces.add(*patch)
    objects = pieces.join()
    assert objects.pixels.tolist() == [[0, 30, 0, 70]] and objects.stages.tolist() == [3]
    np.testing.assert_allclose(objects.boxes, [np.multiply([3, 3, 13, 13], STEP / SIDE)])


@given(st.integers(0, 9999), st.integers(0, 2), st.integers(0, 6))
def test_matches_are_those_found_on_the_whole_picture(seed, shift, least):
    truth, prediction = blobs(seed), np.roll(blobs(seed), shift, 1)
    prediction[prediction == 2] = 3
    expected, left = np.zeros((4, 4), int), whole_objects(prediction, least)
    for region, stage in whole_objects(truth, least):
        partners = [
            i for i, (p, _) in enumerate(left) if 2 * (p & region).sum() > (p | region).sum()
        ]
        expected[stage, left.pop(partners[0])[1] if partners else 0] += 1
    for _, stage in left:
        expected[0, stage] += 1
    np.testing.assert_array_equal(matched(truth, prediction, least), expected)


@given(st.integers(0, 9999), st.integers(0, 2), st.integers(0, 6))
def test_each_object_is_listed_with_its_place_area_stage_and_highest_iou(seed, shift, least):
    truth, prediction = blobs(seed), np.roll(blobs(seed), shift, 1)
    expected = []
    for own, other in ((truth, prediction), (prediction, truth)):
        for region, stage in whole_objects(own, least):
            iou, area, partner = max(
                ((region & each).sum() / (region | each).sum(), each.sum(), its_stage)
                for each, its_stage in whole_objects(other, 0)
            )
            ys, xs = region.nonzero()
            box = xs.min(), ys.min(), xs.max() + 1, ys.max() + 1
            match = partner if iou > 0.5 and area >= least else 0
            expected.append((own is truth, *box, 4 * region.sum(), stage, match, iou))
    found = [
        (is_true, *np.rint(box * SIDE / STEP), area, stage, match, iou)
        for is_true, stage, match, area, iou, box in listed(truth, prediction, least).tolist()
    ]
    np.testing.assert_allclose(sorted(found), sorted(expected), rtol=1e-6)


def test_nothing_on_either_side():
    empty = np.zeros((SIDE, SIDE), np.uint8)
    assert not matched(empty, empty, 0).any()
    assert matched(empty + 1, empty, 0)[1, 0] == matched(empty, empty + 2, 0)[0, 2] == 1


def test_object_scores_by_hand():
    scores = object_scores([[0, 1, 1], [4, 3, 1], [2, 0, 2]])
    assert scores == pytest.approx(
        {"precision": 75, "recall": 50, "F1": 60, "right stage": 500 / 6}
    )


@given(st.integers(0, 9999), st.sampled_from([0, 0.7, 2, 9]), st.sampled_from([7, 1000]))
def test_outlines_are_valid_and_hold_exactly_their_objects_pixels(seed, smoothing, at_once):
    mask, tracer = blobs(seed, smoothing), Tracer(4)
    sureness = np.random.default_rng(seed).random(mask.shape)
    for (box, part), (_, sure) in zip(cut(mask), cut(sureness), strict=True):
        tracer.add(Patch(box, part, part, lambda sure=sure: sure[None]))
    ys, xs = np.indices(mask.shape) + 0.5
    expected = {
        region.tobytes(): (stage, sureness[region].mean())
        for region, stage in whole_objects(mask, 0)
    }

    def shape(polygons):
        found = shapely.MultiPolygon(
            [(shell / 2, [h / 2 for h in holes]) for shell, *holes in polygons]
        )
        assert found.is_valid
        return found

    with mock.patch.object(tracing, "EDGES_AT_ONCE", at_once):
        objects = tracer.objects()
    np.testing.assert_array_equal(
        objects.painted(999, np.multiply(mask.shape, 3), 3)[1::3, 1::3] > 0, mask > 0
    )
    for each in objects:
        inside = shapely.contains_xy(shape([each.outline]), xs, ys)
        for ring in each.outline:  # No corner lies on a straight line.
            before, after = ring - np.roll(ring, 1, 0), np.roll(ring, -1, 0) - ring
            assert (before[:, 0] * after[:, 1] != before[:, 1] * after[:, 0]).all()
        assert each.centroid == pytest.approx([xs[inside].mean(), ys[inside].mean()])
        painted = each.stage * inside
        for value, parts in each.minorities.items():
            painted[shapely.contains_xy(shape(parts), xs, ys)] = value
        np.testing.assert_array_equal(painted, mask * (painted > 0))
        assert (each.stage, each.confidence) == pytest.approx(expected.pop(inside.tobytes()))
    assert not expected
