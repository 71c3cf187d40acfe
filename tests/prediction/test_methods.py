"""`predict` with ensembles, kinds of inference, probability maps and several devices."""

import json
import sys
import threading
import zlib
from dataclasses import replace
from tempfile import TemporaryFile

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from support.files import PINK, PURPLE, canvas, corrupt_tile, tumour_slide, write, write_slide
from support.predicting import purple_run, table

from benchmark import load_model
from benchmark.errors import UserError
from benchmark.inference.screen import SCREEN_FILE, Network, Screen, Threshold
from benchmark.prediction import exports, pipeline, predict, pyramids
from benchmark.prediction.method import LoadedMethod
from benchmark.training.device import Device

FADE = np.linspace(PURPLE, PINK, 512).astype(np.uint8)[None].repeat(256, 0)


def test_an_ensemble_gives_its_members_mean_and_how_far_they_agree(run, cli, tmp_path):
    runs = [run, purple_run(tmp_path / "eager", 1, 1.5), purple_run(tmp_path / "shy", 2, -1)]
    plugin, out = run / "plugin/tiny.py", tmp_path / "out"
    slide = write_slide(tmp_path / "a.tif", FADE, factors=[1])
    flags = "--out", out, "--plugin", plugin, "--flips", "--probabilities", "--json"
    [row] = cli("predict", *runs, slide, *flags).json["slides"]
    own = np.array([load_model(each, plugins=plugin).predict(FADE, 1) for each in runs])
    mask, votes = own.mean(0).argmax(0), own.argmax(1)
    agreement = votes[:, mask == 1].mean()
    assert 0.5 < agreement < 0.99

    np.testing.assert_array_equal(tifffile.imread(out / "a_mask.tif"), mask)
    together = load_model(runs, plugins=plugin, flips=True).predict(FADE, 1)
    np.testing.assert_allclose(together, own.mean(0), atol=1e-4)
    [feature] = json.loads((out / "a.geojson").read_bytes())["features"]
    stated = (
        feature["properties"]["measurements"]["Agreement"],
        float(table(out / "a_objects.csv")["a"]["agreement"]),
        row["mean_agreement"],
    )
    assert stated == pytest.approx([agreement] * 3, abs=1e-4)
    assert (row["inference"], row["flips"]) == ("blend", True) and "ensemble of 3" in row["model"]
    with tifffile.TiffFile(out / "a_probabilities.ome.tif") as maps:
        assert 'Name="tumour"' in maps.ome_metadata and 'SizeX="1.0"' in maps.ome_metadata
        fine, coarse = (level.asarray() / 255 for level in maps.series[0].levels)
    np.testing.assert_allclose(fine, together[1], atol=0.51 / 255)
    np.testing.assert_allclose(coarse, fine.reshape(64, 4, 128, 4).mean((1, 3)), atol=1 / 255)

    assert predict(runs[::-1], slide, out, flips=True).slides == [row]  # With no model loaded.
    with pytest.raises(UserError, match="another run or ensemble"):
        predict(runs[:2], slide, out, flips=True)


def test_runs_that_make_no_ensemble_are_refused(run, tmp_path):
    slide, out = tumour_slide(tmp_path / "a.tif"), tmp_path / "out"
    (unfinished := tmp_path / f"seed1-{'a' * 20}").mkdir()
    for runs, slides, message in [
        ([run, run], slide, "given twice"),
        ([run, purple_run(tmp_path / "copy")], slide, "same model"),
        ([], slide, "No run"),
        (run, [slide, unfinished], "run among the slides"),
    ]:
        with pytest.raises(UserError, match=message):
            predict(runs, slides, out)
    with pytest.raises(UserError, match="no inference 'Blended'"):
        predict(run, slide, out, inference="Blended")
    assert not out.exists()


def test_a_folder_keeps_to_one_kind_of_inference(segment, tmp_path, capsys):
    first, second = (tumour_slide(tmp_path / f"{name}.tif") for name in "ab")
    segment(first, inference="grid")
    for other in ({"inference": "blend"}, {"flips": True}):
        with pytest.raises(UserError, match="made with --inference grid and no --flips"):
            segment(second, **other)
    assert [row["inference"] for row in table(segment(second).table).values()] == ["grid"] * 2
    assert "the inference is grid" in capsys.readouterr().err
    with tifffile.TiffFile(tmp_path / "out/b_mask.tif") as mask:
        assert json.loads(mask.pages.first.description)["inference"] == "grid"


def test_probabilities_are_added_kept_and_never_left_stale(segment, tmp_path):
    slide, maps = tumour_slide(tmp_path / "a.tif"), tmp_path / "out/a_probabilities.ome.tif"
    assert segment(slide).slides and not maps.exists()
    write(maps, "someone's")
    assert "is kept" in segment(slide, min_area=1).failures[slide]
    maps.unlink()
    assert segment(slide, probabilities=True).slides and maps.exists()
    assert segment(slide).slides and maps.exists()
    assert segment(slide, slide_mpp={"a": 2}).slides and not maps.exists()


def test_a_screen_tests_the_tiles_that_it_reads(run, tmp_path):
    pixels = canvas(1280, 1280, boxes=[((300, 300, 700, 700), PURPLE)])
    slide = write_slide(tmp_path / "a.tif", pixels, factors=(1, 4, 16))
    corrupt_tile(slide, 7)
    corrupt_tile(slide, 0, level=1)
    screened = purple_run(tmp_path / "screened")

    def row(inference, logit):
        Screen(Network(), Threshold(logit=logit)).save(screened / SCREEN_FILE)
        out, plugin = tmp_path / f"{inference}-{logit}", run / "plugin/tiny.py"
        [found] = predict(screened, slide, out, inference=inference, plugins=plugin).slides
        return found["all_area_mm2"], found["damaged_share"]

    assert (
        row("screen", None)
        == row("blend", None)
        == (pytest.approx(0.4**2 - 0.188 * 0.212, rel=0.05), 0.04)
    )
    assert row("screen", 1e9) == (0, None)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("forks", sorted({False, sys.platform == "linux"}))
def test_slides_that_are_shared_out_give_the_same_files(segment, tmp_path, monkeypatch, forks):
    """GPUs' processes are never forked."""
    monkeypatch.setattr("benchmark.prediction.slides.can_fork", lambda: forks)
    for number in range(4):
        tumour_slide(tmp_path / f"new/s{number}.tif", 40 * number)
    write(tmp_path / "new/s1b.svs", "not a slide")
    alone, shared = (segment(tmp_path / "new", out=tmp_path / f"{n}", jobs=n) for n in (1, 2))
    assert (len(alone.slides), len(alone.failures)) == (4, 1)
    assert replace(shared, table=alone.table, page=alone.page) == alone
    files = [{p.name: p.read_bytes() for p in (tmp_path / n).glob("[!.]*.*")} for n in "12"]
    assert files[0] == files[1] and len(files[0]) == 18


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has loaders")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_loaders_like_a_gpus_change_nothing(segment, tmp_path, monkeypatch):
    slides = [tumour_slide(tmp_path / f"s{number}.tif", 80 * number) for number in range(3)]
    expected = segment(slides, out=tmp_path / "plain").slides
    monkeypatch.setattr(Device, "loaders", 1)
    assert segment(slides).slides == expected


def test_a_slide_is_written_and_another_read_while_the_model_works(segment, tmp_path, monkeypatch):
    """The model stops within the second slide until the first is written and the third indexed."""
    written, indexed, waited = threading.Event(), threading.Event(), []
    write_files, index, run = exports.SlideExport.write, pipeline.index_slide, LoadedMethod.predict

    def indexing(card, cache, entry, draft):
        if entry.id == "c":
            indexed.set()
        return index(card, cache, entry, draft)

    def predicting(self, slides, progress):
        yield from run(self, slides, progress)
        if slides[0].entry.id == "b":
            waited.append(written.wait(60) and indexed.wait(60))

    def writing(*arguments):
        assert written.is_set() or threading.current_thread() is not threading.main_thread()
        written.set()
        return write_files(*arguments)

    monkeypatch.setattr(exports.SlideExport, "write", writing)
    monkeypatch.setattr(pipeline, "index_slide", indexing)
    monkeypatch.setattr(LoadedMethod, "predict", predicting)
    assert len(segment([tumour_slide(tmp_path / f"{name}.tif") for name in "abc"]).slides) == 3
    assert waited == [True]


@settings(max_examples=15)
@given(st.integers(0, 999), st.sampled_from([96, 256, 300, 640]), *[st.integers(1, 1400)] * 2)
def test_every_level_of_a_pyramid_holds_what_was_pasted(seed, side, height, width):
    rng, expected = np.random.default_rng(seed), np.zeros((height + side, width + side), np.uint8)
    with TemporaryFile() as spool:
        finest = pyramids._Level((height, width), pyramids._nearest, spool)
        for top, left in side * np.argwhere(
            rng.random((-(-height // side), -(-width // side))) < 0.7
        ):
            values = rng.integers(3, size=(side, side), dtype=np.uint8)
            expected[top : top + side, left : left + side] = values
            finest.paste(left, top, values)
        for level in finest.finish():
            tiles = [np.frombuffer(zlib.decompress(each), np.uint8) for each in level.tiles()]
            rows, columns = level.shape
            found = np.reshape(tiles, (-(-rows // 256), -1, 256, 256))
            whole = np.hstack(np.hstack(found))
            np.testing.assert_array_equal(whole[:rows, :columns], expected[:rows, :columns])
            expected = expected[2::4, 2::4]
