"""Preparing 256-pixel patches at 1 µm/px, in CPU time."""

import shutil
import time
from contextlib import closing

import numpy as np
import openslide
import pytest
from PIL import Image
from support.files import CARD, write, write_sparse_slide

from benchmark.datasets.card import find_card
from benchmark.datasets.discovery.files import Entry
from benchmark.datasets.indexing.cache import index_slide
from benchmark.datasets.store import ExtractionJob, SlidePatches, View
from benchmark.slides.slide import Slide

REAL = {
    "real JPEG": ("cmu-1-small-region", None),
    "real JPEG 2000": ("tcga-cr-7395-01a-01-ts1", 0.5),
}
DRAWN = {"large 40x JPEG": (48_000, 0.2527), "large 20x JPEG": (16_000, 0.499)}


@pytest.fixture(scope="module", params=[*REAL, *DRAWN])
def slide(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reading")
    if request.param in REAL:
        name, mpp = REAL[request.param]
        path = request.getfixturevalue("real_data") / f"slides/{name}.svs"
    else:
        side, mpp = DRAWN[request.param]
        path = write_sparse_slide(folder / "a.tif", side, side, lambda *_: True, mpp)
    card = find_card(str(write(folder / "dataset.toml", CARD)))
    return request.param, index_slide(card, folder, Entry("a", path, "a", mpp=mpp, negative=True))


def usual_pipeline(slide, out, read):
    """From the best level, with the same patches, to the same raw file."""
    with Slide(slide.entry.path) as opened:
        level = opened.pyramid.level_for(slide.index.step / 256)
        side = round(slide.index.step / opened.pyramid.levels[level].downsample)
    with out.open("wb") as file:
        for x, y in slide.layout()[0].corners.round().astype(int).tolist():
            file.write(
                read(x, y, level, side).resize((256, 256), Image.Resampling.BILINEAR).tobytes()
            )


def with_openslide(slide, out):
    with openslide.OpenSlide(slide.entry.path) as file:
        usual_pipeline(
            slide,
            out,
            lambda x, y, n, side: file.read_region((x, y), n, (side, side)).convert("RGB"),
        )


def with_monai(slide, out):
    from monai.data import WSIReader

    reader = WSIReader("openslide", channel_dim=-1)
    with closing(reader.read(str(slide.entry.path))) as file:
        usual_pipeline(
            slide,
            out,
            lambda x, y, n, side: Image.fromarray(
                reader.get_data(file, (y, x), (side, side), n)[0]
            ),
        )


def ours(slide, out):
    ExtractionJob(slide, "tissue", [View(256)]).fill()
    SlidePatches(slide, "tissue").rows(View(256)).path.replace(out)


def ours_with_checks(slide, out):
    """Finding the tissue, testing every tile and counting the labels, too."""
    shutil.rmtree(slide.cache / "indexes")
    ours(index_slide(slide.card, slide.cache, slide.entry), out)


@pytest.mark.benchmark(timer=time.process_time)
@pytest.mark.parametrize("prepare", [with_openslide, with_monai, ours, ours_with_checks])
def test_preparing(benchmark, slide, prepare, tmp_path):
    name, slide = slide
    benchmark.group = f"Preparing {slide.slide_index.patches} patches: {name}"
    rounds = 7 if name in REAL else 2
    benchmark.pedantic(prepare, [slide, out := tmp_path / "patches.bin"], rounds=rounds)
    expected = SlidePatches(slide, "tissue").read(range(16), View(256))
    first = np.fromfile(out, np.uint8, expected.size).reshape(expected.shape).astype(int)
    # Beyond the slide's edge, the usual pipeline is black and ours is white.
    within = (slide.layout()[0].corners[:16] + slide.index.step <= slide.index.frame[:2]).all(1)
    # Others start on whole pixels; ours start between.
    assert np.abs(first - expected)[within].mean() < 4
    out.unlink()
