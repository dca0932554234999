"""What ``tune`` tries, how it shares its rows, and what it makes of a confirming race."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from synthetic import measurements_for

from duelbench.catalog.frameworks import BUILT_IN, PrecisionSupport
from duelbench.catalog.precisions import BFLOAT16, PRECISIONS
from duelbench.core.decision import Decision, Wishes
from duelbench.core.keys import Workload
from duelbench.core.results import Sample
from duelbench.data.rows import Row, Rows
from duelbench.measure.host import machine
from duelbench.report.content.decision import recommendation
from duelbench.report.render.decision.chart import palette_for, tradeoff_chart
from duelbench.report.render.page import page_of
from duelbench.stats.analysis import results_of
from duelbench.stats.sequential import rows_needed
from duelbench.stats.shares import exact_share
from duelbench.stats.tail import p95_of
from duelbench.tuning import candidates, guesses
from duelbench.tuning.choosing import ranked
from duelbench.tuning.figures import Stage
from duelbench.tuning.space import space_of

pytestmark = pytest.mark.usefixtures("offline")
PLAIN, ORT, ORT8, OV = "torch-eager", "ort-graph", "ort-graph-int8", "openvino-graph"


def stage_of(ms, misses=0, sizes=None, memory=None, rows=1000, turns=20):
    """``ms`` has each setup's call, or its status. int8 changes ``misses`` answers."""
    command = "task=predict framework=torch,ort,openvino dtype=float32,int8"

    def calls(cell):
        one = ms.get(cell.label, "error")
        return one if isinstance(one, str | list) else [one] * turns

    plan, (race,) = measurements_for(command, calls)
    kept = []
    for one in (one for one in race if one.cell.label in ms):
        share = exact_share(rows - misses * one.cell.setup.is_lossy, rows)
        own = dict(zip(("agreement", "agreement_low", "agreement_high"), share, strict=True))
        own["model_size_mb"] = (sizes or {}).get(one.cell.label, 268)
        own["peak_memory_mb"] = (memory or {}).get(one.cell.label, 500)
        kept.append(replace(one, agreement_rows=rows, agreement_measure="share", **own))
    return Stage(
        {one.cell.id: one.cell for one in kept},
        {result.cell_id: result for result in results_of(kept, plan.settings)},
        {one.cell.id: one.samples for one in kept},
    )


def decided(stage, refused=(), **wishes):
    cells = list(stage.cells.values())
    unfit = {cell.id: "its script fails" for cell in cells if cell.label in refused}
    wishes = {"min_agreement": 0.98} | wishes
    first, *rest = everyone = ranked(stage, cells[0].setup, Wishes(**wishes), unfit)
    others = tuple(one.candidate for one in (everyone if first.misses else rest))
    pick = None if first.misses else first.candidate
    return Decision(model="<b>m</b>", wishes=Wishes(**wishes), pick=pick, others=others)


@pytest.mark.slow
def test_the_fastest_that_fits_wins_and_each_other_has_its_reason():
    decision = decided(stage_of({PLAIN: 40, ORT: 20, ORT8: 10, OV: "oom"}, misses=5))
    assert (
        decision.pick.setup == ORT8 and decision.pick.speedup_low < 4 < decision.pick.speedup_high
    )
    assert [one.setup for one in decision.others] == [ORT, PLAIN, OV]
    whys = [one.why for one in decision.others]
    assert whys[0].startswith("it is 2.0") and whys[2] == "oom: made-up oom"
    assert "The runner-up is ONNX Runtime, float32, not fused" in recommendation.runner_up(decision)


@pytest.mark.slow
def test_agreement_is_judged_on_its_lower_end_and_the_rows_that_would_do_are_named():
    decision = decided(stage_of({PLAIN: 40, ORT: 20, ORT8: 10}, misses=3, rows=300))
    assert decision.pick.setup == ORT
    assert "is 99.00% on 300 rows and may be 97.10%, below 98%; about" in decision.others[-1].why
    needed = rows_needed(0.98, 0.99)
    assert exact_share(math.floor(0.99 * needed), needed).low >= 0.98 and needed < 1000


@pytest.mark.parametrize("least", [99, 98.6])
def test_no_more_rows_are_asked_for_than_a_tune_would_use(least):
    stage = stage_of({PLAIN: 40, ORT: 20, ORT8: 10}, misses=16, rows=1635)
    why = decided(stage, min_agreement=least / 100).others[-1].why
    assert why == f"its agreement is 99.02% on 1,635 rows and may be 98.41%, below {least}%"


@pytest.mark.slow
def test_a_lossless_setup_needs_no_rows():
    assert decided(stage_of({PLAIN: 40, ORT: 20}, rows=5), min_agreement=1).pick.setup == ORT


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ms", "sizes", "pick", "why"),
    [
        ({PLAIN: 40, ORT: 20.3, ORT8: 20}, {ORT8: 70}, ORT, "it is lossy"),
        ({PLAIN: 40, ORT: 20, OV: 20.3}, {OV: 130}, OV, "its files are larger"),
        ({PLAIN: 20.3, ORT: 20}, {ORT: 267}, PLAIN, "it is a change"),
    ],
)
def test_a_tie_goes_to_the_lossless_then_the_smaller_then_what_the_user_has(ms, sizes, pick, why):
    decision = decided(stage_of(ms, sizes=sizes))
    assert decision.pick.setup == pick and decision.others[0].why.endswith(why)
    assert recommendation.headline(decision).startswith("Keep what you have") == (pick == PLAIN)


@pytest.mark.slow
def test_smaller_files_are_not_worth_a_setup_that_seems_clearly_slower():
    unsteady = [18, 26, 22.5, 23] * 3
    stage = stage_of({PLAIN: 40, ORT: 20, OV: unsteady}, sizes={OV: 130}, turns=12)
    decision = decided(stage)
    assert decision.pick.setup == ORT
    assert decision.others[0].why.startswith("its speed cannot be told from the pick's")


@pytest.mark.slow
def test_limits_are_judged_on_the_unfavourable_end():
    stage = stage_of({PLAIN: 40, ORT: 20, OV: 10}, memory={OV: 480, ORT: 400}, turns=240)
    assert decided(stage, max_memory_mb=500).pick.setup == ORT
    pick = decided(stage, max_memory_mb=530).pick
    assert pick.setup == OV
    p95_ms, high_ms = pick.latency_p95_ms, pick.latency_p95_high_ms
    assert decided(stage, max_p95_ms=high_ms).pick.setup == OV
    nothing = decided(stage, max_p95_ms=(p95_ms + high_ms) / 2)
    assert nothing.pick is None and nothing.document()["speedup"] is None
    assert "The nearest miss is OpenVINO, float32: its p95 is 10." in recommendation.headline(
        nothing
    )


def test_a_p95_that_was_not_measured_does_not_fit():
    decision = decided(stage_of({PLAIN: 40, ORT: 20}), max_p95_ms=1000)
    assert decision.pick is None and decision.others[0].why == "its p95 was not measured"


@pytest.mark.slow
def test_a_pick_whose_script_fails_gives_way():
    decision = decided(stage_of({PLAIN: 40, ORT: 20, OV: 10}), refused=[OV])
    assert (decision.pick.setup, decision.others[-1].why) == (ORT, "its script fails")


@pytest.mark.slow
def test_a_million_calls_of_36_ms_take_ten_hours():
    pick = decided(stage_of({PLAIN: 36}), price_per_hour=2, currency="EUR").pick
    said = dict(recommendation.figures(pick))["Cost"]
    assert said.startswith("19.9 EUR (") and "a million items, which take 9.97 hours" in said
    assert pick.cost_per_million_low < 20 < pick.cost_per_million_high
    assert pick.cost_per_million == pytest.approx(20, rel=0.01)


@pytest.mark.slow
@pytest.mark.charts
def test_a_decision_reads_back_and_opens_the_report_with_its_chart():
    stage = stage_of({PLAIN: 40, ORT: 20, ORT8: 10}, misses=5)
    decision = decided(stage, price_per_hour=1)
    assert Decision.of(json.loads(decision.text)) == decision
    page = page_of(list(stage.results.values()), decision=decision)
    body = page.html.partition("<body>")[2]
    assert body.index("Deploy ONNX Runtime, int8") < body.index("<svg") < body.index('id="answer"')
    assert "agreement, %" in page.charts["decision.svg"] and "<b>m" not in body


@pytest.mark.slow
@pytest.mark.charts
def test_the_chart_leaves_out_a_lossy_setup_that_was_judged_on_too_few_rows():
    decision = decided(stage_of({PLAIN: 40, ORT: 20}))
    lossy, lossless, _ = decided(stage_of({PLAIN: 40, ORT: 20, ORT8: 10}, rows=200)).candidates
    lossy, lossless = replace(lossy, stage="search"), replace(lossless, stage="search", speedup=3)
    palette = palette_for(decision, [])
    charts = [
        next(tradeoff_chart(replace(decision, others=(*decision.others, *more)), palette)).svg
        for more in ([], [lossy], [lossless])
    ]
    assert lossy.agreement == 1 and charts[0] == charts[1] != charts[2]
    failed = replace(lossy, agreement=0.9, rejected=True)
    with_a_cross = replace(decision, others=(*decision.others, failed))
    assert next(tradeoff_chart(with_a_cross, palette)).svg != charts[0]


@pytest.mark.slow
@pytest.mark.charts
def test_the_chart_tells_two_batches_of_one_setup_apart_by_their_sizes():
    decision = decided(stage_of({PLAIN: 40, ORT: 20}))
    decision = replace(decision, others=(*decision.others, replace(decision.pick, batch=37)))
    (chart,) = tradeoff_chart(decision, palette_for(decision, []))
    assert ">37</text>" in chart.svg and "is its batch size" in chart.caption


@pytest.mark.slow
def test_the_interval_of_a_p95_holds_even_where_slow_calls_come_in_bursts():
    chance, held = np.random.default_rng(0), 0
    truth = math.exp(1.645 * math.hypot(0.1, 0.2))
    for _ in range(40):
        calls = np.exp(chance.normal(0, 0.1, (20, 1)) + chance.normal(0, 0.2, (20, 12)))
        _, low, high = p95_of([Sample(0, turn, ms) for (turn, _), ms in np.ndenumerate(calls)])
        held += low <= truth <= high < 1.5 * truth
    assert held >= 36
    assert p95_of([Sample(0, turn, 1.0) for turn in range(71)]).high is None


@pytest.mark.slow
@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.integers(0, 150), min_size=16, max_size=400), st.integers(1, 30))
def test_no_text_is_in_two_of_calibration_and_the_stretches_that_are_judged(texts, count):
    chosen = tuple(Row(n, (str(text),), None, text) for n, text in enumerate(texts))
    rows = Rows(chosen, len(chosen), chosen[0], "")
    calibration = {chosen[place].inputs for place in rows.for_calibration(0)}
    search, confirm = (
        [chosen[place].inputs for place in rows.judged_for(Workload(**part), ())]
        for part in ({"judge_rows": count}, {"skip_rows": count})
    )
    assert sorted([*calibration, *search, *confirm]) == sorted({row.inputs for row in chosen})


def labels_for(monkeypatch, *keys, instructions="avx2", **wishes):
    monkeypatch.setattr(machine, "facts", lambda: {"hardware.cpu_instructions": instructions})
    space = space_of(["checkpoint=org/name", *keys], [], Wishes(**wishes))
    setups, _ = candidates.setups_in(space, Wishes(**wishes))
    setups.sort(key=lambda setup: guesses.promise_of(setup, space.workload.task_kind), reverse=True)
    return [setup.label for setup in setups]


@pytest.mark.slow
def test_candidates_come_from_the_declarations_and_keys_narrow_them(monkeypatch):
    everyone = labels_for(monkeypatch)
    assert len(everyone) == 24 and PLAIN not in everyone
    assert {f"{OV}-int8_static-recipe.mixed", f"{ORT8}-fusions.true", OV} < set(everyone)
    assert f"{OV}-bf16" in labels_for(monkeypatch, instructions="amx_tile")
    assert labels_for(monkeypatch, "framework=ort", "dtype=int8", "options.fusions=false") == [
        f"{ORT8}-recipe.smooth",
        f"{ORT8}-recipe.mixed",
        ORT8,
    ]
    assert labels_for(monkeypatch, "framework=openvino", "dtype=bf16") == [f"{OV}-bf16"]
    assert len(labels_for(monkeypatch, "framework=openvino", goal="throughput")) == 8
    on_a_card = labels_for(monkeypatch, "device=cuda")
    assert {"torch-eager-cuda-fp16", "torch-eager-cuda-tf32.true"} < set(on_a_card)
    assert all("cuda" in one and "int8" not in one and OV not in one for one in on_a_card)


def test_a_new_precision_competes_on_its_declaration_alone(monkeypatch):
    new = replace(BFLOAT16, name="float8", label="fp8", fast_with=("f8",), expected_speedup=9)
    monkeypatch.setitem(PRECISIONS, new.name, new)
    monkeypatch.setitem(BUILT_IN["openvino"].precisions, new, PrecisionSupport())
    assert labels_for(monkeypatch, "framework=openvino", instructions="f8")[0] == f"{OV}-fp8"
    assert f"{OV}-fp8" not in labels_for(monkeypatch, "framework=openvino")


def test_pairings_that_tune_itself_has_crossed_get_no_note():
    assert space_of(["checkpoint=org/name"], [], Wishes()).planned.dropped
    notes = space_of(["checkpoint=org/name"], [], Wishes()).planned.notes
    assert not any("Dropped" in note for note in notes)


def test_keep_what_you_have_says_how_many_setups_it_knows_nothing_of():
    decision = decided(stage_of({PLAIN: 20, ORT: 40, ORT8: "error", OV: "error"}))
    assert "2 of the 3 other setups could not be measured" in recommendation.runner_up(decision)
    assert "Only plain PyTorch competed" in recommendation.runner_up(decided(stage_of({PLAIN: 20})))


@pytest.mark.parametrize(
    ("low", "wish", "pick"), [(0.87, 0.9, ORT), (0.87, 0.85, ORT8), (None, 0.9, ORT)]
)
def test_an_embedder_with_a_good_cosine_must_also_keep_its_neighbours(low, wish, pick):
    stage = stage_of({PLAIN: 40, ORT: 20, ORT8: 10})
    kept = {"neighbour_overlap": low and 0.92, "neighbour_overlap_low": low}
    for key, result in stage.results.items():
        stage.results[key] = replace(result, neighbour_overlap_high=low and 0.95, **kept)
    decision = decided(stage, min_neighbours=wish)
    assert decision.pick.setup == pick
    if low:
        said = " ".join([*recommendation.sentences(decision), *(o.why for o in decision.others)])
        assert "92.0% (87.0 to 95.0) of each row's ten neighbours among 1,000" in said
