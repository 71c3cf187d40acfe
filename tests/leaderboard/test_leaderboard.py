import json
import re
from pathlib import Path

import pytest
from support import invented
from support.files import write

from benchmark.errors import UserError
from benchmark.leaderboard.boards import add_entries, read_boards
from benchmark.leaderboard.pages import render
from benchmark.leaderboard.rankings import rankings
from benchmark.leaderboard.site import build_site
from benchmark.scoring.results import EncoderCost

COHORT = invented.cohort()
ODD_NAME = "<b>a_b & 50%</b>"


@pytest.fixture
def boards(tmp_path):
    """Two entries at paper scale, and one at demo scale that beats them."""
    results = [invented.result(COHORT, "unet", 0.5, seed) for seed in (0, 1)]
    results += [invented.result(COHORT, "mine+gncaf", 0.7, title=ODD_NAME, saw_tcga=True)]
    results += [invented.result(COHORT, "unet", 0.9, scale="demo")]
    runs = [invented.saved(each, tmp_path / f"run{n}") for n, each in enumerate(results)]
    assert len(add_entries(tmp_path / "boards", runs, None, None, None, False)) == 3
    return tmp_path / "boards"


def test_entries_are_ranked_only_with_their_like(boards):
    found, faults = read_boards(boards)
    _, real, demo, paper, _ = re.split(
        "\n###? (?=TCGA|Pub|How)", render(found, boards)[boards / "README.md"]
    )
    assert not faults and real.index("a\\_b") < real.index("| unet | 2 (1 to 2) |")
    assert "| uni | yes |" in real and "DEMO" not in real
    assert "| unet | 1 |" in demo and "DEMO SCALE" in demo
    assert "reported, not verified" in paper and "**68.17**↑" in paper


def move_a_pixel(entry, truth, scopes=("annotated", "tissue")):
    for scope in scopes:
        matrix = entry["seeds"][0]["counts"]["s3"][scope]
        matrix[truth][truth] += 500
        matrix[1][0] -= 500


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda entry: entry["scores"]["tissue"].update(mF1=99), "tissue mF1 is given as 99"),
        (
            lambda entry: entry["seeds"][1]["counts"].pop("s7"),
            "Seed 1: test slides are missing: s7",
        ),
        (lambda entry: entry.update(split_hash="0123"), "foreign split: 0123"),
        (lambda entry: entry.update(cohort="0123"), "other slides, labels or patches"),
        (lambda entry: move_a_pixel(entry, 2), "counts of s3 do not add up"),
        (lambda entry: move_a_pixel(entry, 1), "annotated mF1 is given as"),
        (lambda entry: move_a_pixel(entry, 1, ["tissue"]), "two scopes of s3"),
        (lambda entry: entry["seeds"][0]["counts"]["s3"]["tissue"].pop(), "s3 needs a matrix"),
        (lambda entry: entry["seeds"].append(entry["seeds"][0]), "a seed twice"),
        (lambda entry: entry.update(scale="demo"), "demo notice"),
        (lambda entry: entry.update(link="javascript:alert(1)"), "link"),
        (lambda entry: entry.update(format=3), "later release"),
        (lambda entry: entry.update(format=1), "Make it again"),
        (lambda entry: entry.update(content="0123"), "other content"),
        (lambda entry: entry["seeds"][1].update(key="unet0"), "one run as two seeds"),
    ],
)
def test_a_faulty_entry_is_refused_by_name(boards, edit, message):
    file = boards / "tcga-coad/entries/unet.json"
    edit(entry := json.loads(file.read_text("utf-8")))
    file.write_text(json.dumps(entry))
    [board], faults = read_boards(boards)
    assert "unet.json" in faults[0] and message in faults[0] and len(board.entries) == 2


def test_add_replaces_nothing_and_mixes_no_cohorts(boards, tmp_path):
    def add(result, **options):
        options = {"name": None, "link": None, "board": None, "replace": False} | options
        return add_entries(boards, [invented.saved(result, tmp_path / "new")], **options)

    with pytest.raises(UserError, match="holds another entry"):
        add(invented.result(COHORT, key="other"))
    with pytest.raises(UserError, match="foreign split"):
        add(other := invented.result(invented.cohort(first=1)), name="other")
    add(other, board="ours")
    add(invented.result(COHORT), replace=True)
    found, faults = read_boards(boards)
    assert [len(each.entries) for each in found] == [1, 3] and not faults


def add_seeds(boards, seeds, name=None, link=None, replace=False, skill=0.5, **fields):
    results = [invented.result(COHORT, "unet", skill, seed, **fields) for seed in seeds]
    runs = [invented.saved(each, boards.parent / f"new{each.run.seed}") for each in results]
    [file] = add_entries(boards, runs, name, link, None, replace)
    return json.loads(file.read_text("utf-8"))


def test_further_seeds_extend_an_entry_and_none_is_lost(boards):
    add_seeds(boards, (0, 1), link="https://example.org/unet")
    entry = add_seeds(boards, (0, 1, 2))
    assert len(entry["seeds"]) == 3 and entry["link"] == "https://example.org/unet"
    with pytest.raises(UserError, match="holds seed 0, 1 too"):
        add_seeds(boards, (2, 3))
    with pytest.raises(UserError, match="another link"):
        add_seeds(boards, (0, 1, 2), link="https://example.org/other")
    assert add_seeds(boards, (0, 1, 2)) == entry and not read_boards(boards)[1]


def test_the_same_keys_from_another_machine_replace_nothing_unasked(boards):
    elsewhere = {"skill": 0.55, "hardware": {"device": "H100"}}
    with pytest.raises(UserError, match="same keys with other counts, hours or machines"):
        add_seeds(boards, (0, 1, 2), **elsewhere)
    add_seeds(boards, (0, 1, 2), "on a GPU", **elsewhere)
    page = render(read_boards(boards)[0], boards)[boards / "README.md"]
    assert "| also entered as on a GPU |" in page and "| also entered as unet |" in page
    entry = add_seeds(boards, (0, 1, 2), replace=True, **elsewhere)
    assert [seed["hardware"] for seed in entry["seeds"]] == [{"device": "H100"}] * 3


def test_ways_of_scoring_one_run_never_merge(tmp_path):
    ways = {
        "": {},
        "blended inference": {"inference": "blend"},
        "screened inference": {"inference": "screen"},
        "blended inference; averaged over flips": {"inference": "blend", "flips": True},
        "an ensemble of 2 runs": {"members": ["a", "b"], "key": "ab"},
    }
    for number, fields in enumerate(ways.values()):  # With the very same counts.
        invented.saved(invented.result(COHORT, **fields), tmp_path / f"runs/{number}")
    add_entries(root := tmp_path / "boards", [tmp_path / "runs"], None, None, None, False)
    [board], _ = read_boards(root)
    [ranking] = rankings(board)
    assert sorted(each.remarks for each in ranking.distinct) == sorted(ways)
    for each in ranking.standings:
        stated = ways[each.remarks].items()
        assert all(getattr(each.entry, name) == value for name, value in stated if name != "key")
    with pytest.raises(UserError, match="holds another entry"):
        add_seeds(root, [0], "unet", skill=0.6, inference="blend")


def test_costs_count_the_frozen_encoder_or_say_that_they_do_not(tmp_path):
    encoder = EncoderCost(parameters=300_000_000, flops=None, seconds=10)
    frozen = {"fine_tune_encoder": False}
    results = [
        invented.result(COHORT, "a+gncaf", 0.9, settings=frozen, encoder_cost=encoder),
        invented.result(COHORT, "b+gncaf", 0.8, settings=frozen),
        invented.result(COHORT, "c+gncaf", 0.7, settings={"fine_tune_encoder": True}),
        invented.result(COHORT, "d", 0.6, parameters=None, seconds=None),
    ]
    runs = [invented.saved(each, tmp_path / each.run.model) for each in results]
    add_entries(tmp_path / "boards", runs, None, None, None, False)
    [ranking] = rankings(read_boards(tmp_path / "boards")[0][0])
    assert [(str(each.million_parameters), str(each.hours)) for each in ranking.standings] == [
        ("390", "1.4"),  # 180 patches of 10 seconds are half an hour.
        ("80 + encoder", "0.8 + encoder"),
        ("70", "0.7"),
        ("–", "–"),
    ]


@pytest.mark.parametrize(
    ("seeds", "skill", "words", "rank"),
    [
        (3, 0.9, "a beats b by", "1 (1)"),
        (3, 0.501, "not significant", "1 (1 to 2)"),
        (1, 0.9, "noise of training is unknown", "1"),
    ],
)
def test_a_board_says_whether_first_beats_second(tmp_path, seeds, skill, words, rank):
    for model, each in (("a", skill), ("b", 0.5)):
        for seed in range(seeds):
            invented.saved(
                invented.result(COHORT, model, each, seed), tmp_path / f"runs/{model}{seed}"
            )
    add_entries(root := tmp_path / "boards", [tmp_path / "runs"], None, None, None, False)
    pages = render(read_boards(root)[0], root)
    assert words in pages[root / "README.md"] and words in pages[root / "index.html"]
    assert f" | {rank} | " in pages[root / "README.md"]


def test_build_changes_only_its_own_pages_and_only_those_that_it_must(boards):
    def stored():
        return {file: file.read_bytes() for file in boards.rglob("*") if file.is_file()}

    write(boards / "tcga-coad/pages/notes.html", "Mine.")
    build_site(boards)
    before = stored()
    add_seeds(boards, [5], "new")
    build_site(boards)
    changed = {file.name for file, content in stored().items() if before.get(file) != content}
    assert changed == {
        "README.md",
        "index.html",
        "compare-paper-scale.html",
        "new.json",
        "new.html",
    }
    (boards / "tcga-coad/entries/new.json").unlink()
    build_site(boards)
    assert stored() == before
    write(boards / "site.css", "body { color: red }")
    with pytest.raises(UserError, match=r"site\.css is not a rendered board"):
        build_site(boards)


def test_two_recipes_under_one_name_are_refused_by_their_keys(tmp_path):
    runs = [
        invented.saved(
            invented.result(COHORT, settings={"steps": n}, key=f"k{n}"), tmp_path / f"{n}"
        )
        for n in (1, 2)
    ]
    with pytest.raises(UserError, match="k1 and k2 differ in more than their seed"):
        add_entries(tmp_path / "boards", runs, "Mine", None, None, False)
    assert not (tmp_path / "boards").exists()


def test_seeds_of_different_code_never_share_an_entry(tmp_path):
    for number, other in enumerate(["edited", None]):
        results = [invented.result(COHORT), invented.result(COHORT, seed=1, revision=other)]
        runs = [invented.saved(each, tmp_path / f"{number}-{each.run.seed}") for each in results]
        with pytest.raises(UserError, match="differ in more than their seed"):
            add_entries(tmp_path / "boards", runs, None, None, None, False)


def test_runs_that_are_entered_twice_push_nobody_down(boards):
    add_entries(boards, [boards.parent / "run2"], "again", None, None, False)
    page = render(read_boards(boards)[0], boards)[boards / "README.md"]
    assert "| unet | 2 (1 to 2) |" in page and page.count("the same runs as") == 1


def test_the_commands_find_a_stale_page_and_a_loose_entry(cli, boards, tmp_path):
    def leaderboard(*arguments, **options):
        return cli("leaderboard", *arguments, "--boards", boards, **options)

    assert "out of date" in leaderboard("build", "--check", status=1).stderr
    leaderboard("build")
    leaderboard("build", "--check")
    entry = (boards / "tcga-coad/entries/unet.json").read_text("utf-8")
    loose = write(tmp_path / "loose.json", entry.replace(COHORT.split_hash, "0"))
    assert "foreign split" in leaderboard("verify", loose, status=1).stdout


def test_the_projects_own_boards_are_valid_and_current(cli):
    boards = "--boards", Path(__file__).parents[2] / "leaderboards"
    assert cli("leaderboard", "verify", *boards, "--json").json["verified"]
    cli("leaderboard", "build", "--check", *boards)
