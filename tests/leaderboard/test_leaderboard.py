import json
import os
import shutil
from pathlib import Path

import pytest
from support import invented
from support.files import write

from benchmark.errors import UserError
from benchmark.leaderboard.boards import add_entries, read_boards
from benchmark.leaderboard.pages import render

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
    real, demo, paper = render(found, boards)[boards / "README.md"].split("\n## ")[1:]
    assert not faults and real.index("a\\_b") < real.index("| unet | 2 (2) |")
    assert "| uni | yes |" in real and "DEMO" not in real
    assert "| unet | 1 (1) |" in demo and "DEMO SCALE" in demo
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
        add(invented.result(COHORT))
    with pytest.raises(UserError, match="foreign split"):
        add(other := invented.result(invented.cohort(first=1)), name="other")
    add(other, board="ours")
    add(invented.result(COHORT), replace=True)
    found, faults = read_boards(boards)
    assert [len(each.entries) for each in found] == [1, 3] and not faults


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
    assert "| unet | 2 (2) |" in page and page.count("the same runs as") == 1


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


@pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs Chromium and its driver")
def test_the_page_sorts_and_filters_from_disk(boards):
    from selenium import webdriver

    page = write(
        boards / "index.html", render(read_boards(boards)[0], boards)[boards / "index.html"]
    )
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    quiet = "background-networking", "component-update", "sync", "gpu", "quic", "dev-shm-usage"
    for flag in ("headless", "no-first-run", *(f"disable-{each}" for each in quiet)):
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(
        options, webdriver.ChromeService(shutil.which("chromedriver"))
    ) as browser:
        browser.get(page.as_uri())
        board = browser.find_element("css selector", ".board")

        def names():
            return [
                e.text for e in board.find_elements("css selector", "tbody th") if e.is_displayed()
            ]

        assert names() == [ODD_NAME, "unet"]
        board.find_element("xpath", ".//button[.='Seeds']").click()
        assert names() == ["unet", ODD_NAME]
        board.find_element("xpath", ".//button[.='Seeds']").click()
        assert names() == [ODD_NAME, "unet"]
        browser.find_element("id", "no-tcga").click()
        assert names() == ["unet"]
        browser.find_element("id", "no-tcga").click()
        browser.find_element("id", "filter").send_keys("UNI")
        assert names() == [ODD_NAME]
