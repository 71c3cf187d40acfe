"""What is read is what was checked, and what is cached is what was written."""

import hashlib
import os
import shutil
from contextlib import closing

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from support.files import (
    CARD,
    PINK,
    WHITE,
    canvas,
    corrupt_tile,
    feature,
    geojson,
    make_cohort,
    noise,
    square,
    write,
    write_slide,
)

from benchmark.datasets.card import find_card
from benchmark.datasets.discovery.files import Discovery
from benchmark.datasets.indexing import measuring
from benchmark.datasets.indexing.cache import index_slide, slide_content
from benchmark.datasets.inspection.thumbnails import write_thumbnail
from benchmark.datasets.store import ExtractionJob, SlidePatches, View
from benchmark.errors import UserError
from benchmark.scoring.tally import choose_examples
from benchmark.storage import ArrayFile, file_digest, fingerprint, watching

CHANGED = "changed since it was checked"


@pytest.fixture(params=[0, 10**12], ids=["old files", "fresh files"])
def any_age(request, monkeypatch):
    monkeypatch.setattr(watching, "TICK_NS", request.param)


def indexed(root, workspace):
    card = find_card(str(root))
    return index_slide(card, workspace.cache, Discovery(card, workspace.root).entries[0])


def blocking(slide):
    return " ".join(each.message for each in slide.index.problems if each.blocking)


def flip(path, place):
    """Change one byte, and leave the size and the modification time."""
    before, content = path.stat(), bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.touch()
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def plain_cohort(root, labels):
    """One slide. Its files are not compressed, so any of their last bytes is a pixel."""
    write_slide(root / "slides/s0.tif", noise(768, 512), factors=(1,), compression=None)
    write(root / "dataset.toml", CARD)
    if labels == "geojson":
        write(root / "annotations/s0.geojson", geojson(feature("tumour", square(100, 100, 200))))
    else:
        (root / "annotations").mkdir()
        mask = canvas(768, 512, (0, 0, 0), [((100, 100, 300, 300), 1)])[..., 0]
        tifffile.imwrite(root / "annotations/s0.tif", mask, tile=(256, 256))
    return root


def edit(root, name):
    if name.endswith("geojson"):
        write(root / name, geojson(feature("tumour", square(300, 100, 200))))
    else:
        flip(root / name, -100_000)


def test_a_byte_that_no_sample_covers_changes_the_slide_and_a_copy_does_not(tmp_path, any_age):
    path = tmp_path / "a.mrxs"
    path.write_bytes(b"index")
    (tmp_path / "a").mkdir()
    (subset := tmp_path / "a/Data0001.dat").write_bytes(bytes(4 << 20))
    first, sampled = slide_content(path, tmp_path), fingerprint(subset)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert slide_content(shutil.copy(path, tmp_path / "b.mrxs"), tmp_path) == first
    flip(subset, 50_000)
    assert fingerprint(subset) == sampled and slide_content(path, tmp_path) != first


def test_only_a_file_that_has_been_still_for_a_tick_is_not_read_again(tmp_path, monkeypatch):
    path, reads = write(tmp_path / "a", "one"), []

    def text(path):
        reads.append(path)
        return path.read_text()

    def digests():
        return [file_digest(path, tmp_path, text) for _ in range(3)]

    monkeypatch.setattr(watching, "TICK_NS", 10**12)
    assert digests() == ["one"] * 3 and len(reads) == 3
    monkeypatch.setattr(watching, "TICK_NS", 0)
    assert digests() == ["one"] * 3 and len(reads) == 4
    flip(path, 0)
    assert digests() == ["nne"] * 3 and len(reads) == 5


@pytest.mark.parametrize("name", ["slides/s0.tif", "annotations/s0.tif", "annotations/s0.geojson"])
def test_nothing_is_made_of_a_file_that_was_saved_after_its_check(root, workspace, name, any_age):
    slide = indexed(plain_cohort(root, name.split(".")[1]), workspace)
    edit(root, name)
    view = View(32) if "slides" in name else None
    for work in (
        ExtractionJob(slide, "tissue", [view]).fill,
        lambda: SlidePatches(slide, "tissue").read([0], view),
        lambda: choose_examples([slide]),
        lambda: write_thumbnail(workspace.root, slide),
    ):
        with pytest.raises(UserError, match=f"{name} {CHANGED}"):
            work()
    assert not [*workspace.cache.glob("patches/*.bin"), *workspace.root.glob("*.jpg")]
    assert indexed(root, workspace).index.key != slide.index.key


@pytest.mark.parametrize(("name", "view"), [("slides", View(256)), ("annotations", None)])
def test_an_open_file_may_be_touched_but_not_edited(root, workspace, name, view, any_age):
    slide = indexed(plain_cohort(root, "tif"), workspace)
    with closing(SlidePatches(slide, "tissue")) as patches:
        first = patches.read([0], view)
        os.utime(root / name / "s0.tif", (1, 1))
        np.testing.assert_array_equal(patches.read([0], view), first)
        assert indexed(root, workspace).index == slide.index
        edit(root, f"{name}/s0.tif")
        with pytest.raises(UserError, match=CHANGED):
            patches.read([4], view)


@pytest.mark.parametrize("name", ["slides/s0.tif", "annotations/s0.tif"])
def test_a_file_saved_during_its_survey_leaves_no_survey(root, workspace, monkeypatch, name):
    lattice = measuring.lattice
    monkeypatch.setattr(measuring, "lattice", lambda *size: edit(root, name) or lattice(*size))
    [problem] = indexed(plain_cohort(root, "tif"), workspace)
    assert f"{name} {CHANGED}" in problem.message and problem.blocking
    assert not list(workspace.cache.glob("indexes/[!.]*"))


def test_boards_still_know_a_label_image_by_its_sha256(root, workspace):
    slide_index = indexed(plain_cohort(root, "tif"), workspace).index
    content = (root / "annotations/s0.tif").read_bytes()
    assert slide_index.labels_digest == hashlib.sha256(content).hexdigest()


@pytest.mark.parametrize("pattern", ["patches/*.bin", "patches/*.sums", "indexes/[!.]*"])
@pytest.mark.parametrize("zeroed", [True, False])
def test_a_damaged_cache_is_named_and_rebuilt(root, workspace, capsys, pattern, zeroed):
    def contents():
        slide = indexed(root, workspace)
        ExtractionJob(slide, "tissue", [None]).fill()
        stored = SlidePatches(slide, "tissue").rows(None).path.read_bytes()
        return slide.index, slide.layout()[1].tolist(), stored

    make_cohort(root, slides=1)
    sound = contents()
    for file in sorted(workspace.cache.glob(pattern)):
        file.write_bytes(bytes(file.stat().st_size)) if zeroed else flip(file, -1)
        assert contents() == sound
        assert file.stem in capsys.readouterr().err
        assert contents() == sound and not capsys.readouterr().err


@given(st.integers(1, 6), st.sampled_from([(1,), (5,), (2, 3)]), st.data())
def test_rows_come_back_or_are_refused_whichever_byte_changes(tmp_path_factory, count, shape, data):
    values = np.random.default_rng(0).random((count, *shape), np.float32)
    rows = ArrayFile(tmp_path_factory.mktemp("rows") / "a.bin", count, shape, "float32")
    rows.write([values[0], values[1:]])
    order = data.draw(st.lists(st.integers(0, count - 1)))
    np.testing.assert_array_equal(rows.read(order), values[order])

    flip(rows.path, data.draw(st.integers(0, rows.size - 1)))
    with pytest.raises(UserError, match=r"a\.bin in the cache was damaged"):
        rows.read(range(count))
    assert not rows.is_complete()


@pytest.mark.parametrize(
    ("tiles", "share", "blocks"), [([], 0, False), ([7], 1 / 25, False), ([7, 8], 2 / 25, True)]
)
@pytest.mark.parametrize("factors", [(1,), (1, 4)])
def test_more_than_a_small_share_of_damage_blocks(root, workspace, tiles, share, blocks, factors):
    path = make_cohort(root, slides=1) / "slides/s0.tif"
    write_slide(path, canvas(1280, 1280), factors=factors)
    for tile in tiles:
        corrupt_tile(path, tile)
    slide = indexed(root, workspace)
    assert slide.index.damaged_share == pytest.approx(share)
    assert ("8% of its tissue" in blocking(slide)) == blocks


def test_damage_that_hides_the_labels_or_all_the_tissue_blocks(root, workspace):
    path = make_cohort(root, slides=1) / "slides/s0.tif"
    corrupt_tile(write_slide(path, canvas(1280, 1280), factors=(1,)), 0)
    assert "4% of its tissue and 60.8% of its labelled" in blocking(indexed(root, workspace))
    for tile in range(25):
        corrupt_tile(path, tile)
    slide = indexed(root, workspace)
    assert (slide.index.patches, slide.index.damaged_share) == (0, 1)
    assert "100% of its tissue" in blocking(slide)


def test_a_fallback_does_not_settle_a_resolution_that_the_file_contradicts(root, workspace):
    make_cohort(root, slides=1, card="slide_mpp = 0.25\n", resolution=(1e4, 5e3))
    [problem] = indexed(root, workspace)
    assert "1 × 2" in problem.message
    write(root / "dataset.toml", CARD + "slide_mpp = { s0 = 1.0 }\n")
    assert indexed(root, workspace).index.mpp == 1


def test_pen_is_noted_and_is_no_part_of_the_tissue_area(root, workspace):
    boxes = [((0, 0, 768, 512), PINK), ((1280, 128, 1600, 896), (30, 140, 70))]
    write_slide(make_cohort(root, slides=1) / "slides/s0.tif", canvas(2048, 1024, WHITE, boxes))
    slide_index = indexed(root, workspace).index
    assert slide_index.tissue_mm2 == pytest.approx(0.768 * 0.512, rel=0.05)
    [note] = slide_index.problems
    assert "looks like pen" in note.message and not note.blocking
