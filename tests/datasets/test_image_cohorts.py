"""Cohorts of small images with instance masks, as GlaS has, in a folder or a zip."""

import shutil
import zipfile
from collections import Counter
from functools import partial

import numpy as np
import pytest
from PIL import Image
from support.files import WHITE, asap, canvas, load, noise, problems, square, tumour_slide, write

from benchmark.datasets.card import built_in_card, find_card
from benchmark.datasets.discovery import unpacking
from benchmark.datasets.discovery.patients import leaks
from benchmark.datasets.discovery.unpacking import unpack
from benchmark.datasets.splits import read_split
from benchmark.errors import UserError
from benchmark.labels.class_map import IGNORE, ClassMap
from benchmark.labels.images import LabelImage
from benchmark.scoring.cohorts import describe_cohort

GRADES = (
    "name,patient ID, grade (GlaS), grade (other)\r"
    "train_1,1, benign, healthy\rtestA_10,2, malignant, poor\rtestB_2,3, malignant, poor"
)
SPLIT = "slide,split\ntrain_1,train\ntestA_10,validation\ntestB_2,test\n"
FOLDER = "Warwick QU Dataset (Released 2016_07_08)"


def glands():
    """Of 3,000 px in all. The last lies on white, in patches that overhang the image."""
    mask = np.zeros((264, 136), np.uint8)
    mask[:20, :50], mask[30:50, :50], mask[214:, 116:] = 1, 2, 31
    return mask


def make_images(folder, suffix="bmp"):
    folder.mkdir(parents=True)
    for seed, name in enumerate(["train_1", "testA_10", "testB_2"]):
        pixels = canvas(136, 264, WHITE)
        pixels[:64] = noise(136, 64, seed)
        mask = glands() if suffix == "bmp" else np.where(glands(), 255, 0).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{name}.{suffix}")
        Image.fromarray(mask).save(folder / f"{name}_anno.{suffix}")
    (folder / "Grade.csv").write_bytes(GRADES.encode())
    return folder


@pytest.fixture
def glas(tmp_path, workspace):
    split = write(tmp_path / "split.csv", SPLIT)

    def loaded(path):
        card = write(tmp_path / "card.toml", f"extends = 'glas'\nsplit = false\nroot = '{path}'")
        return load(card, workspace, split=str(split))

    return loaded


def identity(cohort):
    assert not problems(cohort)
    record = describe_cohort(cohort)
    return record.digest, record.content


def pack(path, files, **options):
    with zipfile.ZipFile(path, "w", **options) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def test_glands_take_their_images_grade_and_none_is_off_the_tissue(root, glas):
    cohort = glas(make_images(root / FOLDER))
    assert not problems(cohort)
    background = 136 * 264 - 3000
    assert {s.entry.id: (s.entry.patient, s.index.pixels) for s in cohort.slides} == {
        "train_1": ("1", [background, 3000, 0]),
        "testA_10": ("2", [background, 0, 3000]),
        "testB_2": ("3", [background, 0, 3000]),
    }
    assert {(s.index.patches, sum(s.index.missed)) for s in cohort.slides} == {(3 * 5, 0)}
    with cohort.slides[0].watch_slide(), cohort.slides[0].watch_labels():
        assert cohort.slides[0].index.tissue_mm2 == pytest.approx(136 * 264 * 0.62e-3**2)


def test_the_zip_its_folders_and_a_png_copy_are_one_cohort(root, glas):
    inner = make_images(root / "unpacked" / FOLDER)
    write(root / "unpacked/__MACOSX" / FOLDER / "._train_1.bmp", "junk")
    name = root / "zipped/warwick_qu_dataset_released_2016_07_08"
    archive = shutil.make_archive(name, "zip", root / "unpacked")
    others = [inner.parent, archive, name.parent, root]
    expected = identity(glas(inner))
    assert [identity(glas(path)) for path in others] == [expected] * 4
    assert identity(glas(make_images(root / "copy", "png"))) == expected
    assert find_card(f"glas={archive}").root.is_file()


@pytest.mark.parametrize("name", ["testB_2.bmp", "testB_2_anno.bmp"])
def test_swapping_two_pixels_makes_another_cohort(root, glas, name):
    folder = make_images(root / FOLDER)
    before = identity(glas(folder))
    pixels = np.array(Image.open(folder / name))
    pixels[[0, 263], 0] = pixels[[263, 0], 0]
    Image.fromarray(pixels).save(folder / name)
    assert identity(glas(folder))[0] != before[0]


def test_a_corrected_grade_is_not_served_from_the_cache(root, glas):
    folder = make_images(root / FOLDER)
    before = identity(glas(folder))
    write(folder / "Grade.csv", GRADES.replace("benign", "malignant"))
    assert identity(glas(folder))[0] != before[0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("benign", "", "train_1: The class of the objects"),
        ("benign", "adenoma", "row 2: class is 'adenoma'"),
        ("benign", "background", "row 2: class is 'background'"),
        ("patient ID", "who", "no column headed 'patient ID'"),
        ("name", "slide", "no column headed 'name'"),
    ],
)
def test_a_manifest_that_gives_no_class_or_patient_blocks(root, glas, old, new, message):
    write(make_images(root / FOLDER) / "Grade.csv", GRADES.replace(old, new))
    assert message in problems(glas(root))


def test_the_manifest_must_be_there_and_its_copies_must_agree(root, glas):
    grades = make_images(root / FOLDER) / "Grade.csv"
    shutil.copy(grades, root)
    assert not problems(glas(root))
    write(grades, GRADES.replace("benign", "malignant"))
    assert "two manifests" in problems(glas(root))
    grades.unlink()
    assert "no manifest that matches" in problems(glas(grades.parent))


@pytest.mark.parametrize("kind", ["16 bits", "colours", "palette"])
def test_instance_masks_of_any_kind(tmp_path, kind):
    colours = np.random.default_rng(0).integers(1, 256, (256, 3), np.uint8)
    colours[0] = 0
    image = Image.fromarray(
        {"16 bits": glands() * np.uint16(300), "colours": colours[glands()], "palette": glands()}[
            kind
        ]
    )
    if kind == "palette":
        image.putpalette(colours.tobytes())
    image.save(path := tmp_path / "mask.png")
    labels = LabelImage(path, ClassMap(["background", "a", "b"], {}), None, instance_class=2)
    assert labels.areas() == {"a": 0, "b": 3000}


def test_a_value_that_the_card_names_is_no_object(tmp_path):
    Image.fromarray(glands()).save(path := tmp_path / "mask.png")
    class_map = ClassMap(["background", "gland"], {IGNORE: ["31"]})
    assert LabelImage(path, class_map, None, instance_class=1).areas() == {"gland": 2000}


def test_the_shipped_split_is_622_by_patient():
    card = built_in_card("glas")
    split = read_split(card.split)
    assert Counter(p.subset for p in split.slides.values()) == {
        "train": 99,
        "validation": 33,
        "test": 33,
    }
    assert len({placed.patient for placed in split.slides.values()}) == 16
    assert not list(leaks(split))
    assert not card.splits


@pytest.mark.parametrize("name", ["../out", "a/../../out", "..\\out", "/out", "C:/out"])
def test_nothing_is_unpacked_from_a_zip_that_reaches_outside(tmp_path, name):
    archive = pack(tmp_path / "a.zip", {"fine": "1", name: "2"})
    with pytest.raises(UserError, match="lies outside"):
        unpack(archive, tmp_path / "to")
    assert not (tmp_path / "to").exists()


def test_zips_that_are_too_large_or_ambiguous_are_refused(tmp_path, monkeypatch):
    zipped = partial(pack, tmp_path / "a.zip")
    with pytest.raises(UserError, match="two files"):
        unpack(zipped({"a/X": "1", "a/x": "2"}), tmp_path / "to")
    with pytest.raises(UserError, match="deflate"):
        unpack(zipped({"x": "1"}, compression=zipfile.ZIP_BZIP2), tmp_path / "to")
    monkeypatch.setattr(unpacking, "MAX_GIB", 0)
    with pytest.raises(UserError, match="holds over"):
        unpack(zipped({"x": "1"}), tmp_path / "to")


def test_a_half_unpacked_folder_is_never_taken_as_whole(tmp_path):
    files = {"a": b"first", "b": b"second", "c/d": b"third"}
    whole = (archive := pack(tmp_path / "a.zip", files)).read_bytes()
    archive.write_bytes(whole.replace(b"second", b"sec0nd"))
    for _ in range(2):
        with pytest.raises(UserError, match="damaged at b"):
            unpack(archive, tmp_path / "to")
    archive.write_bytes(whole)
    folder = unpack(archive, tmp_path / "to")
    (folder / "a").write_bytes(b"fir")
    (folder / "c/d").unlink()
    assert unpack(archive, tmp_path / "to") == folder
    assert {name: (folder / name).read_bytes() for name in files} == files
    assert unpack(pack(archive, files | {"a": b"other"}), tmp_path / "to") != folder


def test_the_real_images(real_data, workspace):
    if not (real_data / "glas").is_dir():
        pytest.skip("GNCAF_TEST_DATA has no folder glas")
    cohort = load(f"glas={real_data / 'glas'}", workspace)
    assert Counter(min(slide.index.classes) for slide in cohort.slides) == {1: 74, 2: 91}
    assert identity(cohort) == ("5aeb01ad1cd4db96783c", "76e17f3b67d52434d098")


def test_an_instance_mask_in_false_colours_needs_its_background_named(tmp_path):
    pixels = np.full((40, 60, 3), (68, 1, 84), np.uint8)
    pixels[:10, :10] = (253, 231, 37)
    Image.fromarray(pixels).save(path := tmp_path / "a.png")
    with pytest.raises(UserError, match=r"a\.png is an instance mask without 0 or black"):
        LabelImage(path, ClassMap(["background", "gland"], {}), None, instance_class=1)
    named = ClassMap(["background", "gland"], {0: ("#440154",)})
    assert LabelImage(path, named, None, instance_class=1).areas()["gland"] == 100


def test_some_slides_of_a_built_in_cohort_are_a_subset_under_any_split(root, workspace):
    for number in range(1, 5):
        tumour_slide(root / f"images/tumor_00{number}.tif", number)
        write(root / f"annotations/tumor_00{number}.xml", asap(("Tumor", square(100, 100, 200))))
    cohort = load(f"camelyon16={root}", workspace, folds=3)
    assert not cohort.blocked and describe_cohort(cohort).is_subset
    assert cohort.card.title == "CAMELYON16 (4 of 399 slides)"
