"""Drive a handed-over script with MLPerf LoadGen's Server scenario. It imports no duelbench.

    python loadgen_server.py FOLDER TEXTS MAX_P99_MS RATE_TO_BEGIN_WITH

It searches for the highest rate at which LoadGen's p99 meets the limit, and prints JSON.
"""

import importlib
import json
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mlperf_loadgen as loadgen

QUERIES = 2500
LEAST_S = 30
#: The search steps by this factor until it has a rate on each side, and then halves the gap twice.
STEP = 1.16
HALVINGS = 2


def run_at(rate, max_p99_ms, predict, texts):
    """Return LoadGen's p99 in ms, and whether it calls the run valid."""
    callers = ThreadPoolExecutor(getattr(predict, "INSTANCES", 1))

    def answer(query):
        predict.predict([texts[query.index]])
        loadgen.QuerySamplesComplete([loadgen.QuerySampleResponse(query.id, 0, 0)])

    def issue(queries):
        for query in queries:
            callers.submit(answer, query)

    settings = loadgen.TestSettings()
    settings.scenario = loadgen.TestScenario.Server
    settings.mode = loadgen.TestMode.PerformanceOnly
    settings.server_target_qps = rate
    settings.server_target_latency_ns = int(max_p99_ms * 1e6)
    settings.min_query_count = QUERIES
    settings.min_duration_ms = LEAST_S * 1000
    settings.schedule_rng_seed = settings.sample_index_rng_seed = round(rate * 1000)
    system = loadgen.ConstructSUT(issue, lambda: None)
    library = loadgen.ConstructQSL(len(texts), len(texts), lambda _: None, lambda _: None)
    with tempfile.TemporaryDirectory() as folder:
        logs = loadgen.LogSettings()
        logs.log_output.outdir = folder
        logs.log_output.copy_summary_to_stdout = False
        logs.enable_trace = False
        loadgen.StartTestWithLogSettings(system, library, settings, logs)
        summary = Path(folder, "mlperf_log_summary.txt").read_text()
    loadgen.DestroyQSL(library)
    loadgen.DestroySUT(system)
    p99_ns = re.search(r"99.00 percentile latency \(ns\)\s*: (\d+)", summary)[1]
    return int(p99_ns) / 1e6, "Result is : VALID" in summary


def main(folder, file, max_p99_ms, rate):
    sys.path.insert(0, folder)
    predict = importlib.import_module("predict")
    texts = [line for line in Path(file).read_text().splitlines() if line.strip()]
    predict.predict(texts[:200])
    runs = []

    def holds(rate):
        p99_ms, is_valid = run_at(rate, max_p99_ms, predict, texts)
        runs.append({"rate": rate, "p99_ms": p99_ms, "is_valid": is_valid})
        return p99_ms <= max_p99_ms

    held = missed = None
    while held is None or missed is None:
        if holds(rate):
            held, rate = rate, rate * STEP
        else:
            missed, rate = rate, rate / STEP
    for _ in range(HALVINGS):
        rate = (held * missed) ** 0.5
        held, missed = (rate, missed) if holds(rate) else (held, rate)
    print(json.dumps({"held": held, "missed": missed, "runs": runs}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]), float(sys.argv[4]))
