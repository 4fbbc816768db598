"""A real browser. TEST_SCREENSHOTS names a folder for a picture of each visit."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.processes import missing

PATIENCE_MS = 30_000


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    chromium = shutil.which("chromium") or missing("chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


class Tab:
    """Call it with a URL and the texts that must show. One that starts with `>` is clicked."""

    def __init__(self, page):
        self.page, self.trouble = page, []
        note = self.trouble.append
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: note(error.stack))
        page.on("dialog", lambda dialog: note("a dialog") or dialog.dismiss())
        # React logs the errors that it catches. The UI learns from a 404 that a feature is off.
        page.on("console", lambda m: m.type == "error" and "404" not in m.text and note(m.text))
        page.on(
            "response", lambda r: r.status >= 400 and "platform_events" not in r.url and note(r.url)
        )

    def __call__(self, url, texts=()):
        self.page.goto(url)
        self.see(*texts)

    def see(self, *texts):
        for text in texts:
            click = isinstance(text, str) and text.startswith(">")
            found = self.page.get_by_text(text[1:] if click else text).filter(visible=True).first
            found.click() if click else found.wait_for()
        if folder := os.environ.get("TEST_SCREENSHOTS"):
            number = len(list(Path(folder).glob("*.png")))
            self.page.screenshot(path=f"{folder}/{number:02}.png")
        assert self.trouble == []


@pytest.fixture(scope="module")
def tab(browser):
    return Tab(browser.new_page(viewport={"width": 1400, "height": 900}))


@pytest.fixture
def visit(tab):
    """A module's tests share one tab, because loading Ray's UI is most of their time."""
    tab.trouble.clear()
    return tab
