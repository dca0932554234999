"""What the check against the makers' code adds to a sweep. The target is 15 s for DistilBERT.

python benchmarks/verification_time.py data=FILE [KEY=VALUE ...]
"""

import sys
import time

import harness  # noqa: F401 (puts this checkout on the path)

from duelbench.config.planning import plan_sweep
from duelbench.measure.checks import verifying
from duelbench.measure.feeding import feed_for
from duelbench.measure.measuring import Observer, open_pool

CHECKPOINT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MOST_SECONDS, RUNS = 15, 3


def seconds_of_one_check(keys: list[str]) -> float:
    plan = plan_sweep([f"checkpoint={CHECKPOINT}", "task=predict", *keys]).plan
    with open_pool(plan.settings, Observer(), None) as pool:
        worker = pool[cell := plan.cells[0]]
        feed = feed_for(cell, worker.open(), (cell,), pool)
        worker.prepare(feed.timed, feed.checked)
        started = time.perf_counter()
        truth = verifying.truth_for(cell, feed, pool.makers)
        verifying.verify(pool, cell, feed, truth)
        if truth.lack:
            raise SystemExit(truth.remark)
        return time.perf_counter() - started


if __name__ == "__main__":
    times_s = [seconds_of_one_check(sys.argv[1:]) for _ in range(RUNS)]
    print(f"The check took {', '.join(f'{one:.1f}' for one in times_s)} s of {MOST_SECONDS}.")
    sys.exit(max(times_s) > MOST_SECONDS)
