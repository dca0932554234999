"""What reports and the gate say of two profiles, on made-up ones whose truth is known."""

import random
from dataclasses import replace

import pytest
from synthetic import results_for

from duelbench.core.profiles import KINDS, Operator, Profile
from duelbench.core.records import record_of, result_of
from duelbench.report.content import explanation, profile_tables
from duelbench.report.content.sections import sections_of
from duelbench.stats import roofline
from duelbench.stats.profiles import difference_of, operators_that_grew

PLAIN = {"matmul": 60, "attention": 10, "elementwise": 10, "movement": 5, "outside": 15}


def profile(kinds_ms, noise=0.01, rounds=8, seed=0, **fields):
    chance = random.Random(f"{seed} {kinds_ms}")
    rounds_ms = {
        kind: [kinds_ms.get(kind, 0) * chance.lognormvariate(0, noise) for _ in range(rounds)]
        for kind in KINDS
    }
    usual = {"operators": [], "slowdown": 1.04, "blends_attention": False}
    return Profile(rounds_ms=rounds_ms, **usual | {"timed_ms": sum(kinds_ms.values())} | fields)


def notes_on(other, timed_ms=None, command="framework=torch,ort"):
    latencies = {"torch": 100, "ort": timed_ms or other.timed_ms}
    results = results_for(command, lambda cell: latencies[cell.setup.framework], noise=0.001)
    profiles = [profile(PLAIN, noise=0), other]
    results = [replace(one, profiled=own) for one, own in zip(results, profiles, strict=True)]
    return profile_tables.kinds_listing(sections_of(results)[0]).notes


@pytest.mark.parametrize(
    ("changes", "sentence"),
    [
        (
            {"matmul": 39, "outside": 6, "movement": 3, "elementwise": 8},
            "Of the 34 ms that ort-graph saves, 21 are in matrix products and 9.0 outside kernels.",
        ),
        ({"movement": 25}, "Of the 20 ms that ort-graph loses, 20 are in moving data."),
        (
            {"matmul": 30, "unattributed": 10},
            "In a call, ort-graph saves 20 ms: it saves 30 in matrix products, "
            "and loses 10 in unattributed kernels.",
        ),
    ],
)
def test_the_sentence_names_the_kinds_that_make_up_the_difference(changes, sentence):
    assert notes_on(profile(PLAIN | changes, noise=0))[0] == sentence


def test_linear_layers_within_a_fused_attention_are_not_taken_for_slower_attention():
    fused = profile(PLAIN | {"matmul": 30, "attention": 20}, noise=0, blends_attention=True)
    notes = notes_on(fused)
    assert notes[0].endswith("saves, 20 are in matrix products with attention.")
    assert "not told apart in ort-graph" in notes[-1]


def test_instances_that_run_at_once_share_the_time_of_a_call():
    plain, other = results_for("framework=torch,ort")
    plain = replace(plain, profiled=profile(PLAIN, noise=0))
    twice_as_long = {kind: 2 * time_ms for kind, time_ms in (PLAIN | {"matmul": 20}).items()}
    params = other.params | {"instances": "2"}
    other = replace(other, params=params, profiled=profile(twice_as_long, noise=0))
    assert explanation.can_compare(other, plain)
    assert not explanation.can_compare(replace(other, params=params | {"rate": "5"}), plain)
    assert explanation.sentence_on(other, plain, 100 / 60, "it") == (
        "Of the 40 ms that it saves, 40 are in matrix products. "
        "A call's time is divided by the number of instances."
    )


def test_setups_that_tie_get_no_sentence():
    assert notes_on(profile(PLAIN))[0].startswith("The profiler slowed a call by 4% in torch-eager")


def test_a_difference_that_the_profiles_show_only_in_part_is_told_with_the_timed_one():
    assert notes_on(profile(PLAIN | {"matmul": 90}, noise=0, timed_ms=145))[0] == (
        "Of the 30 ms that ort-graph loses, 30 are in matrix products. "
        "In the timing, the difference was 45 ms."
    )


def test_profiles_that_contradict_the_timing_explain_nothing():
    too_noisy = "The profiles are too noisy to say why ort-graph is faster."
    assert notes_on(profile(PLAIN | {"matmul": 55}), timed_ms=80)[0] == too_noisy
    notes = notes_on(profile(PLAIN | {"matmul": 30}, timed_ms=50))
    assert notes[0] == too_noisy and "ms against 50.0" in notes[-1]


@pytest.mark.parametrize("rounds", [3, 6, 15])
def test_noise_seldom_gets_a_kind_named_that_did_not_change(rounds):
    pairs = [
        (profile(PLAIN | {"outside": 45}, 0.1, rounds, seed), profile(PLAIN, 0.1, rounds, seed))
        for seed in range(200)
    ]
    differences = list(filter(None, (difference_of(*pair, 1.3) for pair in pairs)))
    named = [[part.kinds for part in difference.parts] for difference in differences]
    assert sum(("outside",) in kinds for kinds in named) > 170
    assert sum(kinds != [("outside",)] for kinds in named) < 20


def test_only_operators_that_grew_beyond_their_noise_are_named():
    def with_operators(extra_ms, **times):
        operators = [Operator(name, "matmul", 1, *figures) for name, figures in times.items()]
        return profile(PLAIN | {"matmul": 60 + extra_ms}, noise=0, operators=operators)

    old = with_operators(0, steady=(30, 0.1), noisy=(20, 4), grown=(5, 0.1))
    new = with_operators(20, steady=(30.5, 0.1), noisy=(26, 4), grown=(9, 0.1), added=(10, 0.1))
    assert operators_that_grew(old, new) == [("added", 0, 10), ("grown", 5, 9)]


@pytest.mark.parametrize(
    ("kinds_ms", "read_bytes", "bound_by", "most_speedup"),
    [
        (PLAIN, 1e8, "arithmetic", 2),
        (PLAIN, 8e8, "memory", 1.25),
        ({"matmul": 40, "outside": 60}, 1e8, "overhead", 2),
    ],
)
def test_a_cell_is_bound_by_the_larger_need_unless_products_are_its_lesser_part(
    kinds_ms, read_bytes, bound_by, most_speedup
):
    readings = roofline.readings_of(
        profile(kinds_ms), flops=5e9, read_bytes=read_bytes, peak_gflops=100, bandwidth_gb_per_s=10
    )
    assert (readings["gflops"], readings["peak_share"]) == (50, 0.5)
    assert (readings["bound_by"], readings["most_speedup"]) == (bound_by, most_speedup)


def test_a_profile_is_logged_as_metrics_and_read_back_whole():
    own = profile(PLAIN, noise=0, operators=[Operator("aten::mm", "matmul", 2, 60, 0.1)])
    record = record_of(replace(results_for("framework=torch")[0], profiled=own))
    assert record.metrics["profile.matmul_ms"] == 60 and record.metrics["profile.slowdown"] == 1.04
    assert result_of(record).profiled == own and not result_of(record).other_metrics
