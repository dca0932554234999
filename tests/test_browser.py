"""Every link that ``duelbench ui`` prints, in headless Chromium against a real MLflow server.

These tests also pin MLflow's undocumented schema of views.
"""

import re
import shutil

import pytest
from browsing import links_in, needs_chromium, serving
from place import Place, scripted
from playwright.sync_api import expect
from synthetic import plausible, published, sweep_in

from duelbench.store.connection import MlflowClient

pytestmark = [needs_chromium, pytest.mark.charts]
GRID = "framework=torch,tf batch=1,2,4,8,16,64"
COLUMNS = (
    *("params.`framework`", "params.`mode`", "params.`model`", "metrics.`batch`"),
    *("metrics.`seq_len`", "metrics.`latency_mean_ms`", "metrics.`latency_std_ms`"),
    *("metrics.`speedup`", "tags.`status`"),
)


def with_a_gap(cell):
    """A failure between two cells that ran must not shift the later points of their line."""
    return "oom" if (cell.setup.framework, cell.workload.batch) == ("tf", 2) else plausible(cell)


@pytest.fixture(scope="module")
def place(tmp_path_factory, empty_store):
    """A folder with three sweeps, of which the tests look at the one in the middle."""
    here = Place(tmp_path_factory.mktemp("ui"))
    shutil.copy(empty_store, here.folder)
    for name, command in (("a", "model=gpt2"), ("b", GRID), ("c", "model=ctrl")):
        published(sweep_in(here.folder / name, command, with_a_gap), here.uri)
    return here


@pytest.fixture(scope="module")
def runs(place):
    found = [run for run in place.runs() if run.data.params["model"].startswith("distilbert")]
    return sorted(found, key=lambda run: run.data.metrics["position"])


@pytest.fixture(scope="module")
def links(place, runs):
    with serving(place, runs[3].info.run_id) as printed:
        yield printed


def column(page, name, rows):
    """Its texts, from the top."""
    expect(page.locator(f'.ag-cell[col-id="{name}"]')).to_have_count(rows)
    cells = page.locator(f'.ag-cell[col-id="{name}"]').all()
    cells.sort(key=lambda cell: cell.bounding_box()["y"])
    return [cell.inner_text().splitlines()[-1] for cell in cells]


def lines_of_the_chart(page, how_many):
    """The points of each line, and the legend."""
    card = page.get_by_test_id("experiment-view-compare-runs-card").first
    expect(card.locator(".scatterlayer .trace:has(.point)").nth(how_many - 1)).to_be_attached()
    traces = card.locator(".js-plotly-plot").evaluate(
        "plot => plot.data.filter(one => !one.fill).map(one => [one.uuid, one.x, one.y])"
    )
    lines = {name.removeprefix("tag.setup."): dict(zip(*xy, strict=True)) for name, *xy in traces}
    return lines, card.inner_text()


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
    assert edges == sorted(edges) and edges[-1] <= 1420
    assert shown["tags.`status`"][3] == "oom"
    expect(page.get_by_text("4 oom 2x128")).to_be_visible()
    expect(page.get_by_text("Duration", exact=True)).not_to_be_in_viewport()
    expect(page.locator('.ag-cell[col-id="runDateAndNestInfo"] svg').first).not_to_be_in_viewport()


@pytest.mark.slow
def test_the_chart_has_one_line_for_each_setup_also_after_a_reload(page, links, runs):
    wanted = {"torch-eager": {}, "tf-graph": {}}
    for tags, metrics in ((run.data.tags, run.data.metrics) for run in runs):
        if tags["status"] == "ok":
            wanted[tags["setup"]][metrics["batch"]] = metrics["latency_mean_ms"]
    page.goto(links["Chart"])
    for _ in range(2):
        lines, text = lines_of_the_chart(page, 2)
        assert lines == wanted and all(label in text for label in wanted)
        expect(
            page.locator(".scatterlayer .point[style*='rgb(31, 127, 196)']").first
        ).to_be_visible()
        page.reload()


@pytest.mark.slow
def test_a_run_opens_in_the_same_mode_with_a_description_that_fits(page, links, runs):
    page.goto(links["Runs"])
    column(page, "tags.`status`", len(runs) + 1)  # the view is applied, and the rows stay put
    page.get_by_text("2 1x128 tf-graph").click()
    command = page.get_by_text(f"duelbench rerun {runs[1].info.run_id}")
    expect(command).to_be_in_viewport(ratio=1)
    expect(page.get_by_text("Show more")).to_be_hidden()
    expect(page.get_by_role("link", name="Model registry")).to_be_visible()
    expect(page.get_by_text("Evaluation runs")).to_be_hidden()
    page.go_back()
    assert column(page, "tags.`status`", len(runs) + 1)[3] == "oom"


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
def test_each_rerun_stands_beside_its_original(page, here, monkeypatch):
    here(*scripted("batch=1,2,3"))
    olds = [here.runs()[0], here.runs()[2]]
    monkeypatch.setenv("SCRIPTED_CALL_MS", "20")
    here("rerun", *(run.info.run_id for run in olds), "--trust")
    news = {run.data.tags["rerun_of"]: run for run in here.runs()[3:]}
    with serving(here) as links:
        page.goto(links["Re-runs"])
        names = ("attributes.`Run Name`", "metrics.`latency_median_ms`")
        rows = zip(
            *(column(page, n, 4) for n in (*names, "metrics.`median_change_pct`")), strict=True
        )
        rows = [(name, float(ms), change) for name, ms, change in rows]
        for old in olds:
            new = news[old.info.run_id]
            at = rows.index((old.info.run_name, old.data.metrics["latency_median_ms"], "-"))
            assert rows[at - 1][:2] == (new.info.run_name, new.data.metrics["latency_median_ms"])
            assert float(rows[at - 1][2]) == new.data.metrics["median_change_pct"]
        page.goto(links["Report"])
        expect(page.locator(".reruns tbody tr")).to_contain_text(["% more time"] * 2)
        page.goto(links["Compare"])
        expect(page.get_by_text("Comparing 4 Runs").first).to_be_visible()


@pytest.mark.slow
def test_plain_mlflow_leads_to_a_chart_in_which_no_line_mixes_models_or_lengths(page, here, server):
    name = "it's <b>*odd*</b> [x](y)"
    grid = ["model=gpt2", f'model.name="{name}"', "framework=torch,tf", "batch=1,2", "seq_len=8,16"]
    sweep = published(sweep_in("s", grid), server.uri)
    experiment = MlflowClient(server.uri).get_experiment_by_name("duelbench").experiment_id
    page.set_viewport_size({"width": 1800, "height": 1000})
    page.goto(f"{server.uri}/#/experiments/{experiment}")
    line = page.locator("p", has_text=f"Sweep {sweep.id} ({name})")
    page.goto(f"{server.uri}/{line.get_by_text('Chart').get_attribute('href')}")
    lines, _ = lines_of_the_chart(page, 4)
    shown = sorted(ms for points in lines.values() for ms in points.values())
    assert shown == sorted(result.timed.latency_mean_ms for result in sweep.read().measured)
    links = links_in(here("ui", sweep.id, f"mlflow.tracking_uri={server.uri}").out.splitlines())
    page.goto(links["Report"])
    expect(page.locator("h2").first).to_have_text(name)
    page.goto(links["Runs"])
    assert column(page, "params.`model`", 9)[0] == name
