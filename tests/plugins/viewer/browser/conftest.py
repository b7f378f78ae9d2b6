import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from support.needs import missing

# A limit for a hang, not a measure of speed. A served page rests three times as long as its last
# update took, so on a busy machine half a minute can pass before the next.
PATIENCE_MILLISECONDS = 120_000
expect.set_options(timeout=PATIENCE_MILLISECONDS)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        missing("Chromium is not installed: apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Open a site. A console error, or a request that leaves the site, fails the test."""
    troubles = []

    def visit(root, path="index.html", **options):
        page = browser.new_page(**options)
        page.set_default_timeout(PATIENCE_MILLISECONDS)
        page.on("request", lambda sent: sent.url.startswith(root) or troubles.append(sent.url))
        page.on("console", lambda said: said.type != "error" or troubles.append(said.text))
        page.on("pageerror", troubles.append)
        page.goto(root + path)
        return page

    yield visit
    for context in browser.contexts:
        context.close()
    assert troubles == []


@pytest.fixture
def before_the_scripts():
    """Load a page again as on a slow connection: its scripts start only after the block."""

    @contextmanager
    def before_the_scripts(page):
        held = []
        page.route("**/assets/page.js*", lambda route: held.append(route))
        page.reload(wait_until="commit")
        while not held:
            page.wait_for_timeout(10)  # Playwright calls the handler only during one of its calls.
        yield
        held[0].continue_()
        page.wait_for_load_state()

    return before_the_scripts


@pytest.fixture
def on_disk(exported):
    return exported.as_uri() + "/"
