"""The report's page in a browser: on a laptop, on a phone and on paper."""

import re

import numpy as np
import pytest
from PIL import Image, ImageColor
from support import vision
from support.browser import LAPTOP, PHONE, browser, chromium  # noqa: F401

from benchmark.reporting.document import Bullets, Document, Heading, Picture, Table, line
from benchmark.reporting.formats.html import as_html

# ruff: noqa: F811

SENTENCE = "A sentence that is far too long to fit on one line of a phone, or even on two of them."
LONG_NAME = "TCGA_AA_3543_01Z_00_DX1_20129c52_157d_4d66_809f_d21694683c8d"
both_screens = pytest.mark.parametrize("size", [LAPTOP, PHONE], ids=["laptop", "phone"])


def numbers(name, rows, columns, first, **options):
    """No two of its cells are alike."""
    values = (first + np.arange(rows * columns) / 100).reshape(rows, columns).tolist()
    body = [line(f"row {n}" if n else LONG_NAME, *each) for n, each in enumerate(values)]
    groups = [(f"Cohort {n}", ["mF1", "mIoU", "mP", "mR"]) for n in range(columns // 4)]
    return Table(name, f"{name}: {SENTENCE}", groups, body, caption=SENTENCE * 2, **options)


WIDE, LONG = numbers("wide", 4, 28, 10), numbers("long", 90, 16, 20, is_long=True)
MIXED = Table(
    "mixed",
    "Mixed",
    [("", ["score", "gain", "p", "size"])],
    [
        line("s10", 9.001, "+10.0 (8 to 12)", "0.001", "1,200"),
        line("s2", "not run", "-3.5 (-5 to 1)", "<0.001", "–"),
        line("s1", 9.004, "–", "0.020", "30"),
        line("s3", 10.0, "+9.0 (8 to 12)", "–", "5e-05"),
    ],
    [line("Best", 0.0, "–", "–", "–")],
)
BLOCKS = [
    *(Heading("Findings"), Bullets([SENTENCE])),
    *(Heading("Results"), WIDE, Heading("Figures", 3), Picture("scores", f"Scores. {SENTENCE}")),
    *(Heading("More results"), MIXED, Heading("Figures", 3), LONG),
    *(Heading("Methods"), *[SENTENCE] * 30),
]


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    Image.new("RGB", (2025, 900), "pink").save(folder / "scores.png", dpi=(300, 300))
    text = as_html(Document("A report", f"DEMO. {SENTENCE}", BLOCKS), folder)
    (folder / "scores.png").unlink()
    (folder / "report.html").write_text(text, encoding="utf-8")
    return folder / "report.html"


def is_in_view(browser, element):
    """Whether it lies within the screen's width, with nothing over its first line."""
    place = browser.place(element)
    on_top = "return arguments[0].contains(document.elementFromPoint(arguments[1], arguments[2]))"
    return 0 <= place["left"] < place["right"] <= browser.execute_script(
        "return innerWidth"
    ) and browser.execute_script(on_top, element, place["left"] + 5, place["top"] + 5)


@both_screens
def test_names_and_captions_stay_whole_beside_the_last_number(browser, page, size):
    browser.open(page, size)
    assert not browser.scrolls_sideways()
    table = browser.find("#wide table")
    browser.execute_script("arguments[0].scrollIntoView(); arguments[0].scrollLeft = 1e5", table)
    assert table.get_property("scrollLeft") > 0
    for part in ("tbody th", "tbody td:last-child", "caption", "figcaption"):
        element = browser.find(f"#wide {part}")
        assert is_in_view(browser, element), part
        assert element.get_property("scrollWidth") <= element.get_property("clientWidth"), part
    assert browser.place(browser.find("#wide tbody th"))["width"] < size[0] / 2


def test_a_long_table_keeps_its_headings_in_view(browser, page):
    browser.open(page)
    table = browser.find("#long table")
    browser.execute_script("arguments[0].scrollIntoView(); arguments[0].scrollTop = 1e5", table)
    for part in ("thead tr:last-child th:nth-child(2)", "tbody tr:last-child th"):
        assert is_in_view(browser, browser.find(f"#long {part}"))


@both_screens
def test_the_contents_follow_the_findings_and_lead_to_everything(browser, page, size):
    browser.open(page, size)
    assert browser.texts("h2")[:3] == ["Findings", "Contents", "Results"]
    assert browser.texts("nav ul ul ul a") == ["Scores", LONG.title]
    targets = browser.find_all("h2:not(#contents), h3, figure")
    for link, target in zip(browser.find_all("nav a"), targets, strict=True):
        browser.execute_script("arguments[0].click()", link)
        assert browser.find(":target") == target
        assert browser.place(target)["top"] < 40 and is_in_view(browser, target)


@both_screens
def test_a_figure_enlarges_and_back_returns_to_the_same_place(browser, page, size):
    browser.open(page, size)
    image = browser.find("img")
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", image)
    before = browser.place(image)
    assert image.get_property("naturalWidth") == 2025
    for close in (
        browser.back,
        browser.find(".close").click,
        lambda: browser.find("body").send_keys("\ue00c"),  # Escape
    ):
        image.click()
        assert browser.place(image)["width"] > 2 * before["width"]
        close()
        after = browser.place(image)
        assert after["width"] == before["width"] and is_in_view(browser, image)
        assert close != browser.back or after == before


def test_columns_sort_by_their_true_values_with_unknown_ones_last(browser, page):
    browser.open(page, PHONE)
    expected = {
        "Method": ("s1 s2 s3 s10", "s10 s3 s2 s1"),
        "score": ("s3 s1 s10 s2", "s10 s1 s3 s2"),
        "gain": ("s10 s3 s2 s1", "s2 s3 s10 s1"),
        "p": ("s1 s10 s2 s3", "s2 s10 s1 s3"),
        "size": ("s10 s1 s3 s2", "s3 s1 s10 s2"),
    }
    for button in browser.find_all("#mixed button"):
        for order in expected.pop(button.get_property("textContent")):
            button.send_keys(" ")
            assert browser.texts("#mixed th[scope=row]") == [*order.split(), "Best"]
    assert not expected and len(browser.find_all("#mixed [aria-sort]")) == 1


@both_screens
def test_every_number_is_printed(browser, page, size, tmp_path):
    browser.open(page, size, dark=True)
    printed = set(re.findall(r"\d\d\.\d\d", browser.printed_text(tmp_path / "report.pdf")))
    assert {str(cell) for table in (WIDE, LONG) for _, row in table.body for cell in row} <= printed


def luminance(colour):
    return vision.linear(ImageColor.getrgb(colour)) @ vision.RGB_TO_XYZ[1]


@pytest.mark.parametrize("dark", [False, True])
def test_both_themes_have_the_contrast_that_wcag_asks_for(browser, page, dark):
    browser.open(page, dark=dark)

    def shade(selector, part):
        script = "return getComputedStyle(arguments[0])[arguments[1]]"
        return luminance(browser.execute_script(script, browser.find(selector), part)) + 0.05

    assert (shade("body", "backgroundColor") < shade("body", "color")) == dark
    for text, behind in (("td", "td"), ("figcaption", "body"), ("a", "body"), (".notice",) * 2):
        low, high = sorted([shade(text, "color"), shade(behind, "backgroundColor")])
        assert high / low >= 4.5
