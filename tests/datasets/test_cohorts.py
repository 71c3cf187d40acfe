"""What `check` finds in a cohort, and how its split is kept."""

import pickle
import shutil
import time

import numpy as np
import pytest
from PIL import Image
from support.files import (
    CARD,
    PINK,
    PURPLE,
    WHITE,
    asap,
    canvas,
    corrupt_tile,
    feature,
    geojson,
    load,
    make_cohort,
    problems,
    square,
    tumour_slide,
    write,
    write_slide,
)

from benchmark.datasets.card import find_card
from benchmark.datasets.cohort import index_cohort
from benchmark.datasets.discovery.files import Discovery
from benchmark.datasets.freezing import freeze_split
from benchmark.datasets.splits import read_split
from benchmark.errors import UserError

TUMOUR = square(100, 100, 200)


def by_id(cohort):
    return {slide.entry.id: slide for slide in cohort.slides}


def test_a_clean_cohort_is_counted_split_and_frozen_without_being_written_to(root, workspace):
    make_cohort(root)
    before = {path: path.stat().st_mtime_ns for path in root.rglob("*")}
    cohort = load(root, workspace)
    assert cohort.problems == []
    assert [len(cohort.subset(subset)) for subset in ("train", "validation", "test")] == [3, 1, 1]
    assert {(s.index.patches, *s.index.pixels) for s in cohort.slides} == {
        (6, 768 * 512 - 40_000, 40_000)
    }
    assert read_split(workspace.split("mine")) == cohort.split
    assert {path: path.stat().st_mtime_ns for path in root.rglob("*")} == before
    assert pickle.loads(pickle.dumps(cohort)).key == cohort.key


def test_one_pass_reports_every_problem(root, workspace):
    make_cohort(root, slides=9)
    tumour_slide(root / "slides/s0.tif", mpp=None)
    write(root / "annotations/s0.geojson", geojson(feature("Stroma", TUMOUR)))
    write(root / "slides/s1.tif", "not a slide")
    (root / "annotations/s2.geojson").rename(root / "annotations/s22.geojson")
    write(root / "annotations/s3.geojson", geojson())
    write(root / "annotations/s4.geojson", geojson(feature("tumour", square(400, 400, 800))))
    shutil.copy(root / "slides/s5.tif", root / "slides/s6.tif")
    write(root / "annotations/s7.xml", asap(("tumour", TUMOUR)))
    write(root / "manifest.csv", "slide,split\ns5,train\ns6,train\ns8,tset\nghost,test\n")
    cohort = load(root, workspace)
    found = problems(cohort)
    for expected in (
        "s0.tif states no usable resolution",
        "unknown class: 'Stroma'",
        "s1.tif cannot be read as a slide",
        "s2: No label file matches",
        "s3.geojson is empty",
        "94% lies off the slide",
        "s6.tif is a duplicate of",
        "s7: It has label files that differ",
        "row 4: split is 'tset'",
        "ghost: ",
    ):
        assert expected in found
    assert found.index("Exclude the slide") < found.index("`negative`")
    assert "s22.geojson is an orphan" in problems(cohort, blocking=False)
    assert not workspace.split("mine").exists()


@pytest.mark.parametrize(
    ("card", "manifest"),
    [("slide_mpp = 1", ""), ("slide_mpp = { S0 = 1.0 }", ""), ("", "slide;mpp\ns0.tif;1,0")],
)
def test_a_slide_without_resolution_loads_once_it_is_stated(root, workspace, card, manifest):
    make_cohort(root, card=card)
    tumour_slide(root / "slides/s0.tif", mpp=None)
    if manifest:
        write(root / "manifest.csv", manifest)
    cohort = load(root, workspace)
    assert cohort.problems == [] and by_id(cohort)["s0"].index.patches == 6


@pytest.mark.parametrize(
    ("resolutions", "doubted"),
    [
        ([0.025, 0.25, 0.25], {"s0"}),
        ([0.025, 0.025, 0.025], {"s0", "s1", "s2"}),
        ([0.1, 1.0, 1.0], {"s0"}),
        ([2.5, 0.25, 0.5], {"s0"}),
        ([1.0, 0.2273, 0.2273, 0.5], set()),
        ([0.12, 1.0, 1.0], set()),
        ([2.0, 2.0, 4.0], set()),
    ],
)
def test_a_doubtful_resolution_blocks_until_it_is_stated(root, workspace, resolutions, doubted):
    def found():
        cohort = index_cohort(find_card(str(root)), workspace)
        return {p.slide for p in cohort.problems if p.blocking and "a resolution of" in p.message}

    make_cohort(root, slides=len(resolutions))
    for number, mpp in enumerate(resolutions):
        tumour_slide(root / f"slides/s{number}.tif", number, mpp=mpp)
    assert found() == doubted
    write(root / "manifest.csv", f"slide,mpp\ns0,{resolutions[0]}")
    assert found() == doubted - {"s0"}


def test_two_stated_resolutions_for_one_slide_are_refused(root, workspace):
    make_cohort(root, slides=3, card='slide_mpp = { s0 = 1.0, s1 = 1.0, "s1*" = 0.5 }')
    write(root / "manifest.csv", "slide,mpp\ns0,0.5")
    found = problems(load(root, workspace))
    assert "gives it 0.5 µm/px, and [slide_mpp]" in found and "several resolutions" in found


@pytest.mark.parametrize("ending", ["", ".*"])
def test_a_resolution_for_each_slide_takes_linear_time(root, workspace, ending):
    stated = {f"s{number}": 0.25 + number / 10_000 for number in range(2000)}
    (root / "slides").mkdir()
    for name in stated:
        (root / f"slides/{name}.tif").touch()
    table = "".join(f'"{name}{ending}" = {mpp}\n' for name, mpp in stated.items())
    card = find_card(str(write(root / "dataset.toml", f"{CARD}[slide_mpp]\n{table}")))
    start = time.process_time()
    entries = Discovery(card, workspace.root).entries
    assert time.process_time() - start < 4
    assert {entry.id: entry.mpp for entry in entries} == stated


def test_numbered_slides_in_clams_split_as_pandas_writes_them(root, workspace, tmp_path):
    make_cohort(root, slides=4)
    for file in list(root.glob("*/s?.*")):
        file.rename(file.with_name(file.name[1:]))
    split = write(tmp_path / "splits_0.csv", ",train,val,test\n0,0,2.0,3.0\n1,1,,\n")
    cohort = load(root, workspace, split=str(split))
    parts = [cohort.split.slides[name].subset for name in "0123"]
    assert not cohort.blocked and parts == ["train", "train", "validation", "test"]


def test_a_split_that_is_both_a_file_and_a_name_is_refused(root, workspace, tmp_path, monkeypatch):
    make_cohort(root, slides=3, card='splits = { fold = "fold.csv" }')
    monkeypatch.chdir(write(tmp_path / "fold", "").parent)
    assert "both a file and one of the card's" in problems(load(root, workspace, split="fold"))


def test_plain_pictures_load_with_a_stated_resolution(root, workspace):
    make_cohort(root, card="slide_mpp = 1.0")
    for name in ("s0.png", "s1.JPG"):
        (root / f"slides/{name[:2]}.tif").unlink()
        Image.fromarray(canvas(768, 512)).save(root / "slides" / name)
    assert [slide.index.patches for slide in load(root, workspace).slides] == [6] * 5


def test_a_blank_slide_and_a_tiny_fragment_are_accounted_for(root, workspace):
    make_cohort(root, card='negative = ["s3", "s4"]')
    write_slide(root / "slides/s3.tif", canvas(768, 512, WHITE))
    write_slide(root / "slides/s4.tif", canvas(768, 512, WHITE, [((270, 20, 380, 130), PINK)]))
    (root / "annotations/s3.geojson").unlink()
    write(root / "annotations/s4.geojson", "")
    cohort = load(root, workspace)
    assert not cohort.blocked and len(cohort.split.slides) == 5
    assert [slide.index.patches for slide in cohort.slides] == [6, 6, 6, 0, 1]
    assert "s3: No tissue" in problems(cohort, blocking=False)


def test_labels_off_the_tissue_are_measured_and_counted_as_missed(root, workspace):
    make_cohort(root)
    for number, left in ((0, 106), (1, 400)):
        write_slide(
            root / f"slides/s{number}.tif",
            canvas(768, 512, WHITE, [((0, 0, 256, 500 + number), PINK)]),
        )
        write(
            root / f"annotations/s{number}.geojson",
            geojson(feature("tumour", square(left, 0, 200))),
        )
    cohort = load(root, workspace)
    assert by_id(cohort)["s0"].index.missed == [0, 10_000]
    assert "25% off the tissue" in problems(cohort, blocking=False)
    assert "100% off the tissue" in problems(cohort)


def test_a_corrupt_tile_is_reported_with_its_place_and_ignored(root, workspace):
    make_cohort(root)
    slide = write_slide(root / "slides/s0.tif", canvas(1536, 1024), compression="jpeg")
    corrupt_tile(slide, 2, midway=True)
    cohort = load(root, workspace)
    assert "(512, 0) at level 0" in problems(cohort, blocking=False) and not cohort.blocked
    assert sum(by_id(cohort)["s0"].index.pixels) == 23 * 256**2


def test_image_and_mask_agree_at_the_far_corner_of_an_odd_pyramid(root, workspace):
    from benchmark.datasets.store import SlidePatches, View

    make_cohort(root)
    pixels = canvas(4099, 2051, boxes=[((3901, 1850, 4071, 2020), PURPLE)])
    write_slide(root / "slides/s0.tif", pixels, mpp=0.2325)
    write(root / "annotations/s0.geojson", geojson(feature("tumour", square(3901, 1850, 170))))
    patches = SlidePatches(by_id(load(root, workspace))["s0"], "annotated")
    [image], [mask] = patches.read([0], View(256)), patches.read([0], None)
    dark, labelled = np.argwhere(image[..., 0] < 148), np.argwhere(mask == 1)
    assert (
        np.abs(dark.min(0) - labelled.min(0)).max()
        <= 1
        >= np.abs(dark.max(0) - labelled.max(0)).max()
    )
    assert (mask[:, -1] == 255).all() and (image[:, -1] == 255).all()


def test_changed_labels_or_resolution_are_never_served_from_the_cache(root, workspace):
    keys = [load(make_cohort(root), workspace).key]
    assert load(shutil.copytree(root, root.with_name("moved")), workspace).key == keys[0]
    write(root / "annotations/s0.geojson", geojson(feature("tumour", square(100, 100, 150))))
    keys.append((cohort := load(root, workspace)).key)
    assert by_id(cohort)["s0"].index.pixels[1] == 22_500
    write(root / "manifest.csv", "slide,mpp\ns1,0.5")
    keys.append((cohort := load(root, workspace)).key)
    assert by_id(cohort)["s1"].index.pixels[1] == 10_000
    assert len(set(keys)) == 3


def test_a_changed_cohort_is_reported_and_extended_without_moving_anyone(root, workspace, tmp_path):
    before = load(make_cohort(root, slides=5), workspace).split
    make_cohort(root, slides=7)
    (root / "slides/s0.tif").unlink()
    found = problems(load(root, workspace))
    assert "s5: The split" in found and "not found: s0" in found
    [after] = freeze_split(find_card(str(root)), workspace, tmp_path / "new.csv", None, extend=True)
    assert after.slides.keys() == {f"s{n}" for n in range(1, 7)}
    assert all(
        after.slides[name] == placed for name, placed in before.slides.items() if name != "s0"
    )
    assert not load(root, workspace, split=str(tmp_path / "new.csv")).blocked
    with pytest.raises(UserError, match="holds another split"):
        freeze_split(
            find_card(str(root)),
            workspace,
            workspace.split("mine"),
            str(tmp_path / "new.csv"),
            False,
        )


def test_a_patient_in_two_parts_and_a_part_without_a_class_are_found(root, workspace):
    make_cohort(root)
    write(root / "dataset.toml", CARD.replace('"tumour"]', '"tumour", "rare"]'))
    write(
        root / "manifest.csv",
        "slide,patient,split\ns0,A,train\ns1,a,test\ns2,B,val\ns3,C,train\ns4,D,train",
    )
    cohort = load(root, workspace)
    assert "patient A in train (s0) and test (s1)" in problems(cohort)
    assert "The test subset of mine is missing the class rare" in problems(cohort, blocking=False)


def test_a_blank_patient_is_not_taken_for_a_new_one(root, workspace):
    write(make_cohort(root) / "manifest.csv", "slide,patient\ns0,A\ns1,\ns2,B\ns3,C")
    assert {
        each.slide for each in load(root, workspace).problems if "no patient" in each.message
    } == {"s1", "s4"}
