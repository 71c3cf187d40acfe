"""The boards' pages in a browser, opened from disk."""

import re

import pytest
from selenium.webdriver.support.ui import Select, WebDriverWait
from support import invented
from support.browser import LAPTOP, PHONE, browser, chromium  # noqa: F401

from benchmark.leaderboard.boards import add_entries
from benchmark.leaderboard.site import build_site
from benchmark.scoring.results import EncoderCost
from benchmark.scoring.statistics import Sample, difference

# ruff: noqa: F811

COHORT = invented.cohort()
ODD = """</script><b>"a_b" & 50%</b> {x} $(y)"""
SWIN, LONG, UNET, OUTSIDE = "Swin-UNet+GNCAF", "Long", "UNet", "Outside"
SETTINGS = {"batch_size": 3, "learning_rate": 0.0123, "foreground_share": 0.5, "steps": 2000}
FROZEN = {"saw_tcga": True, "encoder_cost": EncoderCost(parameters=10**6, flops=1, seconds=0.001)}
ROWS = {
    SWIN: {"model": "swin-unet+gncaf", "skill": 0.8, "seconds": 14.4, **FROZEN},
    ODD: {"model": "<i>odd</i>", "skill": 0.7, "seconds": 3.6},
    LONG: {"model": "long", "skill": 0.513, "seconds": 7.2, "settings": SETTINGS},
    UNET: {"model": "unet", "skill": 0.5, "seconds": 10.8},
    OUTSIDE: {"model": "outside", "skill": 0.3, "seconds": None},
}


def results(name):
    seeds = [0] if name == OUTSIDE else [0, 1, 2]
    return [invented.result(COHORT, seed=seed, **ROWS[name]) for seed in seeds]


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages #1")
    for place, name in enumerate(ROWS):
        runs = [invented.saved(r, folder / f"{place}-{r.run.seed}") for r in results(name)]
        add_entries(folder / "boards", runs, name, None, None, False, citation=ODD)
    drawn = invented.saved(invented.result(invented.cohort("drawn", synthetic=True)), folder / "d")
    add_entries(folder / "boards", [drawn], None, None, None, False)
    return build_site(folder / "boards")[1]


def names(browser):
    return [each.replace("\n", "") for each in browser.texts("#tcga-coad-paper-scale tbody a")]


def one_of_each_kind(index):
    [odd] = index.parent.glob("tcga-coad/pages/script*")
    return index, odd, index.parent / "tcga-coad/compare-paper-scale.html"


def follow(browser, text):
    find = "return [...document.links].find(link => link.textContent === arguments[0])"
    browser.execute_script(find, text).click()


def eventually(browser, condition):
    WebDriverWait(browser, 10, 0.05).until(lambda _: condition())


def choose(browser, first, second):
    for menu, name in (("#a", first), ("#b", second)):
        Select(browser.find(menu)).select_by_index(list(ROWS).index(name))
    eventually(browser, lambda: browser.texts("#sides thead a") == [first, second])


def test_real_results_lead_and_the_page_says_how_to_submit(browser, index):
    browser.open(index)
    assert browser.texts("h3") == [
        "TCGA-COAD (tcga-coad), paper scale",
        "DRAWN (drawn), paper scale",
    ]
    assert browser.texts(".lead")[0].startswith(f"{SWIN} beats {ODD} by")
    assert browser.texts("h2")[-1] == "How to submit" and names(browser) == list(ROWS)


def test_hours_sort_unrounded_with_unknown_ones_last(browser, index):
    browser.open(index)
    hours = browser.find_element("xpath", "//button[.='Hours']")
    hours.click()
    assert names(browser) == [ODD, LONG, UNET, SWIN, OUTSIDE]
    hours.click()
    assert names(browser) == [SWIN, UNET, LONG, ODD, OUTSIDE]


def test_the_filter_takes_words_in_any_order_and_says_when_nothing_matches(browser, index):
    browser.open(index)
    for words, found in (("gncaf  SWIN", [SWIN]), ("steps=2000", [LONG]), ("swin long", [])):
        browser.find("#filter").clear()
        browser.find("#filter").send_keys(words)
        assert names(browser) == found
    assert browser.texts(".matches") == ["No entry here matches the filters."] * 2


def test_after_back_the_filters_are_still_applied(browser, index):
    browser.open(index)
    browser.find("#filter").send_keys("unet")
    browser.find("#no-tcga").click()
    follow(browser, UNET)
    assert browser.texts("h1") == [UNET]
    browser.back()
    eventually(browser, lambda: names(browser) == [UNET])
    assert browser.find("#filter").get_property("value") == "unet"
    assert browser.texts(".matches") == ["The filters show 1 of 5 entries."]


@pytest.mark.parametrize("size", [LAPTOP, PHONE])
def test_every_page_fits_the_screen_and_remarks_are_whole(browser, index, size):
    for page in one_of_each_kind(index):
        browser.open(page, size)
        assert not browser.scrolls_sideways(), page
    browser.open(index, size)
    table = browser.find(".board")
    assert (table.get_property("scrollWidth") > table.get_property("clientWidth")) == (
        size == PHONE
    )
    browser.execute_script("arguments[0].scrollLeft = 9999", table)
    [remark] = (each for each in browser.find_all(".board th small") if "steps=2000" in each.text)
    assert browser.place(remark)["left"] >= 0 and browser.place(remark)["right"] <= size[0]
    assert remark.get_property("scrollWidth") <= remark.get_property("clientWidth")


def test_every_link_leads_to_a_file(browser, index):
    files = {file.as_uri().replace("%2B", "+") for file in index.parent.rglob("*")}
    for page in one_of_each_kind(index):
        browser.open(page)
        links = browser.execute_script(
            "return [...document.querySelectorAll('[href], [src]')].map(e => e.href ?? e.src)"
        )
        assert {link.partition("#")[0].replace("%2B", "+") for link in links} <= files


def test_users_text_stays_text(browser, index):
    browser.open(index)
    follow(browser, ODD)
    assert browser.title == ODD and f"For the method: {ODD}" in browser.texts("p")
    assert "--models '<i>odd</i>'" in browser.find("#commands").text
    citation = browser.find("#citation").text
    assert r"a\_b" in citation and r"50\%" in citation and "{x}" not in citation
    assert not browser.find_all("i") and not browser.find_all("b")
    follow(browser, "Compare it with another")
    assert browser.texts("#sides thead a") == [ODD, SWIN] and not browser.find_all("b, i")


def test_any_two_entries_are_compared_as_the_reports_would(browser, index):
    browser.open(index)
    follow(browser, "Compare any two entries")
    for pair, words in (
        ((UNET, ODD), f"{ODD} beats {UNET}"),
        ((LONG, UNET), "which is not significant"),
        ((OUTSIDE, SWIN), "the noise is unknown"),
    ):
        choose(browser, *pair)
        counts = ([each.counts for each in results(name)] for name in pair)
        gap = difference(*(Sample.by_patient(each, COHORT, "tissue") for each in counts))
        shown = re.findall(r"[-+]?\d+\.\d+", " ".join(browser.texts("#gaps td:nth-child(2)")[:2]))
        assert list(map(float, shown)) == pytest.approx(list(gap.interval), abs=0.006)
        assert words in browser.find("#verdict").text
    choose(browser, LONG, UNET)
    assert "steps\t2000\t50000" in browser.texts("#sides tr")
    follow(browser, UNET)
    browser.back()
    eventually(browser, lambda: browser.texts("#sides thead a") == [LONG, UNET])


def test_printing_cuts_nothing_off(browser, index, tmp_path):
    browser.open(index, PHONE, dark=True)
    rows = [row.split("\t") for row in browser.texts("#tcga-coad-paper-scale tbody tr")]
    printed = " ".join(browser.printed_text(tmp_path / "board.pdf").split())
    assert len(rows) == len(ROWS) and "steps=2000" in printed
    for _, *cells in rows:
        assert " ".join(" ".join(cells).split()) in printed
    follow(browser, LONG)
    commands = "".join(browser.find("#commands").text.split())
    assert commands in "".join(browser.printed_text(tmp_path / "entry.pdf").split())
