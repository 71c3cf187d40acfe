from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import openslide
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.files import (
    PINK,
    PURPLE,
    WHITE,
    canvas,
    corrupt_tile,
    noise,
    write_slide,
    write_sparse_slide,
)

from benchmark.errors import UserError
from benchmark.slides.grid import lattice, on_tissue
from benchmark.slides.pyramid import Box, DamagedTileError, Level, Pyramid
from benchmark.slides.scanner import ScannerPyramid
from benchmark.slides.slide import Slide, _resample
from benchmark.slides.tissue import TISSUE_MPP, find_tissue


def tissue_cells(path):
    with Slide(path) as slide:
        canvas = lattice(slide.width, slide.height, 256 / slide.mpp)
        grid = on_tissue(canvas, find_tissue(slide, slide.mpp).mask, TISSUE_MPP / slide.mpp)
    return set(map(tuple, grid.cells.tolist()))


def openslide_pixels(path, corner, level, side):
    with openslide.OpenSlide(path) as slide:
        return np.asarray(slide.read_region(corner, level, (side, side)).convert("RGB"))


@pytest.mark.parametrize(
    "name",
    [
        "slides/cmu-1-small-region.svs",
        "slides/tcga-cr-7395-01a-01-ts1.svs",
        "breast-regions/slides/region_1008.tif",
    ],
)
def test_real_slides_give_openslides_pixels(real_data, name):
    expected = openslide_pixels(real_data / name, (900, 1100), 0, 512)
    with Slide(real_data / name) as slide:
        np.testing.assert_array_equal(slide.read(Box(900, 1100, 1412, 1612), 512, 512), expected)
        assert not slide.damage


def test_real_slides_state_their_resolution_or_none(real_data):
    assert Slide(real_data / "slides/cmu-1-small-region.svs").mpp == 0.499
    assert Slide(real_data / "slides/tcga-cr-7395-01a-01-ts1.svs").mpp is None


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "jpeg"},
        {"compression": "jpeg", "compressionargs": {"outcolorspace": "rgb"}},
    ],
)
def test_both_readers_agree_with_openslide_on_a_reduced_level(tmp_path, options):
    path = write_slide(tmp_path / "a.tif", noise(2048, 2048), **options)
    expected = openslide_pixels(path, (1024, 0), 1, 256)
    np.testing.assert_array_equal(Slide(path).read(Box(1024, 0, 2048, 1024), 256, 256), expected)
    np.testing.assert_array_equal(ScannerPyramid(path).decode(1, 0, 1)[..., :3], expected)


def test_a_patch_is_the_usual_read_and_resize(tmp_path):
    path = write_slide(tmp_path / "a.tif", noise(1024, 1024), factors=(1,))
    expected = Image.fromarray(openslide_pixels(path, (512, 0), 0, 512)).resize(
        (256, 256), Image.Resampling.BILINEAR
    )
    np.testing.assert_allclose(Slide(path).read(Box(512, 0, 1024, 512), 256, 256), expected, atol=1)


@pytest.mark.parametrize(
    ("options", "mpp"),
    [
        ({"resolution": (50_800, 50_800), "resolutionunit": "inch"}, 0.5),
        ({"resolution": (20_000, 20_000), "resolutionunit": "centimeter"}, 0.5),
        ({"resolution": (72, 72), "resolutionunit": "inch"}, None),
        ({"resolution": (20_000, 10_000), "resolutionunit": "centimeter"}, None),
        ({"description": "Aperio Image Library\n64x64|AppMag = 20|MPP = 0,5"}, 0.5),
        ({"description": "Aperio Image Library\n64x64|AppMag = 20|MPP = 0.234"}, 0.234),
        ({"description": "Aperio Image Library\n64x64|AppMag = 20"}, None),
        ({}, None),
    ],
)
def test_resolution_is_read_and_never_guessed(tmp_path, options, mpp):
    assert Slide(write_slide(tmp_path / "a.tif", canvas(64, 64), None, **options)).mpp == mpp


@pytest.mark.parametrize(("downsample", "level"), [(4.0003, 1), (3.9998, 1), (4.044, 1), (4.2, 0)])
def test_a_level_within_two_percent_is_used(downsample, level):
    levels = [Level(0, 0, factor, 256, 256) for factor in (1, downsample, 16)]
    assert Pyramid.level_for(SimpleNamespace(levels=levels), 4) == level


@pytest.mark.parametrize(
    "layout",
    [{"rowsperstrip": 37}, {"tile": (64, 64)}, {"tile": (64, 64), "planarconfig": "separate"}],
)
def test_plain_tiffs_of_any_layout(tmp_path, layout):
    pixels = noise(200, 120)
    stored = pixels.transpose(2, 0, 1) if "planarconfig" in layout else pixels
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", compression="lzw", **layout)
    np.testing.assert_array_equal(
        Slide(tmp_path / "a.tif").read(Box(0, 0, 200, 120), 200, 120), pixels
    )


def test_levels_in_sub_directories_are_found(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(noise(1024, 512), tile=(256, 256), subifds=1)
        file.write(noise(128, 64), tile=(256, 256), subfiletype=1)
    assert [level.downsample for level in Slide(tmp_path / "a.ome.tif").pyramid.levels] == [1, 8]


def test_transparent_missing_and_overhanging_pixels_are_white_and_not_tissue(tmp_path):
    rgba = np.dstack([canvas(512, 256, PURPLE), np.zeros((256, 512), np.uint8)])
    rgba[:, :256, 3] = 255
    Image.fromarray(rgba).save(tmp_path / "a.png")
    row = Slide(tmp_path / "a.png").read(Box(-10, 0, 600, 1), 610, 1)[0]
    assert (
        (row[10:266] == PURPLE).all() and (row[:10] == WHITE).all() and (row[266:] == WHITE).all()
    )

    path = write_sparse_slide(tmp_path / "b.tif", 1024, 512, lambda x, *_: x < 512, 1.0, (1,))
    assert (Slide(path).read(Box(512, 0, 768, 256), 256, 256) == 255).all()
    assert tissue_cells(path) == {(0, 0), (0, 1), (1, 0), (1, 1)}


@pytest.mark.parametrize("midway", [False, True])
def test_one_corrupt_tile_is_placed_and_the_others_read(tmp_path, midway):
    path = write_slide(tmp_path / "a.tif", noise(768, 512), factors=(1,), compression="jpeg")
    expected = openslide_pixels(path, (512, 256), 0, 256)
    corrupt_tile(path, 1, midway=midway)
    with Slide(path) as slide:
        whole = slide.read(Box(0, 0, 768, 512), 768, 512)
        assert slide.damage == {(0, Box(256, 0, 512, 256))}
    np.testing.assert_array_equal(whole[256:, 512:], expected)

    through_openslide = ScannerPyramid(path)
    with pytest.raises(DamagedTileError):
        through_openslide.decode(0, 0, 1)
    np.testing.assert_array_equal(through_openslide.decode(0, 1, 2)[..., :3], expected)


def test_a_jpeg_2000_tile_whose_end_was_never_downloaded_is_corrupt(tmp_path):
    path = write_slide(tmp_path / "a.tif", noise(512, 256), factors=(1,), compression="jpeg2000")
    with tifffile.TiffFile(path) as file:
        start, size = file.pages.first.dataoffsets[1], file.pages.first.databytecounts[1]
    with path.open("r+b") as file:
        file.seek(start + size // 2)
        file.write(bytes(size - size // 2))
    with Slide(path) as slide:
        slide.inspect([Box(0, 0, 512, 256)], 0)
        assert slide.damage == {(0, Box(256, 0, 512, 256))}


def test_a_corrupt_coarse_tile_does_not_cost_tissue(tmp_path):
    path = write_slide(tmp_path / "a.tif", canvas(512, 512))
    corrupt_tile(path, 0, level=1)
    assert len(tissue_cells(path)) == 4


def test_broken_files_are_named(tmp_path):
    whole = write_slide(tmp_path / "whole.tif", noise(512, 512), factors=(1,)).read_bytes()
    tifffile.imwrite(tmp_path / "deep.tif", np.zeros((32, 32), np.uint16))
    for name, content in {
        "half.tif": whole[: len(whole) // 2],
        "text.svs": b"hello",
        "none.png": b"",
    }.items():
        (tmp_path / name).write_bytes(content)
    for name in ("half.tif", "text.svs", "none.png", "deep.tif", "absent.ndpi"):
        with pytest.raises(UserError, match=f"{name} cannot be read as a slide"):
            Slide(tmp_path / name)


def test_a_dark_disc_beside_pen_strokes_and_both_a_pale_and_a_strong_section_are_kept(tmp_path):
    boxes = [
        ((0, 0, 512, 512), (240, 225, 236)),
        ((1024, 0, 1536, 512), (190, 60, 140)),
        ((512, 768, 768, 1024), (35, 20, 70)),
        ((780, 600, 830, 1280), (10, 120, 40)),
    ]
    cells = tissue_cells(
        write_slide(tmp_path / "a.tif", canvas(1536, 1280, (243, 243, 243), boxes))
    )
    assert {(0, 0), (1, 1), (4, 0), (5, 1), (2, 3)} <= cells
    assert not {(2, 0), (3, 1), (0, 4), (5, 4)} & cells


def test_a_20x_and_a_40x_scan_give_one_graph(tmp_path):
    def scan(mpp):
        edges = (np.array([[0, 0, 520, 260], [260, 260, 780, 520]]) / mpp).astype(int)
        pixels = canvas(int(1040 / mpp), int(520 / mpp), WHITE, [(box, PINK) for box in edges])
        description = f"Aperio Image Library\n|AppMag = 20|MPP = {mpp}"
        return tissue_cells(
            write_slide(tmp_path / f"{mpp}.tif", pixels, None, description=description)
        )

    assert scan(0.5) == scan(0.234) == {(0, 0), (1, 0), (1, 1), (2, 1)}


@given(st.integers(1, 5000), st.integers(1, 5000), st.floats(50, 2000))
def test_the_lattice_covers_the_canvas_with_no_spare_patch(width, height, step):
    boxes = lattice(width, height, step).boxes()
    assert (boxes[:, 0] < width).all() and (boxes[:, 1] < height).all()
    assert boxes[:, 2].max() >= width - 1e-6 and boxes[:, 3].max() >= height - 1e-6
    assert len(boxes) * step**2 == pytest.approx(boxes[:, 2].max() * boxes[:, 3].max())


@given(st.floats(0, 9), st.floats(0, 9), st.sampled_from([31.5, 32, 32.0001, 33.7, 100]))
def test_resampling_is_pillows_at_any_offset(left, top, side):
    pixels = np.random.default_rng(0).integers(256, size=(112, 112, 3), dtype=np.uint8)
    box = Box(left, top, left + side, top + side)
    expected = Image.fromarray(pixels).resize((32, 32), Image.Resampling.BILINEAR, box)
    assert np.abs(_resample(pixels, box, 32, 32).astype(int) - expected).max() <= 1


def test_announced_reads_decode_each_tile_once_in_the_room_of_one_row(tmp_path, monkeypatch):
    path = write_sparse_slide(tmp_path / "a.tif", 4096, 2048, lambda *_: True, factors=(1,))
    boxes = [Box(x, y, x + 1100, y + 1100) for y in (0, 1100) for x in (0, 1100, 2200, 3300)]
    with Slide(path) as slide:
        expected = [slide.read(box, 32, 32) for box in boxes]
    monkeypatch.setattr("benchmark.slides.pyramid.CACHE_BYTES", 12 * 512 * 512 * 3)
    with Slide(path) as slide:
        slide.pyramid.decode = Mock(wraps=slide.pyramid.decode)
        for box in boxes:
            slide.expect(box, 32)
        np.testing.assert_array_equal([slide.read(box, 32, 32) for box in boxes], expected)
        slide.inspect(boxes, 0)
        assert slide.pyramid.decode.call_count == 8 * 4
