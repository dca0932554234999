"""What ``tune`` tries, how it shares its time and its rows, and what it makes of a race."""

import json
import math
import random
import time
from dataclasses import replace
from types import SimpleNamespace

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
from duelbench.measure.workers.process import Limits
from duelbench.report.content.decision import recommendation
from duelbench.report.render.decision.chart import palette_for, tradeoff_chart
from duelbench.report.render.page import page_of
from duelbench.stats.analysis import results_of
from duelbench.stats.shares import exact_share
from duelbench.stats.tail import p95_of
from duelbench.tuning import candidates, schedule, shortlist
from duelbench.tuning.choosing import ranked
from duelbench.tuning.confirming import confirmed
from duelbench.tuning.course import NO_TIME, Course
from duelbench.tuning.field import Field
from duelbench.tuning.figures import Stage, rows_needed
from duelbench.tuning.ledger import Ledger
from duelbench.tuning.rivals import why_undecided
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
    assert f"The runner-up is {ORT}" in recommendation.runner_up(decision)


@pytest.mark.slow
def test_agreement_is_judged_on_its_lower_end_and_the_rows_that_would_do_are_named():
    decision = decided(stage_of({PLAIN: 40, ORT: 20, ORT8: 10}, misses=3, rows=300))
    assert decision.pick.setup == ORT
    assert "is 99.00% on 300 rows and may be 97.10%, below 98%; about" in decision.others[-1].why
    assert rows_needed(0.98) == 183 and rows_needed(1) is None
    needed = rows_needed(0.98, 0.99)
    assert exact_share(math.floor(0.99 * needed), needed).low >= 0.98 and needed < 1000


def test_an_agreement_too_near_the_limit_for_any_number_of_rows_is_rejected():
    stage = stage_of({PLAIN: 40, ORT: 20, ORT8: 10}, misses=16, rows=1635)
    why = decided(stage, min_agreement=0.99).others[-1].why
    assert why == "its agreement is 99.02% on 1,635 rows and may be 98.41%, below 99%"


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
def test_limits_are_judged_on_the_unfavourable_end():
    stage = stage_of({PLAIN: 40, ORT: 20, OV: 10}, memory={OV: 480, ORT: 400}, turns=240)
    assert decided(stage, max_memory_mb=500).pick.setup == ORT
    pick = decided(stage, max_memory_mb=530).pick
    assert pick.setup == OV
    p95_ms, high_ms = pick.latency_p95_ms, pick.latency_p95_high_ms
    assert decided(stage, max_p95_ms=high_ms).pick.setup == OV
    nothing = decided(stage, max_p95_ms=(p95_ms + high_ms) / 2)
    assert nothing.pick is None and nothing.document()["speedup"] is None
    assert f"The nearest miss is {OV}: its p95 is 10." in recommendation.headline(nothing)


def test_a_p95_that_was_not_measured_does_not_fit():
    decision = decided(stage_of({PLAIN: 40, ORT: 20}), max_p95_ms=1000)
    assert decision.pick is None and decision.others[0].why == "its p95 was not measured"


@pytest.mark.slow
def test_a_pick_whose_script_fails_gives_way():
    decision = decided(stage_of({PLAIN: 40, ORT: 20, OV: 10}), refused=[OV])
    assert (decision.pick.setup, decision.others[-1].why) == (ORT, "its script fails")


@pytest.mark.slow
def test_a_million_calls_of_36_ms_take_ten_hours():
    pick = decided(stage_of({PLAIN: 36}), price_per_hour=2).pick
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
    assert body.index(f"Deploy {ORT8}") < body.index("<svg") < body.index('id="answer"')
    assert "agreement, %" in page.charts["decision.svg"] and "<b>m" not in body


@pytest.mark.slow
@pytest.mark.charts
def test_the_chart_leaves_out_a_lossy_setup_that_was_judged_on_too_few_rows():
    decision = decided(stage_of({PLAIN: 40, ORT: 20}))
    lucky = shortlist.seen_in(stage_of({PLAIN: 40, ORT: 20, ORT8: 10}, rows=80), Wishes())
    palette = palette_for(decision, [])
    charts = [
        next(tradeoff_chart(replace(decision, others=(*decision.others, *more)), palette)).svg
        for more in ([], [lucky[2].candidate], [lucky[1].candidate])
    ]
    assert lucky[2].candidate.agreement == 1 and charts[0] == charts[1] != charts[2]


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
def test_no_text_is_in_two_of_calibration_search_and_confirmation(texts, count):
    chosen = tuple(Row(n, (str(text),), None, text) for n, text in enumerate(texts))
    rows = Rows(chosen, len(chosen), chosen[0], "")
    calibration = {chosen[place].inputs for place in rows.for_calibration(0)}
    search, confirm = (
        [chosen[place].inputs for place in rows.judged_for(Workload(**part), ())]
        for part in ({"judge_rows": count}, {"skip_rows": count})
    )
    assert sorted([*calibration, *search, *confirm]) == sorted({row.inputs for row in chosen})


@pytest.mark.parametrize("seed", range(20))
def test_a_confirmation_is_planned_to_fit_its_time_and_to_have_a_p95(seed):
    chance = random.Random(seed)
    items_s, batch = [chance.uniform(0.001, 0.02) for _ in range(3)], chance.choice([1, 4])
    sizes = schedule.for_confirming(120, items_s, sum(items_s), batch, (2000, 1800), True)
    assert sizes.samples >= 100 and sizes.judge_rows >= 1000
    assert (sizes.samples * batch + sizes.judge_rows) * sum(items_s) <= 120


def labels_for(monkeypatch, *keys, instructions="avx2", **wishes):
    monkeypatch.setattr(machine, "facts", lambda: {"hardware.cpu_instructions": instructions})
    space = space_of(["checkpoint=org/name", *keys], [], Wishes(**wishes))
    setups, _ = candidates.setups_in(space, Wishes(**wishes))
    return [setup.label for setup in candidates.in_order(setups, False)]


@pytest.mark.slow
def test_candidates_come_from_the_declarations_and_keys_narrow_them(monkeypatch):
    everyone = labels_for(monkeypatch)
    assert len(everyone) == 12 and PLAIN not in everyone
    assert {f"{OV}-int8_static", f"{ORT8}-fusions.true", OV} < set(everyone[:4])
    assert f"{OV}-bf16" in labels_for(monkeypatch, instructions="amx_tile")
    assert labels_for(monkeypatch, "framework=ort", "dtype=int8", "options.fusions=false") == [ORT8]
    assert labels_for(monkeypatch, "framework=openvino", "dtype=bf16") == [f"{OV}-bf16"]
    assert len(labels_for(monkeypatch, "framework=openvino", goal="throughput")) == 4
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


@pytest.mark.parametrize("ran_out_of_time", [True, None])
def test_a_cell_that_ran_out_of_time_is_not_rejected_whatever_its_reason_says(ran_out_of_time):
    stage = stage_of({PLAIN: 40, ORT: "timeout"})
    _, late = stage.cells.values()
    stage.results[late.id] = replace(stage.results[late.id], ran_out_of_time=ran_out_of_time)
    course, _ = course_after(stage, SimpleNamespace(race=lambda *_: stage))
    course.race("search", list(stage.cells.values()))
    candidate = course.ledger.entry_of(late)
    expected = (NO_TIME, False) if ran_out_of_time else ("timeout: made-up timeout", True)
    assert (candidate.why, candidate.rejected) == expected


@pytest.mark.slow
def test_the_search_sends_on_what_may_fit_and_keeps_a_lossless_one_behind_it():
    def shortlisted(**made):
        stage = stage_of({PLAIN: 40, ORT: 20, ORT8: 10, OV: 22}, rows=80, **made)
        seen = shortlist.seen_in(stage, Wishes())
        lists = shortlist.finalists_of(seen, seen[0].cell.setup.id, Wishes())
        return [[one.cell.label for one in each] for each in lists]

    assert shortlisted(misses=2) == [[ORT8], [ORT, OV]]
    assert shortlisted(misses=12) == [[ORT, OV], []]


class Scripted:
    """Races that take no time, in which int8 is the fastest and changes ``misses`` answers."""

    def __init__(self, misses, failing=()):
        self.misses, self.failing, self.races = misses, failing, []

    def race(self, name, cells, measure, failed):
        self.races.append([cell.label for cell in cells])
        ms = {label: {PLAIN: 40, ORT: 20, ORT8: 10}[label] for label in self.races[-1]}
        return stage_of(
            ms | {label: "crashed" for label in ms if label in self.failing}, self.misses
        )


def course_after(search, stages, seconds=600):
    """Return a tune whose search was that stage, and what it has seen."""
    plain, *rivals = search.cells.values()
    space = replace(space_of(["checkpoint=org/name"], [], Wishes()), baseline=plain.setup)
    made = SimpleNamespace(readings={}), 0, 0.04, 1, 1800, 1700, 183
    field = Field(space, Wishes(), [c.setup for c in rivals], [plain.workload], [], [], *made)
    clock = schedule.Schedule(time.monotonic(), seconds)
    course = Course(field, SimpleNamespace(limits=Limits(1, 1, 1)), clock, stages, Ledger([]))
    course.ledger.saw(seen := shortlist.seen_in(search, Wishes()))
    for cell in (cell for cell in search.cells.values() if cell not in search.timed):
        course.ledger.drop(cell, NO_TIME)
    return course, seen


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seconds", "misses", "races", "pick"),
    [
        (600, 0, [[PLAIN, ORT8, ORT]], ORT8),
        (70, 0, [[PLAIN, ORT8]], ORT8),
        (70, 50, [[PLAIN, ORT8], [PLAIN, ORT]], ORT),
        (30, 0, [[PLAIN, ORT]], ORT),
    ],
)
def test_a_lossless_setup_is_confirmed_wherever_no_lossy_one_can_be(seconds, misses, races, pick):
    search = stage_of({PLAIN: 40, ORT: 20, ORT8: 10}, rows=80)
    stage = confirmed(*course_after(search, stages := Scripted(misses), seconds))
    assert stages.races == races and decided(stage).pick.setup == pick


@pytest.mark.slow
@pytest.mark.parametrize(
    ("searched", "failing", "cause"),
    [
        ({ORT: "timeout", ORT8: "timeout"}, [], f"was timed. For {ORT} and 1 other: {NO_TIME}."),
        ({ORT: 20}, [ORT], f"was timed in the confirming race. For {ORT}: crashed: made-up"),
        ({ORT: 20}, [PLAIN], f"itself was not timed in the confirming race. For {PLAIN}: crashed"),
        ({ORT: 20, ORT8: 10}, [ORT], f"in the confirming race. For {ORT}: crashed"),
        ({ORT: 20, ORT8: "timeout"}, [], None),
        ({ORT8: 10}, [], None),
        ({}, [], None),
    ],
)
def test_nothing_is_decided_unless_plain_pytorch_met_a_rival(searched, failing, cause):
    """int8 is always timed where it races, and always changes too many answers."""
    course, seen = course_after(stage_of({PLAIN: 40, **searched}, rows=80), Scripted(50, failing))
    undecided = why_undecided(course, confirmed(course, seen))
    assert cause in undecided if cause else undecided is None


def test_keep_what_you_have_says_how_many_setups_it_knows_nothing_of():
    decision = decided(stage_of({PLAIN: 20, ORT: 40, ORT8: "error", OV: "error"}))
    assert "2 of the 3 other setups could not be measured" in recommendation.runner_up(decision)
    assert "Only plain PyTorch competed" in recommendation.runner_up(decided(stage_of({PLAIN: 20})))


def test_where_plain_pytorch_crashes_in_the_search_the_others_are_still_ranked():
    search = stage_of({PLAIN: "crashed", ORT: 20, ORT8: 10, OV: 80}, rows=80)
    course, seen = course_after(search, Scripted(0))
    scores = {one.cell.label: one.score for one in seen}
    assert scores == pytest.approx({ORT: 1, ORT8: 2, OV: 0.25}, rel=0.02)
    assert [one.candidate.speedup for one in seen] == [None] * 3
    finalists = ranked(confirmed(course, seen), course.field.baseline, Wishes(), {})
    (slow,) = course.ledger.beside(finalists)
    assert (finalists[0].cell.label, slow.setup) == (ORT8, OV)
    assert slow.speedup == pytest.approx(0.5, rel=0.02) and "slower than the pick" in slow.why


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
