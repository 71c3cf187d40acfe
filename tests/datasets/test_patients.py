"""Patients are kept apart whenever the files allow it, and never claimed when unknown."""

import csv
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.files import load, make_cohort, problems, write

from benchmark.cli.cohorts import check, split
from benchmark.datasets.card import built_in_card, find_card
from benchmark.datasets.cohort import index_cohort
from benchmark.datasets.discovery.files import Entry
from benchmark.datasets.discovery.manifest import Manifest
from benchmark.datasets.discovery.patients import identify
from benchmark.datasets.freezing import freeze_split
from benchmark.datasets.splits import Placement, Split
from benchmark.errors import UserError
from benchmark.scoring.cohorts import describe_cohort

BARCODES = [f"TCGA-AA-000{n // 2}-01Z-00-DX{n % 2 + 1}" for n in range(6)]
PAIRS = ["A,train", "A,train", "B,validation", "B,validation", "C,test", "C,test"]


def barcoded_cohort(root):
    make_cohort(root, slides=6)
    for file in list(root.glob("*/s?.*")):
        file.rename(file.with_stem(BARCODES[int(file.stem[1])]))
    return root


def table(path, header, rows):
    return write(path, "\n".join([header, *(f"s{n},{row}" for n, row in enumerate(rows))]))


def rows_of(path):
    return {
        row[0]: ",".join(row[1:]) for row in list(csv.reader(path.read_text().splitlines()))[2:]
    }


def identified(manifest, in_split=None, pattern=None):
    """Each slide's patient, if known, and the problems. Both tables map slides to patients."""
    entries = [
        Entry(slide, Path(f"{slide}.svs"), name or slide, has_patient=bool(name))
        for slide, name in manifest.items()
    ]
    placed = Split({slide: Placement(name, "test") for slide, name in (in_split or {}).items()})
    card = built_in_card("inhouse-paad").model_copy(update={"patient": pattern})
    sheet = Manifest(Path("manifest.csv"), {"patient"} if any(manifest.values()) else set())
    entries, found = identify(entries, card, sheet, {Path("split.csv"): placed})
    return [each.patient if each.has_patient else None for each in entries], "\n".join(
        map(str, found)
    )


def test_barcodes_keep_patients_together_under_any_card(root, workspace):
    cohort = load(barcoded_cohort(root), workspace)
    assert not cohort.blocked and all(entry.has_patient for entry in cohort.entries)
    assert [cohort.split.slides[name].patient for name in BARCODES] == [n[:12] for n in BARCODES]
    assert len(set(cohort.split.slides.values())) == 3


@pytest.mark.parametrize(
    ("slide", "patient"),
    [
        ("he_tcga-a6-2671-01z-00-dx1.4b1e", "TCGA-A6-2671"),
        ("TCGA-A6-2671_tile3", "TCGA-A6-2671"),
        ("C3L-00017-21", "C3L-00017"),
        ("GTEX-1117F-0126", "GTEX-1117F"),
        ("tcga-he-slide1", None),
        ("gtex-lung-7", None),
    ],
)
def test_what_counts_as_a_barcode(slide, patient):
    assert identified({slide: None}) == ([patient], "")


def test_a_manifest_cannot_part_the_slides_of_one_barcode():
    one, two, other = BARCODES[:3]
    assert identified({one: one, two: two}) == ([one[:12]] * 2, "")
    assert identified({one: "Ann", two: None}) == (["Ann"] * 2, "")
    assert "they have two: Ann and Bo" in identified({one: "Ann", two: "Bo"})[1]
    assert "but TCGA-AA-0000 by its barcode" in identified({one: other[:12]})[1]
    assert "by its barcode" in identified({one: None}, {one: other[:12]})[1]


def test_a_pattern_leads_to_the_name_that_the_manifest_gives():
    slides = {"p1_a": "Ann", "p1_b": None, "p2_a": None}
    assert identified(slides, pattern=r"p\d") == (["Ann", "Ann", "p2"], "")


@given(
    st.lists(
        st.sampled_from(["\xa0", "\u2009", "  ", "\u200b ", "\u3000", "\t", "\0 "]), min_size=1
    )
)
def test_names_that_read_alike_are_one_patient(spaces):
    names = ["P 1-é", "\ufeffp \uff11\u2013e\u0301", *(f"P{space}1-É" for space in spaces)]
    patients, found = identified({f"s{n}": name for n, name in enumerate(names)})
    assert len(set(patients)) == 1 and not found


@pytest.mark.parametrize(
    ("one", "two"), [("007", "7"), ("7.0", "7"), ("P-01", "P1"), ("Müller", "Muller")]
)
def test_names_that_may_be_one_patient_are_a_problem_that_names_both(one, two):
    for found in (
        identified({"a": one, "b": two})[1],
        identified({"a": None, "b": None}, {"a": one, "b": two})[1],
    ):
        assert repr(one) in found and repr(two) in found


def test_names_that_only_look_similar_are_different_patients():
    names = ["1-12", "11-2", "112", "70", "7", "0", "A7", "7A", "王", "李", "राम", "रमा"]
    assert identified({f"s{n}": name for n, name in enumerate(names)}) == (names, "")


@pytest.mark.parametrize("name", ["1.23457E+11", "#REF!"])
def test_a_name_that_a_spreadsheet_has_corrupted_is_a_problem(name):
    assert "has corrupted" in identified({"a": name})[1]


@pytest.mark.parametrize(
    ("in_split", "cause"),
    [
        ("AAB", ""),
        ("abc", ""),  # The slides' own names.
        ("XXY", ""),
        ("AAD", "c: Its patient is D in split.csv, but B in manifest.csv"),
        ("XYZ", "b: It has the patient of a in manifest.csv, but not in split.csv"),
        ("XXX", "c: It has the patient of a in split.csv, but not in manifest.csv"),
    ],
)
def test_a_split_files_patients_are_checked_against_the_manifest(in_split, cause):
    manifest = {"a": "A", "b": "A", "c": "B"}
    patients, found = identified(manifest, dict(zip("abc", in_split, strict=True)))
    assert patients == ["A", "A", "B"] and found.partition(". ")[0] == cause


def test_a_slides_own_name_in_a_split_is_no_patient_unless_another_slide_shares_it():
    in_split = {"a": "a", "b": "b", "b2": "b"}
    assert identified(dict.fromkeys(in_split), in_split) == ([None, "b", "b"], "")


def test_a_split_files_patients_are_used_and_kept(root, workspace, tmp_path):
    file = table(tmp_path / "split.csv", "slide,patient,split", PAIRS)
    cohort = load(make_cohort(root, slides=6), workspace, split=str(file))
    assert [(each.patient, each.has_patient) for each in cohort.entries] == [
        (name, True) for name in "AABBCC"
    ]
    write(make_cohort(root, slides=7) / "manifest.csv", "slide,patient\ns6,C")
    freeze_split(find_card(str(root)), workspace, file, None, extend=True)
    assert list(rows_of(file).values()) == [*PAIRS, "C,test"]


def test_extending_keeps_a_files_pseudonyms(root, workspace, tmp_path):
    file = table(tmp_path / "split.csv", "slide,patient,split", PAIRS)
    table(make_cohort(root, slides=7) / "manifest.csv", "slide,patient", "1122332")
    freeze_split(find_card(str(root)), workspace, file, None, extend=True)
    assert list(rows_of(file).values()) == [*PAIRS, "B,validation"]


def test_the_cards_split_tells_the_patients_under_another_split_or_none(root, workspace, tmp_path):
    make_cohort(root, slides=6, card='split = "split.csv"')
    table(root / "split.csv", "slide,patient,split", PAIRS)
    fold = write(tmp_path / "fold.csv", "train,val,test\ns0,s2,s4\ns1,s3,\ns5,,")
    assert "patient C in test (s4) and train (s5)" in problems(
        load(root, workspace, split=str(fold))
    )
    assert index_cohort(find_card(str(root)), workspace).entries[0].patient == "A"


def test_a_dropped_slides_barcode_settles_where_its_successor_goes(root, workspace, tmp_path):
    barcoded_cohort(root)
    for subset in ("train", "validation", "test"):
        rows = [f"{BARCODES[0][:-1]}9,{subset}", f"{BARCODES[2]},train", f"{BARCODES[4]},test"]
        file = write(tmp_path / "split.csv", "\n".join(["slide,split", *rows]))
        [extended] = freeze_split(find_card(str(root)), workspace, file, None, extend=True)
        assert extended.slides[BARCODES[0]].subset == subset


def test_a_split_that_was_frozen_by_slide_opens_unless_it_leaks(root, workspace, tmp_path):
    def freeze(parts):
        rows = [
            f"{name},{name},{subset}" for name, subset in zip(BARCODES, parts.split(), strict=True)
        ]
        header = ["# gncaf-bench split format 1", "slide,patient,split"]
        return write(workspace.split("mine"), "\n".join(header + rows))

    barcoded_cohort(root)
    freeze("train train val val test test")
    assert load(root, workspace).problems == []
    file = freeze("train train val val train test")
    found = problems(load(root, workspace))
    assert "patient TCGA-AA-0002 in train" in found and "move that file away" in found
    with pytest.raises(UserError, match="move that file away"):
        freeze_split(find_card(str(root)), workspace, tmp_path / "new.csv", None, extend=True)
    file.unlink()
    assert not load(root, workspace).blocked


@pytest.mark.parametrize("known", [False, True])
def test_check_says_whether_patients_are_known(root, workspace, capsys, known):
    load(barcoded_cohort(root) if known else make_cohort(root, slides=3), workspace)
    check([str(root)], workdir=workspace.root)
    text = capsys.readouterr().out
    check([str(root)], workdir=workspace.root, as_json=True)
    document = json.loads(capsys.readouterr().out)
    [patients], [page] = document["patients"], document["pages"]
    for shown in (text, Path(page).read_text("utf-8"), patients["note"] or ""):
        assert ("Patients are unknown, so the split is by slide" in shown) != known
    assert {slide["has_patient"] for slide in document["slides"]} == {known}
    assert patients["count"] == (3 if known else None)
    counts = next(line for line in text.splitlines() if line.startswith("patients")).split()[1:]
    assert counts == (["1", "1", "1", "3"] if known else ["unknown"] * 4)


def test_split_prints_the_hash_that_results_carry(root, workspace, tmp_path, capsys):
    table(make_cohort(root, slides=4) / "manifest.csv", "slide,patient", ["Ann", "Bo", "Cy", "Cy"])
    split([str(root)], tmp_path / "split.csv", workdir=workspace.root)
    assert describe_cohort(load(root, workspace)).split_hash in capsys.readouterr().out


@pytest.mark.parametrize("mark", "_.")
def test_a_barcode_needs_no_hyphens(mark):
    slides = dict.fromkeys(name.replace("-", mark) for name in BARCODES)
    assert identified(slides) == ([name[:12] for name in BARCODES], "")
    assert identified({"tcga-he-2021-7".replace("-", mark): None}) == ([None], "")


def test_a_patterns_brackets_never_part_a_patient_silently():
    slides = dict.fromkeys(f"P{patient}_{block}" for patient in "123" for block in "AB")
    patients = [slide[:2] for slide in slides]
    assert "(?P<patient>…)" in identified(slides, pattern=r"^(P\d+)_\w")[1]
    for pattern in (r"^(?P<patient>P\d+)_\w", r"^(P\d+)", r"(P|Q)\d"):
        assert identified(slides, pattern=pattern) == (patients, "")
    assert identified(slides, pattern=r"^(?:P\d+)_\w") == (list(slides), "")


@pytest.mark.parametrize("heading", ["Patient", "Patient name"])
def test_two_names_with_one_record_number_block(root, workspace, heading):
    make_cohort(root, slides=6)
    rows = ["Ada Quill,1", "ADA QUILL,1", "Bo,2", "Bo,", "Cy,", "Di,3"]
    table(root / "manifest.csv", f"slide,{heading},MRN", rows)
    assert not load(root, workspace).blocked
    table(root / "manifest.csv", f"slide,{heading},MRN", ["A. Quill,1", *rows[1:]])
    assert "'A. Quill' and 'ADA QUILL' have one number" in load(root, workspace).obstacles()


@pytest.mark.parametrize(("first", "third"), [('"faint', ""), ('"', '"')])
def test_a_stray_quotation_mark_hides_no_rows(root, workspace, first, third):
    make_cohort(root, slides=6)
    table(root / "manifest.csv", "slide,excluded,notes", [f"no,{first}", "yes,", f"no,{third}"])
    assert "takes in the row 's1,yes,'" in load(root, workspace).obstacles()
    table(root / "manifest.csv", "slide,excluded,notes", ['no,"faint,\nand torn"', "yes,"])
    assert [entry.id for entry in load(root, workspace).entries] == ["s0", "s2", "s3", "s4", "s5"]
