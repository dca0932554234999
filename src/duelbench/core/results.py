"""What measuring a cell gives, and what analysis makes of it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from duelbench.core.cells import Cell
from duelbench.core.profiles import Profile

#: Statuses that are an answer. Any other makes the sweep exit with 1.
ANSWERS = frozenset({"ok", "oom", "overloaded", "too_long", "unsupported"})
#: The value of ``verified_against`` where no outside code checked the reference.
UNVERIFIED = "nothing"
#: The files that every cell's folder has: its result, its config, its samples and its log.
CELL_FILES = ("result.json", "config.yaml", "samples.csv", "worker.log")
#: Added before rounding down, so that a share such as 0.29 does not lose a digit as a float.
_ROUNDING_SLACK = 1e-6
_DECIMALS_OF_NATS = 4


class Sample(NamedTuple):
    """One timed call. Cells are paired where ``process`` and ``turn`` are the same."""

    process: int  # its set of processes
    turn: int
    latency_ms: float
    first_token_ms: float | None = None
    worker: int = 0  # how often its setup's worker had been renewed by then
    #: When it began, counted from the start of its race. Samples before format 11 do not say.
    started_s: float | None = None
    instance: int = 0  # which of its setup's instances made the call
    #: Under a rate, a call is a request. This is the time from its scheduled arrival to its start.
    wait_ms: float | None = None
    #: The part of that wait for which its instance was free, and only late in waking.
    late_ms: float | None = None

    @property
    def response_ms(self) -> float:
        """The time from its scheduled arrival to its answer."""
        return (self.wait_ms or 0) + self.latency_ms

    @property
    def busy_ms(self) -> float:
        """For how long it kept its instance from the next request."""
        return (self.late_ms or 0) + self.latency_ms

    @property
    def ended_s(self) -> float | None:
        return None if self.started_s is None else self.started_s + self.latency_ms / 1000


class Estimate(NamedTuple):
    """A value with its 95% interval, if it has one."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def inverse(self) -> "Estimate":
        """The same ratio with its two sides swapped."""
        low = 1 / self.high if self.high else self.high
        high = 1 / self.low if self.low else self.low
        return Estimate(1 / self.value, low, high)


@dataclass(frozen=True, kw_only=True)
class Readings:
    """What is read off a worker, beside its samples.

    Each field is stored under its own name, and docs/results.md says what it means.
    """

    status: str = "ok"
    reason: str = ""
    #: True or absent: a tune's deadline cut the cell off, which says nothing against its setup.
    ran_out_of_time: bool | None = None
    notes: tuple[str, ...] = ()
    #: Tags on what ran, and where: ``version.torch``, ``hardware.cpu``, ``attention``.
    facts: Mapping[str, str] = field(default_factory=dict)
    reference: str = ""  # the label of the setup that the outputs were checked against
    contended: bool | None = None
    lossy: bool | None = None  # true or absent
    model_size_mb: float | None = None

    # These say how its samples give intervals, so that they do the same in every later release.
    interval_method: str = ""
    offset_allowance: float | None = None
    allowance_basis: str = ""

    # These are from the first worker, since later ones find the file and compile caches warm.
    load_s: float | None = None
    prepare_s: float | None = None

    # Only a lossy setup has this, from its last worker.
    output_cosine: float | None = None

    # Each of these is the largest over all workers.
    output_error: float | None = None
    peak_memory_mb: float | None = None
    peak_device_memory_mb: float | None = None

    # Only a module with a twin has these, on its float32 outputs against those of the twin's code.
    twin_outputs: str = ""  # same, changed or reshaped
    twin_output_error: float | None = None

    # Only a cell with ``data`` has these. Each pass of the timing covers the rows and tokens once.
    timed_rows: float | None = None
    timed_tokens: float | None = None
    timed_audio_s: float | None = None  # which seeded clips have too
    padding_share: float | None = None
    preprocess_ms: float | None = None  # for one batch
    cut_rows: float | None = None
    batch_length: float | None = None  # in tokens or samples, if all batches have the same
    calibration_rows: float | None = None
    verified_against: str = ""  # the outside code that the reference matched

    # Where ``seq_len`` cuts rows otherwise than the model's own limit, these say how many. On some
    # of them, they say how far that outside code's answers are those it gives without ``seq_len``.
    recut_rows: float | None = None
    cut_agreement_rows: float | None = None
    cut_agreement: float | None = None
    cut_agreement_low: float | None = None
    cut_agreement_high: float | None = None
    cut_neighbour_overlap: float | None = None
    cut_neighbour_overlap_low: float | None = None
    cut_neighbour_overlap_high: float | None = None

    # These are from the first worker, on all rows that were drawn and not used for calibration.
    agreement_measure: str = ""
    agreement_rows: float | None = None
    agreement: float | None = None
    agreement_low: float | None = None
    agreement_high: float | None = None
    neighbour_overlap: float | None = None  # among those rows
    neighbour_overlap_low: float | None = None
    neighbour_overlap_high: float | None = None
    differing_rows: str = ""
    kl_divergence: float | None = None  # for generation, in nats for a token
    kl_divergence_low: float | None = None
    kl_divergence_high: float | None = None
    first_departures: str = ""  # for generation: rows, each with the first token that differs
    accuracy: float | None = None
    accuracy_low: float | None = None
    accuracy_high: float | None = None
    accuracy_change: float | None = None  # from the reference's
    accuracy_change_low: float | None = None
    accuracy_change_high: float | None = None

    # Only a profiled cell has these, and all but the first only if PyTorch could count its work.
    profiled: Profile | None = None
    gflop_per_call: float | None = None
    gflops: float | None = None
    peak_gflops: float | None = None  # of this machine, in the cell's dtype and with its threads
    peak_share: float | None = None
    bandwidth_gb_per_s: float | None = None  # of this machine, for as many weights as the cell's
    most_speedup: float | None = None  # that any setup could have over it, within those two
    bound_by: str = ""


@dataclass(frozen=True, kw_only=True)
class Measurement(Readings):
    """All that measuring has found about one cell, before any analysis."""

    cell: Cell
    #: What the keys that were left open came to: ``threads``, ``python``, ``memory_limit``.
    resolved: Mapping[str, str] = field(default_factory=dict)
    samples: tuple[Sample, ...] = ()
    warnings: tuple[str, ...] = ()
    log: str = ""
    #: The files that its workers gave, by their names. None is named like one of ``CELL_FILES``.
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    # When its race began and ended, since the epoch.
    started_ms: int = 0
    ended_ms: int = 0


class Progress(NamedTuple):
    """A race after some, but not all, of its sets of processes."""

    sets: int  # that are done
    measurements: tuple[Measurement, ...]


@dataclass(frozen=True, kw_only=True)
class Timing:
    """What one cell's samples say about it."""

    samples: float
    latency_mean_ms: float
    latency_median_ms: float
    tokens_per_s: float | None = None
    items_per_s: float | None = None
    real_time_factor: float | None = None  # seconds of work for each second of audio
    latency_std_ms: float | None = None
    latency_p90_ms: float | None = None
    latency_p95_ms: float | None = None
    latency_p99_ms: float | None = None
    first_token_ms: float | None = None
    next_token_ms: float | None = None

    # Only a cell under a rate has these. A percentile is absent if there were too few requests.
    response_p50_ms: float | None = None
    response_p99_ms: float | None = None
    response_p99_low_ms: float | None = None
    response_p99_high_ms: float | None = None
    requests_for_p99: float | None = None
    utilisation: float | None = None  # the share of the instances' time that the rate takes
    lateness_p99_ms: float | None = None

    @property
    def counts_items(self) -> bool:
        """Whether its throughput is in items, and not in tokens.

        Items come first, since two tokenisers make different numbers of tokens of one text. But
        every generator writes the same number, and people know it by its tokens a second.
        """
        is_generator = bool(self.first_token_ms and self.tokens_per_s)
        return bool(self.items_per_s) and not is_generator

    @property
    def throughput(self) -> float:
        """The rate that reports rank by."""
        return (self.items_per_s if self.counts_items else self.tokens_per_s) or 0


@dataclass(frozen=True, kw_only=True)
class Result(Readings):
    """A cell as reports see it. Each field is logged under its own name; see ``records.py``."""

    params: Mapping[str, str]  # as the keys declare them
    setup: str
    cell_id: str
    workload_id: str = ""
    position: int = 0
    rerun_of: str = ""
    warnings: tuple[str, ...] = ()
    timing: Timing | None = None
    timed_workers: float | None = None
    latency_drift: float | None = None
    process_medians_ms: list[float] | None = None
    #: Under a rate: the requests a second beyond which its queue grows without end.
    capacity_per_s: float | None = None

    # These say how it stands within its race.
    contender: str = ""  # its label there, where ``across`` makes that more than its setup
    race_id: str = ""
    across: str = ""
    speedup_basis: str = ""  # what speed-ups compare, unless that is the time per call
    baseline: str = ""
    speedup: Estimate | None = None
    verdict: str = ""
    paired: bool | None = None
    process_speedups: list[float] | None = None
    standing: str = ""
    race_leader: str = ""  # the label of the cell that seems fastest
    race_leader_speedup: Estimate | None = None  # over this cell, if the two took turns
    twin: str = ""
    twin_slowdown: Estimate | None = None

    # For a re-run, these describe the run that it repeats.
    original_status: str = ""
    original_setup: str = ""
    original_median_ms: float | None = None
    median_change_pct: float | None = None
    rerun_changes: tuple[str, ...] = ()

    # These describe its sweep, and where it was read from.
    sweep: str = ""
    sweep_cells: int = 0
    command: str = ""
    run_id: str = ""  # if it was read from MLflow
    measured_at: datetime | None = None  # stored as the run's start time, and not as a tag
    other_metrics: Mapping[str, float] = field(default_factory=dict)

    def with_tags(self, tags: Mapping[str, str]) -> "Result":
        """Return it with the user's tags, and with a warning for each that could not be applied.

        What an outside backend logs is known only once it has run, and wins.
        """
        warnings = (
            f"mlflow.tags.{name} was not applied, because the backend logs {name} itself."
            for name in tags
            if name in self.facts
        )
        return replace(self, facts={**tags, **self.facts}, warnings=(*self.warnings, *warnings))

    @property
    def is_reference(self) -> bool:
        return self.reference == self.label

    @property
    def agreement_marks(self) -> list[str]:
        """The phrases that say how far its answers are the reference's, one for each measure."""
        if self.agreement is None:
            return ["quality not measured"]
        marks = [f"{percent_of(self.agreement)}% agreement"]
        if self.neighbour_overlap is not None:
            kept = percent_of(self.neighbour_overlap, 1)
            marks.append(f"{kept}% of neighbours among {self.agreement_rows:,.0f}")
        if self.kl_divergence is not None:
            marks.append(f"KL {nats_of(self.kl_divergence)}")
        return marks

    @property
    def agreement_mark(self) -> str:
        """The phrases of ``agreement_marks`` in one line."""
        return ", ".join(self.agreement_marks)

    @property
    def label(self) -> str:
        """What tells it from the other cells of its race."""
        return self.contender or self.setup

    @property
    def series(self) -> str:
        """Its column in a table and its line in a chart, where the batch is an axis."""
        return series_of(self.label, self.batch)

    @property
    def race(self) -> tuple[str, str]:
        """A key that the results of one race share, and no others."""
        return self.sweep, self.race_id or self.workload_id

    @property
    def timed(self) -> Timing:
        """Its ``timing``, where the caller knows that it has one."""
        assert self.timing, f"a cell that is {self.status} has no timing"
        return self.timing

    @property
    def model(self) -> str:
        return self.params["model"]

    @property
    def task(self) -> str:
        return self.params["task"]

    @property
    def batch(self) -> int:
        return int(self.params["batch"])

    @property
    def seq_len(self) -> int:
        """Its length, or 0 for images, audio and texts that only the model's own limit cuts."""
        return int(self.params.get("seq_len", 0))

    @property
    def instances(self) -> int:
        return int(self.params.get("instances", 1))

    @property
    def rate(self) -> float | None:
        """The requests that arrived in a second, or None if calls followed each other."""
        return float(self.params["rate"]) if "rate" in self.params else None

    @property
    def later_tokens_per_s(self) -> float | None:
        """How many tokens a generator writes each second after the first, in all rows together."""
        next_token_ms = self.timing.next_token_ms if self.timing else None
        return self.batch * 1000 / next_token_ms if next_token_ms else None

    @property
    def margin(self) -> float:
        return float(self.params["measure.margin"])

    @property
    def memory_mb(self) -> float | None:
        """The peak where the model lives: on the card for CUDA, else on the host."""
        is_cuda = self.params["device"] == "cuda"
        return self.peak_device_memory_mb if is_cuda else self.peak_memory_mb


def series_of(label: str, batch: int) -> str:
    """Return a cell's label without its batch size, which it has only under ``across=batch``."""
    before, _, after = label.rpartition(f"@batch{batch}")
    return before + after


def percent_of(share: float, decimals: int = 2) -> str:
    """Return the share in percent, rounded down so that nothing short of all reads as 100."""
    steps = math.floor(share * 10 ** (decimals + 2) + _ROUNDING_SLACK)
    return f"{steps / 10**decimals:.{decimals}f}"


def nats_of(divergence: float) -> str:
    """Write a KL divergence with two digits. One that is only rounding reads as 0."""
    return f"{round(divergence, _DECIMALS_OF_NATS):.2g}"


def time_of(epoch_ms: int | None) -> datetime | None:
    """Return a stored time in the local time zone, or None if none was stored."""
    return datetime.fromtimestamp(epoch_ms / 1000).astimezone() if epoch_ms else None


def equipment_in(facts: Mapping[str, str]) -> dict[str, str]:
    """Return the tags that describe the hardware and the libraries."""
    return {key: value for key, value in facts.items() if key.startswith(("version.", "hardware."))}
