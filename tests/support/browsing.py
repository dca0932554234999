"""Headless Chromium, which may reach nothing but this machine."""

import contextlib
import shutil
import signal

import psutil
import pytest
from place import free_port, is_alive, wait_until
from playwright.sync_api import expect, sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome")
CHROMIUM = next(filter(None, map(shutil.which, _NAMES)), None)
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
#: MLflow's pages keep a browser busy for long, and other tests take its cores meanwhile.
PATIENCE_MS = 180_000
expect.set_options(timeout=PATIENCE_MS)


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@contextlib.contextmanager
def fresh_page(browser):
    """As a new user's: without anything that MLflow has stored in the browser."""
    context = browser.new_context(viewport={"width": 1366, "height": 1000})
    context.set_default_timeout(PATIENCE_MS)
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


@contextlib.contextmanager
def serving(here, *arguments):
    ui = here.start("ui", *arguments, f"--port={free_port()}")
    try:
        yield links_in(ui.stdout)
        servers = psutil.Process(ui.pid).children(recursive=True)
        listening = [c for p in servers for c in p.net_connections() if c.status == "LISTEN"]
        assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
    finally:
        ui.send_signal(signal.SIGTERM)
    assert ui.wait() == 0
    wait_until(lambda: not any(is_alive(server.pid) for server in servers), 10)
