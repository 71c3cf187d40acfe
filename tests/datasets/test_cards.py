"""Cards and manifests, as people type and save them."""

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.files import (
    CARD,
    write,
)

from benchmark.datasets.card import built_in_card, find_card
from benchmark.datasets.discovery.manifest import read_manifest
from benchmark.errors import UserError

MANIFEST = "slide,patient,mpp,split,exclude\ns0,7,0.5,train,\ns1,Ré,,validation,yes\n"


def listings(root):
    manifest = read_manifest(built_in_card("inhouse-paad", root))
    assert not [each for each in manifest.problems if each.blocking]
    return {
        name: (each.patient, each.mpp, each.subset, each.excluded)
        for name, each in manifest.listings.items()
    }


@pytest.mark.parametrize(
    "text",
    [
        MANIFEST,
        "\ufeff" + MANIFEST.replace("\n", "\r\n"),
        MANIFEST.replace(",", ";").replace("0.5", "0,5"),
        "sep=;\n" + MANIFEST.replace(",", ";"),
        MANIFEST.replace(",", "\t"),
        MANIFEST.replace(",", " , "),
        "Our cohort, 2026\n\n" + MANIFEST.replace("\ns1", "\n,,,,\n\ns1") + ",,,,\n",
        "Notes,Split,Slide "
        "ID,Patient_ID,MPP,Exclude\nx,TRAINING,C:\\scans\\S0.svs,7,0.50,FALSE\n,Val,s1.ome.tif,Ré,NA,x\n",
    ],
)
def test_manifests_as_people_save_them(root, text):
    (root / "Manifest.CSV").write_bytes(text.encode())
    assert listings(root) == {
        "s0": ("7", 0.5, "train", False),
        "s1": ("Ré", None, "validation", True),
    }


def test_a_workbook_with_a_title_and_another_sheet_first(root):
    book = openpyxl.Workbook()
    book.active.append(["About this cohort"])
    sheet = book.create_sheet()
    for row in (
        ["Cohort"],
        [],
        [None, "Slide", "Patient", "MPP", "exclude"],
        [None, 12, 7.0, 0.5, True],
    ):
        sheet.append(row)
    book.save(root / "manifest.xlsx")
    assert listings(root) == {"12": ("7", 0.5, None, True)}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"slide,mpp\ns0,0,5", "row 2: '5' lies under no heading"),
        (b"slide,mpp\ns0,40x", "row 2: mpp is '40x'"),
        (b"slide,patient\ns0,A\nS0,B", "listed twice"),
        (b"slide,patient,Patient\ns0,A,B", "two columns"),
        (b"name,patient\ns0,A", "no column headed 'slide'"),
        (MANIFEST.encode("cp1252"), "UTF-8"),
    ],
)
def test_an_ambiguous_manifest_names_its_fault(root, content, cause):
    (root / "manifest.csv").write_bytes(content)
    [problem] = read_manifest(built_in_card("inhouse-paad", root)).problems
    assert problem.blocking and "manifest.csv" in problem.message and cause in problem.message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CARD + "patchsize = 3", "patchsize"),
        (CARD.replace("1.0", "1,0"), "line 5"),
        (CARD + '[aliases]\nstroma = ["x"]', "'stroma' is not one of the classes"),
        (CARD + 'ignore = ["Tumour"]', "two meanings"),
        ("a = " + "[" * 50_000, "dataset card"),
    ],
    ids=range(5),
)
def test_a_faulty_card_names_its_fault(root, text, cause):
    with pytest.raises(UserError, match=rf"dataset\.toml.*{cause}"):
        find_card(str(write(root / "dataset.toml", text)))


@settings(max_examples=400)
@given(st.data())
def test_mangled_cards_and_manifests_give_no_traceback(tmp_path_factory, data):
    folder = tmp_path_factory.getbasetemp() / "mangled"
    card = (
        CARD + 'extends = "camelyon16"\nsplit = "a"\nexclude = ["s"]\n[aliases]\ntumour = ["T"]\n'
    )
    for name, text in (("dataset.toml", card), ("manifest.csv", MANIFEST)):
        start = data.draw(st.integers(0, len(text)))
        junk = data.draw(
            st.sampled_from(['"', "[", "]", "\n", ",", ";", "=", "1", "nan", "\0", "{}", "", "#"])
        )
        write(folder / name, text[:start] + junk + text[start + data.draw(st.integers(0, 9)) :])
    manifest = read_manifest(built_in_card("inhouse-paad", folder))
    assert manifest.path or "manifest.csv" in manifest.problems[0].message
    try:
        assert len(find_card(str(folder)).classes) >= 2
    except UserError as error:
        assert "dataset.toml" in str(error)
