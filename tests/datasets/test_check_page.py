"""The page that `check` writes, in a browser."""

import pytest
from selenium.webdriver.common.keys import Keys
from support.browser import LAPTOP, PHONE, browser, chromium  # noqa: F401
from support.files import feature, geojson, load, make_cohort, square, tumour_slide, write

from benchmark.datasets.inspection.summary import write_page
from benchmark.workspace import Workspace

# ruff: noqa: F811

ODD = "a&b #1 50%"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("check")
    root, workspace = make_cohort(folder / "cohort", slides=4), Workspace.at(folder / "work")
    for number, (slide, name) in enumerate([(ODD, "tumour"), ("typo", "`<i>tumor</i>`")], 5):
        tumour_slide(root / f"slides/{slide}.tif", number)
        write(root / f"annotations/{slide}.geojson", geojson(feature(name, square(100, 100, 200))))
    return write_page(load(root, workspace), workspace)


def is_on_top(browser, element):
    """Whether it lies on the screen, with nothing over its middle."""
    return browser.execute_script(
        "const [e] = arguments, r = e.getBoundingClientRect();"
        "return e.contains(document.elementFromPoint(r.x + r.width / 2, r.y + r.height / 2))",
        element,
    )


@pytest.mark.parametrize("size", [LAPTOP, PHONE])
def test_an_enlarged_slide_has_its_name_legend_and_a_true_scale_bar(browser, page, size):
    browser.open(page, size)
    assert not browser.scrolls_sideways()
    small = browser.place(browser.find(".labelled"))["width"]
    browser.find(".picture").click()
    assert browser.texts("figure:target strong") == [ODD] and "tumour" in browser.texts(".legend *")
    parts = "figure:target :is(strong, .labelled, .scale), .legend > *"
    assert all(is_on_top(browser, each) for each in browser.find_all(parts))
    picture, bar = (browser.place(browser.find(f":target {e}")) for e in (".labelled", ".bar"))
    assert picture["width"] > small and browser.texts(":target .scale") == ["200 µm"]
    assert bar["width"] / picture["width"] == pytest.approx(200 / 768, rel=0.01)


def test_labels_can_be_hidden_and_back_closes_a_slide(browser, page):
    browser.open(page)
    browser.find(".picture").click()
    browser.find("#labels").click()
    [shown] = (each for each in browser.find_all(":target img") if each.is_displayed())
    assert (page.parent / shown.get_dom_attribute("src")).read_bytes() != (
        page.parent / browser.find(":target .labelled").get_dom_attribute("src")
    ).read_bytes()
    browser.find("body").send_keys(Keys.ARROW_RIGHT)
    assert browser.texts("figure:target strong") == ["s0"]
    browser.back()
    assert browser.texts("figure:target strong") == [ODD]
    browser.back()
    assert not browser.find_all("figure:target")


def test_messages_show_no_backticks_and_no_markup_of_the_users(browser, page):
    browser.open(page)
    assert "<i>tumor</i>" in browser.texts("li code") and not browser.find_all("i")
    assert "`" not in browser.find("body").text


def test_printing_shows_every_slide_even_while_one_is_enlarged(browser, page, tmp_path):
    browser.open(page)
    browser.find(".picture").click()
    printed = browser.printed_text(tmp_path / "check.pdf")
    assert all(name in printed for name in (ODD, "s0", "s3", "typo", "tissue patch"))
    assert printed.count("200 µm") == 5
