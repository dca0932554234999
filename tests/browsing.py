"""Headless Chromium, which may reach nothing but this machine."""

import contextlib
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome")
CHROMIUM = next(filter(None, map(shutil.which, _NAMES)), None)
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
expect.set_options(timeout=60_000)


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@contextlib.contextmanager
def fresh_page(browser):
    """As a new user's: without anything that MLflow has stored in the browser."""
    context = browser.new_context(viewport={"width": 1440, "height": 1000})
    context.route(
        lambda url: not url.startswith(("http://127.0.0.1:", "file:", "blob:")),
        lambda route: route.abort(),
    )
    yield context.new_page()
    context.close()


def links_in(lines):
    """What ``duelbench ui`` prints, by title."""
    links = {}
    for line in lines:
        if line.startswith("Press Ctrl-C"):
            break
        title, _, link = line.strip().rpartition(": ")
        links[title] = link
    return links
