"""The report and the links, in headless Chromium against a real MLflow server."""

import shutil
import signal
from pathlib import Path

import psutil
import pytest
from place import Place, free_port, is_alive, wait_until
from playwright.sync_api import expect, sync_playwright
from synthetic import FOUR_SETUPS, STUDY, results_for, sweep_in

from duelbench.report.files import report_files
from duelbench.store.upload import Uploader

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
expect.set_options(timeout=60_000)
ALL_DRAWN = "images => images.length && images.every(image => image.naturalWidth > 0)"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 1400, "height": 1000})
    page.route(lambda url: not url.startswith(("http://127.0.0.1", "file:")), lambda r: r.abort())
    yield page
    page.close()


@pytest.fixture(scope="module")
def links(tmp_path_factory, empty_store):
    """What ``duelbench ui`` prints, in a folder with two sweeps."""
    here = Place(tmp_path_factory.mktemp("ui"))
    shutil.copy(empty_store, here.folder)
    for name, command in (("a", "model=gpt2"), ("b", "framework=torch,tf batch=1,2,4,8")):
        sweep = sweep_in(
            here.folder / "multirun" / name, f"{command} mlflow.tracking_uri={here.uri}"
        )
        saved, uploader = sweep.read().saved, Uploader(here.uri, None)
        uploader.upload(sweep, saved)
        sweep.save_reports(reports := report_files([cell.result for cell in saved], []))
        uploader.summarise(sweep, "", reports, True)
    ui = here.start("ui", f"--port={free_port()}")
    try:
        yield dict(ui.stdout.readline().strip().split(": ", 1) for _ in range(3))
        servers = psutil.Process(ui.pid).children(recursive=True)
        listening = [c for p in servers for c in p.net_connections() if c.status == "LISTEN"]
        assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
    finally:
        ui.send_signal(signal.SIGTERM)
    assert ui.wait() == 0
    wait_until(lambda: not any(is_alive(server.pid) for server in servers), 10)


def test_the_report_link_shows_latency_against_batch_without_a_click(page, links):
    page.goto(links["Report"])
    report = page.frame_locator("iframe").first
    expect(report.locator("#answer")).to_contain_text("than torch-eager")
    expect(report.get_by_alt_text("Mean latency against batch")).to_be_visible()
    assert report.locator("img").evaluate_all(ALL_DRAWN)


def test_the_runs_link_lists_this_sweep_alone(page, links):
    page.goto(links["Runs"])
    expect(page.get_by_text("9 matching runs")).to_be_visible()
    expect(page.get_by_text("8 8x128 tf-graph").first).to_be_visible()


def test_the_compare_link_sets_the_cells_side_by_side(page, links):
    page.goto(links["Compare"])
    expect(page.get_by_text("Comparing 8 Runs").first).to_be_visible()
    expect(page.get_by_text("latency_mean_ms").first).to_be_attached()


@pytest.mark.parametrize(
    ("command", "cells"), [("", 1), (f"{FOUR_SETUPS} batch=1,2", 8), (STUDY, 960)]
)
def test_the_report_is_whole_and_self_contained(page, tmp_path, command, cells):
    (tmp_path / "report.html").write_text(report_files(results_for(command), [])["report.html"])
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.set_viewport_size({"width": 800, "height": 600})
    page.goto(Path(tmp_path, "report.html").as_uri())
    expect(page.locator("#answer")).to_be_in_viewport()
    assert page.locator("td.cell").count() == cells
    assert page.locator("img").evaluate_all(ALL_DRAWN)
    assert len([url for url in fetched if not url.startswith("data:")]) == 1
    assert page.evaluate("document.documentElement.scrollWidth") <= 800
    if cells == 960:
        assert {"too_long", "torch-eager: oom"} <= set(
            page.locator(".map .failed").all_inner_texts()
        )
