import os
import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        (pytest.fail if os.environ.get("REQUIRE_CHROMIUM") else pytest.skip)("There is no Chromium on the PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path,
            args=["--disable-background-networking", "--disable-component-update", "--disable-sync"],
        )


@pytest.fixture
def visit(browser):
    """Open a page, and fail if it asks for anything outside itself."""
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))

    def go(path, width=1100):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.resolve().as_uri())
        return page

    yield go
    page.close()
    assert all(url.startswith("data:") or url.endswith(".html") for url in requests)
