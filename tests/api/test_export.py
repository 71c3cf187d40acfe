"""`export`, and scoring what other programs predict for its tiles."""

import csv
import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

import h5py
import numpy as np
import pytest
from PIL import Image
from support.files import (
    CARD,
    PINK,
    PURPLE,
    WHITE,
    canvas,
    feature,
    geojson,
    load,
    square,
    write,
    write_slide,
)

from benchmark import UserError, export, load_cohort
from benchmark.datasets.exporting import writing
from benchmark.inference.external import ExternalModel, score_predictions

PATIENTS = ["Quill", "Quill", "Finch", "Marsh", "Rowan", "Sable"]


def pixels_of(number):
    boxes = [((0, 0, 512, 300), PINK), ((0, 0, 700, 120), PINK), ((200, 50, 300, 150), PURPLE)]
    return canvas(700, 700, WHITE, [*boxes, ((number, 0, number + 1, 1), PURPLE)])


def make(root, mpp=1.0):
    shapes = feature("tumour", square(200, 50, 100)), feature("unsure", square(10, 10, 20))
    for number in range(len(PATIENTS)):
        write_slide(root / f"slides/s{number}.tif", pixels_of(number), mpp)
        write(root / f"annotations/s{number}.geojson", geojson(*shapes))
    rows = "".join(f"s{number},{name}\n" for number, name in enumerate(PATIENTS))
    write(root / "manifest.csv", f"slide,patient\n{rows}")
    write(root / "dataset.toml", CARD + 'ignore = ["unsure"]\npatch_size = 128')
    return root


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return make(tmp_path_factory.mktemp("cohort"))


@pytest.fixture
def exported(data, workspace, tmp_path):
    def call(format="png", out=tmp_path / "out", data=data, tile_size=256, **options):
        return export(data, out, format, tile_size=tile_size, workdir=workspace.root, **options)

    return call


def table(folder):
    return list(csv.DictReader((folder / "tiles.csv").read_text("utf-8").splitlines()))


def read(path):
    return np.array(Image.open(path))


def scored(data, predictions, workspace):
    model = ExternalModel("theirs", 0, "paper", None)
    return score_predictions(load(data, workspace), "test", predictions, model, workspace)[1]


def test_tiles_are_the_slides_own_pixels_and_cover_its_tissue(exported, data, workspace):
    [out], count = exported()
    truth = np.zeros((700, 700))
    truth[50:150, 200:300], truth[10:30, 10:30] = 1, 255
    splits = load_cohort(data, workdir=workspace.root).slides.set_index("slide").split
    for row in (rows := table(out)):
        x, y, width, height = (int(row[name]) for name in ("x", "y", "width", "height"))
        place, name = np.s_[y : y + height, x : x + width], f"{row['tile']}.png"
        pixels = pixels_of(int(row["slide"][1]))
        np.testing.assert_array_equal(read(out / "images" / name), pixels[place])
        np.testing.assert_array_equal(read(out / "masks" / name), truth[place])
        assert row["split"] == splits[row["slide"]]
    assert len(rows) == count == len(list(out.glob("images/*"))) == 30
    assert {(int(row["x"]), int(row["y"]), int(row["width"])) for row in rows} == {
        *((x, y, 256) for x in (0, 256) for y in (0, 256)),
        (512, 0, 188),
    }


@pytest.mark.parametrize("folds", [None, 3])
def test_nnunet_never_sees_a_test_patient_or_a_patients_name(exported, folds):
    folders, tested = exported("nnunet", folds=folds, dataset_id=7).folders, []
    assert [folder.name[:10] for folder in folders] == [
        f"Dataset00{7 + fold}" for fold in range(folds or 1)
    ]
    for folder in folders:
        [split] = json.loads((folder / "splits_final.json").read_text("utf-8"))
        training, test = ({f.name[:-9] for f in folder.glob(f"images{e}/*")} for e in ("Tr", "Ts"))
        assert training == {*split["train"], *split["val"]}
        groups = [{PATIENTS[int(name[1])] for name in names} for names in (*split.values(), test)]
        assert all(groups) and sum(map(len, groups)) == len(set().union(*groups)) == 5
        tested += groups[-1]
        about = json.loads((folder / "dataset.json").read_text("utf-8"))
        assert about["labels"] == {"background": 0, "tumour": 1, "ignore": 2}
        assert about["numTraining"] == len(training)
        assert read(next(folder.glob("labelsTr/*_x0_y0.png")))[20, 20] == 2
        text = "".join(file.read_text("utf-8") for file in folder.glob("*.*")).lower()
        assert not any(name.lower() in text for name in PATIENTS)
    assert not folds or sorted(tested) == sorted(set(PATIENTS))


@pytest.mark.skipif(not find_spec("nnunetv2"), reason="nnunetv2 is not installed: tox -e nnunet")
def test_nnunet_accepts_the_dataset_and_takes_over_its_split(exported, tmp_path):
    [folder] = exported("nnunet").folders
    places = {f"nnUNet_{name}": str(tmp_path / name) for name in ("preprocessed", "results")}
    program = (
        "from nnunetv2.experiment_planning.plan_and_preprocess_entrypoints import *;"
        "plan_and_preprocess_entry()"
    )
    flags = "-d 1 --verify_dataset_integrity --no_pp -npfp 1"
    environment = os.environ | places | {"nnUNet_raw": str(folder.parent)}
    subprocess.run([sys.executable, "-c", program, *flags.split()], env=environment, check=True)
    used = tmp_path / "preprocessed" / folder.name / "splits_final.json"
    assert used.read_bytes() == (folder / used.name).read_bytes()


@pytest.mark.parametrize(
    ("format", "masks", "mpp", "size"),
    [("png", "masks", 0.9173, 300), ("nnunet", "labelsTs", 1.21, None), ("png", "masks", 0.5, 128)],
)
def test_exported_masks_score_100(exported, root, workspace, format, masks, mpp, size):
    [out] = exported(format, data=make(root, mpp), tile_size=size).folders
    (background, false), (missed, found) = scored(root, out / masks, workspace).pooled("tissue")
    assert false == missed == 0 < background
    assert found == pytest.approx((100 * mpp) ** 2, rel=0.03)


def test_the_commands_export_and_score_folds(cli, data, tmp_path):
    flags = "--data", data, "--folds", 3, "--workdir", tmp_path / "work", "--json"
    assert cli("export", "--format", "png", "--out", tmp_path / "out", *flags).json["tiles"] == 6
    assert [list(row.values()).count("test") for row in table(tmp_path / "out")] == [1] * 6
    scores = cli("score", "--predictions", tmp_path / "out/masks", *flags).json["scores"]
    assert [score["mF1"] for score in scores] == [100, 100]


def test_tiles_are_scored_only_on_the_split_that_they_were_exported_with(exported, data, workspace):
    [out] = exported(folds=3).folders
    with pytest.raises(UserError, match="exported with another split"):
        scored(data, out / "masks", workspace)


def test_predictions_are_counted_and_faulty_ones_refused(exported, data, workspace, tmp_path):
    [folder], theirs = exported("nnunet").folders, tmp_path / "theirs"
    write(theirs / "plans.json", "{}")
    for image in folder.glob("imagesTs/*"):
        mask = (read(image) == PURPLE).all(-1).astype(np.uint8)
        mask[0], mask[10:30, 10:30] = 0, 1  # Ignored in the first tile; glass in the last.
        Image.fromarray(mask).save(theirs / image.name.replace("_0000", ""))
    first = scored(data, theirs, workspace)
    assert first.pooled("tissue")[:, 1].tolist() == [4 * 400, 10_000]

    [tile] = theirs.glob("*_x256_y0.png")
    Image.new("L", (256, 256)).save(tile)
    second = scored(data, theirs, workspace)
    assert second.pooled("tissue")[1, 0] == 4400 and second.run.key != first.run.key
    for image, message in [
        (Image.new("L", (128, 128)), "must be 256 × 256"),
        (Image.new("RGB", (256, 256)), "one value a pixel"),
        (Image.new("L", (256, 256), 255), "holds the value 255"),
        (Image.new("I;16", (256, 256), 256), "holds the value"),
    ]:
        image.save(tile)
        with pytest.raises(UserError, match=message):
            scored(data, theirs, workspace)
    shutil.copytree(folder / "labelsTs", theirs / "again")
    with pytest.raises(UserError, match="several files"):
        scored(data, theirs, workspace)
    shutil.rmtree(theirs / "again")
    whole = write(theirs / f"{tile.name[:2]}.geojson", geojson())
    with pytest.raises(UserError, match="Keep one kind"):
        scored(data, theirs, workspace)
    whole.unlink()
    other = tile.rename(tile.with_name(tile.name.replace("x256", "x128")))
    with pytest.raises(UserError, match="not among the 256 px tiles"):
        scored(data, theirs, workspace)
    other.unlink()
    with pytest.raises(UserError, match=f"missing tiles: {tile.name}"):
        scored(data, theirs, workspace)


def test_nothing_is_replaced(exported, tmp_path):
    out = tmp_path / "out"
    theirs = [write(out / name, "theirs") for name in ("masks/a.png", "Dataset001_Heart/a.json")]
    for format in ("png", "nnunet"):
        with pytest.raises(UserError, match="in its way"):
            exported(format)
    (own := out / "Dataset002_Mine").mkdir()
    assert exported("nnunet", own).folders == [own] and (own / "dataset.json").exists()
    with pytest.raises(UserError, match="in its way"):
        exported("nnunet", own)
    assert [file.read_text() for file in theirs] == ["theirs"] * 2


def test_an_interrupted_export_shows_nothing_and_can_be_repeated(exported, tmp_path, monkeypatch):
    out, save = tmp_path / "out", writing._save

    def interrupt(pixels, files):
        save(pixels, files)
        assert not any(out.glob("[!.]*"))  # This is what a kill would leave.
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(writing, "_save", interrupt)
        exported()
    assert not any(out.rglob("*.png"))
    write(out / writing.DRAFT / "masks/left-by-a-kill.png", "")
    assert exported().tiles == len(list(out.glob("masks/*")))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "tiff"}, "no format"),
        ({"tile_size": 100}, "one patch"),
        ({"dataset_id": 3}, "is for --format nnunet"),
        ({"format": "nnunet", "dataset_id": 998, "folds": 3}, "from 1 to 997"),
    ],
)
def test_bad_options_are_refused_before_any_writing(exported, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        exported(**options)
    assert not (tmp_path / "out").exists()


def test_imported_patches_off_the_grid_are_a_tile_each(exported, root, workspace):
    card = make(root) / "dataset.toml"
    write(card, card.read_text() + '\n[features]\nfiles = "*.h5"\nencoder = "theirs"')
    for number in range(len(PATIENTS)):
        with h5py.File(root / f"s{number}.h5", "w") as file:
            file["coords"] = [(x, y) for x in (37, 165, 293) for y in (11, 139)]
            file["coords"].attrs.update(patch_size=128, patch_level=0)
            file["features"] = np.ones((6, 4), np.float32)
    [out] = exported(data=root).folders
    image = read(*out.glob("images/s0_*_tile128_x165_y139.png"))
    np.testing.assert_array_equal(image, pixels_of(0)[139:267, 165:293])
    assert scored(root, out / "masks", workspace).pooled("tissue")[:, 1].tolist() == [0, 10_000]
