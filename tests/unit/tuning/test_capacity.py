"""A tune for capacity, and the search of instances. Only the bench is made up."""

import json
import math
from dataclasses import replace

import pytest
from made_up_tune import MadeUpTune, job_of

from duelbench.core.decision import Decision, Wishes
from duelbench.measure.host import machine
from duelbench.report.content.decision import recommendation
from duelbench.tuning import candidates
from duelbench.tuning.candidates import Layout
from duelbench.tuning.space import space_of

pytestmark = [pytest.mark.usefixtures("offline"), pytest.mark.slow]
ORT, INT8 = "ONNX Runtime, float32", "ONNX Runtime, int8"
TWO = ", 2 instances of 1 thread"
FLOATS = ("framework=ort", "dtype=float32", "options.fusions=true")


def tune_for(max_p99_ms, speeds, keys=FLOATS, minutes=60, **wishes):
    """Plain PyTorch takes 40 ms, and a speed is that of all instances together."""
    job = job_of(*keys, goal="capacity", max_p99_ms=max_p99_ms, minutes=minutes, **wishes)
    return MadeUpTune(replace(job, layouts=[Layout(2, 1)]), speeds)


@pytest.mark.parametrize(("max_p99_ms", "pick"), [(200, ORT + TWO), (15, ORT)])
def test_instances_win_under_a_loose_limit_and_lose_where_their_calls_are_too_slow(
    max_p99_ms, pick
):
    decision = tune_for(max_p99_ms, {ORT: 4, ORT + TWO: 5}).decide()
    assert decision.pick.name == pick and decision.minutes_to_settle is None
    held = decision.pick.capacity.confirming_load
    assert held.p99_ms <= max_p99_ms and 0 < decision.pick.capacity_per_s <= held.rate_per_s
    assert Decision.of(json.loads(decision.text)) == decision


def test_machines_and_their_cost_go_by_the_promised_rate_and_not_by_the_throughput():
    tune = tune_for(150, {"": 0.62}, rate_per_s=30, price_per_hour=0.5, currency="EUR")
    pick = tune.decide().pick
    assert 15 < pick.items_per_s < 16 and 1 < pick.capacity_per_s < 7
    assert pick.machines == math.ceil(30 / pick.capacity_per_s) >= pick.fewest_machines >= 4
    assert pick.cost_per_hour == 0.5 * pick.machines
    assert pick.cost_per_million == pytest.approx(pick.cost_per_hour / 0.108)


def test_no_number_of_machines_helps_a_call_that_is_too_slow():
    tune = tune_for(5, {ORT: 4}, rate_per_s=30)
    decision = tune.decide()
    headline = recommendation.headline(decision)
    assert decision.pick is None and not tune.did("load")
    assert "no number of machines helps" in headline and f"{ORT}: with no request" in headline


def test_a_setup_that_is_slower_under_load_is_promised_less():
    steady, idling = (tune_for(100, {ORT: 4, ORT + TWO: 2}) for _ in range(2))
    idling.slowdown_under_load = 1.6
    promised, lowered = (tune.decide().pick for tune in (steady, idling))
    assert lowered.capacity_per_s < 0.6 * promised.capacity_per_s
    assert lowered.capacity.confirming_load and not lowered.capacity.loads[0].p99_ms


def test_one_stall_in_a_short_run_sinks_neither_the_promise_nor_the_setup():
    steady, stalled = (tune_for(150, {ORT: 1.5, ORT + TWO: 0.8}) for _ in range(2))
    stalled.stall_ms = 2000
    assert stalled.decide().pick.capacity_per_s == steady.decide().pick.capacity_per_s


def test_without_time_for_real_load_it_says_so_and_a_resume_confirms_it():
    tune = tune_for(150, {ORT: 1.3, ORT + TWO: 0.5}, minutes=3)
    early = tune.decide(minutes=2.5)
    said = " ".join(recommendation.sentences(early))
    assert "NOT CONFIRMED" in said and "more minutes would settle it" in said
    later = tune.decide(minutes=early.minutes_to_settle)
    assert later.pick.capacity.confirming_load
    assert "NOT CONFIRMED" not in " ".join(recommendation.sentences(later))


def test_a_setup_that_fails_under_load_gives_way():
    tune = tune_for(200, {ORT: 4, ORT + TWO: 5})
    tune.failing_under_load = [ORT + TWO]
    decision = tune.decide()
    assert decision.pick.name == ORT
    assert "failed under load" in next(one.why for one in decision.others if one.name == ORT + TWO)


def test_a_great_gain_from_instances_does_not_hide_a_faster_precision():
    speeds = {ORT: 2, ORT + TWO: 10, INT8: 3.6, INT8 + TWO: 18}
    keys = ("framework=ort", "dtype=float32,int8", "options.fusions=true", "options.recipe=plain")
    job = job_of(*keys, "batch=8", "padding=sorted", goal="throughput")
    tune = MadeUpTune(replace(job, layouts=[Layout(2, 1)]), speeds)
    assert tune.decide().pick.name.startswith(INT8 + TWO)


@pytest.mark.parametrize(
    ("keys", "goal", "layouts"),
    [
        ([], "throughput", ["2", "4", "8", "16", "16 threads=1", "32"]),
        (["threads=8"], "capacity", ["4 threads=8"]),
        (["instances=1,4"], "capacity", ["4"]),
        (["instances=1"], "throughput", []),
        ([], "latency", []),
        (["device=cuda"], "throughput", []),
    ],
)
def test_the_layouts_of_a_server_with_32_hyper_threads(monkeypatch, keys, goal, layouts):
    monkeypatch.setattr(machine, "usable_cores", lambda: 32)
    monkeypatch.setattr(machine, "physical_cores", lambda: 16)
    space = space_of(["checkpoint=org/name", *keys], [], wishes := Wishes(goal=goal))
    found = [layout.keys for layout in candidates.layouts_in(space, wishes)]
    assert found == [f"instances={layout}" for layout in layouts]
