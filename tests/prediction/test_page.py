"""The page of a batch, as a reader meets it in a browser, and the overlays."""

import io
import shutil

import numpy as np
import pytest
import shapely
from PIL import Image
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.support.wait import WebDriverWait
from support.browser import PHONE, browser, chromium  # noqa: F401
from support.files import PURPLE, canvas, tumour_slide, write, write_slide

from benchmark.prediction import page, predict
from benchmark.prediction.method import Method

ODD = "b <img src=x onerror=f()> & #1?%20'é"
TUMOURS = (1848, 312, 2248, 712), (3000, 200, 3100, 300)


@pytest.fixture(scope="module")
def done(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    pixels = canvas(4096, 1024, boxes=[(box, PURPLE) for box in TUMOURS])
    write_slide(folder / "new/a.tif", pixels)
    tumour_slide(folder / f"new/{ODD}.tif")
    write(folder / "new/<b>broken.svs", "")
    options = {"plugins": run / "plugin/tiny.py", "inference": "grid", "jobs": 1}
    return predict(run, folder / "new", folder / "out", **options)


def wait_for(browser, words):  # noqa: F811
    WebDriverWait(browser, 60).until(lambda _: words in " ".join(browser.texts("#name, #about")))


def middle_colour(browser):  # noqa: F811
    shot = Image.open(io.BytesIO(browser.find("#view").screenshot_as_png)).convert("RGB")
    return shot.getpixel((shot.width // 2, shot.height // 2))


def test_an_overlay_is_zoomed_moved_and_switched_off(browser, done):  # noqa: F811
    def largest():
        return browser.place(browser.find("#stage-1 path"))

    def largest_um():
        [text], ruler = browser.texts("#ruler"), browser.place(browser.find("#ruler"))
        um = float(text.split()[0]) * {"µm": 1, "mm": 1000}[text.split()[1]]
        return largest()["width"] / ruler["width"] * um

    browser.open(done.page)
    wait_for(browser, "Click an object")
    assert [each.strip() for each in browser.texts("#legend label")] == ["Overlay", "tumour 2"]
    before = largest()
    assert largest_um() == pytest.approx(400, rel=0.03)
    corner = ScrollOrigin.from_viewport(round(before["left"]), round(before["top"]))
    ActionChains(browser).scroll_from_origin(corner, 0, -250).perform()
    WebDriverWait(browser, 60).until(lambda _: largest()["width"] > 1.9 * before["width"])
    assert largest()["left"] == pytest.approx(before["left"], abs=2)
    assert largest_um() == pytest.approx(400, rel=0.03)
    ActionChains(browser, 0).drag_and_drop_by_offset(browser.find("#view"), -50, 0).perform()
    assert largest()["left"] == pytest.approx(before["left"] - 50, abs=2)

    ActionChains(browser).send_keys("n", "n").perform()
    wait_for(browser, "Object 2 of 2: tumour")
    assert largest_um() == pytest.approx(400, rel=0.03)
    browser.find("#fit").click()
    assert largest()["right"] == pytest.approx(before["right"], abs=1)
    assert len(browser.find_all("#pictures image")) == 3  # The slide, and a close-up of each.
    for switch in ("#overlay", "[data-stage]"):
        assert middle_colour(browser) != pytest.approx(PURPLE, abs=20)
        browser.find(switch).click()
        assert middle_colour(browser) == pytest.approx(PURPLE, abs=4)
        browser.find(switch).click()
    browser.find("#stage-1 path").click()
    wait_for(browser, "Object 1 of 2")


def test_names_stay_text_and_each_slide_has_an_address(browser, done):  # noqa: F811
    browser.open(done.page, PHONE, dark=True)
    ActionChains(browser).send_keys(Keys.RIGHT).perform()
    wait_for(browser, f"{ODD} Click an object")
    browser.refresh()
    wait_for(browser, f"{ODD} Click an object")
    assert len(browser.find_all("#stage-1 path")) == 1 and not browser.scrolls_sideways()
    assert browser.texts("#failures strong") == ["<b>broken"]
    assert "DEMO" in browser.texts(".notice")[0]
    browser.find("#still").click()
    assert browser.execute_script("return document.images[0].naturalWidth") == 800


def test_of_hundreds_of_slides_only_the_one_shown_is_loaded(browser, done, run, tmp_path):  # noqa: F811
    out = shutil.copytree(done.page.parent, tmp_path / "moved")
    rows = done.slides + [done.slides[0] | {"slide": f"s{n}", "all_count": n} for n in range(800)]
    assert page.write_page(out, Method.of(run, "grid", False, ()), rows, {}).stat().st_size < 4e5
    browser.open(out / "index.html")
    wait_for(browser, "a Click an object")
    browser.find_all("#slides thead button")[2].click()
    browser.find("#filter").send_keys("S79")
    assert browser.texts("#slides tbody th") == [*(f"s{n}" for n in range(799, 789, -1)), "s79"]
    browser.find("[data-slide=s799] a").click()
    wait_for(browser, "s799 Its view is not in index_files")
    assert not browser.find_all("#view image, #stage-1 path")


def test_only_vast_outlines_are_simplified_and_they_keep_their_long_sides(monkeypatch):
    monkeypatch.setattr(page, "MAX_CORNERS", 1000)
    assert page._strides([8000, 150, 50]) == [10, 1, 1]
    wavy = np.column_stack([np.arange(7997) + 1, np.arange(7997) % 2])
    shell = np.vstack([wavy, [(7997, 900), (0, 900), (0, 0)]])
    [thinned] = page._thinned([shell, shell[:5]], 10)
    assert len(thinned) < 810
    assert shapely.Polygon(thinned).hausdorff_distance(shapely.Polygon(shell)) <= 1


def test_a_page_that_someone_wrote_or_edited_is_kept(segment, tmp_path):
    slide = tumour_slide(tmp_path / "a.tif")
    ours = segment(slide).page
    assert segment(slide).page == ours
    for text in ("Mine", ours.read_text("utf-8").replace("Predictions", "My study")):
        write(ours, text)
        assert segment(slide).page is None and ours.read_text("utf-8") == text


def test_the_picture_has_colour_on_the_objects_and_nowhere_else(done):
    picture = np.asarray(Image.open(done.page.with_name("a_overlay.jpg")), int)[:500]
    expected = np.zeros((500, 2000), bool)
    for left, top, right, bottom in np.rint(np.multiply(TUMOURS, 2000 / 4096)).astype(int):
        expected[top:bottom, left:right] = True
    is_yellowed = picture[..., 1] - picture[..., 2] > -10
    assert (is_yellowed != expected).sum() < 0.05 * expected.sum()
