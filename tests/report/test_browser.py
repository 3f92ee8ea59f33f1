"""Every kind of page, in a real browser, with markup wherever a user's text can go."""

import shutil
from datetime import UTC, datetime

import pytest
from playwright.sync_api import sync_playwright

from replaylake.lake import Lake
from replaylake.report.dataset import write_dataset_page
from replaylake.report.nightly import write_nightly_page
from replaylake.report.ranking import Comparison
from replaylake.report.results_page import write_page, write_report
from replaylake.workflows.nightly import NightRecord
from tests.lake.counting import SCHEMA, counting
from tests.report.results import entry
from tests.report.test_results_page import method

MARKUP = "<img id=planted src=absent.png onerror=alert(1)>"
BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(not BROWSER, reason="no Chromium is installed")


def dataset_page(path):
    batch = counting([1, 5], tags=[{"rig": MARKUP}, {"rig": "left"}])
    write_dataset_page(Lake(path.parent / "lake").append("plant", SCHEMA, [batch]).dataset, path)


def methods_page(path):
    write_page(Comparison.of([method(MARKUP, [-130, -150], diverged=True)]), path)


def comparison_page(path):
    entries = [entry(name, "s", [0.2, 0.4], folder=path.parent) for name in ("poor", MARKUP)]
    write_report(Comparison("study", entries, "poor"), path.parent)


def nightly_page(path):
    run = NightRecord(run=1, started=datetime.now(UTC), outcome="rejected", reasons=[MARKUP])
    write_nightly_page(path, "plant", [run], run)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, timeout=120_000)


@pytest.mark.parametrize("write", [dataset_page, methods_page, comparison_page, nightly_page])
def test_a_page_shows_markup_as_text_and_needs_nothing_else(write, browser, tmp_path):
    path = tmp_path / "index.html"
    write(path)
    page, complaints, requests = browser.new_page(offline=True), [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())

    assert complaints == []
    assert requests == [path.as_uri()]
    assert MARKUP in page.inner_text("body")
    assert page.locator("#planted").count() == 0
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
