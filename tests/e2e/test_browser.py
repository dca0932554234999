"""Every link that ``duelbench ui`` prints, in headless Chromium against a real MLflow server.

That is the one which it starts, or a plain ``mlflow server``. These tests also pin MLflow's
undocumented schema of views, and how it colours a line.
"""

import re
import shutil
from dataclasses import replace

import pytest
from browsing import links_in, needs_chromium, serving
from place import Place, scripted
from playwright.sync_api import expect
from synthetic import plausible, published, sweep_in

from duelbench.store.folder.sweep_folder import open_sweep
from duelbench.store.mlflow import chart_lines, experiment
from duelbench.store.mlflow.connection import MlflowClient

pytestmark = [needs_chromium, pytest.mark.charts]
GRID = "framework=torch,tf batch=1,2,4,8,16,64"
COLUMNS = (
    *("tags.`status`", "params.`framework`", "params.`mode`", "params.`model`", "metrics.`batch`"),
    *("metrics.`seq_len`", "metrics.`latency_mean_ms`", "metrics.`latency_std_ms`"),
    "metrics.`speedup`",
)
#: Where the table ends in a window of 1366 pixels.
TABLE_END = 1335


def with_a_gap(cell):
    """A failure between two cells that ran must not shift the later points of their line."""
    return "oom" if (cell.setup.framework, cell.workload.batch) == ("tf", 2) else plausible(cell)


@pytest.fixture(scope="module")
def place(tmp_path_factory, empty_store):
    """A folder with two sweeps, of which most tests look at the second."""
    here = Place(tmp_path_factory.mktemp("ui"))
    shutil.copy(empty_store, here.folder)
    for name, command in (("a", "model=gpt2 framework=ort dtype=float32,int8"), ("b", GRID)):
        published(sweep_in(here.folder / name, command, with_a_gap), here.uri)
    return here


@pytest.fixture(scope="module")
def runs(place):
    found = [run for run in place.runs() if run.data.params["model"].startswith("distilbert")]
    return sorted(found, key=lambda run: run.data.metrics["position"])


def add_later_sweeps(uri, experiment_id, folder):
    """As many as take the place of every earlier one in the experiment's description."""
    client, (result, *_) = MlflowClient(uri), open_sweep(folder).read().measured
    for number in range(experiment.MOST_SWEEPS):
        later = replace(result, sweep=f"3000-{number}")
        experiment.add_sweep(client, uri, experiment_id, [later], None)


@pytest.fixture(scope="module")
def links(place, runs):
    """They were printed eight sweeps ago."""
    with serving(place, runs[3].info.run_id) as printed:
        add_later_sweeps(place.uri, runs[3].info.experiment_id, place.folder / "b")
        yield printed


def column(page, name, rows):
    """Its texts, from the top."""
    expect(page.locator(f'.ag-cell[col-id="{name}"]')).to_have_count(rows)
    cells = page.locator(f'.ag-cell[col-id="{name}"]').all()
    cells.sort(key=lambda cell: cell.bounding_box()["y"])
    return [cell.inner_text().splitlines()[-1] for cell in cells]


def lines_of_the_chart(page, how_many):
    """The points and the colour of each line, and the legend."""
    card = page.get_by_test_id("experiment-view-compare-runs-card").first
    expect(card.locator(".scatterlayer .trace:has(.point)").nth(how_many - 1)).to_be_attached()
    traces = card.locator(".js-plotly-plot").evaluate(
        """plot => plot.data.filter(one => one.mode?.includes("markers") && !one.fill)
            .map(one => [one.uuid, one.marker.color, one.x, one.y])"""
    )
    lines, colours = {}, {}
    for group, colour, x, y in traces:
        name = group.removeprefix(f"tag.{chart_lines.TAG}.")
        assert colour == chart_lines.colour_in_mlflow(name)
        lines[name.strip()], colours[name.strip()] = dict(zip(x, y, strict=True)), colour
    return lines, colours, card.inner_text()


def assert_its_own_links_work(report):
    assert report.locator("nav a").count() >= 2
    for link in report.locator("nav a").all():
        link.scroll_into_view_if_needed()
        target = report.locator(link.get_attribute("href"))
        expect(target).not_to_be_in_viewport()
        link.click()
        expect(target).to_be_in_viewport()


@pytest.mark.slow
def test_these_are_all_the_links(links):
    assert list(links) == [
        "Report", "Runs", "Chart", "Runs, without a preset view", "Report, inside MLflow",
        "Compare",
    ]  # fmt: skip


@pytest.mark.slow
def test_the_report_is_a_page_of_its_own(page, links, runs):
    page.goto(links["Report"])
    expect(page.locator("#answer")).to_contain_text("than torch-eager")
    expect(page.get_by_label("Mean latency against batch")).to_contain_text("tf-graph")
    about = page.locator("#provenance").inner_text()
    assert runs[0].data.tags["sweep"] in about and f"duelbench {GRID}" in about
    assert re.search(r"measured on 20\d\d-\d\d-\d\d", about)
    assert_its_own_links_work(page)
    assert page.goto(links["Report"].replace(runs[0].data.tags["sweep"], "b")).status == 404


@pytest.mark.slow
def test_the_report_and_its_links_work_inside_mlflow(page, links):
    page.goto(links["Report, inside MLflow"])
    report = page.frame_locator("iframe").first
    expect(report.locator("#answer")).to_contain_text("than torch-eager")
    assert_its_own_links_work(report)


@pytest.mark.slow
def test_the_runs_have_their_figures_on_the_screen_and_in_order(page, links, runs):
    page.goto(links["Runs"])
    shown = {name: column(page, name, len(runs) + 1)[:-1] for name in COLUMNS}
    for name, texts in shown.items():
        kind, key = name.strip("`").split(".`")
        stored = [getattr(run.data, kind).get(key, "-") for run in runs]
        assert [float(t) if kind == "metrics" and t != "-" else t for t in texts] == stored
    boxes = [page.locator(f'.ag-header-cell[col-id="{name}"]').bounding_box() for name in COLUMNS]
    edges = [box["x"] + box["width"] for box in boxes]
    assert edges == sorted(edges) and edges[-1] <= TABLE_END
    assert shown["tags.`status`"][3] == "oom"
    cut_off = "cells => cells.filter(cell => cell.scrollWidth > cell.clientWidth).length"
    assert not page.locator('.ag-cell[col-id^="params"]').evaluate_all(cut_off)
    expect(page.get_by_text("4 oom 2x128")).to_be_visible()
    expect(page.get_by_text("Duration", exact=True)).not_to_be_in_viewport()
    expect(page.locator('.ag-cell[col-id="runDateAndNestInfo"] svg').first).not_to_be_in_viewport()


@pytest.mark.slow
def test_the_link_above_the_table_leads_to_its_own_chart_which_outlasts_a_reload(page, links, runs):
    wanted = {"torch-eager": {}, "tf-graph": {}}
    for tags, metrics in ((run.data.tags, run.data.metrics) for run in runs):
        if tags["status"] == "ok":
            wanted[tags["setup"]][metrics["batch"]] = metrics["latency_mean_ms"]
    page.goto(links["Runs"])
    above = page.get_by_role("link", name="Chart", exact=True).first
    expect(above).to_have_attribute("href", links["Chart"][links["Chart"].index("#") :])
    above.click()
    for is_reloaded in (False, True):
        if is_reloaded:
            page.reload()
        lines, colours, text = lines_of_the_chart(page, 2)
        assert lines == wanted and all(label in text for label in wanted)
        assert colours == {"torch-eager": "#137dae", "tf-graph": "#de7921"}  # blue and orange


@pytest.mark.slow
def test_a_run_opens_with_a_description_that_fits_and_back_keeps_columns_and_order(
    page, links, place, runs
):
    plain, int8 = (run for run in place.runs() if run.data.params["model"] == "gpt2")
    page.goto(links["Runs"].replace(runs[0].data.tags["sweep"], int8.data.tags["sweep"]))
    assert column(page, "params.`dtype`", 3) == ["float32", "int8", "-"]
    page.locator('.ag-header-cell[col-id="params.`dtype`"]').get_by_text("dtype").click()
    first_row = page.locator('.ag-row[row-index="0"] .ag-cell[col-id="params.`dtype`"]')
    expect(first_row).to_have_text("int8")
    headings = page.locator(".ag-header-cell").all_inner_texts()
    page.get_by_text(plain.info.run_name).click()
    command = page.get_by_text(f"duelbench rerun {plain.info.run_id}")
    expect(command).to_be_in_viewport(ratio=1)
    expect(page.get_by_text("Show more")).to_be_hidden()
    expect(page.get_by_role("link", name="Model registry")).to_be_visible()
    expect(page.get_by_text("Evaluation runs")).to_be_hidden()
    page.go_back()
    expect(first_row).to_have_text("int8")
    assert sorted(page.locator(".ag-header-cell").all_inner_texts()) == sorted(headings)


@pytest.mark.slow
def test_the_links_that_need_no_view_show_this_sweep_alone(page, links):
    page.goto(links["Runs, without a preset view"])
    expect(page.get_by_text("13 matching runs")).to_be_visible()
    page.goto(links["Compare"])
    expect(page.get_by_text("Comparing 10 Runs").first).to_be_visible()
    expect(page.get_by_text("latency_mean_ms").first).to_be_attached()


@pytest.mark.slow
def test_an_mlflow_that_ignores_the_view_still_lists_the_runs(page, links):
    page.goto(links["Runs"].replace("viewStateShareKey", "ignored"))
    expect(page.get_by_text("4 oom 2x128")).to_be_visible()


@pytest.mark.slow
def test_on_a_plain_server_each_rerun_stands_above_its_original(page, here, server, monkeypatch):
    store = f"mlflow.tracking_uri={server.uri}"

    def own_runs():
        return [run for run in here.runs(server.uri) if run.data.tags.get("test") == "pairs"]

    here(*scripted("batch=1,2,3", store, "mlflow.tags.test=pairs"))
    olds = own_runs()[::2]
    monkeypatch.setenv("SCRIPTED_CALL_MS", "20")
    here("rerun", *(run.info.run_id for run in olds), "--trust", "seq_len=16", store)
    runs = own_runs()
    assert [run.to_dictionary() for run in runs[:3:2]] == [run.to_dictionary() for run in olds]
    wanted = [runs[3], olds[0], runs[4], olds[1]]
    links = links_in(here("ui").out.splitlines())
    page.set_viewport_size({"width": 1800, "height": 1000})  # beside MLflow's assistant
    page.goto(links["Re-runs"])
    assert column(page, "attributes.`Run Name`", 4) == [run.info.run_name for run in wanted]
    for name in ("latency_median_ms", "median_change_pct"):
        shown = [
            text if text == "-" else float(text) for text in column(page, f"metrics.`{name}`", 4)
        ]
        assert shown == [run.data.metrics.get(name, "-") for run in wanted]
    page.goto(links["Compare"])
    expect(page.get_by_text("Comparing 4 Runs").first).to_be_visible()
    page.goto(links["Report, inside MLflow"])
    rows = page.frame_locator("iframe").first.locator(".reruns tbody tr")
    expect(rows).to_contain_text(["% more time"] * 2)


@pytest.mark.slow
def test_on_a_plain_server_old_links_lead_to_their_sweep_and_lines_differ(page, here, server):
    name = "it's <b>*odd*</b> [x](y) 🙂"
    grid = ["model=gpt2", f'model.name="{name}"', "framework=torch,tf", "batch=1,2", "seq_len=8,16"]
    sweep = published(sweep_in("s", grid), server.uri)
    links = links_in(here("ui", sweep.id, f"mlflow.tracking_uri={server.uri}").out.splitlines())
    experiment_id = MlflowClient(server.uri).get_experiment_by_name("duelbench").experiment_id
    page.set_viewport_size({"width": 1800, "height": 1000})  # beside MLflow's assistant
    page.goto(f"{server.uri}/#/experiments/{experiment_id}")
    line = page.locator("p", has_text=f"Sweep {sweep.id} ({name})")
    assert f"{server.uri}/{line.get_by_text('Chart').get_attribute('href')}" == links["Chart"]
    page.goto(links["Report"])
    expect(page.locator("h2").first).to_have_text(name)

    add_later_sweeps(server.uri, experiment_id, "s")
    page.goto(links["Runs"])
    expect(page.get_by_text("9 matching runs")).to_be_visible()
    assert column(page, "tags.`status`", 9) == ["ok"] * 8 + ["-"]
    assert column(page, "params.`model`", 9)[0] == name
    expect(page.get_by_text(experiment.HEADING)).to_be_in_viewport()
    expect(page.get_by_role("link", name="Chart", exact=True).first).not_to_be_in_viewport()
    page.goto(links["Chart"])
    lines, colours, _ = lines_of_the_chart(page, 4)
    shown = sorted(ms for points in lines.values() for ms in points.values())
    assert shown == sorted(result.timed.latency_mean_ms for result in sweep.read().measured)
    assert colours == {  # two blues, and two oranges
        "torch-eager, seq_len=8": "#137dae", "torch-eager, seq_len=16": "#8acaff",
        "tf-graph, seq_len=8": "#de7921", "tf-graph, seq_len=16": "#93320b",
    }  # fmt: skip
