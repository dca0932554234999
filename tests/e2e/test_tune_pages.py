"""A tune's reports: what they say of each setup, where they lead, and how they print.

The timings are made up. The decision, the folders, the MLflow server and the browser are real.
"""

import json
import re
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
from browsing import needs_chromium
from place import ROOT
from playwright.sync_api import expect
from synthetic import measurements_for

from duelbench.core.cells import Plan
from duelbench.core.decision import CONFIRMED, Decision, Wishes
from duelbench.report.content.decision import tune_races
from duelbench.report.render.page import page_of
from duelbench.stats.analysis import results_of
from duelbench.stats.shares import exact_share
from duelbench.store.folder.creating import create_sweep
from duelbench.store.folder.sweep_folder import Origin, open_sweep
from duelbench.store.mlflow.connection import MlflowClient
from duelbench.sweep.runner import store_opener
from duelbench.tuning.choosing import ranked
from duelbench.tuning.figures import Stage
from duelbench.tuning.model_logging import with_logged_model
from duelbench.tuning.stages import Stages

pytestmark = [pytest.mark.slow, pytest.mark.charts]
PLAIN, ORT, ORT8 = "torch-eager", "ort-graph", "ort-graph-int8"
RACES = {"search": "1-search", "confirm": "2-confirm"}
CALL_MS = {PLAIN: 40, ORT: 20, ORT8: 10}
REFUSED_ADVICE = re.compile(r"measure\.(samples|warmup|max_seconds|processes|until)|baseline=")
UNSTEADY = "Calls were still getting quicker. Raise measure.max_seconds."


def raced(folder, name):
    """A stage in which int8 is the fastest, and changes 5% of the answers."""
    keys = "task=predict framework=torch,ort dtype=float32,int8 model.name=org/net.v2"
    keys += f" mlflow.tags={{tune.stage:{name},tune.id:made-up}}"
    plan, (everyone,) = measurements_for(keys, lambda cell: CALL_MS.get(cell.label, "error"))
    race = []
    for one in (one for one in everyone if one.status == "ok"):
        share = exact_share(950 if one.cell.setup.is_lossy else 1000, 1000)
        figures = dict(zip(("agreement", "agreement_low", "agreement_high"), share, strict=True))
        figures |= {"agreement_rows": 1000, "agreement_measure": "share"}
        race.append(
            replace(one, lossy=one.cell.setup.is_lossy or None, warnings=(UNSTEADY,), **figures)
        )
    plan = Plan(tuple(one.cell for one in race), plan.settings, plan.tracking)
    sweep = create_sweep(str(folder), plan, Origin("duelbench tune"))
    saved = sweep.save(race, results_of(race, plan.settings))
    return sweep, saved, race


def handed_over(folder):
    """Logging a model reads its files, and runs none of them."""
    (folder / "model").mkdir(parents=True)
    for name in ("model/weights", "predict.py", "README.md", "requirements.txt", "private.csv"):
        (folder / name).write_text(name)
    script = SimpleNamespace(
        medium="text", takes_pairs=False, needs_pairs=False, options={}, requirements=["numpy"],
        kind=SimpleNamespace(prints={"label": str}), loader=lambda: "",
        programs=lambda: {"predict.py": ""},
    )  # fmt: skip
    return SimpleNamespace(folder=folder, script=script)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, server):
    folder = tmp_path_factory.mktemp("tuned")
    opening = SimpleNamespace(uri=server.uri, open_store=store_opener(server.uri, "tune pages"))
    for name in ("search", "confirm"):
        sweep, saved, race = raced(folder / "races" / RACES[name], name)
        (uploader := opening.open_store()).forget()
        uploader.upload(sweep, saved)
    state = SimpleNamespace(races=RACES.values(), confirming_race=RACES["confirm"])
    stages = Stages(None, opening, SimpleNamespace(home=folder / "races", state=state), None, print)
    results = (replace(s.result, run_id=uploader.run_ids[s.result.cell_id]) for s in saved)
    stage = Stage(
        {one.cell.id: one.cell for one in race},
        {result.cell_id: result for result in results},
        {one.cell.id: one.samples for one in race},
    )
    pick, *others = (
        one.candidate for one in ranked(stage, race[0].cell.setup, Wishes(min_agreement=0.98), {})
    )
    decision = Decision(
        model="org/net.v2", wishes=Wishes(min_agreement=0.98), pick=pick, others=tuple(others)
    )
    decision = replace(decision, races=stages.races, output=str(folder / "deploy"))
    stages.conclude(with_logged_model(decision, handed_over(folder / "deploy"), opening))
    search, confirm = (open_sweep(folder / "races" / name) for name in RACES.values())
    client = MlflowClient(server.uri)

    def runs_of(sweep):
        found = client.search_runs([uploader.experiment_id], f"tags.sweep = '{sweep.id}'")
        return {run.data.tags.get("setup", "summary"): run for run in found}

    return SimpleNamespace(
        folder=folder, search=search, confirm=confirm, decision=confirm.decision(), client=client,
        runs_of=runs_of, uri=server.uri, experiment_id=uploader.experiment_id,
    )  # fmt: skip


def address_of(sweep):
    return (sweep.folder / "report.html").as_uri()


@pytest.mark.parametrize("stage", ["search", "confirm"])
def test_in_every_format_a_rejected_setup_is_marked_and_nothing_wins(tuned, here, stage):
    sweep, store = getattr(tuned, stage), f"mlflow.tracking_uri={tuned.uri}"
    written = (sweep.folder / "report.html").read_text()
    pages = [here("report", s, store, "--format=html").out for s in (sweep.folder, sweep.id)]
    here("report", sweep.folder)
    resumed = here("resume", sweep.folder, store).text
    assert {*pages, (sweep.folder / "report.html").read_text()} == {written}
    texts = [
        here("report", sweep.folder, f"--format={kind}").text for kind in ("table", "markdown")
    ]
    filtered = here("report", "--filter", f"tags.sweep = '{sweep.id}'", store).text
    for text in (written, resumed, filtered, *texts):
        assert re.search(rf"Rejected: {ORT8}\S* \(its agreement is 95.00%", text)
        assert "Calls were still getting quicker." in text and not REFUSED_ADVICE.search(text)
        assert not re.search(r"\bwins\b|best throughput|best challenger|Winners", text, re.I)
    rows = json.loads(here("report", sweep.folder, "--format=json", "--max-latency=1s").out)
    outcomes = [(row["tune.outcome"], row["best_in_budget"]) for row in rows]
    assert outcomes == [("lost", False), ("picked", True), ("rejected", False)]


def test_a_race_whose_tune_never_decided_names_no_winner_but_its_rerun_does(tmp_path):
    _, saved, _ = raced(tmp_path / "1-search", "search")
    html = page_of(results := [one.result for one in saved]).html
    assert "whose decision alone says" in html and not re.search(r"\bwins\b|Winners", html)
    assert not tune_races.is_of_a_tune([replace(one, rerun_of="a" * 32) for one in results])


def test_a_stored_decision_still_opens_its_page_and_leads_nowhere_it_should_not(tmp_path):
    sweep = open_sweep(shutil.copytree(ROOT / "tests/stored/format-9", tmp_path / "old"))
    decision = replace(sweep.decision(), model_link="javascript:alert(1)")
    html = page_of(sweep.read().measured, decision=decision).html
    assert decision.model_uri in html and "javascript:" not in html
    assert html.index("Deploy ") < html.index("The confirming race") and " wins" not in html


def test_the_logged_model_has_a_name_its_figures_and_none_of_the_users_files(tuned):
    model = tuned.client.get_logged_model(tuned.decision.model_uri.removeprefix("models:/"))
    pick = tuned.decision.pick
    assert model.name == tuned.decision.model_name and model.name.startswith(f"net-v2-{ORT}")
    assert (model.params["setup"], model.source_run_id) == (pick.setup, pick.run_id)
    figures = {metric.key: metric.value for metric in model.metrics}
    for name in ("speedup", "speedup_low", "latency_median_ms", "agreement", "peak_memory_mb"):
        assert figures[name] == pytest.approx(getattr(pick, name))
        assert len(tuned.client.get_metric_history(pick.run_id, name)) == 1
    files = tuned.client.list_logged_model_artifacts(model.model_id, "data/deploy")
    names = {file.path.rpartition("/")[2] for file in files}
    assert names == {"model", "predict.py", "README.md", "requirements.txt"}


@needs_chromium
def test_from_disk_the_search_leads_to_the_decision_its_folder_and_its_model(tuned, page):
    page.goto(address_of(tuned.search))
    expect(page.locator(".lead").first).to_contain_text("Deploy ONNX Runtime, float32")
    expect(page.locator(".cells tr", has_text=ORT8)).to_contain_text("rejected")
    page.get_by_text("Read the decision").click()
    expect(page).to_have_url(address_of(tuned.confirm))
    expect(page.locator(".lead")).to_have_count(1)
    page.locator("#to-output").click()
    expect(page.get_by_text("predict.py")).to_be_visible()
    page.go_back()
    page.get_by_role("link", name=tuned.decision.model_name).click()
    expect(page.get_by_text("What duelbench tune picked for org/net.v2.")).to_be_visible()
    expect(page.get_by_text("latency_median_ms").first).to_be_attached()
    assert page.url.startswith(tuned.uri)


@needs_chromium
def test_a_copy_of_the_page_leads_to_the_decision_that_it_holds(tuned, page, tmp_path):
    shutil.copy(tuned.search.folder / "report.html", tmp_path)
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("#decision")).not_to_be_in_viewport()
    page.get_by_text("Read the decision").click()
    expect(page.locator("#decision .lead")).to_be_in_viewport()
    assert page.locator("#to-output").get_attribute("href") is None


@needs_chromium
def test_inside_mlflow_the_search_leads_to_the_decision_and_the_model(tuned, page):
    search, confirm = (tuned.runs_of(s)["summary"].info for s in (tuned.search, tuned.confirm))
    run_page = f"{tuned.uri}/#/experiments/{tuned.experiment_id}/runs/{search.run_id}"
    page.goto(f"{run_page}/artifacts/report.html?workflowType=machine_learning")
    report = page.frame_locator("iframe").first
    report.get_by_text("Read the decision").click()
    expect(report.locator("#decision .lead")).to_be_in_viewport()
    expect(report.locator("#model-hint")).to_contain_text(tuned.decision.model_link)
    page.goto(f"{run_page}?workflowType=machine_learning")
    to_model = page.get_by_role("link", name="the logged model").get_attribute("href")
    assert f"{tuned.uri}/{to_model}" == tuned.decision.model_link
    to_decision = page.get_by_role("link", name="the decision").get_attribute("href")
    assert confirm.run_id in to_decision
    page.goto(f"{tuned.uri}/{to_decision}")
    expect(report.locator("h1")).to_contain_text("what to deploy")


#: For each row of the chart's legend: the colour and the outline of its marker.
LEGEND = """svg => [...svg.querySelectorAll('use')].slice(-3).map(marker => [
    getComputedStyle(marker).fill, document.querySelector(marker.href.baseVal).getAttribute('d')
])"""
#: For each setup in a table: its name, and the colour and the sign of its marker.
SIGNS = """setups => setups.map(setup => [
    setup.textContent.slice(2), getComputedStyle(setup.firstChild).color, setup.textContent[0]
])"""
LETTERS_PX = """texts => texts.map(text =>
    parseFloat(getComputedStyle(text).fontSize) * Math.hypot(text.getCTM().a, text.getCTM().b))"""


def sign_of(outline):
    """A circle is drawn with curves, and a triangle and a square with lines."""
    return "●" if "C" in outline else {2: "▲", 3: "■"}[outline.count("L")]


@needs_chromium
def test_on_paper_the_chart_can_be_read_and_has_the_markers_of_the_tables(tuned, page):
    page.goto(address_of(tuned.confirm))
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 1000})  # A4, less its margins
    chart = page.locator("#decision svg")
    box = chart.bounding_box()
    assert box["width"] / 96 * 2.54 > 9 and box["x"] + box["width"] <= 700
    assert min(page.locator("svg text").evaluate_all(LETTERS_PX)) >= 11
    finalists = [one for one in tuned.decision.candidates if one.stage == CONFIRMED]
    drawn = {
        name: (colour, sign_of(outline))
        for one, (colour, outline) in zip(finalists, chart.evaluate(LEGEND), strict=True)
        for name in (one.setup, one.name)
    }
    in_tables = page.locator(".setup").evaluate_all(SIGNS)
    assert len(set(drawn.values())) == 3 and {name for name, *_ in in_tables} > {ORT, ORT8}
    assert all(drawn[name] == (colour, sign) for name, colour, sign in in_tables)
    expect(chart).to_contain_text("(rejected)")
