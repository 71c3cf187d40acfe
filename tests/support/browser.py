"""Chromium, for testing pages as a reader meets them.

Import `browser` and `chromium` into a test file (`# noqa: F401`), or list this module in
`pytest_plugins`. Then:

    def test_the_page(browser, page):
        browser.open(page, PHONE, dark=True)
        browser.find("a").click()
        browser.back()
"""

import base64
import os
import shutil
import subprocess

import pytest
from selenium import webdriver

LAPTOP, PHONE = (1280, 800), (390, 844)
QUIET = "background-networking", "component-update", "sync", "gpu", "quic", "dev-shm-usage"


class Browser(webdriver.Chrome):
    """Selenium's driver, with a few short cuts."""

    def open(self, file, size=LAPTOP, dark=False):
        """Load a file afresh, on a screen of `size`."""
        screen = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": False}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [scheme]})
        self.get("about:blank")
        self.get(file.as_uri())

    def find(self, selector):
        return self.find_element("css selector", selector)

    def find_all(self, selector):
        return self.find_elements("css selector", selector)

    def texts(self, selector):
        """Of the matching elements that are shown."""
        found = "[...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility())"
        return self.execute_script(f"return {found}.map(e => e.innerText)", selector)

    def place(self, element):
        """Its left, top, right, bottom, width and height on the screen, by name."""
        return self.execute_script("return arguments[0].getBoundingClientRect()", element)

    def scrolls_sideways(self):
        """Whether the whole page is wider than the screen."""
        return self.execute_script(
            "return document.documentElement.scrollWidth > document.documentElement.clientWidth"
        )

    def printed_text(self, pdf):
        """Print to the file `pdf` on A4 paper, and read back the text that lies on its pages."""
        if not shutil.which("pdftotext"):
            pytest.skip("needs pdftotext")
        paper = {"paperWidth": 8.27, "paperHeight": 11.69, "preferCSSPageSize": True}
        pdf.write_bytes(base64.b64decode(self.execute_cdp_cmd("Page.printToPDF", paper)["data"]))
        return subprocess.check_output(["pdftotext", "-layout", pdf, "-"], encoding="utf-8")


@pytest.fixture(scope="session")
def chromium():
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("needs Chromium and its driver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    for flag in ("headless", "no-first-run", *(f"disable-{each}" for each in QUIET)):
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with Browser(options, webdriver.ChromeService(driver)) as started:
        yield started


@pytest.fixture
def browser(chromium):
    """The test fails if a page's script raised an error."""
    yield chromium
    assert not [each for each in chromium.get_log("browser") if each["source"] == "javascript"]
