"""Context follows the image. The oracle is the augmented pixels of a window around the patch."""

import numpy as np
import pytest
from support.files import load, make_cohort, write_slide

from baselines.context.method import Neighbourhood
from benchmark.datasets.store import View, feature_file
from benchmark.training.batches import Inputs, PatchSet, TrainingBatches
from benchmark.training.neighbourhoods import Context, Features
from benchmark.training.recipe import Recipe
from benchmark.workspace import Workspace

VIEWS = {"image": View(16), "window": View(80, 5)}


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    """Each quarter of a patch has a colour of its own, and the features are the colours."""
    folder = tmp_path_factory.mktemp("directions")
    root, rng = make_cohort(folder / "cohort", slides=3), np.random.default_rng(0)
    quarters = rng.integers((150, 40, 150), (220, 110, 220), (3, 4, 6, 3)).astype(np.uint8)
    for number, colours in enumerate(quarters):
        write_slide(root / f"slides/s{number}.tif", colours.repeat(128, 0).repeat(128, 1))
    slides = load(root, Workspace.at(folder / "work")).slides
    for slide, colours in zip(slides, quarters, strict=True):
        cells = [colours[2 * y : 2 * y + 2, 2 * x : 2 * x + 2] for x, y in slide.layout()[0].cells]
        rows = [[*each.mean((0, 1)), *each.ravel()] for each in cells]
        feature_file(slide, "colours", 15).write([np.array(rows)])
    return slides


def samples(slides, context):
    patches = PatchSet(slides, "pool", Inputs(VIEWS, context))
    batch = TrainingBatches(patches, Recipe(batch_size=48), seed=0)[0]
    return [{name: values[n].numpy() for name, values in batch.items()} for n in range(48)]


def quarters_at(window, column, row):
    """The colours that the window shows so many patches to the right of and below its centre."""
    left, top = 32 + 16 * int(column), 32 + 16 * int(row)
    return window[top + 4 : top + 16 : 8, left + 4 : left + 16 : 8].astype(float)


@pytest.mark.parametrize("square", [False, True])
def test_what_is_to_the_right_in_the_augmented_image_is_at_offset_1_0(slides, square):
    context = Context("around", Neighbourhood(2, square, 1), Features("colours", 15, 3))
    found = samples(slides, context)
    assert len({each["image"].tobytes() for each in found}) > 24
    for each in found:
        assert each["offsets"].shape == (25 if square else 13, 2)
        assert len(each["fine"]) == (9 if square else 5)
        assert each["offsets"][0].tolist() == [0, 0]
        assert np.abs(each["image"][4::8, 4::8] - each["fine"][0]).max() <= 2
        for place, offset in enumerate(each["offsets"]):
            seen = quarters_at(each["window"], *offset)
            assert each["present"][place] == (seen.max() < 230)
            seen *= each["present"][place]
            assert np.abs(seen.mean((0, 1)) - each["neighbours"][place]).max() <= 2
            if place < len(each["fine"]):
                assert np.abs(seen - each["fine"][place]).max() <= 2


def test_the_images_for_a_fine_tuned_encoder_follow_too(slides):
    for each in samples(slides, Context("around", Neighbourhood(1, True), View(16))):
        for place in np.flatnonzero(each["present"]):
            seen = quarters_at(each["window"], *each["offsets"][place])
            assert np.abs(seen - each["neighbours"][place, 4::8, 4::8]).max() <= 2


def test_controls_keep_only_the_patchs_own_finer_features(slides):
    real, alone, shuffled = (
        samples(slides, Context(source, Neighbourhood(1, True, 1), Features("colours", 15, 3)))
        for source in ("around", "none", "elsewhere")
    )
    for ours, none, other in zip(real, alone, shuffled, strict=True):
        assert ours["fine"][0].tolist() == none["fine"][0].tolist() == other["fine"][0].tolist()
        assert not none["fine"][1:].any() and not none["present"][1:].any()
        assert other["fine"][1:].any() and not np.array_equal(ours["fine"], other["fine"])
