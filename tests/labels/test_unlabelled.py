"""A slide without labels, whose pixels are counted without painting most patches."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support.files import CARD, write

from benchmark.datasets.card import find_card
from benchmark.labels.outlines import Outlines
from benchmark.labels.shapes import Drawing
from benchmark.labels.truth import Truth
from benchmark.slides.grid import Grid, lattice
from benchmark.slides.pyramid import Box


def test_the_counts_are_those_of_the_masks(root):
    labels = Outlines(Drawing(), find_card(str(write(root / "dataset.toml", CARD))).class_map())

    @given(st.integers(0, 999), st.floats(8, 30), st.sampled_from([0, 3]))
    def check(seed, step, jitter):
        rng, grid = np.random.default_rng(seed), lattice(100, 70, step)
        grid = Grid(step, grid.corners + jitter * rng.random(grid.corners.shape), grid.cells)
        damage = [Box(x, y, x + 9, y + 2) for x, y in 70 * rng.random((2, 2))]
        truth = Truth(labels, grid, (100, 70), 8, damage)
        expected = [[(truth.mask(patch) == 0).sum(), 0] for patch in range(len(grid))]
        assert truth.counts(2).tolist() == expected

    check()
