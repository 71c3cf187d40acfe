import gzip
import json
import zipfile

import numpy as np
import pytest
from support.files import asap, feature, geojson, load, make_cohort, problems, square, write

from benchmark.datasets.inspection.files import inspect_file
from benchmark.errors import UserError
from benchmark.inference import external
from benchmark.labels import files
from benchmark.labels.class_map import IGNORE, SKIP, ClassMap
from benchmark.labels.files import LabelFile
from benchmark.labels.outlines import Outlines
from benchmark.labels.shapes import Frame
from benchmark.workspace import Workspace

STAGES = ["background", "e-TLS", "pel-TLS", "sel-TLS"]
A, B, C = square(0, 0, 10), square(20, 20, 20), square(50, 50, 30)
INSIDE_C = square(60, 60, 5)
TUMOUR = geojson(feature("tumour", A))


def region(ring, tag="Vertex", inner="", **attributes):
    stated = " ".join(f'{key}="{value}"' for key, value in attributes.items())
    vertices = "".join(f'<{tag} X="{x}" Y="{y}"/>' for x, y in ring)
    return f"<Region {stated}>{inner}<Vertices>{vertices}</Vertices></Region>"


def layer(*regions, name="", inner=""):
    body = f"{inner}<Regions>{''.join(regions)}</Regions>"
    return f'<Annotation Name="{name}" LineColor="65280">{body}</Annotation>'


def layers(*each):
    return f"<Annotations>{''.join(each)}</Annotations>"


def named(shape, name):
    return shape | {"properties": shape["properties"] | {"name": name}}


def attribute(name, value):
    return f'<Attributes><Attribute Name="{name}" Value="{value}"/></Attributes>'


@pytest.fixture
def areas(tmp_path):
    def read(text, classes=STAGES, meanings=None, **options):
        file = LabelFile(write(tmp_path / "a.xml", text))
        class_map = ClassMap(classes, meanings or {})
        outlines = Outlines(file.drawing(Frame(100, 100, 1.0)), class_map, file, **options)
        return list(outlines.areas().values())

    return read


def three_stages(a, b, c):
    return {
        "regions": layers(
            layer(region(A, Text=a), region(B, inner=attribute("1", b)), region(C, Text=c))
        ),
        "layers": layers(
            layer(region(A), inner=attribute(a, "")),
            layer(region(B), inner=attribute("Description", b)),
            layer(region(C, Text=c), name="Layer 3"),
        ),
        "qupath": geojson(
            named(feature(None, A), a), feature(None, B, label=b), named(feature(c, C), a)
        ),
        "asap": asap((a, A), (b, B), (c, C)).replace("PartOfGroup", 'PartOfGroup="None" Name'),
    }


@pytest.mark.parametrize("form", three_stages(*"abc"))
def test_a_class_is_found_wherever_it_is_written(areas, form):
    text = three_stages(*STAGES[1:])[form]
    assert areas(text) == [100, 400, 900]
    assert areas(text, meanings={3: ["#00ff00", "unclassified"]}) == [100, 400, 900]


@pytest.mark.parametrize("form", three_stages(*"abc"))
def test_the_advice_on_unknown_names_keeps_classes_apart(areas, form):
    text = three_stages("x", "y", "z")[form]
    with pytest.raises(UserError, match=r"""'x', 'y', 'z'.*"its class" = \["x"\]"""):
        areas(text)
    assert areas(text, meanings={1: ["x"], 2: ["y"], 3: ["z"]}) == [100, 400, 900]


def test_remarks_leave_a_layers_class_alone_and_a_contradiction_is_refused(areas):
    remarks = region(A, Text="check this"), region(B, Text="2")
    assert areas(layers(layer(*remarks, name="e-TLS")), meanings={3: ["2"]}) == [500, 0, 0]
    assert areas(layers(layer(*remarks)), meanings={1: ["#00ff00"]}) == [500, 0, 0]
    staged = region(A, Text="sel-TLS")
    assert areas(layers(layer(staged, name="old")), meanings={SKIP: ["old"]}) == [0, 0, 0]
    with pytest.raises(UserError, match="different meanings: 'e-TLS', 'sel-TLS'"):
        areas(layers(layer(staged, name="e-TLS")))


def test_a_closed_line_is_an_outline_under_any_type(areas):
    closed = [*B, B[0]]
    line = feature("e-TLS") | {"geometry": {"type": "LineString", "coordinates": closed}}
    for text in (
        layers(layer(region(closed, Type=4), region(C[:2], Type=4), name="e-TLS")),
        layers(layer(region(B, Type=5, GeoShape="Polygon"), name="e-TLS")),
        asap(("e-TLS", closed)).replace("Polygon", "Measurement"),
        geojson(line),
    ):
        assert areas(text) == [400, 0, 0]
    with pytest.raises(UserError, match="may be an area or a line"):
        areas(layers(layer(region(B, Type=4), name="e-TLS")))


def test_halo_shapes(tmp_path):
    def halo(ring, kind, negative=0, caps=0):
        return region(ring, "V", Type=kind, NegativeROA=negative, HasEndcaps=caps)

    text = layers(
        layer(halo(C, "Polygon"), halo(INSIDE_C[::2], "Rectangle", negative=1), name="holed"),
        layer(halo(B[::2], "Ellipse"), halo(A[:2], "Ruler"), halo(A[:1], "Pin"), name="round"),
        layer(*(halo(r, "Polygon", caps=1) for r in (A[:3], [*A[2:], A[0]], B[:3])), name="joined"),
    )
    found = inspect_file(write(tmp_path / "a.annotations", text), None, None)
    expected = {"holed": 875, "round": np.pi * 100, "joined": 100}
    assert found["areas"] == pytest.approx(expected, rel=1e-3)
    assert found["not_drawn"] == {"lines": 2, "points": 1}


@pytest.mark.parametrize("name", ["a.geojson", "a.xml", "a.geojson.gz", "a.txt"])
@pytest.mark.parametrize("text", [TUMOUR, asap(("tumour", A))], ids=["json", "xml"])
def test_a_format_is_known_by_its_content(tmp_path, name, text):
    for content in (text.encode(), gzip.compress(text.encode())):
        (tmp_path / name).write_bytes(content)
        assert inspect_file(tmp_path / name, None, None)["areas"] == {"tumour": 100}


@pytest.mark.parametrize(
    "text",
    [
        '<annotations><version>1.1</version><image><polygon label="a"/></image></annotations>',
        '<Annotations><Shape X="1"/></Annotations>',
        '<Annotations><Annotation><Coordinate X="1" Y="1"/></Annotation></Annotations>',
        layers(layer(region(A, "Point"))),
        asap(("a", A)).replace("Coordinate ", "Vertex "),
        "<ASAP_Annotations><Shapes/></ASAP_Annotations>",
        "\0" * 100,
        "x,y\n1,2",
    ],
)
def test_an_unknown_format_is_never_an_empty_file(areas, text):
    with pytest.raises(UserError, match=r"a\.xml cannot be read as labels"):
        areas(text)


def test_files_that_are_empty_of_shapes_stay_empty(areas):
    for text in ("", "[]", geojson(), asap(), layers(), layers(layer(inner=attribute("a", "")))):
        assert areas(text) == [0, 0, 0]


def test_inspect_shows_an_archives_files(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.geojson.zip", "w") as archive:
        archive.writestr("a.geojson", TUMOUR)
        archive.writestr("README.txt", "Hello")
    assert inspect_file(path, None, None)["areas"] == {"tumour": 100}
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("b.xml.gz", gzip.compress(asap(("tumour", B)).encode()))
    found = inspect_file(path, None, None)
    assert [found[f"{name}, areas"]["tumour"] for name in ("a.geojson", "b.xml.gz")] == [100, 400]


def test_packed_files_are_unpacked_only_up_to_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 10_000)
    # It is cut short, which only unpacking it to its end would show.
    (path := tmp_path / "a.json.gz").write_bytes(gzip.compress(b" " * 1_000_000)[:-20])
    with pytest.raises(UserError, match="an outline file may be"):
        LabelFile(path).drawing(None)
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("a.geojson", TUMOUR)
    with pytest.raises(UserError, match="Unpack it"):
        inspect_file(path, None, None)


@pytest.mark.parametrize(
    ("classes", "shapes"),
    [
        (["tumour", "stroma"], [("tumour", A), ("stroma", B)]),
        (["tumour", "stroma"], [("alias", INSIDE_C), ("stroma", C)]),
        (["stroma", "tumour"], [("alias", A), ("tumour", C)]),
        (["non-invasive tumour", "invasive"], [("alias", A)]),
    ],
)
def test_unlabelled_tissue_never_becomes_a_class_that_is_outlined(areas, classes, shapes):
    with pytest.raises(UserError) as caught:
        areas(asap(*shapes), classes, {0: ["alias"]})
    assert f"classes = {json.dumps(['background', *classes])}" in str(caught.value)


def test_a_first_class_may_be_outlined_where_that_is_right(areas):
    def drawn(first, *shapes, names=(), **options):
        return areas(asap(("tumour", C), *shapes), [first, "tumour"], {0: names}, **options)

    for first in ("Normal", "non-tumour", "normal_tissue", "tumour-free", "BG"):
        assert drawn(first, (first, A)) == [900]
    assert drawn("stroma") == [900]
    assert drawn("stroma", ("gap", INSIDE_C), names=["gap"]) == [875]
    assert drawn("stroma", ("stroma", A), names=["background"]) == [900]
    assert drawn("stroma", ("stroma", A), unlabelled=IGNORE) == [900]
    assert drawn("stroma", ("stroma", square(0, 0, 100))) == [900]


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packed")
    root, workspace = make_cohort(folder / "cohort"), Workspace.at(folder / "work")
    plain = root / "annotations/s0.geojson"
    plain.with_suffix(".geojson.gz").write_bytes(gzip.compress(plain.read_bytes()))
    plain.unlink()
    (root / "annotations/s1.geojson").unlink()
    outline = region(square(100, 100, 200), "V", Type="Polygon")
    write(root / "annotations/s1.annotations", layers(layer(outline, name="tumour")))
    return load(root, workspace)


@pytest.fixture
def score(cohort, tmp_path):
    [name] = [each.entry.id for each in cohort.subset("test")]

    def confusion(text):
        folder = write(tmp_path / f"theirs/{name}.geojson", text).parent
        model, workspace = external.ExternalModel("theirs", 0, "demo", None), Workspace.at(tmp_path)
        _, result = external.score_predictions(cohort, "test", folder, model, workspace)
        return result.counts[name]["tissue"]

    return confusion


def test_a_cohort_may_mix_gzipped_and_halo_files(cohort):
    assert not problems(cohort)
    assert [each.index.pixels[1] for each in cohort.slides] == [40_000] * 5


def test_predicted_detections_count(score):
    corners = [(100, 100), (100, 200), (200, 100), (200, 200)]
    tiles = [feature("tumour", square(*each, 100), objectType="tile") for each in corners]
    cell = feature("Positive", square(400, 400, 5), objectType="cell")
    for features in (
        tiles,
        [feature(None, square(0, 0, 500), childObjects=tiles)],
        [feature("tumour", square(100, 100, 100)), *tiles[1:], cell],
    ):
        assert score(geojson(*features)) == [[768 * 512 - 40_000, 0], [0, 40_000]]
    assert score(geojson())[1] == [40_000, 0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ('{"type": "Point", "coordinates": [1, 2]}', "no area"),
        (geojson(feature(None, A, objectType="detection")), "unknown class"),
    ],
)
def test_a_prediction_that_failed_is_not_scored_as_nothing_found(score, text, cause):
    with pytest.raises(UserError, match=cause):
        score(text)


def test_a_prediction_saved_during_scoring_is_refused(score, tmp_path, monkeypatch):
    save = external.save_result

    def edit_and_save(*arguments):
        write(next((tmp_path / "theirs").iterdir()), geojson())
        return save(*arguments)

    monkeypatch.setattr(external, "save_result", edit_and_save)
    with pytest.raises(UserError, match="changed since it was checked"):
        score(TUMOUR)
