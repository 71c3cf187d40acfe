"""The tissue mask and its area, on tinted glass and beside pen."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from support.files import PINK, canvas, write_slide

from benchmark.slides.grid import lattice, on_tissue
from benchmark.slides.slide import Slide
from benchmark.slides.tissue import TISSUE_MPP, find_tissue

MPP, GLASS = 4.0, (243, 243, 243)
WIDTH, HEIGHT = 768, 512
SECTION = np.s_[128:384, 64:384]
SECTION_MM2 = 256 * 320 * MPP**2 / 1e6
PENS = {
    "black": (26, 25, 30),
    "neutral black": (20, 20, 20),
    "blue": (30, 60, 170),
    "green": (40, 140, 90),
    "red": (205, 20, 25),
    "faint green": (150, 205, 185),
}


def tissue_of(folder, pixels, **options):
    pixels = np.clip(pixels, 0, 255).round().astype(np.uint8)
    with Slide(write_slide(folder / "a.tif", pixels, MPP, **options)) as slide:
        return find_tissue(slide, MPP)


def cells(tissue):
    grid = on_tissue(lattice(WIDTH, HEIGHT, 256 / MPP), tissue.mask, TISSUE_MPP / MPP)
    return grid.cells.tolist()


def section(colour=PINK, place=SECTION):
    """Tissue with a grain of cells, on white glass with a camera's noise."""
    rng = np.random.default_rng(0)
    pixels = canvas(WIDTH, HEIGHT, GLASS).astype(float)
    pixels[place] = np.multiply(colour, rng.uniform(0.8, 1.05, (HEIGHT, WIDTH, 1)))[place]
    return pixels + rng.normal(0, 0.7, pixels.shape)


def stroke(pixels, colour, place, opaque=False):
    """Ink on the coverslip: out of focus, and a filter over what lies beneath."""
    cover = np.zeros((HEIGHT, WIDTH, 1))
    cover[place] = 1
    cover = ndimage.gaussian_filter(cover, (3, 3, 0))
    return pixels * (1 - cover) + cover * (colour if opaque else pixels * colour / GLASS)


@pytest.mark.parametrize(
    "glass", [(223, 215, 213), (236, 228, 205), (212, 222, 232), (229, 222, 232), (190, 200, 190)]
)
@pytest.mark.parametrize("unscanned", [None, 255])
def test_tinted_glass_gives_the_grid_of_white_glass(tmp_path, glass, unscanned):
    white = section()
    white[384:, 448:704] = section((240, 222, 234), np.s_[:])[384:, 448:704]
    tinted = white * glass / GLASS
    if unscanned:
        tinted[:320, 420:] = unscanned
    expected, found = tissue_of(tmp_path, white), tissue_of(tmp_path, tinted)
    assert cells(found) == cells(expected) and len(cells(found)) == 20 + 8
    assert found.area_mm2 == pytest.approx(expected.area_mm2, rel=0.01)
    assert found.pen_mm2 == 0


def test_a_blank_tinted_slide_has_no_tissue(tmp_path):
    assert tissue_of(tmp_path, canvas(WIDTH, HEIGHT, (223, 215, 213)))[2:] == (0, 0)


@pytest.mark.parametrize(
    "pixels",
    [
        canvas(250, 130, (240, 225, 236)),
        canvas(250, 130, PINK),
        section((215, 215, 235), np.s_[:])[:130, :250],
    ],
    ids=["pale", "pink", "counterstain"],
)
def test_an_image_without_glass_is_all_tissue(tmp_path, pixels):
    tissue = tissue_of(tmp_path, pixels)
    assert tissue.mask.all() and tissue.area_mm2 == pytest.approx(250 * 130 * MPP**2 / 1e6)


@pytest.mark.parametrize("pen", PENS)
def test_pen_on_glass_is_measured_and_left_out(tmp_path, pen):
    clean = tissue_of(tmp_path, section(), compression="jpeg")
    marked = stroke(section(), PENS[pen], np.s_[64:448, 500:620])
    found = tissue_of(tmp_path, marked, compression="jpeg")
    np.testing.assert_array_equal(found.mask, clean.mask)
    assert found.area_mm2 == pytest.approx(SECTION_MM2, rel=0.02)
    assert found.pen_mm2 == pytest.approx(384 * 120 * MPP**2 / 1e6, rel=0.2)


@pytest.mark.parametrize("opaque", [False, True])
@pytest.mark.parametrize("pen", PENS)
def test_tissue_under_a_stroke_is_kept(tmp_path, pen, opaque):
    found = tissue_of(tmp_path, stroke(section(), PENS[pen], np.s_[:, 160:280], opaque))
    assert found.mask[34:94, 18:94].all()
    assert not found.mask[:12].any() and not found.mask[-12:].any()


@pytest.mark.parametrize(
    "colour",
    [(35, 20, 70), (45, 50, 130), (190, 35, 45), (130, 85, 50), (150, 170, 215), (70, 150, 150)],
    ids=["lymphoid", "blue lymphoid", "blood", "DAB", "counterstain", "trichrome"],
)
def test_tissue_of_a_pens_colour_is_not_pen(tmp_path, colour):
    found = tissue_of(tmp_path, section(colour))
    assert found.pen_mm2 == 0 and found.area_mm2 == pytest.approx(SECTION_MM2, rel=0.02)


def test_an_even_pool_of_blood_within_tissue_is_kept(tmp_path):
    pixels = section()
    pixels[170:340, 120:330] = (190, 35, 45)
    found = tissue_of(tmp_path, pixels)
    assert found.pen_mm2 == 0 and found.area_mm2 == pytest.approx(SECTION_MM2, rel=0.02)


def test_a_scanners_black_fill_is_neither_tissue_nor_pen(tmp_path):
    pixels = section()
    pixels[:, 384:] = 0
    found = tissue_of(tmp_path, pixels)
    assert cells(found) == cells(tissue_of(tmp_path, section())) and found.pen_mm2 < 0.05


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(60, 200), st.floats(60, 200), st.floats(0, 16))
def test_the_area_is_that_of_the_section(tmp_path_factory, across, down, shift):
    y, x = np.ogrid[:HEIGHT, :WIDTH]
    inside = np.hypot((x - 300 - shift) / across, (y - 250) / down) < 1
    found = tissue_of(tmp_path_factory.mktemp("area"), section(place=inside))
    assert found.area_mm2 == pytest.approx(np.pi * across * down * MPP**2 / 1e6, rel=0.02)


def test_a_real_sections_area_and_mask(real_data):
    with Slide(real_data / "slides/cmu-1-small-region.svs") as slide:
        found, fine = find_tissue(slide, slide.mpp), slide.thumbnail(4 / slide.mpp)
    stained = np.asarray(Image.fromarray(fine).convert("HSV"))[..., 1] > 8
    assert found.area_mm2 == pytest.approx(stained.sum() * 4**2 / 1e6, rel=0.03)
    assert found.mask.sum() == 2630 and found.pen_mm2 == 0


def test_black_padding_beside_tissue_is_not_tissue(tmp_path):
    pixels = section(place=np.s_[:])
    pixels[:, 640:] = 0
    assert not tissue_of(tmp_path, pixels).mask[:, 164:].any()


@pytest.mark.parametrize("pen", ["blue", "green"])
def test_a_stroke_along_a_sections_edge_adds_little(tmp_path, pen):
    found = tissue_of(tmp_path, stroke(section(), PENS[pen], np.s_[64:448, 384:504]))
    assert found.area_mm2 == pytest.approx(SECTION_MM2, rel=0.06)
