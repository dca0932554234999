"""From what a contest gathered to each cell's params, metrics and tags."""

import json
import os
import statistics
import time
from dataclasses import asdict, astuple, replace

import duelbench
from duelbench.measure import machine
from duelbench.measure.contest import Contest
from duelbench.measure.entry import Entry
from duelbench.results import Record, Result
from duelbench.stats import latency, paired

_DRIFT = 0.10
#: Variables that change what a framework does, and that a worker inherits.
_TUNING = (
    "CUDA_VISIBLE_DEVICES", "DNNL_DEFAULT_FPMATH_MODE", "GOMP_CPU_AFFINITY", "KMP_AFFINITY",
    "KMP_BLOCKTIME", "LD_PRELOAD", "MALLOC_ARENA_MAX", "NVIDIA_TF32_OVERRIDE", "OMP_PLACES",
    "OMP_PROC_BIND", "OMP_WAIT_POLICY", "ONEDNN_DEFAULT_FPMATH_MODE", "ONEDNN_MAX_CPU_ISA",
    "PYTORCH_CUDA_ALLOC_CONF", "TF_ENABLE_ONEDNN_OPTS", "TF_XLA_FLAGS",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "XLA_FLAGS",
)  # fmt: skip


def results_of(contest: Contest, memory_limit: int) -> list[Result]:
    standings = _standings(contest)
    results = []
    for entry in contest.entries:
        metrics, tags = _metrics(entry), _tags(entry, contest)
        if not entry.failure:
            tags["standing"] = standings[entry.cell.id]
            _add_comparison(entry, contest, metrics, tags)
        tags |= _twin_tags(entry, contest)
        if warnings := _warnings(entry, contest, tags):
            tags["warnings"] = "\n".join(warnings)
        record = Record(_params(entry, contest, memory_limit), metrics, tags)
        samples = () if entry.failure else tuple(entry.samples)
        times = contest.started_ms, round(time.time() * 1000)
        results.append(Result(entry.cell, record, samples, entry.log, *times))
    return results


def _params(entry: Entry, contest: Contest, memory_limit: int) -> dict[str, str]:
    workload, setup = entry.cell.workload, entry.cell.setup
    params = {
        "model": workload.model.name,
        "checkpoint": workload.model.name if workload.model.is_checkpoint else None,
        "revision": workload.model.revision,
        "weights": workload.weights,
        "seed": workload.seed,
        "task": workload.task,
        "batch": workload.batch,
        "seq_len": workload.seq_len,
        "new_tokens": workload.new_tokens,
        "framework": setup.framework.name,
        "accelerator": setup.accelerator,
        "mode": setup.mode,
        "device": setup.device,
        "device.index": setup.device_index,
        "dtype": setup.dtype,
        "threads": entry.threads,
        "autograd": setup.autograd,
        "python": entry.python,
        "replica": setup.replica,
        "memory_limit": f"{memory_limit / 1e6:.0f}MB",
    }
    for name, value in asdict(contest.measure).items():
        params[f"measure.{name}"] = "adaptive" if value is None else value
    return {key: _text(value) for key, value in params.items() if value is not None}


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _metrics(entry: Entry) -> dict[str, float]:
    workload = entry.cell.workload
    status = entry.failure.status if entry.failure else "ok"
    metrics = {
        "oom": float(status == "oom"),
        "batch": float(workload.batch),
        "seq_len": float(workload.seq_len),
    }
    if status == "mismatch" and "output_error" in entry.peaks:
        metrics["output_error"] = entry.peaks["output_error"]
    if status == "ok":
        metrics |= entry.firsts | entry.peaks | latency.latency_metrics(entry.samples)
        metrics |= latency.generation_metrics(entry.samples, workload.new_tokens or 0)
        tokens = workload.batch * (workload.new_tokens or workload.seq_len)
        metrics["tokens_per_s"] = tokens / metrics["latency_median_ms"] * 1000
    return metrics


def _tags(entry: Entry, contest: Contest) -> dict[str, str]:
    cell = entry.cell
    tags = {
        "status": entry.failure.status if entry.failure else "ok",
        "reason": entry.failure.reason.strip()[:2000] if entry.failure else "",
        "setup": cell.setup.label,
        "baseline": contest.entries[0].cell.setup.label,
        "reference": contest.reference.cell.setup.label if "output_error" in entry.peaks else "",
        "cell_id": cell.id,
        "workload_id": cell.workload.id,
        "position": str(cell.position),
        "rerun_of": cell.rerun_of or "",
        "notes": "\n".join(entry.notes),
        "variables": " ".join(
            f"{name}={os.environ[name]}" for name in _TUNING if name in os.environ
        ),
        "version.duelbench": duelbench.__version__,
    }
    return entry.facts | machine.facts() | {key: value for key, value in tags.items() if value}


def _add_comparison(
    entry: Entry, contest: Contest, metrics: dict[str, float], tags: dict[str, str]
) -> None:
    baseline = contest.entries[0]
    tags["contended"] = _text(entry.is_contended)
    tags["process_medians_ms"] = _numbers(latency.process_medians(entry.samples))
    tags["verdict"], tags["paired"] = "unsure", "false"
    if entry is baseline:
        rivals = [other for other in contest.entries[1:] if not other.failure]
        is_paired = any(paired.ratios_by_process(entry.samples, other.samples) for other in rivals)
        tags["verdict"], tags["paired"] = "baseline", _text(is_paired)
        metrics["speedup"] = 1.0
    elif not baseline.failure:
        estimate = paired.speedup(baseline.samples, entry.samples)
        metrics["speedup"] = estimate.value
        if estimate.low is not None and estimate.high is not None:
            metrics["speedup_low"], metrics["speedup_high"] = estimate.low, estimate.high
        tags["verdict"] = paired.verdict(estimate, contest.measure.margin)
        if ratios := paired.ratios_by_process(baseline.samples, entry.samples):
            tags["paired"] = "true"
            tags["process_speedups"] = _numbers([statistics.median(r) for r in ratios.values()])


def _twin_tags(entry: Entry, contest: Contest) -> dict[str, str]:
    """Against the same setup in the first interpreter, which need not be the baseline."""
    setup = entry.cell.setup
    first = replace(setup, interpreter=0).id
    twin = next((other for other in contest.entries if other.cell.setup.id == first), None)
    if twin is None or twin is entry:
        return {}
    if twin.failure or entry.failure:
        return {"twin": twin.cell.id}
    slowdown = astuple(paired.speedup(entry.samples, twin.samples))
    return {"twin": twin.cell.id, "twin_slowdown": json.dumps(slowdown)}


def _numbers(values: list[float]) -> str:
    return json.dumps([float(f"{value:.6g}") for value in values])


def _standings(contest: Contest) -> dict[str, str]:
    """``winner`` if faster than every other; else ``tie`` with those it is not faster than."""
    finished = [entry for entry in contest.entries if not entry.failure]
    if len(finished) < 2:
        return {entry.cell.id: "alone" for entry in finished}
    best = max(finished, key=lambda entry: paired.speedup(finished[0].samples, entry.samples).value)
    standings = {}
    for entry in finished:
        if entry is not best:
            lead = paired.verdict(
                paired.speedup(entry.samples, best.samples), contest.measure.margin
            )
            standings[entry.cell.id] = "behind" if lead == "faster" else "tie"
    return standings | {best.cell.id: "tie" if "tie" in standings.values() else "winner"}


def _warnings(entry: Entry, contest: Contest, tags: dict[str, str]) -> list[str]:
    if entry.failure:
        return []
    baseline, cores = contest.entries[0], machine.usable_cores()
    is_rival = entry is not baseline
    reference = contest.reference
    conditions = {
        "Other programs used the CPU during timing. Stop them, and run the cell again.":
            entry.is_contended,
        f"Latency drifted by over {_DRIFT:.0%} during timing. Rely on the speed-up rather than "
        "on the milliseconds, or raise measure.warmup.":
            abs(latency.drift(entry.samples)) > _DRIFT,
        "Calls were still getting quicker when the warm-up ran out. Raise measure.max_seconds.":
            not entry.is_steady,
        f"threads={entry.threads} is more than the {cores} usable cores. Use threads={cores}.":
            entry.threads > cores,
        f"Outputs were not checked: the reference, {reference.cell.setup.label}, did not run "
        f"({reference.failure.status if reference.failure else ''}). List first a float32 "
        "setup without accelerator that does.":
            "output_error" not in entry.peaks,
        f"No speed-up: the baseline, {baseline.cell.setup.label}, did not run. "
        "Choose another with baseline=.":
            is_rival and baseline.failure,
        "Measured apart from the baseline, as both did not fit in memory. Free some for a verdict.":
            is_rival and not baseline.failure and tags["paired"] == "false",
    }  # fmt: skip
    return [warning for warning, applies in conditions.items() if applies]
