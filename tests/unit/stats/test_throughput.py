"""Rates are counted over the time during which a call was running."""

import itertools
import random

import pytest

from duelbench.core.keys import Workload
from duelbench.core.results import Readings, Sample
from duelbench.stats import latency, passes

PREDICT = Workload(task="predict", batch=2, seq_len=8, new_tokens=None)
ON_DATA = Readings(timed_rows=4, timed_tokens=30)


def calls(*spans_ms):
    return [Sample(0, 0, float(end - start), started_s=start / 1000) for start, end in spans_ms]


@pytest.mark.parametrize(
    ("spans_ms", "wall_ms"),
    [
        ([(0, 10), (10, 20), (500, 530), (900, 910)], 60),
        ([(0, 10), (0, 10), (50, 60), (50, 60)], 20),
        ([(0, 10), (5, 15), (10, 20), (15, 25)], 25),
        ([(0, 100), (10, 20), (30, 40), (95, 105)], 105),
        ([(95, 105), (30, 40), (0, 100), (10, 20)], 105),
    ],
    ids=["in a row", "in pairs", "staggered", "nested", "unordered"],
)
def test_overlaps_count_once_and_gaps_not_at_all(spans_ms, wall_ms):
    samples = calls(*spans_ms)
    made_up = latency.timing_of(samples, PREDICT)
    on_data = passes.timing_of(samples, ON_DATA, PREDICT)
    assert made_up.items_per_s == pytest.approx(8 / wall_ms * 1000)
    assert on_data.items_per_s == pytest.approx(8 / wall_ms * 1000)
    assert on_data.tokens_per_s == pytest.approx(60 / wall_ms * 1000)
    assert made_up.latency_median_ms == on_data.latency_median_ms == 10


def test_made_up_tokens_go_by_the_median_call_and_by_how_many_run_at_once():
    alone = calls((0, 10), (10, 20), (20, 1020))
    assert latency.timing_of(alone, PREDICT).tokens_per_s == pytest.approx(1600)
    assert latency.timing_of(alone * 2, PREDICT).tokens_per_s == pytest.approx(3200)


def test_start_times_change_no_figure_of_calls_that_follow_each_other():
    chance = random.Random(0)
    latencies_ms = [round(chance.lognormvariate(-3, 2), 6) for _ in range(2000)]
    # They are a tenth of a microsecond apart, in a race that was resumed after a month.
    starts_s = itertools.accumulate((ms / 1000 + 1e-7 for ms in latencies_ms), initial=2.6e6)
    bare = [Sample(0, 0, ms) for ms in latencies_ms]
    dated = [one._replace(started_s=round(at, 9)) for one, at in zip(bare, starts_s, strict=False)]
    for samples in (dated, bare[:1000] + dated[1000:]):
        assert latency.timing_of(samples, PREDICT) == latency.timing_of(bare, PREDICT)
        assert passes.timing_of(samples, ON_DATA, PREDICT) == passes.timing_of(
            bare, ON_DATA, PREDICT
        )
