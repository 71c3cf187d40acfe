"""Overlapping windows, against MONAI's sliding window and against sums over a whole canvas."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.inferers import sliding_window_inference
from support.files import CARD, noise, write, write_slide

from benchmark.datasets.card import find_card
from benchmark.datasets.discovery.files import Entry
from benchmark.datasets.indexing.cache import index_slide
from benchmark.datasets.store import SlidePatches, View
from benchmark.errors import UserError
from benchmark.inference.blending import Blend, windows_of
from benchmark.inference.flips import FlippingPredictor
from benchmark.slides.grid import Grid
from benchmark.training.device import Device
from gncaf.graph import diamond, square

SIDE, IMAGE = 32, noise(160, 96)
CELLS = st.sets(st.tuples(st.integers(0, 6), st.integers(0, 6)), min_size=1, max_size=20)


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    root = tmp_path_factory.mktemp("slide")
    write(root / "dataset.toml", f"{CARD}patch_size = {SIDE}\nall_tissue = true\n")
    entry = Entry("a", write_slide(root / "slides/a.tif", IMAGE), "", negative=True)
    return index_slide(find_card(str(root)), root / "cache", entry)


def on_cells(slide, cells, side=SIDE):
    cells = np.array(sorted(cells, key=lambda cell: cell[::-1]))
    slide = replace(slide, card=slide.card.model_copy(update={"patch_size": side}))
    return slide.on(Grid(float(side), cells * float(side), cells))


def blended(slide, logits_of):
    def logits(slides, _progress):
        for each in slides:
            patches = SlidePatches(each, "tissue")
            yield from (logits_of(patches, row) for row in range(len(patches)))

    return [patch for _, own in Blend(logits, None).predict([slide], print) for patch in own]


def hann(side):
    along = np.hanning(2 * side + 1)[1::2]
    return np.outer(along, along)


def test_it_equals_monai_s_sliding_window_with_the_same_weights(slide):
    torch.manual_seed(0)
    network = torch.nn.Conv2d(3, 2, 9, padding=4).requires_grad_(False)

    def planes(pixels):
        return torch.tensor(pixels).movedim(-1, -3) / 32

    patches = blended(slide, lambda own, row: network(planes(own.read([row], View(SIDE))[0])))
    half = SIDE // 2
    padded = np.pad(IMAGE, ((half, half), (half, half), (0, 0)), constant_values=255)
    expected = sliding_window_inference(
        planes(padded)[None], (SIDE, SIDE), 4, lambda batch: network(batch).softmax(1), 0.5,
        roi_weight_map=torch.tensor(hann(SIDE)).float(),
    )[0, :, half:-half, half:-half].numpy()  # fmt: skip
    assert len(patches) == 15
    for patch in patches:
        left, top, right, bottom = map(int, patch.box)
        assert patch.probabilities() == pytest.approx(expected[:, top:bottom, left:right], abs=1e-5)
        assert (patch.prediction == patch.probabilities().argmax(0)).all()


@given(CELLS, st.sampled_from([6, 7]), st.data())
def test_any_tissue_and_any_choice_of_it_get_the_mean_of_all_their_windows(
    slide, cells, side, data
):
    def logits_at(x, y):
        return torch.tensor(np.random.default_rng([x + side, y + side]).random((2, side, side)))

    slide = on_cells(slide, cells, side)
    chosen = np.array([data.draw(st.booleans()) for _ in cells])
    patches = blended(
        slide.within(chosen),
        lambda own, row: logits_at(*own.grid.corners[own.indices[row]].round().astype(int)),
    )
    total = np.zeros((2, 10 * side, 10 * side))
    starts = [cell * side + shift for cell in range(-1, 8) for shift in (0, side // 2)]
    for x in starts:
        for y in starts:
            window = np.s_[:, y + side : y + 2 * side, x + side : x + 2 * side]
            total[window] += logits_at(x, y).softmax(0).numpy() * hann(side)
    assert [list(patch.box) for patch in patches] == slide.layout()[0].boxes()[chosen].tolist()
    for patch in patches:
        left, top, right, bottom = (int(edge) + side for edge in patch.box)
        own = total[:, top:bottom, left:right]
        assert patch.probabilities() == pytest.approx(own / own.sum(0), abs=1e-5)


@given(CELLS, st.sampled_from([diamond(2), square(3), square(15)]), st.data())
def test_a_window_s_neighbours_lie_whole_patches_away_whatever_is_chosen(
    slide, cells, offsets, data
):
    def neighbours(windows):
        grid = windows.slide.layout()[0]
        at = dict(zip(map(tuple, grid.cells.tolist()), grid.corners.tolist(), strict=True))
        chosen = windows.slide.chosen
        return {
            tuple(corner): [at.get(tuple(place)) for place in (cell + offsets).tolist()]
            for cell, corner in zip(grid.cells[chosen], grid.corners[chosen].tolist(), strict=True)
        }

    slide = on_cells(slide, cells)
    whole = neighbours(windows_of(slide, offsets))
    for corner, found in whole.items():
        expected = (corner + SIDE * offsets).tolist()
        assert found == [each if tuple(each) in whole else None for each in expected]
    chosen = np.array([data.draw(st.booleans()) for _ in cells])
    assert neighbours(windows_of(slide.within(chosen), offsets)).items() <= whole.items()


def test_patches_that_lie_on_no_one_grid_are_refused(slide):
    askew = Grid(32.0, np.array([[0.0, 0], [69, 0]]), np.array([[0, 0], [2, 0]]))
    with pytest.raises(UserError, match="no one grid"):
        windows_of(slide.on(askew), None)


class LooksRight(torch.nn.Module):
    """Its logit is its image's running sum along each row, plus its right-hand neighbour's."""

    inputs = ("image", "neighbours", "offsets")

    def forward(self, batch):
        is_right = (batch["offsets"] == torch.tensor([1, 0])).all(-1)
        logit = batch["image"][..., 0].cumsum(2) + batch["neighbours"][is_right][:, :, None]
        return torch.stack([torch.zeros_like(logit), logit], 1)


def test_flips_average_the_four_mirror_images_with_their_context():
    torch.manual_seed(0)
    image, neighbours, offsets = torch.randn(2, 4, 4, 3), torch.randn(2, 5, 1), diamond(1)
    batch = {"image": image, "neighbours": neighbours, "offsets": torch.tensor(offsets)}
    batch["offsets"] = batch["offsets"].float().expand(2, -1, -1)
    found = FlippingPredictor(LooksRight(), None, Device("cpu", 1)).start(batch, 4).logits
    left, right = (neighbours[:, offsets.tolist().index([x, 0]), :, None] for x in (-1, 1))
    rightwards, leftwards = image[..., 0].cumsum(2), image[..., 0].flip(2).cumsum(2).flip(2)
    expected = ((rightwards + right).sigmoid() + (leftwards + left).sigmoid()) / 2
    assert torch.allclose(found.softmax(1)[:, 1], expected, atol=1e-6)
