"""What ``tune`` is asked for and what it decides, which is also the form of ``decision.json``."""

import json
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from duelbench.results import Estimate

DECISION = "decision.json"
#: On every run of a stage.
ID_TAG, STAGE_TAG = "tune.id", "tune.stage"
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


@dataclass(frozen=True, kw_only=True)
class Decision:
    model: str
    wishes: Wishes
    pick: Candidate | None
    #: The runner-up first, or where nothing fits, the nearest miss.
    others: tuple[Candidate, ...]
    notes: tuple[str, ...] = ()
    model_uri: str | None = None
    #: The document that it was read from, which is written again as it was, in its own format.
    as_stored: dict[str, Any] | None = field(default=None, compare=False, repr=False)

    def document(self) -> dict[str, Any]:
        """The pick's fields stand at the top, and are null where nothing fits."""
        if self.as_stored:
            return self.as_stored
        pick = asdict(self.pick) if self.pick else {one.name: None for one in fields(Candidate)}
        rest = {n: part for n, part in asdict(self).items() if n not in ("pick", "as_stored")}
        return dict(json.loads(json.dumps({"format": 9, **pick, **rest})))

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
            as_stored=document,
        )
