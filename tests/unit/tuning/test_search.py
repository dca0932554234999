"""Which steps a tune takes, when it stops, and what it then says. Only the bench is made up."""

from dataclasses import replace

import pytest
from made_up_tune import MadeUpTune, job_of

from duelbench.core.decision import BASELINE
from duelbench.report.content.decision import recommendation
from duelbench.tuning.clock import Clock

pytestmark = [pytest.mark.usefixtures("offline"), pytest.mark.slow]
ORT, VINO = "ONNX Runtime, float32", "OpenVINO, float32"
INT8 = "ONNX Runtime, int8"
SMOOTH, MIXED = f"{INT8}, smoothed", f"{INT8}, mixed with floats"
SPEEDS = {ORT: 2.4, VINO: 2.0, INT8: 4.4, SMOOTH: 4.3, MIXED: 3.6, "ONNX Runtime, static": 3}
SPEEDS |= {f"{INT8} in blocks": 2.5, "OpenVINO, static": 2.9, "PyTorch": 1.2}
ONLY_ORT = ("framework=ort", "dtype=float32,int8")


def entry_of(decision, name):
    return next(one for one in decision.candidates if one.name == name)


@pytest.mark.parametrize(
    ("changes", "pick", "judged"),
    [
        ({INT8: 0.06, SMOOTH: 0.003}, SMOOTH, [INT8, SMOOTH]),
        ({INT8: 0.06, SMOOTH: 0.03, MIXED: 0.003}, MIXED, [INT8, SMOOTH, MIXED]),
        ({INT8: 0.06}, ORT, [INT8, SMOOTH, MIXED]),
    ],
)
def test_it_goes_up_the_ladder_of_recipes_before_it_falls_back_on_floats(changes, pick, judged):
    tune = MadeUpTune(job_of(*ONLY_ORT), SPEEDS, changes)
    decision = tune.decide()
    assert decision.pick.name == pick and decision.minutes_to_settle is None
    assert sorted(set(tune.did("judge"))) == sorted(judged)
    assert (MIXED in tune.did("build")) == (MIXED in judged)
    plain = entry_of(decision, INT8)
    assert plain.rejected and plain.why.startswith("its agreement is 9") and plain.speedup > 4


def test_of_two_recipes_that_tie_the_one_that_changes_fewer_answers_is_picked():
    decision = MadeUpTune(job_of(*ONLY_ORT), SPEEDS, {INT8: 0.008, SMOOTH: 0}).decide()
    assert decision.pick.name == SMOOTH
    assert entry_of(decision, INT8).why.endswith("and it changed more answers")
    assert f"Deploy {SMOOTH}, with 2 threads" in recommendation.headline(decision)
    keys = "framework=ort dtype=int8 options.fusions=true options.recipe=smooth threads=2"
    assert f"Keys: {keys}." in recommendation.sentences(decision)


def test_a_row_or_two_of_agreement_do_not_decide_a_tie():
    speeds = SPEEDS | {SMOOTH: 4.35}
    decision = MadeUpTune(job_of(*ONLY_ORT), speeds, {INT8: 0.002, SMOOTH: 0}).decide()
    assert decision.pick.name == INT8
    assert entry_of(decision, SMOOTH).why.endswith("and it seems slower")


def test_no_slower_recipe_is_built_once_the_one_before_it_has_passed():
    tune = MadeUpTune(job_of(*ONLY_ORT), SPEEDS | {SMOOTH: 4.0}, {INT8: 0.06, SMOOTH: 0})
    assert tune.decide().pick.name == SMOOTH
    assert [name for name in tune.did("build") if name.startswith(MIXED)] == []


@pytest.mark.parametrize(("speed_of_rivals", "is_varied"), [(3, False), (0.5, True)])
def test_plain_pytorch_is_varied_only_if_it_stays_in_the_lead(speed_of_rivals, is_varied):
    job = job_of("framework=torch,ort", "dtype=float32", fewer_threads=[1])
    tune = MadeUpTune(job, {ORT: speed_of_rivals, "PyTorch": 0.5})
    tune.decide()
    assert (f"{BASELINE}, 1 thread" in tune.did("time")) == is_varied


@pytest.mark.parametrize(("change", "most_rows"), [(0.2, 100), (0, 400), (0.008, 1721)])
def test_rows_are_judged_only_until_the_bound_passes_or_fails(change, most_rows):
    keys = ["framework=ort", "dtype=int8", "options.recipe=plain"]
    tune = MadeUpTune(job_of(*keys), SPEEDS, {INT8: change})
    decision = tune.decide()
    rows = [step[2] for step in tune.work if step[0] == "judge"]
    assert rows == sorted(set(rows)) and most_rows / 2 < rows[-1] <= most_rows
    assert decision.pick.name == (INT8 if change < 0.02 else BASELINE)
    assert entry_of(decision, INT8).agreement_rows == rows[-1]


def test_setups_with_the_same_answers_are_judged_once():
    speeds = SPEEDS | {INT8: lambda cell: 4.6 if cell.setup.threads == 1 else 4.4}
    job = job_of("framework=ort", "dtype=int8", "options.recipe=plain", fewer_threads=[1])
    tune = MadeUpTune(job, speeds)
    decision = tune.decide()
    assert tune.did("confirm") == [[BASELINE, f"{INT8}, 1 thread", INT8]]
    assert len(set(tune.did("judge"))) == 1
    assert decision.pick.agreement_low == decision.others[0].agreement_low >= 0.98


@pytest.mark.parametrize(("status", "is_tried"), [("error", False), ("oom", True)])
def test_a_graph_that_fails_in_float32_is_quantised_only_if_that_may_cure_it(status, is_tried):
    tune = MadeUpTune(job_of(*ONLY_ORT), SPEEDS | {ORT: status, f"{ORT}, not fused": 2})
    decision = tune.decide()
    assert (SMOOTH in tune.did("build")) == is_tried
    assert entry_of(decision, SMOOTH).why.endswith("would be made from, has failed") != is_tried


def test_it_stops_once_nothing_left_could_beat_the_best():
    tune = MadeUpTune(job_of(), SPEEDS | {INT8: 7, SMOOTH: 6.9})
    decision = tune.decide()
    assert decision.pick.name in (INT8, SMOOTH) and tune.now < 600
    assert not any("compiled" in name for name in tune.did("build"))
    compiled = entry_of(decision, "PyTorch, compiled, frozen")
    assert compiled.hoped_speedup < 2 and not compiled.is_open and not compiled.speedup
    assert recommendation.still_open(decision) == ""


def test_engines_that_gain_far_more_than_was_hoped_do_not_rule_the_others_out():
    speeds = {ORT: 14, VINO: 12, INT8: 15, "ONNX Runtime, static": 15, "OpenVINO, static": 30}
    assert MadeUpTune(job_of(), speeds).decide().pick.name.startswith("OpenVINO, static int8")


@pytest.mark.parametrize("minutes", [1.5, 2, 2.5])
def test_out_of_time_it_says_what_is_open_and_resuming_repeats_nothing(minutes):
    changes = {INT8: 0.06, SMOOTH: 0.03, MIXED: 0.003}
    tune = MadeUpTune(job_of(*ONLY_ORT, minutes=minutes), SPEEDS, changes)
    first = tune.decide(minutes)
    assert first.pick.name == ORT and tune.now <= minutes * 60
    said = recommendation.still_open(first)
    assert said.startswith(f"Still open: {INT8}") and "x the speed of the pick" in said
    assert f"About {first.minutes_to_settle} more minutes would settle it" in said

    second = tune.decide()
    assert second.pick.name == MIXED and second.minutes_to_settle is None
    steps = [repr(step[:2] if step[0] == "confirm" else step) for step in tune.work]
    assert len(set(steps)) == len(steps)
    assert tune.decide() == second and len(tune.work) == len(steps)


@pytest.mark.parametrize("minutes", [2, 2.75, 3.5, 4, 4.25, 4.5, 5])
def test_hopeful_setups_do_not_take_the_last_minutes_from_one_that_was_timed_faster(minutes):
    bfloat16 = "OpenVINO, bfloat16"
    speeds = {ORT: 2.6, VINO: 2.9, bfloat16: 4.8, INT8: 7, MIXED: 4.4, f"{INT8} in blocks": 4.6}
    speeds |= {"ONNX Runtime, static": 5, "OpenVINO, static": 6.4, "PyTorch": 2}
    speeds |= {"ONNX Runtime, bfloat16": "unsupported"}
    changes = {INT8: 0.06, SMOOTH: 0.02, "ONNX Runtime, static": 0.05, "OpenVINO, static": 0.02}
    job = job_of(instructions="avx512_bf16", minutes=minutes)
    assert MadeUpTune(job, speeds, changes).decide(minutes).pick.name == bfloat16


def test_the_minutes_that_it_names_settle_what_was_open():
    tune = MadeUpTune(job_of(*ONLY_ORT, minutes=1.5), SPEEDS, {INT8: 0.003})
    second = tune.decide(tune.decide(1.5).minutes_to_settle)
    assert second.pick.name in (INT8, SMOOTH) and second.minutes_to_settle is None


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ({"in_confirming": {ORT: "crashed"}}, "crashed: made up"),
        ({"refused": [ORT, f"{ORT}, not fused"]}, "it could not be handed over (its script fails)"),
    ],
)
def test_where_the_best_falls_through_the_next_is_confirmed(fault, why):
    tune = MadeUpTune(job_of("dtype=float32"), SPEEDS | {VINO: 1.7}, **fault)
    decision = tune.decide()
    assert decision.pick.name == VINO and tune.did("confirm")[-1] == [BASELINE, VINO]
    assert (entry_of(decision, ORT).why, entry_of(decision, ORT).rejected) == (why, True)


def test_the_best_batch_is_found_before_any_is_judged_and_a_p95_rules_larger_ones_out():
    def by_batch(cell):
        return 4 + cell.workload.batch / 8 - (cell.workload.padding == "longest")

    keys = ["framework=ort", "dtype=int8", "options.recipe=plain"]
    for limit, batch in ((None, 64), (120, 16), (12, 1)):
        tune = MadeUpTune(job_of(*keys, goal="throughput", max_p95_ms=limit), {INT8: by_batch})
        assert tune.decide().pick.name.endswith(f"batch {batch}, sorted" if batch > 1 else "sorted")
        assert tune.did("judge")[0] == tune.decide().pick.name and tune.decide().pick.batch == batch


@pytest.mark.parametrize("item_s", [0.002, 0.04, 2])
def test_however_slow_the_model_the_pick_is_timed_on_many_rows(item_s):
    job = replace(job_of("framework=ort", "dtype=float32", minutes=1), item_s=item_s)
    tune = MadeUpTune(job, {ORT: 2 * 0.04 / item_s, BASELINE: 0.04 / item_s})
    tune.decide()
    (size,) = (step[2] for step in tune.work if step[0] == "confirm")
    assert size.time_rows >= (200 if item_s < 0.01 else 20)


@pytest.mark.parametrize(
    ("speeds", "in_confirming", "minutes", "cause"),
    [
        ({"ONNX": "unavailable"}, {}, 60, f"For {ORT} and 1 other: unavailable: made up."),
        (SPEEDS, {}, 0.5, "there was no time to build it."),
        (SPEEDS, {"ONNX": "crashed"}, 60, "crashed: made up."),
        (
            SPEEDS,
            {BASELINE: "oom"},
            60,
            f"itself was not timed in the confirming race. For {BASELINE}",
        ),
        ({"ONNX": 0.5}, {}, 60, None),
    ],
)
def test_nothing_is_decided_unless_plain_pytorch_met_a_rival(speeds, in_confirming, minutes, cause):
    tune = MadeUpTune(job_of(*ONLY_ORT), speeds, in_confirming=in_confirming)
    decision = tune.decide(minutes)
    if cause:
        assert decision.pick is None and cause in decision.undecided
    else:
        assert decision.pick.is_baseline and decision.undecided is None


def test_where_nothing_fits_the_nearest_miss_is_confirmed():
    decision = MadeUpTune(job_of(*ONLY_ORT, max_p95_ms=5), SPEEDS, {INT8: 0.1}).decide()
    assert decision.pick is None and decision.undecided is None
    assert f"The nearest miss is {ORT}: its p95 is 1" in recommendation.headline(decision)


def test_the_clock_counts_each_second_toward_one_kind_of_work():
    times = iter([0, 0, 1, 3, 7, 8, 10])
    clock = Clock(1, spent_s=2, now=lambda: next(times))
    with clock.doing("judging"), clock.doing("the reference"):
        pass
    assert clock.spent_s == {"loading": 5, "judging": 3, "the reference": 4}


def test_an_engine_that_cannot_start_is_not_built_again_in_every_other_way():
    tune = MadeUpTune(job_of("device=cuda"), {"ONNX Runtime": "unavailable", "PyTorch": 1.2})
    tune.decide()
    built = [name for name in tune.did("build") if name.startswith("ONNX Runtime")]
    assert 0 < len(built) <= tune.job.lanes
