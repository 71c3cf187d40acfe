"""`predict`, `evaluate` and `score`, on one small trained run."""

import csv
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import openslide
import pytest
import shapely
import tifffile
from PIL import Image
from scipy import ndimage
from support.files import (
    CARD,
    PURPLE,
    canvas,
    feature,
    geojson,
    load,
    make_cohort,
    square,
    tumour_slide,
    write,
    write_slide,
)
from support.predicting import export

from benchmark import load_model
from benchmark.datasets.card import find_card
from benchmark.datasets.inspection.files import inspect_file
from benchmark.datasets.store import SlidePatches
from benchmark.errors import UserError
from benchmark.inference.external import ExternalModel, score_predictions
from benchmark.prediction import predict
from benchmark.prediction.evaluation import evaluate, held_out_cohort
from benchmark.scoring.metrics import mean_scores
from benchmark.scoring.predictor import Patch
from benchmark.scoring.results import Result
from benchmark.workspace import Workspace

MPP = 0.9173
"""So that patches start between pixels."""
EXTERNAL = ExternalModel("theirs", 0, "paper", None)
WIDE_MODEL = """
from torch import cat, nn
from baselines import register

class Wide(nn.Conv2d):
    def forward(self, image, wide):
        dark = 10 * (wide.mean((1, 2, 3), keepdim=True) - image.mean(1, keepdim=True))
        return cat([-dark, dark], 1) + super().forward(image) / 10

@register("wide", wide_view=2)
def wide(classes):
    return Wide(3, classes, 1)
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory, cli):
    """The cohort, a copy of the run's folder whose work directory is gone, and its result."""
    folder = tmp_path_factory.mktemp("trained")
    root = make_cohort(folder / "cohort", slides=10, mpp=MPP)
    settings = "--set", "steps=40", "--set", "batch_size=8", "--set", "learning_rate=0.01"
    models = "--models", "unet+gncaf,wide", "--plugin", write(folder / "wide.py", WIDE_MODEL)
    flags = "--scale", "demo", *models, *settings, "--workdir", folder / "work"
    scores = {s["model"]: s for s in cli("run", "--data", root, *flags, "--json").json["scores"]}
    assert scores["unet+gncaf"]["mF1"] > 80
    shutil.copytree(scores["wide"]["run"], folder / "wide")
    run = shutil.copytree(scores["unet+gncaf"]["run"], folder / "copy")
    shutil.rmtree(folder / "work")
    return root, run, Result.load(run / "result-test.json")


def test_a_copied_run_gives_its_stored_counts_and_files_that_agree(
    trained, cli, workspace, tmp_path
):
    root, run, stored = trained
    slides, out = [root / f"slides/{name}.tif" for name in stored.counts], tmp_path / "out"
    no_hub = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    rows = cli(
        "predict", run, *slides, "--out", out, "--inference", "grid", "--json", env=no_hub
    ).json["slides"]
    scored = cli(
        "score", "--data", root, "--predictions", out, "--workdir", workspace.root, "--json"
    )
    again = Result.load(Path(scored.json["scores"][0]["run"]) / "result-test.json")
    assert (again.counts, again.objects, again.cohort) == (
        stored.counts,
        stored.objects,
        stored.cohort,
    )

    for row in rows:
        name = row["slide"]
        with openslide.OpenSlide(out / f"{name}_mask.tif") as mask:
            assert mask.level_count == 2 and float(
                mask.properties["openslide.mpp-x"]
            ) == pytest.approx(1)
        objects, _ = ndimage.label(tifffile.imread(out / f"{name}_mask.tif"), np.ones((3, 3)))
        areas = np.bincount(objects.ravel())[1:]
        outlined = inspect_file(out / f"{name}.geojson", str(root), None)["areas"]["tumour"]
        assert outlined * MPP**2 == pytest.approx(areas.sum(), rel=0.01)
        assert (row["tumour_count"], row["tumour_area_mm2"]) == (
            1,
            pytest.approx(areas.max() / 1e6, rel=0.01),
        )
        [line] = csv.DictReader((out / f"{name}_objects.csv").read_text("utf-8").splitlines())
        assert float(line["centroid_x_level0_px"]) == pytest.approx(200, abs=15)
        assert (
            0.5 < float(line["confidence"]) < 1
            and "DEMO" in line["model"]
            and "DEMO" in row["model"]
        )
        assert Image.open(out / f"{name}_overlay.jpg").width >= 768


@pytest.mark.parametrize("name", ["copy", "wide"])
def test_an_array_is_predicted_as_its_slide_is_with_context_or_a_wide_view(trained, name, tmp_path):
    run = trained[1].with_name(name)
    plugins = list(run.glob("plugin/*.py"))
    pixels = canvas(800, 512, boxes=[((200, 100, 400, 300), PURPLE)])
    slide = write_slide(tmp_path / "a.tif", pixels, factors=[1])  # An array has no coarser level.
    predict(run, slide, tmp_path, min_area=0, plugins=plugins)
    mask = tifffile.imread(tmp_path / "a_mask.tif")[:, :768]  # It leaves out the last 32 px.
    probabilities = load_model(run, plugins=plugins).predict(pixels, mpp=1)[..., :768]
    assert 0 < mask.mean() < 1
    np.testing.assert_array_equal(probabilities.argmax(0), mask)
    rows = list(csv.DictReader((tmp_path / "a_objects.csv").read_text("utf-8").splitlines()))
    areas, confidences = ([float(row[key]) for row in rows] for key in ("area_um2", "confidence"))
    assert probabilities[1][mask == 1].mean() == pytest.approx(
        np.average(confidences, weights=areas), abs=1e-4
    )


def test_bad_slides_are_named_and_finished_ones_skipped(trained, tmp_path):
    run, new, out = trained[1], tmp_path / "new", tmp_path / "out"
    tumour_slide(new / "a.tif")
    tumour_slide(new / "c.tif", mpp=None)
    write(new / "b.svs", "not a slide")
    first = predict(run, [new, tmp_path / "gone.svs"], out)
    assert [path.name for path in first.failures] == ["b.svs", "c.tif", "gone.svs"]
    assert "--mpp" in first.failures[new / "c.tif"]
    written = (out / "a_mask.tif").stat().st_mtime_ns
    assert predict(run, new / "a.tif", out).slides == first.slides
    assert not predict(run, new / "c.tif", out, mpp=1).failures
    assert (out / "a_mask.tif").stat().st_mtime_ns == written
    assert [
        row["slide"] for row in csv.DictReader(first.table.read_text("utf-8").splitlines())
    ] == ["a", "c"]
    assert predict(run, new / "a.tif", out, min_area=1e6).slides[0]["all_count"] == 0


def test_predict_overwrites_nothing_that_is_not_its_own(trained, tmp_path):
    root, run, _ = trained
    labels = write(tmp_path / "s0.geojson", "a pathologist's work")
    assert "is kept" in str(predict(run, root / "slides/s0.tif", tmp_path).failures)
    assert labels.read_text() == "a pathologist's work"
    predict(run, root / "slides/s1.tif", tmp_path)
    write(tmp_path / "s1.geojson", "corrected in QuPath")
    assert "is kept" in str(predict(run, root / "slides/s1.tif", tmp_path, min_area=5).failures)
    namesake = tumour_slide(tmp_path / "other/s1.tif", 50)
    assert "another slide" in str(predict(run, namesake, tmp_path).failures)
    with pytest.raises(UserError, match="share a name"):
        predict(run, [namesake, root / "slides/s1.tif"], tmp_path)


def test_exports_of_a_known_mask(root, workspace, tmp_path):
    make_cohort(root, name="sel-TLS", mpp=0.5)
    write(
        root / "dataset.toml", CARD.replace('"tumour"', '"e-TLS", "sel-TLS"') + "patch_size = 96\n"
    )
    ring = feature("sel-TLS", square(100, 100, 200), square(180, 180, 40))
    write(
        root / "annotations/s0.geojson",
        geojson(
            ring, feature("e-TLS", square(500, 40, 100)), feature("e-TLS", square(100, 100, 60))
        ),
    )
    slide = load(root, workspace).slides[0]
    moved = slide.index.frame._replace(scan_origin=(30, 20))
    patches = SlidePatches(slide, "tissue")
    masks = patches.read(range(len(patches)), None) % 255
    known = (
        Patch(patches.grid.box(n), m, m, lambda: np.full((1, 96, 96), 0.75))
        for n, m in enumerate(masks)
    )
    slide = replace(slide, index=slide.index.model_copy(update={"frame": moved}))
    row = export(slide, known, 0, tmp_path)

    assert (row["sel-TLS_area_mm2"], row["e-TLS_count"], row["has_mature_tls"]) == (0.0096, 1, True)
    assert row["all_per_mm2_of_tissue"] == pytest.approx(2 / (0.384 * 0.256))
    expected = np.zeros((256, 384), np.uint8)
    expected[50:150, 50:150], expected[90:110, 90:110], expected[20:70, 250:300] = 2, 0, 1
    expected[50:80, 50:80] = 1
    areas = inspect_file(tmp_path / "s0.geojson", str(root), None)["areas"]
    assert list(areas.values()) == pytest.approx(4 * np.bincount(expected.ravel())[1:], rel=0.01)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "s0_mask.tif"), expected)
    np.testing.assert_array_equal(
        tifffile.imread(tmp_path / "s0_mask.tif", key=1), expected[2::4, 2::4]
    )
    first, _ = json.loads((tmp_path / "s0.geojson").read_text("utf-8"))["features"]
    outline = shapely.geometry.shape(first["geometry"])
    assert outline.bounds == (70, 80, 270, 280) and len(outline.interiors) == 1
    assert first["properties"]["classification"] == {"name": "sel-TLS", "color": [0, 138, 60]}
    assert first["properties"]["measurements"]["Confidence"] == 0.75


def test_specks_are_not_counted_but_the_geojson_still_gives_back_the_mask(
    root, workspace, tmp_path
):
    slide = load(make_cohort(root), workspace).slides[0]
    mask = np.zeros((256, 256), np.uint8)
    mask[10:60, 10:60] = mask[100:130, 100:130] = mask[200:240, 20:60] = 1
    patch = Patch(
        SlidePatches(slide, "tissue").grid.box(0), mask, mask, lambda: np.ones((1, *mask.shape))
    )
    assert export(slide, [patch], 2000, tmp_path)["all_count"] == 1
    features = json.loads((tmp_path / "s0.geojson").read_text("utf-8"))["features"]
    kinds = [each["properties"]["objectType"] for each in features]
    assert kinds == ["annotation", "detection", "detection"]
    areas = inspect_file(tmp_path / "s0.geojson", str(root), None)["areas"]
    assert areas["tumour"] == pytest.approx(mask.sum(), rel=0.01)


def test_external_validation_says_what_was_trained_on_what(trained, cli, root, workspace):
    for number in (20, 21):
        tumour_slide(root / f"slides/t{number}.tif", number, mpp=MPP)
        write(
            root / f"annotations/t{number}.geojson",
            geojson(feature("tumour", square(100, 100, 200))),
        )
    write(root / "dataset.toml", CARD.replace("mine", "theirs"))
    done = cli("evaluate", trained[1], "--data", root, "--workdir", workspace.root, "--json").json
    assert [(s["dataset"], s["trained_on"], s["mF1"] > 80) for s in done["scores"]] == [
        ("theirs", "mine", True)
    ] * 2
    assert "trained on mine, tested on theirs" in Path(done["files"][1]).read_text("utf-8")


def test_evaluate_refuses_seen_patients_renamed_copies_and_other_classes(trained, root, workspace):
    own, run, stored = trained

    def scored(data, test_only=False):
        cohort = held_out_cohort(find_card(str(data)), test_only, [], workspace)
        return evaluate([run], cohort, workspace, None, ())[0][1]

    assert scored(own, test_only=True).counts == stored.counts
    with pytest.raises(UserError, match="trained or validated on patients of mine: s"):
        scored(own)
    seen = next(iter(stored.cohort.subset("validation")))
    for folder, suffix in (("slides", "tif"), ("annotations", "geojson")):
        (root / folder).mkdir()
        shutil.copy(own / f"{folder}/{seen}.{suffix}", root / f"{folder}/renamed.{suffix}")
    write(root / "dataset.toml", CARD)
    with pytest.raises(UserError, match="patients of mine: renamed"):
        scored(root)
    write(root / "dataset.toml", CARD.replace('"tumour"', '"tumour", "stroma"'))
    with pytest.raises(UserError, match="knows the classes"):
        scored(root)


def test_other_programs_polygons_and_images_are_scored_alike(root, tmp_path):
    workspace = Workspace.at(tmp_path / "work")
    cohort = load(make_cohort(root, card='ignore = ["unsure", "7"]'), workspace)
    [name], theirs = [each.entry.id for each in cohort.subset("test")], tmp_path / "theirs"

    def scored():
        return score_predictions(cohort, "test", theirs, EXTERNAL, workspace)[1]

    theirs.mkdir()
    with pytest.raises(UserError, match=f"no prediction for {name}"):
        scored()
    shapes = feature("Tumour", square(100, 150, 200)), feature("unsure", square(100, 100, 50))
    write(theirs / f"{name}.geojson", geojson(*shapes, feature("tumour", square(600, 300, 100))))
    outlined = scored()
    assert outlined.counts[name]["annotated"] == [[512 * 512 - 50_000, 10_000], [10_000, 30_000]]
    assert outlined.counts[name]["tissue"][0][1] == 20_000 and outlined.objects[name] == [
        [0, 1],
        [0, 1],
    ]

    half = np.zeros((256, 384), np.uint8)
    half[75:175, 50:150], half[150:200, 300:350], half[50:75, 50:75] = 1, 1, 7
    Image.fromarray(half).save(theirs / f"{name.upper()}_pred.png")
    assert scored().counts == outlined.counts and scored().run.key != outlined.run.key
    assert (
        mean_scores(outlined.pooled("tissue"))["mF1"]
        < mean_scores(outlined.pooled("annotated"))["mF1"]
    )
