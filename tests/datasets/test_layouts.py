"""The built-in cards, on folders as their providers lay them out."""

import csv
import zipfile

import pydicom
import pytest
from support.files import (
    CARD,
    asap,
    feature,
    geojson,
    load,
    make_cohort,
    problems,
    square,
    tumour_slide,
    write,
)

from benchmark.datasets.card import built_in_card, find_card
from benchmark.datasets.discovery.files import Discovery
from benchmark.datasets.naming import first_match, slide_id
from benchmark.labels.files import IMAGE_SUFFIXES, OUTLINE_SUFFIXES

TUMOUR = square(100, 100, 200)


def by_id(cohort):
    return {slide.entry.id: slide for slide in cohort.slides}


@pytest.mark.parametrize("flat", [False, True])
def test_tcga_as_the_gdc_client_leaves_it_or_flat(root, workspace, flat):
    barcodes = [f"TCGA-AA-000{n // 2}-01Z-00-DX{n % 2 + 1}" for n in range(7)]
    for number, barcode in enumerate(barcodes):
        folder = root if flat else root / f"{number}-uuid"
        name = f"{barcode}.0a1b-{number}.svs"
        tumour_slide(folder / name, number)
        for litter in (f"logs/{name}.parcel", "annotations.txt", f"._{name}"):
            write(folder / litter, "")
        label = [f"{name}.geojson", f"{barcode.lower()}.GeoJSON", name.replace(".svs", ".json")][
            number % 3
        ]
        if number < 6:
            write(root / "labels" / label, geojson(feature("Agg", TUMOUR)))
    assert f"{barcodes[6]}: No label file" in problems(load(f"tcga-coad={root}", workspace))
    card = write(
        root.parent / "coad.toml",
        f'extends = "tcga-coad"\nroot = "cohort"\nexclude = ["{barcodes[6]}"]',
    )
    cohort = load(card, workspace)
    assert not cohort.blocked and list(by_id(cohort)) == barcodes[:6]
    assert len(set(cohort.split.slides.values())) == 3


def test_real_tcga_names_give_the_known_patients(real_data):
    card = built_in_card("tcga-coad")
    with (real_data / "tcga/gdc-manifest-coad.txt").open() as file:
        names = [row["filename"] for row in csv.DictReader(file, delimiter="\t")]
    ids = [slide_id(name, card) for name in names]
    assert len(set(ids)) == 459 and ids == [name.partition(".")[0] for name in names]
    assert len({first_match(card.patient, each) for each in ids}) == 451


def test_a_slide_that_the_gdc_holds_twice_counts_once(root, workspace):
    for number in range(3):
        barcode = f"TCGA-AD-688{number}-01Z-00-DX1"
        tumour_slide(root / f"a{number}/{barcode}.47AE.svs", number)
        write(root / f"annotations/{barcode}.xml", asap(("e-TLS", TUMOUR)))
    tumour_slide(root / f"b/{barcode}.dd06.svs", number)
    cohort = load(f"tcga-coad={root}", workspace)
    assert len(cohort.slides) == 3 and not cohort.blocked
    assert "One of its duplicates" in problems(cohort, blocking=False)
    tumour_slide(root / f"b/{barcode}.dd06.svs", 9)
    assert "Several files" in problems(load(f"tcga-coad={root}", workspace))


def test_namesakes_that_differ_in_one_byte_are_not_duplicates(root, workspace):
    make_cohort(root, slides=3)
    content = bytearray((root / "slides/s0.tif").read_bytes() + bytes(8 << 20))
    (root / "slides/s0.tif").write_bytes(content)
    content[100_000] ^= 1
    (root / "slides/s0.tiff").write_bytes(content)
    assert "s0: Several files" in problems(load(root, workspace))


@pytest.mark.parametrize("pattern", ["slides/*", "slides/**/*"])
def test_a_folder_of_dicom_levels_is_one_slide(root, workspace, pattern):
    write(make_cohort(root, slides=3) / "dataset.toml", CARD.replace("slides/*", pattern))
    (root / "slides/s0.tif").unlink()
    (root / "slides/empty").mkdir()
    (root / "slides/s0").mkdir()
    for width in (256, 512):
        level = pydicom.Dataset()
        level.SOPClassUID = pydicom.uid.VLWholeSlideMicroscopyImageStorage
        level.SOPInstanceUID, level.SeriesInstanceUID = f"1.2.{width}", "1.2"
        level.ImageType, level.TotalPixelMatrixColumns = ["DERIVED", "PRIMARY", "VOLUME"], width
        level.save_as(root / f"slides/s0/{width}.dcm", implicit_vr=True, enforce_file_format=True)
    found = Discovery(find_card(str(root)), workspace.root)
    assert found.problems == []
    assert {entry.path.name: [file.name for file in entry.labels] for entry in found.entries} == {
        "s0": ["s0.geojson"],
        "s1.tif": ["s1.geojson"],
        "s2.tif": ["s2.geojson"],
    }


@pytest.mark.parametrize("suffix", [*OUTLINE_SUFFIXES, *IMAGE_SUFFIXES])
def test_every_kind_of_label_file_has_its_slides_name(suffix):
    card = built_in_card("inhouse-paad")
    assert slide_id(f"a.1{suffix}", card) == slide_id(f"a.1.svs{suffix.upper()}", card) == "a.1"


@pytest.mark.parametrize("layout", ["aws", "gigadb", "2016"])
def test_camelyon16s_three_layouts(root, workspace, layout):
    names = ["normal_001", "tumor_001", "tumor_010", "test_001", "test_003"]
    groups = ("Tumor", "Exclusion") if layout == "aws" else ("_0", "_2")
    labels = asap((groups[1], square(150, 150, 100)), (groups[0], TUMOUR))
    for number, name in enumerate(names):
        kind = name.partition("_")[0]
        folder = {
            "aws": "images",
            "gigadb": "testing/images" if kind == "test" else f"training/{kind}",
            "2016": "Testset/Images" if kind == "test" else f"TrainingData/Train_{kind.title()}",
        }[layout]
        tumour_slide(root / folder / f"{name.title() if layout == '2016' else name}.tif", number)
        if name in ("normal_001", "test_003"):
            continue
        if layout == "gigadb":
            with zipfile.ZipFile(
                root / folder.partition("/")[0] / "lesion_annotations.zip", "a"
            ) as archive:
                archive.writestr(f"{name}.xml", labels)
        else:
            write(
                root
                / (
                    f"annotations/{name}.xml"
                    if layout == "aws"
                    else f"Ground_Truth/XML/{name.title()}.xml"
                ),
                labels,
            )
            tumour_slide(root / f"masks/{name}_mask.tif")
    cohort = load(f"camelyon16={root}", workspace, split="official")
    pixels = {name.lower(): slide.index.pixels for name, slide in by_id(cohort).items()}
    whole = 768 * 512
    assert pixels == {
        "normal_001": [whole, 0],
        "test_003": [whole, 0],
        "tumor_001": [whole - 30_000, 30_000],
        "test_001": [whole - 30_000, 30_000],
        "tumor_010": [10_000, 30_000],
    }
    assert [slide.entry.id.lower() for slide in cohort.subset("test")] == ["test_001", "test_003"]
    assert "and 386 more. If that is meant" in problems(cohort)
