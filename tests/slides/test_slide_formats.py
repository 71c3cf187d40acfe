"""Each way to store a slide gives its pixels and resolution, or is refused with the cause."""

import imagecodecs
import numpy as np
import openslide
import pydicom
import pytest
import tifffile
from PIL import Image
from support.files import canvas, noise, write, write_slide

from benchmark.errors import UserError
from benchmark.slides.files import group_slides, slide_files
from benchmark.slides.pyramid import Box
from benchmark.slides.slide import Slide
from benchmark.slides.tissue import find_tissue

PIXELS = noise(256, 128)
PLANES = PIXELS.transpose(2, 0, 1)


def pixels_of(path, downsample=1):
    with Slide(path) as slide:
        pixels = slide.thumbnail(downsample)
        assert not slide.damage
    return pixels


def write_dicom(path, series, pixels=PIXELS, mpp=0.5):
    data, measures, groups = pydicom.Dataset(), pydicom.Dataset(), pydicom.Dataset()
    data.SOPClassUID = pydicom.uid.VLWholeSlideMicroscopyImageStorage
    data.SOPInstanceUID, data.SeriesInstanceUID = pydicom.uid.generate_uid(), f"1.2.{series}"
    data.ImageType = ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"]
    data.DimensionOrganizationType = "TILED_FULL"
    height, width, _ = pixels.shape
    tiles = pixels.reshape(height // 64, 64, width // 64, 64, 3).swapaxes(1, 2)
    data.set_pixel_data(tiles.reshape(-1, 64, 64, 3), "RGB", 8)
    data.TotalPixelMatrixRows, data.TotalPixelMatrixColumns = height, width
    data.TotalPixelMatrixFocalPlanes = 1
    measures.PixelSpacing = [mpp / 1000] * 2
    groups.PixelMeasuresSequence = [measures]
    data.SharedFunctionalGroupsSequence = [groups]
    path.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)
    return path


def write_series(folder, series, prefix=""):
    """The coarser level has the name that sorts first."""
    coarse = write_dicom(folder / f"{prefix}a.dcm", series, PIXELS[::2, ::2], 1.0)
    return [write_dicom(folder / f"{prefix}b.dcm", series), coarse]


@pytest.mark.parametrize("pattern", ["*", "**/*", "*/*.dcm"])
def test_a_dicom_series_is_one_slide_named_by_its_folder(tmp_path, pattern):
    files = write_series(tmp_path / "case", 1)
    (tmp_path / "logs").mkdir()
    assert group_slides(sorted(tmp_path.glob(pattern))) == [tmp_path / "case"]
    assert slide_files(tmp_path / "case") == files
    assert Slide(tmp_path / "case").mpp == 0.5
    np.testing.assert_array_equal(pixels_of(tmp_path / "case"), PIXELS)


def test_series_that_share_a_folder_are_told_apart(tmp_path):
    first, second = write_series(tmp_path, 1, "x"), write_series(tmp_path, 2, "y")
    assert group_slides(sorted(tmp_path.iterdir())) == [first[0], second[0]]
    assert group_slides([tmp_path]) == [first[0], second[0]]
    assert slide_files(second[0]) == second
    with pytest.raises(UserError, match="holds 2 DICOM slides"):
        Slide(tmp_path)


def test_a_lone_dicom_file_and_other_paths_stay_as_they_are(tmp_path):
    paths = [write(tmp_path / "z.svs", ""), write_dicom(tmp_path / "x.dcm", 1), tmp_path / "a.txt"]
    assert group_slides(paths) == paths


@pytest.mark.parametrize("kept", [0, 140, 400, 50_000])
def test_a_series_whose_finest_level_is_cut_short_is_not_read_at_a_coarser_one(tmp_path, kept):
    finest, _ = write_series(tmp_path / "case", 1)
    finest.write_bytes(finest.read_bytes()[:kept])
    slides = group_slides(sorted(tmp_path.glob("*/*.dcm")))
    assert len(slides) == 1
    with pytest.raises(UserError, match="case"), Slide(slides[0]) as slide:
        slide.inspect([Box(0, 0, 256, 128)], 0)
        if slide.damage:
            raise UserError("case is damaged")


def test_the_parts_of_mirax_and_hamamatsu_slides(tmp_path):
    mirax = [write(tmp_path / name, "") for name in ("m.mrxs", "m/Data0.dat", "m/Slidedat.ini")]
    index = "[Virtual Microscope Specimen]\nImageFile=h0.jpg\nImageFile(1,0)=h1.jpg\nNoLayers=1"
    vms = [write(tmp_path / "h.vms", index), *(write(tmp_path / f"h{i}.jpg", "") for i in "01")]
    picture = write(tmp_path / "p.jpg", "")
    assert slide_files(mirax[0]) == mirax and slide_files(vms[0]) == vms
    assert group_slides(sorted(tmp_path.iterdir())) == [vms[0], mirax[0], picture]


@pytest.mark.parametrize(("size", "unit"), [(0.5, None), (500, "nm"), (5e-4, "mm"), (5e-7, "m")])
def test_omes_physical_size_in_any_unit(tmp_path, size, unit):
    stated = {f"PhysicalSize{axis}": size for axis in "XY"}
    stated |= {f"PhysicalSize{axis}Unit": unit for axis in "XY" if unit}
    tifffile.imwrite(tmp_path / "a.ome.tif", PIXELS, metadata=stated)
    assert Slide(tmp_path / "a.ome.tif").mpp == 0.5


def test_imagejs_unit_and_a_pictures_density_are_resolutions(tmp_path):
    options = {"imagej": True, "resolution": (2, 2), "metadata": {"unit": "um"}}
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, **options)
    assert Slide(tmp_path / "a.tif").mpp == 0.5
    for name in ("a.png", "a.jpg", "a.bmp"):
        for dpi, mpp in ((50_800, 0.5), (300, None)):
            Image.fromarray(PIXELS).save(tmp_path / name, dpi=(dpi, dpi))
            assert Slide(tmp_path / name).mpp == mpp


@pytest.mark.parametrize(
    ("x", "y", "description", "mpp", "conflict"),
    [
        (0.5, 0.515, "", 0.5075, None),
        (0.5, 1.0, "", None, "its pixels are not square (0.5 × 1 µm)"),
        (0.5, 0.5, "Aperio\n|MPP = 0.25", None, "it states both 0.25 and 0.5 µm/px"),
        (0.5, 0.5, "Aperio\n|MPP = 0.499", 0.499, None),
        (352.8, 352.8, "Aperio\n|MPP = 0.25", 0.25, None),
        (0.5, 0.5, "Aperio\n|MPP = 0", 0.5, None),
        (352.8, 264.6, "", None, None),
    ],
)
def test_a_stated_resolution_is_used_or_is_a_conflict(tmp_path, x, y, description, mpp, conflict):
    options = {"resolution": (1e4 / x, 1e4 / y), "description": description}
    slide = Slide(write_slide(tmp_path / "a.tif", PIXELS, **options))
    assert (slide.mpp, slide.mpp_conflict) == (mpp, conflict)


@pytest.mark.parametrize(
    ("name", "order", "options"),
    [
        ("a.tif", [0, 1, 2], {}),
        ("a.tif", [0, 1, 2], {"planarconfig": "separate"}),
        ("a.tif", [0, 1, 2], {"imagej": True, "metadata": {"axes": "CYX"}}),
        ("a.ome.tif", [0, 1, 2], {"metadata": {"axes": "CYX"}}),
        ("a.ome.tif", [2, 1, 0], {"metadata": {"Channel": {"Name": ["Blue", "Green", "Red"]}}}),
        (
            "a.ome.tif",
            [1, 2, 0],
            {"metadata": {"Channel": {"Color": [0xFF00FF, 65535, -16776961]}}},
        ),
    ],
)
def test_rgb_as_three_planes(tmp_path, name, order, options):
    tifffile.imwrite(tmp_path / name, PLANES[order], photometric="minisblack", **options)
    np.testing.assert_array_equal(pixels_of(tmp_path / name), PIXELS)


@pytest.mark.parametrize("compression", ["zlib", "jpeg"])
@pytest.mark.parametrize("photometric", ["minisblack", "rgb"])
def test_a_pyramid_of_planes(tmp_path, compression, photometric):
    options = {"tile": (64, 64), "compression": compression, "photometric": photometric}
    options |= {"planarconfig": "separate"} if photometric == "rgb" else {}
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(PLANES, subifds=1, **options)
        file.write(255 - PLANES[:, ::2, ::2], subfiletype=1, **options)
    for downsample, expected in ((1, PIXELS), (2, 255 - PIXELS[::2, ::2])):
        found = pixels_of(tmp_path / "a.ome.tif", downsample)
        assert np.abs(found.astype(int) - expected).mean() < 2


def test_the_scan_of_an_ome_file_is_read_and_not_its_label(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(canvas(300, 200), metadata={"Name": "label", "PhysicalSizeX": 10})
        file.write(PIXELS, metadata={"Name": "20x", "PhysicalSizeX": 0.5})
    np.testing.assert_array_equal(pixels_of(tmp_path / "a.ome.tif"), PIXELS)
    assert Slide(tmp_path / "a.ome.tif").mpp == 0.5


@pytest.mark.parametrize(
    ("images", "metadata", "cause"),
    [
        ([PLANES], {"Channel": {"Name": ["DAPI", "CD20", "CD3"]}}, "channels are dapi, cd20, cd3"),
        ([PLANES // 8], {"axes": "CYX"}, "like fluorescence"),
        ([PLANES], {"axes": "ZYX"}, "grey image or a stack"),
        ([PLANES[0]], {}, "grey image"),
        ([PLANES.astype(np.uint16)], {"axes": "CYX"}, "16 bits"),
        ([PLANES, PLANES], {"axes": "CYX"}, "holds 2 scans"),
    ],
)
def test_what_is_not_one_colour_scan_is_refused(tmp_path, images, metadata, cause):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        for image in images:
            file.write(image, photometric="minisblack", metadata=dict(metadata))
    with pytest.raises(UserError, match=cause):
        Slide(tmp_path / "a.ome.tif")


def test_ycbcr_is_never_taken_for_rgb(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, photometric="ycbcr", subsampling=(1, 1))
    with pytest.raises(UserError, match="YCbCr"):
        Slide(tmp_path / "a.tif")


def test_bmp(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.BMP")
    np.testing.assert_array_equal(pixels_of(tmp_path / "a.BMP"), PIXELS)


@pytest.mark.parametrize(
    "name",
    ["L.png", "LA.png", "1.png", "I;16.png", "P.png", "RGB.png", "L.jpg", "RGB.jpg", "RGB.tif"],
)
def test_a_grey_picture_is_refused_however_it_is_stored(tmp_path, name):
    Image.fromarray(PLANES[0]).convert(name.split(".")[0]).save(tmp_path / name)
    with pytest.raises(UserError, match=f"{name} cannot be read as a slide: it is a grey image"):
        find_tissue(Slide(tmp_path / name), 8.0)


JFIF = b"\xff\xe0\x00\x10JFIF\x00\x01\x01\x00\x00\x01\x00\x01\x00\x00"


@pytest.mark.parametrize("stored", ["rgb", "ycbcr"])
@pytest.mark.parametrize("tagged", [2, 6])
@pytest.mark.parametrize("marker", [b"", JFIF])
def test_jpeg_tiles_give_openslides_pixels_whatever_their_markers(tmp_path, stored, tagged, marker):
    tile = imagecodecs.jpeg8_encode(PIXELS, outcolorspace=stored, subsampling="444")
    path, tiles = tmp_path / "a.tif", iter([tile[:2] + marker + tile[2:]])
    options = {"tile": (128, 256), "compression": "jpeg", "subsampling": (1, 1), "metadata": None}
    tifffile.imwrite(path, tiles, shape=PIXELS.shape, dtype="uint8", **options)
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages.first.tags["PhotometricInterpretation"].overwrite(tagged)
    with openslide.OpenSlide(path) as slide:
        expected = slide.read_region((0, 0), 0, (256, 128)).convert("RGB")
    np.testing.assert_array_equal(pixels_of(path), expected)


def test_an_ome_files_reductions_may_be_plain_pages(tmp_path):
    ome = tifffile.OmeXml()
    ome.addimage("uint8", PIXELS.shape, (1, 1, 1, 128, 256, 3), axes="YXS")
    path = write_slide(tmp_path / "a.ome.tif", PIXELS, description=ome.tostring())
    assert [level.downsample for level in Slide(path).pyramid.levels] == [1, 4]
