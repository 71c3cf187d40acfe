import csv
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.files import write

from benchmark.datasets.card import built_in_card
from benchmark.datasets.loading import splits_by_card
from benchmark.datasets.splits import SUBSETS, Member, Placement, Split, make_split, read_split
from benchmark.errors import UserError

patients = st.lists(
    st.lists(st.frozensets(st.integers(1, 3)), min_size=1, max_size=3), min_size=3, max_size=40
)


def members_of(patients):
    return [
        Member(f"s{p}-{s}", f"p{p}", classes)
        for p, slides in enumerate(patients)
        for s, classes in enumerate(slides)
    ]


def sizes(split):
    counts = Counter(placed.subset for placed in split.slides.values())
    return [counts[subset] for subset in SUBSETS]


@given(patients, st.randoms())
def test_patients_stay_together_in_near_shares_whatever_the_order(patients, random):
    members = members_of(patients)
    split = make_split(members)
    assert len(set(split.slides.values())) == len(patients)
    assert min(sizes(split)) >= 1
    assert sizes(split) == pytest.approx([len(members) * share for share in (0.6, 0.2, 0.2)], abs=3)
    random.shuffle(members)
    assert make_split(members) == split


@given(patients, patients)
def test_extending_moves_no_patient(old, new):
    before = make_split(members_of(old))
    after = make_split(members_of(old + new), dict(before.slides.values()))
    assert before.slides.items() <= after.slides.items()


@pytest.mark.parametrize(
    ("slides", "expected"),
    [(3, [1, 1, 1]), (5, [3, 1, 1]), (108, [64, 22, 22]), (225, [135, 45, 45])],
)
def test_sizes(slides, expected):
    assert sizes(make_split(members_of([[frozenset({1})]] * slides))) == expected


@pytest.mark.parametrize(("rare", "expected"), [(3, [1, 1, 1]), (10, [6, 2, 2])])
def test_a_rare_class_reaches_every_part(rare, expected):
    split = make_split(members_of([[frozenset({1, 3})]] * rare + [[frozenset({1})]] * 50))
    assert sizes(Split({f"s{p}-0": split.slides[f"s{p}-0"] for p in range(rare)})) == expected


def test_two_patients_are_too_few():
    with pytest.raises(UserError, match="at least 3 patients"):
        make_split(members_of([[frozenset({1})] * 3] * 2))


@given(
    st.lists(
        st.from_regex(r"[-=+@'a-c,;\"é][-=+'a-c ,;\"é]{0,5}[a-c]", fullmatch=True),
        min_size=1,
        unique=True,
    )
)
def test_any_name_survives_the_file_and_is_no_formula(tmp_path_factory, names):
    path = tmp_path_factory.getbasetemp() / "split.csv"
    split = Split({name: Placement(name, "test") for name in names})
    split.write(path)
    assert read_split(path) == split
    rows = csv.reader(path.read_text("utf-8").splitlines())
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row)


@pytest.mark.parametrize(
    "text",
    [
        ",train,val,test\n0,a,c,d\n1,b,,\n",
        "Fold 0\n\nTest;Training;Validation\nd;a;c\nNA;b;NA\n",
        "Unnamed: 0,train,val,test\n0,a,c,d\n1,b\n",
        ",train,val,test\na,True,False,False\nb,TRUE,FALSE,FALSE\nc,False,True,False\nd,False,False,True\n",
        "test,val,train,\nFalse,False,True,a\nFalse,False,True,b\nFalse,True,False,c\nTrue,,,d\n",
        "slide_id,train,val,test\na,1,0,0\nb,1,,\nc,0,1,0\nd,0,0,1\ne,0,0,0\n",
    ],
)
def test_a_column_for_each_part_as_clam_writes_it(tmp_path, text):
    slides = read_split(write(tmp_path / "splits_0.csv", text)).slides
    parts = {slide: placed.subset for slide, placed in slides.items()}
    assert parts == {"a": "train", "b": "train", "c": "validation", "d": "test"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (",train,val,test\n0,a,c,c\n", "row 2: c is listed twice"),
        (",train,val,test\na,True,True,False\n", "row 2: a is listed twice"),
        ("slide,train,val,test\na,maybe,,\n", "row 2: write a slide, and then True or False"),
        ("patient,train,test\nP,a,b\n", "give the patients in a manifest"),
        ("train,val,test,test\na,b,c,d\n", "two columns"),
    ],
)
def test_ambiguous_columns_of_parts_are_refused(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        read_split(write(tmp_path / "splits_0.csv", text))


@given(st.dictionaries(st.integers(1, 25).map(str), st.integers(1, 6).map(str), min_size=1))
def test_anonymous_names_group_the_slides_as_the_patients_did(patients):
    split = Split({slide: Placement(patient, "test") for slide, patient in patients.items()})
    names = {slide: placed.patient for slide, placed in split.anonymous().slides.items()}
    pairs = {(patients[slide], name) for slide, name in names.items()}
    assert len(pairs) == len(set(patients.values())) == len(set(names.values()))
    assert all(name in patients or name in slide for slide, name in names.items())
    assert split.anonymous().anonymous() == split.anonymous()


def test_two_splits_for_one_cohort_are_refused():
    coad, paad = built_in_card("tcga-coad"), built_in_card("inhouse-paad")
    assert splits_by_card([coad], ["a.csv", "tcga-coad=a.csv"]) == {"tcga-coad": "a.csv"}
    for cards, splits in (
        ([coad], ["a.csv", "b.csv"]),
        ([coad], ["tcga-coad=a.csv", "b.csv"]),
        ([coad, paad], ["tcga-coad=a.csv", "tcga-coad=b.csv"]),
    ):
        with pytest.raises(UserError, match=r"two splits, a\.csv and b\.csv"):
            splits_by_card(cards, splits)


def test_a_later_format_is_refused(tmp_path):
    with pytest.raises(UserError, match="format 3"):
        read_split(write(tmp_path / "a.csv", "# gncaf-bench split format 3\nslide,split\na,test\n"))


def test_camelyon16s_shipped_splits_are_frozen():
    card = built_in_card("camelyon16")
    mixed, official = read_split(card.split), read_split(card.splits["official"])
    assert (mixed.hash, sizes(mixed)) == ("bb66c25a7c3703d913e1", [239, 80, 80])
    assert (official.hash, sizes(official)) == ("648a7f1f520069dfa19b", [216, 54, 129])
    assert len(card.partial) == 21
    assert {mixed.slides[name].subset for name in card.partial} == {"train"}
    assert all(
        (placed.subset == "test") == name.startswith("test_")
        for name, placed in official.slides.items()
    )


def test_camelyon16s_negative_test_slides_are_the_organisers(real_data):
    rows = csv.reader((real_data / "camelyon16/reference.csv").read_text().splitlines())
    assert set(built_in_card("camelyon16").negative) == {"normal_*"} | {
        row[0] for row in rows if row[1] == "Normal"
    }


def test_a_name_that_a_slide_holds_only_by_chance_is_not_passed_on():
    patients = {"slide1": "Li", "H-2041": "204", "P7_a": "P7"}
    split = Split({slide: Placement(each, "test") for slide, each in patients.items()}).anonymous()
    assert [each.patient for each in split.slides.values()] == ["slide1", "H-2041", "P7"]
