"""What ``tune`` is asked for and what it decides, which is also the form of ``decision.json``.

To store something more, add a field with a default to one of these classes. Files without it still
open, and so do files with fields that this release lacks: see ``json_fields.py``.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from duelbench.core.capacity import Capacity
from duelbench.core.formats import FORMAT
from duelbench.core.json_fields import JsonFields
from duelbench.core.results import Estimate, Result
from duelbench.core.wording import threads_in_words

DECISION = "decision.json"
#: In the folder that holds a tune's races: what it was asked, and what it has found so far.
TUNE = "tune.json"

# The tags on every run of a tune's stages.
ID_TAG = "tune.id"
STAGE_TAG = "tune.stage"
# The values of the stage.
SEARCHED = "search"
CONFIRMED = "confirm"
LOADED = "load"

# The tags that the same runs get once there is a decision.
OUTCOME_TAG = "tune.outcome"
WHY_TAG = "tune.why"
# The values of the outcome.
PICKED = "picked"
REJECTED = "rejected"
LOST = "lost"

#: The keys under ``measure`` that ``tune`` sets itself, and so refuses.
TIMING_KEYS = ("samples", "warmup", "until", "max_seconds", "precision", "processes", "isolate")
#: What users read in place of the baseline's label.
BASELINE = "plain PyTorch"
#: The defaults of ``--min-agreement``, ``--min-neighbours`` and ``--max-kl``.
USUAL_MIN_AGREEMENT = 0.98
USUAL_MIN_NEIGHBOURS = 0.9
USUAL_MAX_KL = 0.01
_DEFAULT_PADDING = "longest"


@dataclass(frozen=True, kw_only=True)
class Wishes(JsonFields):
    """The goal and the limits that the user gave to ``tune``."""

    goal: str = "latency"
    max_p95_ms: float | None = None
    max_memory_mb: float | None = None
    min_agreement: float | None = None  # a generator has none, unless it was typed
    min_neighbours: float | None = None  # only for an embedder
    max_kl: float | None = None  # only for a generator, like the next
    max_first_token_ms: float | None = None
    max_p99_ms: float | None = None  # only for the goal capacity, like the next
    rate_per_s: float | None = None
    minutes: float = 5
    price_per_hour: float | None = None
    currency: str | None = None  # of that price, as the user wrote it


@dataclass(frozen=True, kw_only=True)
class Candidate(JsonFields):
    """A cell that ``tune`` considered. What was not measured is None."""

    setup: str  # its label
    #: The same as a user would say it: "ONNX Runtime, int8, smoothed". Empty before format 12.
    in_words: str = ""
    #: The overrides that choose it in a sweep. Empty before format 12.
    keys: str = ""
    threads: int  # of each instance
    instances: int = 1
    #: It has fewer of them than plain PyTorch, which has the most that were allowed.
    has_fewer_threads: bool = False
    batch: int
    padding: str | None = None  # None where it makes no difference
    lossless: bool
    is_baseline: bool = False
    stage: str = ""  # the stage that these figures are from; empty if it was never timed
    why: str = ""  # why it lost
    #: It failed, or was not shown to meet a limit, so its speed does not count.
    rejected: bool = False
    #: Time ran out before it was tried or fully judged, and it may yet be the best.
    is_open: bool = False
    #: For one that was never timed, a hopeful guess at its speed-up.
    hoped_speedup: float | None = None
    run_id: str = ""
    #: Over plain PyTorch, which in the confirming stage had the same batch and padding.
    speedup: float | None = None
    speedup_low: float | None = None
    speedup_high: float | None = None
    #: For the pick, a sentence on where it saves its time. None before format 15.
    why_faster: str | None = None
    latency_median_ms: float | None = None
    latency_p95_ms: float | None = None
    latency_p95_low_ms: float | None = None
    latency_p95_high_ms: float | None = None
    preprocess_ms: float | None = None
    items_per_s: float | None = None
    first_token_ms: float | None = None
    first_token_low_ms: float | None = None
    first_token_high_ms: float | None = None
    later_tokens_per_s: float | None = None  # after the first
    timed_rows: int | None = None  # how many different rows the times rest on
    agreement: float | None = None
    agreement_low: float | None = None
    agreement_high: float | None = None
    agreement_rows: int | None = None
    agreement_measure: str | None = None
    neighbour_overlap: float | None = None
    neighbour_overlap_low: float | None = None
    neighbour_overlap_high: float | None = None
    kl_divergence: float | None = None
    kl_divergence_low: float | None = None
    kl_divergence_high: float | None = None
    verified_against: str | None = None
    #: How many rows a typed ``seq_len`` cuts otherwise than the model's own limit would.
    recut_rows: int | None = None
    cut_agreement: float | None = None
    cut_agreement_low: float | None = None
    cut_agreement_high: float | None = None
    cut_agreement_rows: int | None = None
    cut_neighbour_overlap: float | None = None
    cut_neighbour_overlap_low: float | None = None
    cut_neighbour_overlap_high: float | None = None
    accuracy: float | None = None
    accuracy_change: float | None = None
    peak_memory_mb: float | None = None
    peak_memory_low_mb: float | None = None
    peak_memory_high_mb: float | None = None
    model_size_mb: float | None = None
    cost_per_million: float | None = None
    cost_per_million_low: float | None = None
    cost_per_million_high: float | None = None
    currency: str | None = None  # of that cost
    hours_per_million: float | None = None
    # Only a finalist of the goal capacity has these.
    capacity_per_s: float | None = None  # the rate to plan with, for one machine
    capacity: Capacity | None = None  # what that rests on
    wanted_per_s: float | None = None  # the rate that the machines are counted for
    machines: int | None = None
    fewest_machines: int | None = None  # at the high end of its capacity
    cost_per_hour: float | None = None  # of those machines, or else of one

    @property
    def name(self) -> str:
        """What a user reads for it, with any threads, batch and padding that set it apart."""
        name = self.in_words or self.setup
        if self.has_fewer_threads or self.instances > 1:
            name += f", {threads_in_words(self.threads, self.instances)}"
        if self.batch > 1:
            name += f" at batch {self.batch}"
        if self.padding:
            name += f", {self.padding}"
        return name

    @property
    def speed(self) -> Estimate | None:
        """Its speed-up with the interval, if it has one."""
        return Estimate(self.speedup, self.speedup_low, self.speedup_high) if self.speedup else None

    def is_of(self, result: Result) -> bool:
        """Return whether that is a result of this candidate, in whichever stage."""
        return (
            result.setup == self.setup
            and result.batch == self.batch
            and result.params.get("padding", _DEFAULT_PADDING) == (self.padding or _DEFAULT_PADDING)
        )


@dataclass(frozen=True)
class StoredRace(JsonFields):
    """Where one of a tune's races is kept."""

    stage: str
    sweep: str
    folder: str  # relative if it lies below the folder where tune ran


@dataclass(frozen=True, kw_only=True)
class Decision(JsonFields):
    """What a ``tune`` picked, and what became of the other candidates.

    The file has the pick's fields beside these, so no field may share a name with a candidate's.
    """

    model: str
    wishes: Wishes
    pick: Candidate | None
    #: The runner-up first, or where nothing fits, the nearest miss.
    others: tuple[Candidate, ...]
    #: Why there is no pick, where that is for want of a measurement and not for a limit.
    undecided: str | None = None
    #: About how long the open candidates would take. None if there are none.
    minutes_to_settle: float | None = None
    #: The command that goes on with them.
    resume_command: str | None = None
    #: Where the time went, in seconds, by the kind of work.
    spent_s: Mapping[str, float] = field(default_factory=dict, hash=False)
    notes: tuple[str, ...] = ()
    #: The folder that was handed over. It is relative if it lies below the one where tune ran.
    output: str | None = None
    model_uri: str | None = None
    model_name: str | None = None
    #: The model's page in MLflow. For a store without a server, it begins at the ``#``.
    model_link: str | None = None
    #: The races in the order in which they ran, but for the one that decided, which is last.
    races: tuple[StoredRace, ...] = ()

    @property
    def candidates(self) -> list[Candidate]:
        """The pick, if there is one, and then the others."""
        return [self.pick, *self.others] if self.pick else list(self.others)

    def tags_for(self, result: Result) -> dict[str, str]:
        """Return the tags that say what became of a cell of one of this tune's races."""
        if self.pick and self.pick.is_of(result):
            return {OUTCOME_TAG: PICKED}
        for candidate in self.others:
            if candidate.is_of(result):
                outcome = REJECTED if candidate.rejected else LOST
                return {OUTCOME_TAG: outcome, WHY_TAG: candidate.why}
        return {}

    def judged(self, result: Result) -> Result:
        """Return the result with the tags that say what became of its cell."""
        return replace(result, facts={**result.facts, **self.tags_for(result)})

    @property
    def text(self) -> str:
        """The content of ``decision.json``."""
        return json.dumps(self.document(), indent=1, allow_nan=False) + "\n"

    def document(self) -> dict[str, Any]:
        """Return what ``decision.json`` holds.

        The pick's fields stand at the top, and are null where nothing fits. A decision that was
        read from a file keeps that file's format, and the entries that this release does not know.
        """
        entries = self.declared_entries()
        del entries["pick"]
        return {"format": FORMAT, **(self.as_stored or {}), **self._entries_of_pick(), **entries}

    def _entries_of_pick(self) -> dict[str, Any]:
        if self.pick:
            return self.pick.declared_entries()
        names = Candidate.declared_fields()
        return {name: None for name in names if self.as_stored is None or name in self.as_stored}

    @classmethod
    def of(cls, document: Mapping[str, Any]) -> Self:
        """Read what a ``decision.json`` holds."""
        pick = None
        if document["setup"]:
            not_of_pick = {"format", *cls.declared_fields()}
            pick = {name: value for name, value in document.items() if name not in not_of_pick}
        return replace(cls.from_json({**document, "pick": pick}), as_stored=document)
