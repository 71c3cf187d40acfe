"""Label files of one name in several folders, as in the archive of HookNet-TLS."""

import shutil
import zipfile

import pytest
from support.files import CARD, asap, load, problems, square, tumour_slide, write

from benchmark.errors import UserError
from benchmark.labels.files import archive_members

RIGHT = "**/annotations_svs_spacings/**"


def make(
    root, zipped, within=None, folders=("annotations_approx_05um", "annotations_svs_spacings")
):
    top = root / "annotations/data_v2"
    for number in range(3):
        tumour_slide(root / f"slides/s{number}.tif", number)
        for folder in folders:
            side = 200 if "svs" in folder else 100
            write(top / folder / f"LUSC/s{number}.xml", asap(("tumour", square(100, 100, side))))
    write(top / "annotations.json", '{"LUSC": ["s0.xml"]}')
    if zipped:
        shutil.make_archive(top.with_name("data"), "zip", top.parent, top.name)
        shutil.rmtree(top)
    card = CARD.replace("annotations/*", "annotations/**")
    return write(root / "dataset.toml", card + (f"labels_within = {within!r}" if within else ""))


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("within", [[RIGHT], ["!**/*approx*/**", "!**/annotations.json"]])
def test_only_the_named_folder_is_read(root, workspace, zipped, within):
    cohort = load(make(root, zipped, within), workspace)
    assert not cohort.problems
    assert [slide.index.pixels[1] for slide in cohort.slides] == [200 * 200] * 3


@pytest.mark.parametrize("zipped", [False, True])
def test_neither_set_is_chosen_unasked(root, workspace, zipped):
    cohort = load(make(root, zipped), workspace)
    assert not cohort.slides
    assert problems(cohort).count("label files that differ") == 3


def test_the_other_set_is_no_fallback(root, workspace):
    cohort = load(make(root, True, [RIGHT], ["annotations_approx_05um"]), workspace)
    assert not cohort.slides
    assert f"No label file is within {RIGHT}" in problems(cohort)


def test_one_name_twice_in_a_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "labels.zip", "w") as archive:
        archive.writestr("s0.xml", "one")
        with pytest.warns(UserWarning, match="Duplicate"):
            archive.writestr("s0.xml", "another")
    with pytest.raises(UserError, match="two files called s0"):
        archive_members(tmp_path / "labels.zip")
