"""`--roi`: predictions, areas and densities within a region."""

import gzip
import json
import zipfile

import numpy as np
import pytest
import shapely
import tifffile
from support.files import PINK, PURPLE, WHITE, canvas, feature, geojson, square, write, write_slide

from benchmark.errors import UserError
from benchmark.labels.files import LabelFile
from benchmark.labels.shapes import Frame
from benchmark.prediction.region import Region

TUMOURS = [((left, 200, left + 200, 400), PURPLE) for left in (100, 500, 900)]
PIXELS = canvas(1536, 768, WHITE, [((0, 0, 1280, 768), PINK), *TUMOURS])
TRIANGLE = [(40.3, 20.1), (820.7, 150.2), (200.4, 700.9)]


@pytest.fixture
def slide(tmp_path):
    return write_slide(tmp_path / "slides/a.tif", PIXELS)


@pytest.mark.parametrize("inference", ["grid", "blend"])
def test_within_a_region_all_is_as_without_one_and_outside_is_nothing(
    segment, slide, tmp_path, inference
):
    shapes = feature(None, TRIANGLE, square(150, 250, 40)), feature("Ignore*", square(220, 320, 50))
    roi = write(tmp_path / "drawn.geojson", geojson(*shapes))
    region = (
        shapely.Polygon(TRIANGLE)
        - shapely.box(150, 250, 190, 290)
        - shapely.box(220, 320, 270, 370)
    )
    is_in = shapely.contains_xy(region, *(np.indices((768, 1536)) + 0.5)[::-1])

    def images():
        names = "a_mask.tif", "a_probabilities.ome.tif"
        return np.array([tifffile.imread(tmp_path / "out" / name) for name in names])

    assert segment(slide, inference=inference, probabilities=True).slides[0]["all_count"] == 3
    whole = images()
    [row] = segment(slide, roi=roi, probabilities=True).slides
    np.testing.assert_array_equal(images(), whole * is_in)
    assert (row["all_count"], row["all_area_mm2"]) == (2, (whole[0] * is_in).sum() / 1e6)
    for name in ("tissue_mm2", "tissue_patches_mm2", "roi_mm2"):
        assert row[name] == pytest.approx(region.area / 1e6, abs=1e-4)
    assert row["all_per_mm2_of_tissue"] == pytest.approx(2e6 / region.area)
    assert segment(slide).slides[0]["all_count"] == 3


@pytest.mark.parametrize(
    ("corner", "side", "tissue_mm2"),
    [((1080, 100), 400, 0.08), ((1400, 100), 100, 0), ((610, 610), 4, 0), ((-100, 0), 500, 0.2)],
)
def test_only_the_regions_tissue_counts(segment, slide, tmp_path, corner, side, tissue_mm2):
    roi = write(tmp_path / "a.json", geojson(feature("Region*", square(*corner, side))))
    [row] = segment(slide, roi=roi).slides
    assert row["tissue_mm2"] == pytest.approx(tissue_mm2, rel=0.05)


def test_a_folder_holds_each_slides_region_as_qupath_names_and_packs_it(segment, tmp_path):
    slides = [write_slide(tmp_path / f"slides/{name}.tif", PIXELS) for name in "abcde"]
    text = geojson(feature("Tumor", square(50, 150, 300)))
    first = write(tmp_path / "roi/A.tif.geojson", text)
    (tmp_path / "roi/b.geojson.gz").write_bytes(gzip.compress(text.encode()))
    with zipfile.ZipFile(tmp_path / "roi/c.zip", "w") as archive:
        archive.writestr("c.geojson", text)
    for name in ("e.geojson", "e.json"):
        write(tmp_path / "roi" / name, text)
    done = segment(slides, roi=tmp_path / "roi", inference="grid")
    assert [(row["all_count"], row["roi_mm2"]) for row in done.slides] == [(1, 0.09)] * 3
    missing, twice = done.failures.values()
    assert "no region for it" in missing and "one file, not 2" in twice
    with pytest.raises(UserError, match="outlines one slide, and 5 were given"):
        segment(slides, roi=first)

    written = (mask := tmp_path / "out/a_mask.tif").stat().st_mtime_ns
    write(first, json.dumps([feature("Tumor", square(50, 150, 300)[::-1], isLocked=True)]))
    assert segment(slides[0], roi=first).slides and mask.stat().st_mtime_ns == written
    write(first, geojson(feature("Tumor", square(50, 150, 700))))
    assert segment(slides[0], roi=first).slides[0]["all_count"] == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "outlines no region"),
        ('{"type": "Point", "coordinates": [5, 5]}', "only points: 1"),
        (geojson(feature("a", square(0, 0, 90), objectType="detection")), "only detections: 1"),
        (geojson(feature("Ignore*", square(0, 0, 90))), "outlines no region"),
        (geojson(feature("a", square(900, 900, 4000))), "off the slide"),
        (geojson(feature("a", square(9000, 900, 40))), "off the slide"),
        ('{"type": "Feat', "cannot be read"),
    ],
)
def test_what_is_no_region_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=f"roi.geojson.*{message}"):
        Region.read(LabelFile(write(tmp_path / "roi.geojson", text)), Frame(2000, 2000, 1))


def test_a_region_counts_from_the_scans_bounds_as_qupath_does(tmp_path):
    file = LabelFile(write(tmp_path / "roi.geojson", geojson(feature(None, square(0, 0, 10)))))
    assert Region.read(file, Frame(99, 99, 1, (30, 20))).shape.bounds == (30, 20, 40, 30)


@pytest.mark.parametrize("tool", ["brush", "ellipse", "polygon", "rectangle", "wand"])
def test_qupaths_own_exports_are_regions(real_data, tool):
    path = real_data / f"annotations/qupath-{tool}.json"
    drawn = shapely.from_geojson(path.read_text("utf-8"))
    assert Region.read(LabelFile(path), Frame(10**6, 10**6, 1)).shape.equals(drawn)
