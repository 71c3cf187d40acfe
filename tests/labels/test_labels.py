import csv
import json
import zipfile
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support.files import asap, feature, geojson, square, write

from benchmark.datasets.card import built_in_card
from benchmark.errors import UserError
from benchmark.labels import files
from benchmark.labels.class_map import IGNORE, REGION, SKIP, ClassMap
from benchmark.labels.files import LabelFile, archive_members
from benchmark.labels.outlines import Outlines
from benchmark.labels.shapes import Drawing, Frame, enclosed

TUMOUR = ClassMap(["background", "tumour"], {1: ["Tumor", "#00ff00"], 0: ["cut"]})
IMAGESCOPE = (
    '<Annotations><Annotation Name="" LineColor="65280"><Regions>{}</Regions></Annotation>'
    "</Annotations>"
)
NDPA = "<annotations><ndpviewstate><title>tumour</title>{}</ndpviewstate></annotations>"
NDPI = Frame(1000, 800, 0.5, glass_centre=(300, 450))


def region(ring, kind=0, negative=0):
    vertices = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in ring)
    return (
        f'<Region Type="{kind}" NegativeROA="{negative}"><Vertices>{vertices}</Vertices></Region>'
    )


def freehand(ring):
    points = "".join(f"<point><x>{x}</x><y>{y}</y></point>" for x, y in ring)
    return (
        f'<annotation type="freehand"><closed>1</closed><pointlist>{points}</pointlist>'
        "</annotation>"
    )


def outlines(path, text=None, class_map=TUMOUR, frame=None, **options):
    file = LabelFile(path if text is None else write(path, text))
    return Outlines(file.drawing(frame), class_map, file, **options)


def raster(labels, width=100, height=100):
    return labels.sample(np.arange(width) + 0.5, np.arange(height) + 0.5)


OUTER, HOLE, ISLAND = square(0, 0, 100), square(30, 30, 40), square(45, 45, 10)
SAMPLES = {
    "a.xml": asap(("tumour", ISLAND), ("cut", HOLE), ("tumour", OUTER)),
    "a.geojson": geojson(feature("tumour", OUTER, HOLE), feature("tumour", ISLAND)),
    "scope.xml": IMAGESCOPE.format(region(ISLAND) + region(HOLE, negative=1) + region(OUTER)),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_an_island_in_a_hole_is_kept(tmp_path, name):
    labels = outlines(tmp_path / name, SAMPLES[name])
    assert labels.areas() == {"tumour": 8500}
    assert raster(labels).sum() == 8500


@pytest.mark.parametrize("side", [100, 300])
def test_a_negative_region_of_any_size_cuts_what_it_overlaps(tmp_path, side):
    regions = region(OUTER) + region(square(50, 0, side), negative=1)
    assert outlines(tmp_path / "a.xml", IMAGESCOPE.format(regions)).areas() == {"tumour": 5000}


def test_a_bow_tie_keeps_both_halves(tmp_path):
    labels = outlines(
        tmp_path / "a.xml", asap(("tumour", [(0, 0), (100, 100), (100, 0), (0, 100)]))
    )
    assert labels.areas() == {"tumour": 5000}
    assert raster(labels).sum() == 5000


@given(st.lists(st.tuples(st.integers(-5, 35), st.integers(-5, 35)), min_size=3, max_size=12))
def test_any_outline_is_filled_by_nonzero_winding(ring):
    drawing = Drawing()
    drawing.add(enclosed(ring), "tumour")
    xs, ys = np.arange(30) + 2**-0.5, np.arange(30) + np.pi / 10  # On no edge.
    rays = (np.array(ring) @ [1, 1j])[:, None, None] - (xs + 1j * ys[:, None])
    turns = np.angle(np.roll(rays, -1, axis=0) / rays).sum(axis=0) / (2 * np.pi)
    np.testing.assert_array_equal(Outlines(drawing, TUMOUR).sample(xs, ys), turns.round() != 0)


@given(
    st.lists(st.tuples(st.sampled_from(["tumour", "cut"]), *[st.integers(1, 49)] * 3), max_size=6),
    st.randoms(),
)
def test_exact_areas_equal_painted_pixels_in_any_order(squares, random):
    def paint():
        drawing = Drawing()
        for name, *place in squares:
            drawing.add(enclosed(square(*place)), name)
        return Outlines(drawing, TUMOUR)

    first = paint()
    random.shuffle(squares)
    assert raster(first).sum() == first.areas()["tumour"]
    np.testing.assert_array_equal(raster(first), raster(paint()))


def test_camelyon16_agrees_with_the_official_masks(real_data):
    class_map = built_in_card("camelyon16").class_map()
    with (real_data / "camelyon16/official-mask-areas.csv").open() as file:
        official = list(csv.DictReader(file))
    assert len(official) == 5
    for row in official:
        labels = outlines(real_data / f"camelyon16/{row['slide']}.xml", class_map=class_map)
        assert labels.areas()["tumour"] == pytest.approx(int(row["tumour_pixels"]), rel=1e-3)
        xs, ys = (np.arange(8, int(row[side]), 16.0) for side in ("width", "height"))
        painted = sum(int(labels.sample(xs, band).sum()) for band in np.array_split(ys, 40))
        assert painted * 16**2 == pytest.approx(int(row["tumour_pixels"]), rel=1e-3)


def test_imagescope_and_qupath_exports_of_the_same_shapes_agree(real_data):
    def shapes(suffix):
        drawing = LabelFile(real_data / f"annotations/TCGA-EJ-5519-01Z-00-DX1.{suffix}").drawing(
            None
        )
        return shapely.union_all([shape.geometry for shape in drawing.shapes])

    assert (shapes("xml") ^ shapes("json")).area < 1e-3 * shapes("xml").area


def test_imagescope_areas_are_those_that_the_file_states(real_data):
    path = real_data / "annotations/aperio-named-layers.xml"
    stated = [float(each.get("Area")) for each in ElementTree.parse(path).iter("Region")]
    shapes = LabelFile(path).drawing(None).shapes
    assert [shape.geometry.area for shape in shapes] == pytest.approx(stated, rel=2e-3)
    assert {shape.name for shape in shapes} == {"BALT hyperplasia", "airspace enlargment"}


def test_every_real_export_is_drawn_or_counted(real_data):
    for path in (real_data / "annotations").iterdir():
        drawing = LabelFile(path).drawing(None)
        has_area = not any(word in path.name for word in ("dot", "point", "line"))
        assert bool(drawing.shapes) == has_area, path
        assert has_area or drawing.not_drawn.total() == 1


@pytest.mark.parametrize("region", ["region_1008", "region_1015", "region_1019"])
def test_traced_polygons_give_their_masks_exactly(real_data, region):
    folder = real_data / "breast-regions"
    mask = np.asarray(Image.open(folder / f"masks/{region}.png"))
    np.testing.assert_array_equal(
        raster(outlines(folder / f"annotations/{region}.geojson"), *mask.shape[::-1]), mask
    )


def test_points_lines_and_detections_are_counted_and_not_drawn(tmp_path):
    cell = feature("unheard of", OUTER)
    document = [
        feature("tumour", ISLAND),
        {
            "type": "Feature",
            "geometry": {"type": "Point", "coordinates": [1, 2]},
            "properties": None,
        },
        {"type": "Feature", "geometry": {"type": "LineString", "coordinates": OUTER}},
        cell | {"id": "PathCellObject"},
        feature("tumour", OUTER, object_type="detection"),
        feature("tumour", OUTER, objectType="tile"),
        feature("tumour", [(0, 0), (5, 5)]),
    ]
    labels = outlines(tmp_path / "a.json", json.dumps(document))
    assert labels.areas() == {"tumour": 100}
    assert labels.not_drawn == {
        "points": 1,
        "lines": 1,
        "detections": 3,
        "outlines without area": 1,
    }


def test_qupath_counts_from_the_scans_bounds_and_asap_from_the_canvas(tmp_path):
    frame = Frame(9000, 9000, 1.0, scan_origin=(3000, 5000))
    for text, name, corner in (
        (geojson(feature("tumour", square(10, 10, 5))), "a.geojson", (3010, 5010)),
        (asap(("tumour", square(10, 10, 5))), "a.xml", (10, 10)),
    ):
        [shape] = LabelFile(write(tmp_path / name, text)).drawing(frame).shapes
        assert shape.geometry.bounds[:2] == corner


def test_ndpa_is_placed_from_the_centre_of_the_glass(tmp_path):
    circle = '<annotation type="circle"><x>0</x><y>-5000</y><radius>10000</radius></annotation>'
    file = LabelFile(
        write(tmp_path / "a.ndpi.ndpa", NDPA.format(freehand(square(-50_000, 0, 25_000)) + circle))
    )
    drawn, round_one = (shape.geometry for shape in file.drawing(NDPI).shapes)
    assert drawn.bounds == (200, 450, 250, 500)
    assert round_one.bounds == pytest.approx((280, 420, 320, 460))
    assert round_one.area == pytest.approx(np.pi * 400, rel=1e-3)
    with pytest.raises(UserError, match="own NDPI slide"):
        file.drawing(Frame(1000, 800, 0.5))


def test_imagescope_ellipses_and_two_corner_rectangles(tmp_path):
    text = IMAGESCOPE.format(
        region([(0, 0), (40, 20)], kind=2) + region([(50, 50), (60, 70)], kind=1)
    )
    assert outlines(tmp_path / "a.xml", text).areas()["tumour"] == pytest.approx(
        np.pi * 200 + 200, rel=1e-3
    )


def test_asap_vertices_go_by_order_and_may_have_decimal_commas(tmp_path):
    text = asap(("tumour", [(0, 0), ("10,5", 10), ("10,5", 0), (0, 10)]))
    text = (
        text.replace('Order="1"', "SWAP")
        .replace('Order="2"', 'Order="1"')
        .replace("SWAP", 'Order="2"')
    )
    assert outlines(tmp_path / "a.xml", text).areas() == {"tumour": 105}


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_other_saves_give_the_clean_result(tmp_path, name, encoding):
    text = SAMPLES[name].replace("><", ">\r\n<").replace(", ", ",\r\n").replace("tumour", " TUMOR")
    (tmp_path / name.upper()).write_bytes(text.encode(encoding))
    assert outlines(tmp_path / name.upper()).areas() == {"tumour": 8500}


@pytest.mark.parametrize(
    ("stage", "names"),
    [
        (1, "e-TLS,E_TLS,Early,agg"),
        (2, "PEL TLS,PET-TLS,pfl_tls,Primary,FL-I"),
        (3, "selTLS,SFL-TLS,secondary,fl ii"),
    ],
)
def test_maturity_spellings(stage, names):
    assert {built_in_card("tcga-coad").class_map().find(name) for name in names.split(",")} == {
        stage
    }


@pytest.mark.parametrize(("name", "shown"), [("Stroma", "'Stroma'"), (None, "'unclassified'")])
def test_an_unknown_class_is_never_background(tmp_path, name, shown):
    with pytest.raises(UserError) as caught:
        outlines(tmp_path / "a.geojson", geojson(feature(name, OUTER)))
    assert all(
        part in str(caught.value)
        for part in ("a.geojson", shown, "background, tumour", "[aliases]", "ignore =")
    )


def test_ignored_skipped_and_region_classes(tmp_path):
    class_map = ClassMap(
        ["background", "tumour"], {IGNORE: ["fold"], SKIP: ["note"], REGION: ["roi"]}
    )
    text = asap(
        ("roi", square(0, 0, 50)),
        ("tumour", square(30, 30, 40)),
        ("fold", square(0, 0, 10)),
        ("note", square(35, 35, 5)),
    )
    labels = outlines(tmp_path / "a.xml", text, class_map)
    values, counts = np.unique(raster(labels), return_counts=True)
    assert dict(zip(values, counts, strict=True)) == {0: 2000, 1: 400, IGNORE: 7600}
    assert labels.areas() == {"tumour": 400}


def test_a_tls_that_holds_a_germinal_centre_is_mature(tmp_path):
    card = built_in_card("tcga-blca")
    shapes = (
        ("tls", square(0, 0, 40)),
        ("GC", square(10, 10, 10)),
        ("TLS", square(50, 50, 20)),
        ("gc", square(0, 80, 5)),
        ("tumor", square(55, 55, 5)),
    )
    labels = outlines(tmp_path / "a.xml", asap(*shapes), card.class_map(), promote=card.promotion())
    assert labels.areas() == {"NSEL-TLS": 400, "SEL-TLS": 1600}
    assert labels.not_drawn == {"markers outside any NSEL-TLS": 1, "shapes of skipped classes": 1}


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("a.json", lambda: "[" * 100_000, "nested more than 64"),
        ("a.xml", lambda: "<a>" * 100_000, "nested more than 64"),
        ("a.json", lambda: "[" + "[1,2]," * 2_000_001 + "]", "vertices"),
        ("a.xml", lambda: "<a>" + "<Vertex/>" * 2_000_001, "vertices"),
        ("a.xml", lambda: '<!DOCTYPE a [<!ENTITY e "tumour">]>' + asap(("&e;", OUTER)), "entities"),
        (
            "a.xml",
            lambda: asap(("tumour", np.random.default_rng(0).random((50_000, 2)))),
            "crosses itself",
        ),
        ("a.xml", lambda: asap(("tumour", [(0, 0), (1, "nan"), (2, 0)])), "finite"),
        ("a.json", lambda: '{"slides": 3}', "not GeoJSON"),
        ("a.xml", lambda: "<html/>", "ASAP, ImageScope or NDPA"),
    ],
)
def test_input_past_a_limit_or_of_another_kind_is_refused(tmp_path, name, make, cause):
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        outlines(tmp_path / name, make())


def test_archives_are_read_in_memory_and_within_the_size_limit(tmp_path, monkeypatch):
    (folder := tmp_path / "inner").mkdir()
    with zipfile.ZipFile(folder / "labels.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("../a.xml", SAMPLES["a.xml"])
    [member] = archive_members(folder / "labels.zip")
    assert len(member.drawing(None).shapes) == 3
    assert [path.name for path in tmp_path.rglob("*.*")] == ["labels.zip"]
    monkeypatch.setattr(files, "MAX_BYTES", 100)
    with pytest.raises(UserError, match="an outline file may be"):
        member.drawing(None)


@settings(max_examples=600)
@given(st.data())
def test_mangled_files_give_areas_or_a_named_error(tmp_path_factory, data):
    samples = SAMPLES | {"a.ndpa": NDPA.format(freehand(OUTER))}
    name = data.draw(st.sampled_from(sorted(samples)))
    text = samples[name]
    junk = st.sampled_from(
        ["", '"', "[", "]", "{}", "null", "<", "/>", "-", "1e999", "NaN", "9", ",", "é", "[]"]
    )
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(text)))
        text = text[:start] + data.draw(junk) + text[start + data.draw(st.integers(0, 6)) :]
    try:
        labels = outlines(tmp_path_factory.getbasetemp() / name, text, frame=NDPI)
    except UserError as error:
        assert name in str(error)
    else:
        assert labels.areas()["tumour"] >= 0 and raster(labels).max() <= 1


def test_annotations_nested_in_a_qupath_hierarchy_are_read(tmp_path):
    from benchmark.datasets.inspection.files import inspect_file

    parent = feature("a", square(0, 0, 10), childObjects=[feature("b", square(2, 2, 3))])
    found = inspect_file(write(tmp_path / "nested.geojson", geojson(parent)), None, None)
    assert found["areas"] == {"a": 100, "b": 9}


def test_only_the_bytes_that_were_checked_are_parsed(tmp_path):
    path = write(tmp_path / "a.xml", asap(("tumour", OUTER)))
    file = LabelFile(path, checked=LabelFile(path).digest())
    assert len(file.drawing(None).shapes) == 1
    write(path, asap(("tumour", HOLE)))
    with pytest.raises(UserError, match=r"a\.xml changed since it was checked"):
        file.drawing(None)
