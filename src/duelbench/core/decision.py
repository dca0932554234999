"""What ``tune`` is asked for and what it decides, which is also the form of ``decision.json``."""

import json
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from duelbench.core.formats import FORMAT
from duelbench.core.results import Estimate, Result

DECISION = "decision.json"
#: On every run of a stage.
ID_TAG, STAGE_TAG = "tune.id", "tune.stage"
#: On the same runs, once there is a decision. The outcome is one of the three words below.
OUTCOME_TAG, WHY_TAG = "tune.outcome", "tune.why"
PICKED, REJECTED, LOST = "picked", "rejected", "lost"
#: The keys under ``measure`` that ``tune`` sets itself, and so refuses.
TIMING_KEYS = ("samples", "warmup", "until", "max_seconds", "precision", "processes", "isolate")
BASELINE, CONFIRMED, SEARCHED = "plain PyTorch", "confirm", "search"
USUAL_MIN_NEIGHBOURS = 0.9


@dataclass(frozen=True, kw_only=True)
class Wishes:
    goal: str = "latency"
    max_p95_ms: float | None = None
    max_memory_mb: float | None = None
    min_agreement: float = 0.98
    min_neighbours: float | None = None  # only for an embedder
    minutes: float = 5
    price_per_hour: float | None = None


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """A cell that ``tune`` considered. What was not measured is None."""

    setup: str
    threads: int
    batch: int
    padding: str | None = None  # where it matters
    lossless: bool
    is_baseline: bool = False
    stage: str = ""  # whose figures these are; empty if it was never timed
    why: str = ""  # it lost
    #: It failed, or was not shown to meet a limit, so its speed does not count.
    rejected: bool = False
    run_id: str = ""
    #: Over plain PyTorch. Once confirmed, that had the same batch and padding.
    speedup: float | None = None
    speedup_low: float | None = None
    speedup_high: float | None = None
    latency_median_ms: float | None = None
    latency_p95_ms: float | None = None
    latency_p95_low_ms: float | None = None
    latency_p95_high_ms: float | None = None
    preprocess_ms: float | None = None
    items_per_s: float | None = None
    agreement: float | None = None
    agreement_low: float | None = None
    agreement_high: float | None = None
    agreement_rows: int | None = None
    agreement_measure: str | None = None
    neighbour_overlap: float | None = None
    neighbour_overlap_low: float | None = None
    neighbour_overlap_high: float | None = None
    verified_against: str | None = None
    #: Of the rows that a typed ``seq_len`` cuts otherwise than the model's own limit would.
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

    @property
    def name(self) -> str:
        shape = f" at batch {self.batch}" * (self.batch > 1)
        return self.setup + shape + f", {self.padding}" * bool(self.padding)

    @property
    def speed(self) -> Estimate | None:
        return Estimate(self.speedup, self.speedup_low, self.speedup_high) if self.speedup else None

    def is_of(self, result: Result) -> bool:
        """Whether that is a result of this candidate, in whichever stage."""
        theirs = result.setup, result.batch, result.params.get("padding", "longest")
        return theirs == (self.setup, self.batch, self.padding or "longest")


@dataclass(frozen=True)
class StoredRace:
    """Where one of a tune's races is kept."""

    stage: str
    sweep: str
    folder: str  # like ``Decision.output``


@dataclass(frozen=True, kw_only=True)
class Decision:
    model: str
    wishes: Wishes
    pick: Candidate | None
    #: The runner-up first, or where nothing fits, the nearest miss.
    others: tuple[Candidate, ...]
    #: Why there is no pick, where that is for want of a measurement and not for a limit.
    undecided: str | None = None
    notes: tuple[str, ...] = ()
    #: The folder that was handed over. It is relative if it lies below the one where tune ran.
    output: str | None = None
    model_uri: str | None = None
    model_name: str | None = None
    #: The model's page in MLflow. For a store without a server, it begins at the ``#``.
    model_link: str | None = None
    #: In their order. The last one decided.
    races: tuple[StoredRace, ...] = ()
    #: The document that it was read from, which is written again as it was, in its own format.
    as_stored: dict[str, Any] | None = field(default=None, compare=False, repr=False)

    @property
    def candidates(self) -> list[Candidate]:
        return [self.pick, *self.others] if self.pick else list(self.others)

    def tags_for(self, result: Result) -> dict[str, str]:
        """Say what became of a cell of one of this tune's races."""
        one = next((one for one in self.candidates if one.is_of(result)), None)
        if one is None:
            return {}
        if one is self.pick:
            return {OUTCOME_TAG: PICKED}
        return {OUTCOME_TAG: REJECTED if one.rejected else LOST, WHY_TAG: one.why}

    def judged(self, result: Result) -> Result:
        """Return the result with those tags."""
        return replace(result, facts={**result.facts, **self.tags_for(result)})

    def document(self) -> dict[str, Any]:
        """The pick's fields stand at the top, and are null where nothing fits."""
        if self.as_stored:
            return self.as_stored
        pick = asdict(self.pick) if self.pick else {one.name: None for one in fields(Candidate)}
        rest = {n: part for n, part in asdict(self).items() if n not in ("pick", "as_stored")}
        return dict(json.loads(json.dumps({"format": FORMAT, **pick, **rest})))

    @property
    def text(self) -> str:
        return json.dumps(self.document(), indent=1, allow_nan=False) + "\n"

    @classmethod
    def of(cls, document: dict[str, Any]) -> "Decision":
        pick = {one.name: document[one.name] for one in fields(Candidate) if one.name in document}
        return cls(
            model=document["model"],
            wishes=Wishes(**document["wishes"]),
            pick=Candidate(**pick) if pick["setup"] else None,
            others=tuple(Candidate(**one) for one in document["others"]),
            notes=tuple(document["notes"]),
            model_uri=document["model_uri"],
            undecided=document.get("undecided"),
            output=document.get("output"),
            model_name=document.get("model_name"),
            model_link=document.get("model_link"),
            races=tuple(StoredRace(**one) for one in document.get("races", ())),
            as_stored=document,
        )
