import json

import pytest
from support import invented
from support.invented_folds import fold_results

from benchmark.errors import UserError
from benchmark.leaderboard.boards import add_entries, read_boards
from benchmark.leaderboard.pages import render

COHORT = invented.cohort(slides=12)


def add(folder, results, board=None):
    for number, result in enumerate(results):
        invented.saved(result, folder / f"runs/{result.run.model}/seed{result.run.seed}-{number}")
    files = add_entries(folder / "boards", [folder / "runs"], None, None, board, False)
    return sorted(file.relative_to(folder / "boards").as_posix() for file in files)


def test_a_folder_of_runs_becomes_boards_with_folds_pooled(tmp_path, capsys):
    results = [*fold_results(), *fold_results(seed=1), *fold_results("segnet", 0.4)]
    results += [invented.result(COHORT, seed=seed) for seed in (0, 1)]
    (tmp_path / "runs/unet/seed7-0").mkdir(parents=True)
    assert add(tmp_path, results) == [
        "tcga-coad-3-folds/entries/segnet.json",
        "tcga-coad-3-folds/entries/unet.json",
        "tcga-coad/entries/unet.json",
    ]
    assert "seed7-0" in capsys.readouterr().err.replace("\n", "")
    boards, faults = read_boards(root := tmp_path / "boards")
    entries = {file: entry for board in boards for file, entry in board.entries.items()}
    pooled, fixed = (entries[root / f"tcga-coad{n}/entries/unet.json"] for n in ("-3-folds", ""))
    assert not faults and pooled.scores == fixed.scores
    assert [seed.hours for seed in pooled.seeds] == [1.8, 1.8]
    pages = render(boards, root)
    for name in ("README.md", "index.html", "tcga-coad-3-folds/pages/unet.html"):
        page = pages[root / name]
        assert "3-fold cross-validation" in page and page.count("slide is tested once") == 1
    assert "fold" not in pages[root / "tcga-coad/pages/unet.html"].replace("folder", "")


def test_a_seed_that_lacks_a_fold_stops_every_entry(tmp_path):
    with pytest.raises(UserError, match=r"unet, seed 1, .* no result for fold 1 of 3"):
        add(tmp_path, [*fold_results(), *fold_results(seed=1)[1:]])
    assert not (tmp_path / "boards").exists()


@pytest.mark.parametrize("other", [fold_results("segnet", shift=1), [invented.result(COHORT, "b")]])
def test_other_folds_and_fixed_splits_cannot_join(tmp_path, other):
    with pytest.raises(UserError, match="foreign split"):
        add(tmp_path, [*fold_results(), *other], board="one")


def test_edited_folds_are_noticed(tmp_path):
    add(tmp_path, fold_results())
    file = tmp_path / "boards/tcga-coad-3-folds/cohort.json"
    cohort = json.loads(file.read_text())
    cohort["slides"]["s0"]["fold"] = 3
    file.write_text(json.dumps(cohort))
    assert "has been edited" in read_boards(tmp_path / "boards")[1][0]


def test_one_fold_that_was_evaluated_alone_is_refused(tmp_path):
    first = fold_results()[0]
    with pytest.raises(UserError, match="fold 1 of tcga-coad alone"):
        add(tmp_path, [first.model_copy(update={"tested_on": first.cohort})])


def test_variants_of_a_model_are_named_by_what_differs(tmp_path):
    shared = {"batch_size": 3}
    add(tmp_path, [*fold_results(settings=shared), *fold_results(settings=shared | {"steps": 7})])
    [board], _ = read_boards(tmp_path / "boards")
    assert {entry.name for entry in board.entries.values()} == {"unet", "unet (steps=7)"}
