"""Hold ``rate`` and ``tune --goal capacity`` against theory, simulation, LoadGen and later runs.

    python benchmarks/capacity.py TEXTS [--model tagger] [--part theory] [--keep FOLDER]

TEXTS has one text a line. The part ``loadgen`` needs ``pip install mlcommons-loadgen``.
"""

import decimal
import json
import math
import shlex
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
from harness import ROOT, RUN, cells_in, options_for, rate, share, sweep, timed, workspace
from scipy import optimize, special

from duelbench.core.cells import grouped
from duelbench.measure.arrivals import arrivals_of
from duelbench.measure.host import machine
from duelbench.stats.queues import responses_ms
from duelbench.stats.responses import p99_of, requests_for_p99

#: Each model with its limit for the p99, in ms.
MODELS = {
    "tagger": ("dslim/bert-base-NER", 150),
    "classifier": ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", 40),
}
PARTS = ("theory", "interval", "loadgen", "again")

CALL_MS = 3
#: By the load. A busy queue's p99 varies so much from run to run that 10% takes this many.
REQUESTS = {0.3: 5000, 0.6: 15_000, 0.9: 150_000}
SIMULATED_RUNS = 200
FRESH_RUNS = 10
REQUESTS_OF_A_FRESH_RUN = 2000


# A worker of fixed duration, against queueing theory


def erlangs_p99(load: float) -> float:
    """Return the p99 of an M/D/1 queue's response, in calls, by Erlang's exact formula."""

    def share_waiting_at_most(calls: float) -> float:
        with decimal.localcontext(prec=120):  # its terms alternate in sign, and are vast
            powers = [Decimal(load) * (k - Decimal(calls)) for k in range(int(calls) + 1)]
            terms = (
                x**k / math.factorial(k) * (-x).exp() if x else 0 for k, x in enumerate(powers)
            )
            return float((1 - Decimal(load)) * sum(terms))

    return 1 + optimize.brentq(lambda calls: share_waiting_at_most(calls) - 0.99, 0.01, 60.5)


def theory(place: Path) -> None:
    for load, requests in REQUESTS.items():
        per_s = round(load * 1000 / CALL_MS)
        keys = ["framework=fixed", f"env.FIXED_MS={CALL_MS}", "threads=1", f"rate={per_s}"]
        folder = sweep(
            place, "-cd", ROOT / "benchmarks/fixed", *keys, f"measure.samples={requests}"
        )
        (cell,) = cells_in(folder)
        timing, expected_ms = cell.result.timed, CALL_MS * erlangs_p99(load)
        arrivals_ms = 1000 * np.array(arrivals_of(per_s, requests, seed=0, process=0))[:, None]
        ideal_ms = np.percentile(
            responses_ms(arrivals_ms, np.full_like(arrivals_ms, CALL_MS), 1), 99
        )
        print(
            f"{load:.0%} load, {requests:,} requests: p99 {timing.response_p99_ms:.2f} ms against "
            f"{expected_ms:.2f} in theory ({timing.response_p99_ms / expected_ms - 1:+.1%}; target "
            f"within 10%). An ideal worker has {ideal_ms:.2f} on these arrivals. It was "
            f"{timing.utilisation:.1%} busy, and {timing.lateness_p99_ms:.3f} ms late (p99).",
            flush=True,
        )


# The interval of the p99, in simulation


def times_of(kind: str, requests: int, runs: int, chance: np.random.Generator) -> np.ndarray:
    """Return made-up times with a mean of about 1, with a column for each run.

    Rows are spread evenly over their lengths and then shuffled, as a race draws them.
    """
    spread = {"fixed": 0, "rows": 0.5, "long tail": 1.0, "slow spells": 0.3}[kind]
    lengths = np.exp(spread * special.ndtri((np.arange(requests) + 0.5) / requests))
    times = chance.permuted(np.tile(lengths[:, None], runs), axis=0) / np.exp(spread**2 / 2)
    if kind != "fixed":
        times *= chance.lognormal(0, 0.05, times.shape)
    if kind == "slow spells":  # a twentieth of the time, 30 requests in a row take 60% longer
        is_slow = (chance.random((requests // 30 + 1, runs)) < 0.05).repeat(30, axis=0)[:requests]
        times *= (1 + 0.6 * is_slow) / 1.03
    return times


def interval(_place: Path) -> None:
    """Each run has just the fewest requests for which a p99 is given."""
    chance = np.random.default_rng(2)
    for kind in ("fixed", "rows", "long tail", "slow spells"):
        for instances in (1, 4):
            found = [_coverage(kind, instances, load, chance) for load in REQUESTS]
            print(f"{kind}, {instances} instances: {'; '.join(found)} (target 93%)", flush=True)


def _coverage(kind: str, instances: int, load: float, chance: np.random.Generator) -> str:
    per_ms = load * instances

    def simulated(requests: int, runs: int) -> tuple[np.ndarray, np.ndarray]:
        times = times_of(kind, requests, runs, chance)
        arrivals = chance.exponential(1 / per_ms, times.shape).cumsum(axis=0)
        return responses_ms(arrivals, times, instances), times

    responses, times = simulated(50_000, 100)
    truth = np.percentile(responses[2000:], 99)
    responses, times = simulated(
        requests_for_p99(times[:, 0], per_ms * 1000, instances), SIMULATED_RUNS
    )
    estimates = [
        p99_of(responses[:, run], times[:, run], per_ms * 1000, instances)
        for run in range(SIMULATED_RUNS)
    ]
    held = sum(low <= truth <= high for _, low, high in estimates)
    width = np.median([high / low for _, low, high in estimates])
    return f"{load:.0%} load {share(held, SIMULATED_RUNS)}, ends {width:.1f}x apart"


# A real model


def tuned(place: Path, model: str, file: Path) -> dict:
    """Return the decision of a tune with the default minutes, or the one that is kept here."""
    checkpoint, max_p99_ms = MODELS[model]
    if not (place / model).exists():
        flags = ["--goal=capacity", f"--max-p99={max_p99_ms}ms", "--rate=300", f"--output={model}"]
        seconds, said = timed(
            [*RUN, "tune", f"checkpoint={checkpoint}", f"data={file}", *flags], place
        )
        print(f"{said[said.index('What one machine holds') :]}The tune took {seconds:.0f} s.")
    return json.loads((place / model / "decision.json").read_text())


def loadgen(place: Path, model: str, file: Path) -> None:
    decision = tuned(place, model, file)
    promised, capacity = decision["capacity_per_s"], decision["capacity"]
    script = ROOT / "benchmarks/by_hand/loadgen_server.py"
    _, said = timed(
        [sys.executable, script, place / model, file, MODELS[model][1], promised], place
    )
    found = json.loads(said.splitlines()[-1])
    for run in found["runs"]:
        validity = "valid" if run["is_valid"] else "not valid"
        print(f"  LoadGen at {run['rate']:.1f}/s: p99 {run['p99_ms']:.1f} ms, {validity}")
    print(
        f"{model}: LoadGen held {found['held']:.1f}/s, and missed {found['missed']:.1f}. tune says "
        f"{promised:g} to {capacity['high_per_s']:.1f}. Its promise is "
        f"{promised / found['held'] - 1:+.1%} from LoadGen's (target within 15%).",
        flush=True,
    )


def again(place: Path, model: str, file: Path) -> None:
    """Each set of processes is a run, with fresh workers and arrivals of its own."""
    checkpoint, max_p99_ms = MODELS[model]
    decision = tuned(place, model, file)
    keys = [f"checkpoint={checkpoint}", "task=predict", f"data={file}", "judge_rows=20"]
    keys += [*shlex.split(decision["keys"]), f"rate={decision['capacity_per_s']}"]
    # The first set is left out, since it has the arrivals that the tune itself had.
    keys += [f"measure.samples={REQUESTS_OF_A_FRESH_RUN}", f"measure.processes={FRESH_RUNS + 1}"]
    (cell,) = cells_in(sweep(place, *keys))
    _, *runs = grouped(cell.samples, lambda sample: sample.process).values()
    p99s_ms = [np.percentile([sample.response_ms for sample in run], 99) for run in runs]
    met = sum(p99_ms <= max_p99_ms for p99_ms in p99s_ms)
    print(
        f"{model} at {decision['capacity_per_s']:g}/s met {max_p99_ms} ms in "
        f"{rate(met, FRESH_RUNS)} runs (target 9 of 10): "
        f"{', '.join(f'{p99_ms:.1f}' for p99_ms in p99s_ms)}",
        flush=True,
    )


def main() -> None:
    options = options_for(__doc__, MODELS, PARTS)
    parts = options.part or PARTS
    print(machine.facts()["hardware.cpu"], flush=True)
    with workspace(options.keep) as place:
        for part in (theory, interval):
            if part.__name__ in parts:
                part(place)
        for model in options.model or MODELS:
            for part in (loadgen, again):
                if part.__name__ in parts:
                    part(place, model, options.file.absolute())


if __name__ == "__main__":
    main()
