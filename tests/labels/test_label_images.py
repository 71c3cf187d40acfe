import tracemalloc
import zlib

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support.files import CARD, write, write_slide

from benchmark.datasets.inspection.files import inspect_file
from benchmark.errors import UserError
from benchmark.labels.class_map import IGNORE, ClassMap
from benchmark.labels.images import LabelImage
from benchmark.labels.shapes import Frame

TUMOUR = ClassMap(["background", "tumour"], {1: ["#00ff00"]})
STAGES = ClassMap(["background", "e-TLS", "pel-TLS", "sel-TLS"], {})
TRUTH = np.zeros((48, 64), np.uint8)
TRUTH[2:12, 2:12], TRUTH[20:40, 5:25], TRUTH[10:25, 40:55] = 1, 2, 3
ONE_HOT = np.stack([value == TRUTH for value in range(4)]).astype(np.uint8)
BLACK, WHITE, RED, BLUE = (0, 0, 0), (255, 255, 255), (255, 0, 0), (0, 0, 255)


def raster(labels, width=100, height=100):
    return labels.sample(np.arange(width) + 0.5, np.arange(height) + 0.5)


def read(path, class_map=STAGES):
    return raster(LabelImage(path, class_map, Frame(64, 48, 1.0)), 64, 48)


def with_palette(path, indices, colours):
    picture = Image.fromarray(np.uint8(indices))
    picture.putpalette(np.ravel(colours).tolist())
    picture.save(path)
    return path


def test_label_images_in_every_form_give_one_mask(tmp_path):
    mask = np.zeros((600, 800), np.uint8)
    mask[100:300, 400:760] = 1
    palette = Image.fromarray(mask)
    palette.putpalette([9, 9, 9, 200, 0, 0])
    pictures = {
        "plain": Image.fromarray(mask),
        "reduced": Image.fromarray(mask[::4, ::4]),
        "bits": Image.fromarray(mask > 0),
        "deep": Image.fromarray(mask.astype(np.uint16)),
        "palette": palette,
        "green": Image.fromarray(mask[..., None] * np.uint8([0, 255, 0])),
    }
    for name, picture in pictures.items():
        for suffix in ("png", "tif") if name == "deep" else ("png", "tif", "bmp"):
            picture.save(tmp_path / f"{name}.{suffix}")
    pictures["plain"].save(tmp_path / "misnamed.tif", "PNG")
    pictures["plain"].save(tmp_path / "misnamed.png", "TIFF")
    write_slide(tmp_path / "pyramid.tif", mask, None)
    for path in tmp_path.iterdir():
        labels = LabelImage(path, TUMOUR, Frame(800, 600, 1.0))
        np.testing.assert_array_equal(raster(labels, 800, 600), mask, err_msg=path.name)
        assert labels.areas() == {"tumour": 72_000}


def test_a_label_images_unknown_value_or_size_is_refused(tmp_path):
    Image.new("L", (100, 100), 255).save(path := tmp_path / "a.png")
    with pytest.raises(UserError, match=r"a\.png has areas of unknown class: '255'"):
        raster(LabelImage(path, TUMOUR, Frame(100, 100, 1.0)))
    assert raster(
        LabelImage(path, ClassMap(["no", "yes"], {1: ["255"]}), Frame(100, 100, 1.0))
    ).all()
    with pytest.raises(UserError, match="not a reduction"):
        LabelImage(path, TUMOUR, Frame(400, 200, 1.0))


@settings(max_examples=25)
@given(st.integers(0, 99), st.floats(0.3, 40), st.floats(-9, 60), st.sampled_from([None, (16, 32)]))
def test_an_averaged_pyramid_gives_only_what_level_0_holds(tmp_path_factory, seed, step, x, tile):
    mask = np.kron(np.random.default_rng(seed).choice([0, 3], (5, 6)), np.ones((19, 19)))
    path = tmp_path_factory.getbasetemp() / "averaged.tif"
    write_slide(path, np.uint8(mask), None, (1, 2, 4), tile=tile, rowsperstrip=None if tile else 7)
    places = x + step * np.arange(12)
    rows, columns = (np.clip(places, 0, side - 1).astype(int) for side in mask.shape)
    labels = LabelImage(path, STAGES, Frame(114, 95, 1.0))
    np.testing.assert_array_equal(labels.sample(places, places), mask[np.ix_(rows, columns)])
    assert labels.areas() == {"e-TLS": 0, "pel-TLS": 0, "sel-TLS": (mask == 3).sum()}
    labels.close()


def test_an_overview_of_a_gigapixel_mask_takes_little_memory(tmp_path):
    blank, full = (zlib.compress(bytes([value]) * 512**2) for value in (0, 3))
    tiles = (full if index == 65 else blank for index in range(64**2))
    options = {"shape": (32768,) * 2, "dtype": "uint8", "tile": (512, 512), "compression": "zlib"}
    tifffile.imwrite(path := tmp_path / "a.tif", tiles, **options)
    tracemalloc.start()
    overview = LabelImage(path, STAGES, None).sample(*[np.arange(0, 32768, 256.0)] * 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.argwhere(overview).tolist() == [[2, 2], [2, 3], [3, 2], [3, 3]]
    assert peak < 20 << 20


def test_a_missing_tile_means_what_0_means(tmp_path):
    tiles = iter([np.ones((48, 32), np.uint8), None])
    tifffile.imwrite(path := tmp_path / "a.tif", tiles, shape=(48, 64), dtype="u1", tile=(48, 32))
    mask = read(path, ClassMap(["background", "tumour"], {IGNORE: ["0"]}))
    assert (mask[:, :32] == 1).all() and (mask[:, 32:] == IGNORE).all()


NAMES = ["sel-TLS", "early", "PFL-TLS"]


@pytest.mark.parametrize(
    ("planes", "options"),
    [
        (ONE_HOT, {}),
        (ONE_HOT[1:] * 255, {"metadata": None, "tile": (16, 16)}),
        (ONE_HOT[1:] > 0, {}),
        (ONE_HOT[1:], {"planarconfig": "separate"}),
        (np.moveaxis(ONE_HOT, 0, -1), {"planarconfig": "contig"}),
        (
            ONE_HOT[[3, 1, 2]],
            {"ome": True, "metadata": {"axes": "CYX", "Channel": {"Name": NAMES}}},
        ),
        (ONE_HOT[[3, 1, 2]], {"imagej": True, "metadata": {"Labels": NAMES}}),
    ],
)
def test_planes_go_by_their_names_or_their_count(tmp_path, planes, options):
    tifffile.imwrite(tmp_path / "a.tif", planes, photometric="minisblack", **options)
    np.testing.assert_array_equal(read(tmp_path / "a.tif"), TRUTH)
    areas = inspect_file(tmp_path / "a.tif", None, None)["areas"]
    assert sorted(areas.values())[:3] == [100, 225, 400]


def test_a_single_plane_may_be_named_after_its_class(tmp_path):
    metadata = {"Channel": {"Name": ["sel-TLS"]}}
    tifffile.imwrite(tmp_path / "a.ome.tif", ONE_HOT[3], metadata=metadata)
    np.testing.assert_array_equal(read(tmp_path / "a.ome.tif"), 3 * ONE_HOT[3])


@pytest.mark.parametrize(
    ("planes", "options", "cause"),
    [
        (ONE_HOT[:2], {}, "2 planes without names"),
        (ONE_HOT[[1, 1, 2]], {}, "overlap"),
        (ONE_HOT[[1, 2, 3, 0]] * np.uint8([1, 1, 1, 0])[:, None, None], {}, "leave pixels out"),
        (np.uint8([TRUTH < 2, TRUTH == 2, TRUTH == 3]), {}, "may be the background"),
        (ONE_HOT[1:] * np.float32(0.7), {}, "one other whole value"),
        (ONE_HOT[1:], {"imagej": True, "metadata": {"Labels": [*NAMES[:2], "DAPI"]}}, "'DAPI'"),
        (ONE_HOT, {"imagej": True, "truncate": True}, "several images"),
        (ONE_HOT, {"photometric": "rgb", "planarconfig": "separate"}, "one plane for each"),
        (ONE_HOT * 255, {"photometric": "rgb", "planarconfig": "separate"}, "one plane for each"),
        (TRUTH, {"compression": "jpeg"}, "JPEG"),
    ],
)
def test_an_image_whose_classes_are_in_doubt_is_refused(tmp_path, planes, options, cause):
    tifffile.imwrite(tmp_path / "a.tif", planes, **{"photometric": "minisblack"} | options)
    with pytest.raises(UserError, match=rf"a\.tif.*{cause}"):
        read(tmp_path / "a.tif")


@settings(max_examples=40)
@given(st.permutations(range(4)), st.sampled_from(["png", "tif", "bmp"]), st.booleans())
def test_a_palette_in_any_order_reads_as_its_rgb_copy(tmp_path_factory, order, suffix, is_grey):
    colours = np.array([(v, v, v) for v in range(4)] if is_grey else [BLACK, RED, WHITE, BLUE])
    class_map = ClassMap(STAGES.classes, {1: ["#ff0000"], 2: ["#ffffff"], 3: ["#0000ff"]})
    path = tmp_path_factory.getbasetemp() / f"palette.{suffix}"
    with_palette(path, np.argsort(order)[TRUTH], colours[order])
    np.testing.assert_array_equal(read(path, class_map), TRUTH)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_palette_that_the_card_does_not_name_only_shows_the_indices(tmp_path, suffix):
    for first in (BLACK, WHITE):
        path = with_palette(tmp_path / f"a.{suffix}", TRUTH, [first, BLUE, RED, (9, 99, 9)])
        np.testing.assert_array_equal(read(path), TRUTH)
    path = with_palette(tmp_path / f"b.{suffix}", TRUTH == 0, [RED, BLACK])
    with pytest.raises(UserError, match="unknown class: '#ff0000'"):
        read(path, TUMOUR)
    np.testing.assert_array_equal(read(path, ClassMap(TUMOUR.classes, {1: ["1"]})), TRUTH == 0)
    with pytest.raises(UserError, match="different meanings"):
        read(path, ClassMap(TUMOUR.classes, {0: ["0"], 1: ["#ff0000"]}))


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_a_mask_drawn_in_alpha_alone_is_not_taken_for_blank(tmp_path, mode):
    picture = Image.new(mode, (64, 48))
    picture.putalpha(Image.fromarray(ONE_HOT[1] * 255))
    picture.save(path := tmp_path / "a.png")
    with pytest.raises(UserError, match="#000000"):
        read(path)
    np.testing.assert_array_equal(
        read(path, ClassMap(TUMOUR.classes, {1: ["#000000"]})), ONE_HOT[1]
    )


def test_the_first_class_may_be_value_0_but_not_both_a_colour_and_black(tmp_path):
    classes = ["tumour", "stroma"]
    Image.fromarray(ONE_HOT[1]).save(path := tmp_path / "a.png")
    np.testing.assert_array_equal(read(path, ClassMap(classes, {})), ONE_HOT[1])
    class_map = ClassMap(classes, {0: ["#ff0000"], 1: ["#0000ff"]})
    Image.fromarray(np.uint8([RED, BLUE])[ONE_HOT[1]]).save(path)
    np.testing.assert_array_equal(read(path, class_map), ONE_HOT[1])
    Image.fromarray(np.uint8([BLACK, RED, BLUE, BLUE])[TRUTH]).save(path)
    with pytest.raises(UserError, match="Put a background first"):
        read(path, class_map)


def test_inspect_tells_a_mask_in_colour_from_a_slide(tmp_path):
    card = str(write(tmp_path / "dataset.toml", CARD + 'aliases = {tumour = "#ff0000"}'))
    Image.fromarray(np.uint8([BLACK, RED])[ONE_HOT[1]]).save(mask := tmp_path / "mask.bmp")
    Image.new("RGB", (64, 48), "pink").save(slide := tmp_path / "slide.png")
    assert inspect_file(mask, card, None) == {"areas": {"tumour": 100}}
    assert inspect_file(mask, None, slide) == {"areas": {"#ff0000": 100}}
    assert inspect_file(slide, card, None)["width"] == 64


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp"])
@pytest.mark.parametrize(
    ("meanings", "black", "white"),
    [
        ({}, 0, 1),
        ({IGNORE: ["255"]}, 0, 1),
        ({2: ["#ffffff"]}, 0, 2),
        ({2: ["255"]}, 0, 2),
        ({2: ["1"]}, 0, 2),
        ({0: ["#ffffff"], 1: ["#000000"]}, 1, 0),
    ],
)
def test_one_bit_is_black_or_white(tmp_path, suffix, meanings, black, white):
    Image.fromarray(TRUTH > 0).save(path := tmp_path / f"a.{suffix}")
    class_map = ClassMap(["background", "tumour", "stroma"], meanings)
    np.testing.assert_array_equal(read(path, class_map), np.where(TRUTH > 0, white, black))
