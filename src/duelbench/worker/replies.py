"""What a worker answers to each request that succeeds. Driver and worker both import this."""

from typing import Any, TypedDict


class Imported(TypedDict):
    can_fork: bool


class Opened(TypedDict):
    vocab_size: int
    width: int
    longest: int | None
    pad_id: int | None
    medium: str


class Surveyed(TypedDict):
    head: str
    mask: str  # the token that a model of masked words fills in
    download_s: float
    missing: list[str]  # of the packages that were asked about


class Encoded(TypedDict):
    head: str
    classes: list[str]  # for speech, the piece of text of each id
    order: list[int]  # the places of the judged rows, as they stand in their batches
    batches: int
    timed_batches: int
    calibration: str  # the digest of its inputs, if there are any
    readings: dict[str, float]
    notes: list[str]


class Loaded(TypedDict):
    load_s: float | None
    build_s: float  # with what ``load_s`` leaves out, such as drawing random weights
    facts: dict[str, str]
    peak_bytes: int | None


class Prepared(TypedDict):
    prepare_s: float
    model_bytes: int | None
    outputs: dict[str, Any]
    facts: dict[str, str]
    notes: list[str]
    peak_bytes: int | None


class Reconsidered(TypedDict):
    prepared: Prepared | None  # None if the outputs stand


class Answered(TypedDict):
    answers: list[Any] | None  # None if some outputs are not finite


class Handed(TypedDict):
    #: What ``predict.py`` needs to know of the files, by the names in its template.
    script: dict[str, Any]
    requirements: dict[str, str]  # each package's version
    scores: list[float]  # of a classifier, for the rows as they stand in their batches
    weights_saved_s: float | None  # when a folder's weights were last written


class Timed(TypedDict):
    latency_ms: list[float]
    first_token_ms: list[float]  # empty unless the task generates
    core: int | None  # on which the turn ended


class Finished(TypedDict):
    peak_bytes: int | None
    device_peak_bytes: int | None
    reusable: bool
    resting_bytes: int | None
