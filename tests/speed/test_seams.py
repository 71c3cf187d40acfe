"""How often `predict`'s classes change on the borders of patches and windows, on real tissue."""

import numpy as np
import pytest
import tifffile

import benchmark as api

PATCH = 256
SLIDES = {"breast": "breast-regions/slides", "skin": "slides/cmu-1-small-region.svs"}


@pytest.fixture(scope="module", params=["unet", "unet+gncaf", "unet+context-map"])
def run(request, real_data):
    work = request.config.cache.mkdir("seams")
    done = api.run(
        data=real_data / "breast-regions", models=request.param, scale="demo", workdir=work
    )
    return done.scores.run[0]


def changes_by_place(file):
    """The mean changes of class along a line, by the line's place within a patch."""
    mask = tifffile.imread(file)
    counts = [np.count_nonzero(each[1:] != each[:-1], axis=1) for each in (mask, mask.T)]
    places = np.concatenate([np.arange(1, len(each) + 1) % PATCH for each in counts])
    return np.bincount(places, np.concatenate(counts)) / np.bincount(places)


@pytest.mark.parametrize("flags", [["--inference", "grid"], []], ids=["grid", "default"])
@pytest.mark.parametrize("tissue", SLIDES)
def test_seams(benchmark, timed_command, capsys, real_data, run, tissue, flags, tmp_path):
    benchmark.group = f"Predicting real {tissue}"
    timed_command("predict", run, real_data / SLIDES[tissue], "--out", tmp_path, *flags)
    changes = sum(map(changes_by_place, tmp_path.glob("*_mask.tif")))
    elsewhere = np.delete(changes, [0, PATCH // 2]).mean()
    assert elsewhere > 0
    ratios = {"patches": changes[0] / elsewhere, "windows": changes[PATCH // 2] / elsewhere}
    benchmark.extra_info["changes_on_borders"] = ratios
    with capsys.disabled():
        print(", ".join(f"{ratio:.2f}× on borders of {name}" for name, ratio in ratios.items()))
