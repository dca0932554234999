"""A tune's real search and choice, on a bench whose setups have made-up speeds and answers."""

import json
import random
from dataclasses import replace
from unittest import mock

import numpy as np

from duelbench.core.decision import Wishes
from duelbench.core.keys import Settings
from duelbench.core.results import Measurement, Sample
from duelbench.measure.arrivals import arrivals_of
from duelbench.measure.building import Built
from duelbench.measure.host import machine
from duelbench.measure.stopping import readings_for
from duelbench.measure.workers.process import Failure, OutOfTime
from duelbench.stats.analysis import results_of
from duelbench.stats.queues import responses_ms
from duelbench.stats.shares import exact_share, pooled_mean
from duelbench.tuning import candidates, naming
from duelbench.tuning.clock import Clock
from duelbench.tuning.deciding import decide
from duelbench.tuning.figures import Stage
from duelbench.tuning.findings import Findings
from duelbench.tuning.job import Job
from duelbench.tuning.search import Search
from duelbench.tuning.space import space_of, wishes_for

PLAIN_MS = 40
BUILD_S = 15


def job_of(*keys, rows=1821, instructions="avx2", fewer_threads=(), **wishes):
    space = space_of(
        ["checkpoint=org/name", "threads=2", "data=sample", *keys], [], Wishes(**wishes)
    )
    wishes = wishes_for(space, Wishes(**wishes))
    with mock.patch.object(machine, "facts", lambda: {"hardware.cpu_instructions": instructions}):
        rivals, _ = candidates.setups_in(space, wishes)
    return Job(
        wishes=wishes,
        baseline=space.baseline,
        rivals=rivals,
        shapes=candidates.shapes_in(space, wishes, "text", rows),
        fewer_threads=fewer_threads,
        item_s=PLAIN_MS / 1000,
        lanes=2,
        rows=rows,
        spare_rows=rows - min(rows // 4, 100),
    )


class MadeUpTune:
    """``speeds`` and ``changes`` are by a setup's name in words; the longest beginning counts.

    A speed is over plain PyTorch's, a status, or a function of the cell. A change is the share of
    answers that differ, or a generator's KL divergence. ``work`` lists each step that was taken.
    """

    #: Under load, requests take this many times as long, and the setups of these names crash.
    slowdown_under_load = 1
    failing_under_load = ()
    #: In the first race under load, one request takes this much longer.
    stall_ms = 0

    def __init__(self, job, speeds, changes=(), in_confirming=(), refused=()):
        self.job, self.speeds, self.changes = job, speeds, dict(changes)
        self.in_confirming, self.refused = dict(in_confirming), refused
        self.findings, self.stage = Findings(), None
        self.now, self.work, self._judged = 0.0, [], {}

    def decide(self, minutes=60):
        """Decide from the findings as they would be read from the tune's file."""
        self.findings = Findings.from_json(json.loads(json.dumps(self.findings.to_json())))
        clock = Clock(minutes, now=lambda: self.now)
        search = Search(self.job, self.findings, self, clock, save=lambda: None)
        decided = decide(search, self._hand_over, self.stage)
        self.stage = decided.stage
        return decided.decision

    def did(self, kind):
        return [name for step, name, *_ in self.work if step == kind]

    def _hand_over(self, decision, cell, _result):
        if self._name(cell) in self.refused:
            raise Failure("mismatch", "its script fails")
        return decision

    def _name(self, cell):
        return naming.unmeasured(cell, self.job.baseline).name

    def _looked_up(self, table, cell, default):
        keys = [key for key in table if self._name(cell).startswith(key)]
        value = table[max(keys, key=len)] if keys else default
        return value(cell) if callable(value) else value

    def _speed(self, cell):
        speed = self._looked_up(self.speeds, cell, 1)
        return speed * 0.9 if "not fused" in self._name(cell) and speed != str(speed) else speed

    def say(self, line):
        pass

    def build(self, cells, seconds):
        needed_s = BUILD_S * -(-len(cells) // self.job.lanes)
        self.now += min(needed_s, seconds)
        if needed_s > seconds:
            return [Built(cell, seconds, OutOfTime()) for cell in cells]
        self.work += [("build", self._name(cell)) for cell in cells]
        statuses = [speed if isinstance(speed := self._speed(c), str) else None for c in cells]
        return [
            Built(cell, BUILD_S, status and Failure(status, "made up"))
            for cell, status in zip(cells, statuses, strict=True)
        ]

    def time(self, cells, size, seconds):
        self.work += [("time", self._name(cell)) for cell in cells[1:]]
        return self._race(cells, size, {}, {})

    def judge(self, cell, rows, standings, seconds):
        self.work.append(("judge", self._name(cell), rows))
        self.now += (rows - self._judged.get(cell.id, 0)) * PLAIN_MS / 1000 / self._speed(cell)
        self._judged[cell.id] = rows
        if self.job.task.generates:
            return self._divergence(self._looked_up(self.changes, cell, 0), rows)
        hits = rows - round(rows * self._looked_up(self.changes, cell, 0))
        names = ("agreement", "agreement_low", "agreement_high")
        return lambda risk: {
            "agreement_rows": rows,
            "agreement_measure": "share",
            **dict(zip(names, exact_share(hits, rows, risk), strict=True)),
        }

    def _divergence(self, mean, rows):
        nats = mean * np.resize([0.6, 1.0, 1.4], rows)
        names = ("kl_divergence", "kl_divergence_low", "kl_divergence_high")
        return lambda risk: {
            "agreement_rows": rows,
            **dict(zip(names, pooled_mean(nats, np.ones(rows), risk), strict=True)),
        }

    def confirm(self, cells, size, judged):
        self.work.append(("confirm", [self._name(cell) for cell in cells], size))
        return self._race(cells, size, judged, self.in_confirming)

    def load(self, cells, rate_per_s, requests):
        self.work.append(("load", [self._name(cell) for cell in cells], rate_per_s))
        self.now += len(cells) * requests / rate_per_s
        arrivals_ms = 1000 * np.c_[arrivals_of(rate_per_s, requests, 0, 0)]
        measurements = []
        for cell in cells:
            instances = cell.setup.instances
            busy_ms = instances * PLAIN_MS / self._speed(cell) * self.slowdown_under_load
            answered_ms = responses_ms(arrivals_ms, np.full_like(arrivals_ms, busy_ms), instances)
            samples = [
                Sample(0, n // 50, busy_ms, started_s=n, wait_ms=answered - busy_ms)
                for n, answered in enumerate(answered_ms[:, 0])
            ]
            if len(self.did("load")) == 1:
                samples[7] = samples[7]._replace(latency_ms=busy_ms + self.stall_ms)
            status = "overloaded" if rate_per_s * busy_ms >= 1000 * instances else "ok"
            measurements.append(
                Measurement(
                    cell=replace(cell, workload=replace(cell.workload, rate=rate_per_s)),
                    status="crashed" if self._name(cell) in self.failing_under_load else status,
                    samples=tuple(samples),
                )
            )
        return _stage_of(measurements).of(cells)

    def _race(self, cells, size, judged, otherwise):
        self.now += size.seconds
        chance, settings = random.Random(len(self.work)), Settings()
        raced = [replace(cell, across=("batch", "padding")) for cell in cells]
        measurements = []
        for cell in raced:
            speed = self._looked_up(otherwise, cell, self._speed(cell))
            found = Measurement(cell=cell, resolved={"python": "python", "threads": "2"})
            if isinstance(speed, str):
                measurements.append(replace(found, status=speed, reason="made up"))
                continue
            call_ms = cell.setup.instances * cell.workload.batch * PLAIN_MS / speed
            samples = [
                Sample(0, n, call_ms * chance.lognormvariate(0, 0.01), started_s=1000.0 * n)
                for n in range(200)
                for _ in range(cell.setup.instances)
            ]
            if self.job.task.generates:  # whose first token takes 10 ms in 4 bits, and else 1 ms
                first_ms = 10 if "int4" in self._name(cell) else 1
                samples = [sample._replace(first_token_ms=first_ms) for sample in samples]
            readings = readings_for(cell, settings.measure) | dict(judged.get(cell.id, {}))
            own = {"output_error": 1e-6, "peak_memory_mb": 500.0, "model_size_mb": 268.0}
            measurements.append(replace(found, samples=tuple(samples), **own, **readings))
        return _stage_of(measurements).of(cells)


def _stage_of(measurements):
    return Stage(
        {one.cell.id: one.cell for one in measurements},
        {result.cell_id: result for result in results_of(measurements, Settings())},
        {one.cell.id: one.samples for one in measurements},
    )
