"""The HookNet-TLS cohorts' cards: their slides, their splits, and which outlines they take."""

import csv
import zipfile
from collections import defaultdict

import pytest
from support.files import asap, load, problems, square, tumour_slide, write
from support.providers import zipped

from benchmark.datasets.card import built_in_card
from benchmark.datasets.splits import SUBSETS, read_split

ORGANS = ("tcga-blca", "tcga-lusc", "tcga-kirc")
SLIDES = built_in_card("tcga-lusc").include[:4]
SOME = f'extends = "tcga-lusc"\nsplit = false\ninclude = {list(SLIDES)}'


@pytest.fixture(scope="module")
def table(real_data):
    with (real_data / "hooknet-tls/slides.tsv").open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def outlines(scale):
    """For the four slides: one with no TLS, and three with a mature one of 80 µm."""
    tls, centre = square(400 / scale, 160 / scale, 320 / scale), square(500 / scale, 200 / scale, 9)
    mature = asap(("tls", tls), ("gc", centre), ("rest", square(0, 0, 40)))
    return {f"{slide}.xml": mature if slide != SLIDES[0] else asap() for slide in SLIDES}


def archive(top="data"):
    members = {f"{top}/annotations.json": "{}", f"{top}/readme.md": ""}
    for folder, scale in (("approx_05um", 2), ("svs_spacings", 1)):
        texts = outlines(scale) | {"TCGA-2F-A9KO-01Z-00-DX1.xml": asap()}
        members |= {f"{top}/annotations_{folder}/{name}": text for name, text in texts.items()}
    return zipped(members | {f"__MACOSX/{top}/annotations_svs_spacings/._{SLIDES[1]}.xml": "\0"})


@pytest.fixture
def slides(root):
    write(root / "dataset.toml", SOME)
    for number, slide in enumerate(SLIDES):
        tumour_slide(root / f"uuid-{number}/{slide}.A.svs", number, mpp=0.25)


def assert_read_rightly(cohort):
    assert not cohort.blocked, problems(cohort)
    assert [slide.index.pixels[1:] for slide in cohort.slides] == [[0, 80 * 80]] * 3
    notes = problems(cohort, blocking=False)
    assert f"dropped: {SLIDES[0]}" in notes and "orphan" not in notes and "not used" not in notes


@pytest.mark.parametrize("top", ["data", "data_v2"])
@pytest.mark.parametrize("unpacked_in", [None, ".", "annotations"])
def test_only_the_outlines_that_fit_the_gdcs_slides_are_taken(
    root, workspace, slides, top, unpacked_in
):
    (file := root / "data.zip").write_bytes(archive(top))
    if unpacked_in:
        with zipfile.ZipFile(file) as packed:
            packed.extractall(root / unpacked_in)
    if unpacked_in == "annotations":
        file.unlink()
    assert_read_rightly(load(root, workspace))


@pytest.mark.parametrize("folder", ["annotations", "annotations/annotations_approx_05um"])
def test_outlines_at_the_other_scale_are_refused(root, workspace, slides, folder):
    for name, text in outlines(2).items():
        write(root / folder / name, text)
    assert "annotations_" in problems(load(root, workspace)).partition("\n")[0]


def test_the_right_outlines_may_have_left_their_folder(root, workspace, slides):
    for name, text in outlines(1).items():
        write(root / "annotations" / name, text)
    assert_read_rightly(load(root, workspace))


def test_the_four_cards_read_labels_alike():
    own = {"name", "title", "include", "split", "splits", "sources", "file"}
    first, *others = map(built_in_card, (*ORGANS, "tls-starter"))
    for card in others:
        assert card.model_dump(exclude=own) == first.model_dump(exclude=own)
        assert card.sources[0] == first.sources[0]


@pytest.mark.parametrize(
    ("name", "asked", "sizes", "frozen"),
    [
        ("tcga-blca", None, [207, 69, 69], "66e40b792e36b3f13797"),
        ("tcga-lusc", None, [224, 75, 75], "90fa8c44279ebd7fb8bb"),
        ("tcga-kirc", None, [179, 60, 60], "a744f8a775450132bf28"),
        ("tls-starter", None, [18, 6, 6], "29685547fd5542875fc4"),
        ("tcga-blca", "authors", [60, 23, 262], "28891fdc87a4347db177"),
        ("tcga-lusc", "authors", [61, 21, 292], "a5c29e82702594df50cd"),
        ("tcga-kirc", "authors", [50, 20, 229], "ddf03162a6819f892e51"),
    ],
)
def test_each_split_is_frozen_and_keeps_patients_apart(name, asked, sizes, frozen):
    card = built_in_card(name)
    split = read_split(card.splits[asked] if asked else card.split)
    assert list(split.slides) == list(card.include)
    assert [file.partition(".")[0] for file in card.sources[1].files] == list(card.include)
    patients = [
        [s[:12] for s, placed in split.slides.items() if placed.subset == p] for p in SUBSETS
    ]
    assert (list(map(len, patients)), split.hash) == (sizes, frozen)
    assert sum(len(set(part)) for part in patients) == len(set().union(*patients))


@pytest.mark.parametrize("name", ORGANS)
def test_the_authors_split_differs_only_where_its_readme_says(table, name):
    card = built_in_card(name)
    rows = [row for row in table if row["cohort"] == name[-4:].upper()]
    assert set(card.sources[1].files) == {row["filename"] for row in rows}
    theirs = {row["slide"]: row["authors_set"].removesuffix("/survival") for row in rows}
    parts = defaultdict(set)
    for slide, part in theirs.items():
        parts[slide[:12]].add(part)
    readme = card.file.with_name("README.md").read_text("utf-8")
    for slide, (_, part) in read_split(card.splits["authors"]).slides.items():
        assert (part != theirs[slide]) == (slide in readme)
        assert part == max(parts[slide[:12]], key=SUBSETS.index)


def test_the_starter_is_thirty_patients_with_mature_tls(table):
    rows = [
        row for row in table if row["filename"] in built_in_card("tls-starter").sources[1].files
    ]
    assert len({row["slide"][:12] for row in rows if int(row["n_gc"])}) == 30
    assert sum(int(row["n_tls"]) for row in rows) == 785
    assert round(sum(int(row["size"]) for row in rows) / 1e9, 1) == 19.8
