"""What `predict` finds, and what it keeps in a folder that it adds to."""

import csv
import json
import shutil

import numpy as np
import pytest
from support.files import (
    PINK,
    PURPLE,
    WHITE,
    canvas,
    corrupt_tile,
    tumour_slide,
    write,
    write_slide,
)
from support.predicting import STORED, table

from benchmark.errors import UserError
from benchmark.prediction.finding import find_slides
from benchmark.prediction.table import write_table
from benchmark.storage import fingerprint, sha256


def test_densities_are_per_area_of_tissue_not_of_patches(segment, tmp_path):
    boxes = [((160, 160, 1120, 1120), PINK), ((400, 400, 600, 600), PURPLE)]
    [row] = segment(write_slide(tmp_path / "a.tif", canvas(1280, 1280, WHITE, boxes))).slides
    assert row["tissue_patches_mm2"] == pytest.approx(1.28**2)
    assert row["tissue_mm2"] == pytest.approx(0.96**2, rel=0.05)
    assert row["all_per_mm2_of_tissue"] == pytest.approx(1 / 0.96**2, rel=0.05)


def test_a_slide_repaired_in_place_is_predicted_again(segment, tmp_path):
    def slide(boxes):
        pixels = canvas(2048, 1024, WHITE, [((0, 0, 512, 256), PINK), *boxes])
        return write_slide(tmp_path / "a.tif", pixels, factors=(1,), compression=None)

    sampled = fingerprint(path := slide([]))
    assert segment(path).slides[0]["all_count"] == 0
    assert fingerprint(slide([((100, 100, 200, 200), PURPLE)])) == sampled
    assert segment(path).slides[0]["all_count"] == 1
    assert fingerprint(slide([((100, 0, 200, 200), PURPLE)])) != sampled
    done = segment(path)
    assert done.slides[0]["all_area_mm2"] == pytest.approx(0.02, rel=0.1)
    assert not list(done.table.parent.glob("slides-*"))


def test_damage_shows_and_one_bad_slide_fails_alone(segment, tmp_path):
    new = tmp_path / "new"
    corrupt_tile(write_slide(new / "a.tif", canvas(1280, 1280)), 7)
    corrupt_tile(tumour_slide(new / "b.tif"), 0)
    tumour_slide(new / f"{'c' * 225}.tif")
    tumour_slide(new / f"{'d' * 250}.tif")
    done = segment(new)
    [damaged, too_long] = done.failures.values()
    assert "corrupt tiles" in damaged and "Shorten it" in too_long
    shares = {name: row["damaged_share"] for name, row in table(done.table).items()}
    assert shares == {"a": "0.04", "c" * 225: "0.0"}


def test_only_a_slides_own_resolution_settles_a_conflict(segment, tmp_path):
    path = tumour_slide(tmp_path / "a.tif", resolution=(1e4, 5e3))
    assert "--slide-mpp a=MPP" in segment(path, mpp=0.25).failures[path]
    [row] = segment(path, mpp=0.25, slide_mpp={"A.tif": 1}).slides
    assert row["tissue_mm2"] == pytest.approx(0.768 * 0.512, rel=0.01)
    with pytest.raises(UserError, match="not given: b"):
        segment(path, slide_mpp={"b": 1})


@pytest.mark.parametrize("area", [np.inf, np.nan, -1])
def test_a_least_area_that_is_no_area_is_refused_before_any_writing(segment, tmp_path, area):
    with pytest.raises(UserError, match="--min-area"):
        segment(tumour_slide(tmp_path / "a.tif"), min_area=area)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("edited", [False, True])
def test_a_folder_of_format_1_grows_without_mixing_two_densities(segment, tmp_path, edited):
    out, old = tmp_path / "out", tumour_slide(tmp_path / "s0.tif")
    marker = json.loads((STORED / "prediction-marker.json").read_text("utf-8"))
    names = "s0_mask.tif", "s0.geojson", "s0_objects.csv", "s0_overlay.jpg"
    marker["digests"] = [sha256(write(out / name, name)) for name in names]
    write(out / ".done/s0.json", json.dumps(marker | {"fingerprint": fingerprint(old)}))
    with (out / "slides.csv").open("w", newline="") as file:
        summary = marker["summary"]
        csv.writer(file).writerows([[*summary, "grade"], [*summary.values(), "G2"]])

    rows = table(segment(tumour_slide(tmp_path / "s1.tif")).table)
    densities = "all_per_mm2_of_patches", "all_per_mm2_of_tissue"
    assert [rows["s0"][name] for name in (*densities, "grade")] == ["2.543132", "", "G2"]
    assert [bool(rows["s1"][name]) for name in densities] == [False, True]
    assert not list(out.glob("slides-*"))

    if edited:
        write(out / "s0.geojson", "corrected")
    done = segment(old)
    assert not done.failures and table(done.table)["s0"]["grade"] == "G2"
    assert bool(done.slides[0]["tissue_mm2"]) != edited
    assert ((out / "s0.geojson").read_text("utf-8") == "corrected") == edited


ROWS = [{"slide": "007", "count": 2.0}, {"slide": "b", "count": 3.5}]


@pytest.mark.parametrize(
    "saved",
    [
        "slide,count,IHC,note\n007,2.0,++,=B2\nb,3.5,-5,\n",
        "\ufeffIHC;slide;count;note\r\n-5;b;3,5\r\n++;007;2;=B2\r\n;;;\r\n",
    ],
)
def test_added_columns_stay_with_their_slides_as_typed(tmp_path, saved):
    (path := tmp_path / "slides.csv").write_bytes(saved.encode())
    write_table(path, [ROWS[0], {"slide": "a", "count": 1}, ROWS[1]], ROWS)
    assert path.read_text("utf-8") == "slide,count,IHC,note\n007,2.0,++,=B2\na,1,,\nb,3.5,-5,\n"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "saved",
    [
        b"slide,count\n007,9\n",
        b"slide,count,note\n7,2,a spreadsheet dropped the zeros\n",
        b"slide,count\nb,3.5\ntotal,5.5\n",
        b"slide,count,note\nb,3.5,one\nb,3.5,two\n",
        b"slide,count,note\nb,3.5,5 \xb5m\n",
        b"My study\nslide,count\n",
    ],
)
def test_a_table_with_other_edits_is_kept_whole(tmp_path, saved):
    for _ in range(2):
        (path := tmp_path / "slides.csv").write_bytes(saved)
        write_table(path, ROWS, ROWS)
    assert [copy.read_bytes() for copy in tmp_path.glob("slides-edited-*")] == [saved] * 2
    assert list(table(path)) == ["007", "b"]


def test_links_are_followed_once_and_a_broken_one_is_not_passed_over(tmp_path):
    new, elsewhere = tmp_path / "new", tmp_path / "elsewhere"
    shutil.copy(write(new / "a.svs", ""), write(elsewhere / "notes.txt", "").with_name("b.svs"))
    links = {"linked": elsewhere, "loop": new, "offline": tmp_path / "gone", "twice": elsewhere}
    for name, target in links.items():
        (new / name).symlink_to(target)
    assert find_slides([new]) == [new / "a.svs", new / "offline", new / "linked/b.svs"]
