"""Turns under a rate, with the workers' real loop on a made-up clock."""

from types import SimpleNamespace

import numpy as np
import pytest

from duelbench.core.results import Sample
from duelbench.measure import arrivals
from duelbench.stats.queues import responses_ms
from duelbench.worker.serving import requests


@pytest.fixture
def queue_of(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(requests, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(
        requests, "sleep_until", lambda at: vars(clock).update(now=max(at, clock.now))
    )

    def make(rate, busy_ms):
        schedule = arrivals.arrivals_of(rate, len(busy_ms), seed=0, process=0)
        worker = requests.Requests(
            schedule, lambda n: vars(clock).update(now=clock.now + busy_ms[n] / 1000)
        )

        def serve(numbers, from_s, free_at_s, most_s):
            reply = worker.serve(
                first=numbers.start,
                stop=numbers.stop,
                origin_s=clock.now + 0.005 - from_s,
                free_at_s=max(free_at_s[0], from_s),
                give_up_at_s=from_s + most_s,
                tickets=None,
            )
            fields = [{k: v for k, v in one.items() if k != "request"} for one in reply["answered"]]
            return [Sample(0, 0, **one) for one in fields]

        return arrivals.Queue(serve, rate, schedule, instances=1)

    return make


def uninterrupted_ms(queue, busy_ms):
    return responses_ms(1000 * np.c_[queue.arrivals_s], np.c_[busy_ms], 1)[:, 0]


@pytest.mark.parametrize("load", [0.3, 0.95, 1.1])
def test_turns_change_no_response_however_busy_the_queue(queue_of, load):
    times = [np.random.default_rng(seed).exponential(20 * load, 3000) for seed in (1, 2)]
    queues = [queue_of(50, busy_ms) for busy_ms in times]
    arrivals.race(queues)
    for queue, busy_ms in zip(queues, times, strict=True):
        found = [sample.response_ms for sample in queue.samples]
        np.testing.assert_allclose(found, uninterrupted_ms(queue, busy_ms), atol=0.01)
    first, second = ([sample.turn for sample in queue.samples] for queue in queues)
    assert first == second and len(set(first)) == 30


@pytest.mark.parametrize("at", [5, 980])
def test_one_long_stall_delays_those_behind_it_and_drops_no_request(queue_of, at):
    busy_ms = np.full(1000, 4.0)
    busy_ms[at] = 9000
    arrivals.race([queue := queue_of(50, busy_ms)])
    found = [sample.response_ms for sample in queue.samples]
    np.testing.assert_allclose(found, uninterrupted_ms(queue, busy_ms), atol=0.01)
    assert found[at + 10] > 8000


def test_a_plainly_overloaded_cell_is_dropped_soon_and_its_rival_goes_on(queue_of):
    slow, quick = queue_of(100, [500.0] * 6000), queue_of(100, [2.0] * 6000)
    arrivals.race([slow, quick])
    assert len(quick.samples) == 6000 and 3 <= len(slow.samples) <= 40


def test_arrivals_follow_the_seed_and_the_set_of_processes():
    drawn = [
        tuple(arrivals.arrivals_of(30, 3000, *ids)) for ids in [(0, 0), (0, 0), (1, 0), (0, 1)]
    ]
    assert len(set(drawn)) == 3 and drawn[0] == drawn[1]
    gaps = np.diff(drawn[0])
    assert (gaps.mean(), gaps.std()) == pytest.approx((1 / 30, 1 / 30), rel=0.07)
