"""What a worker answers to each request that succeeds. Driver and worker both import this."""

from typing import Any, TypedDict


class Done(TypedDict):
    """The reply that says no more than that."""


class Imported(TypedDict):
    can_fork: bool


class Opened(TypedDict):
    vocab_size: int
    width: int
    longest: int | None
    pad_id: int | None
    medium: str
    kind: str  # encoder, decoder or encoder-decoder


class Surveyed(TypedDict):
    head: str
    model_type: str
    needs_pairs: bool
    download_s: float
    missing: list[str]  # those of the packages in the request that are not installed
    versions: dict[str, str]  # of every installed distribution, by its name


class Encoded(TypedDict):
    head: str
    classes: list[str]  # for speech, the piece of text of each id
    order: list[int]  # the places of the judged rows, as they stand in their batches
    batches: int
    timed_batches: int
    calibration: str  # the digest of the inputs to calibrate on, if there are any
    #: The rows for the check against the makers' code, as both sides are to get them.
    sample: list[list[str]]
    sample_order: list[int]  # their places, as they stand in their batches
    #: Some of the rows that ``seq_len`` cuts otherwise than the model's own limit would.
    recut: list[list[str]]
    readings: dict[str, float]
    notes: list[str]


#: The reply for inputs that are one made-up batch.
NO_ROWS: Encoded = {
    "head": "",
    "classes": [],
    "order": [],
    "batches": 0,
    "timed_batches": 1,
    "calibration": "",
    "sample": [],
    "sample_order": [],
    "recut": [],
    "readings": {},
    "notes": [],
}


class MakersAnswer(TypedDict):
    answer: dict[str, Any]
    inputs: list[list[float]]  # the fingerprint of what each call of the model was given


class MakersAnswered(TypedDict):
    name: str  # the name of the code that answered
    answers: list[MakersAnswer]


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


class Timed(TypedDict):
    #: When each call began, on ``time.perf_counter``, which all processes of a machine share.
    started_s: list[float]
    latency_ms: list[float]
    first_token_ms: list[float]  # empty unless the task generates
    core: int | None  # the one on which the turn ended


class Requested(TypedDict):
    readings: dict[str, float]  # on the rows that the requests bring


class AnsweredRequest(TypedDict):
    request: int  # its number in the schedule
    started_s: float  # on ``time.perf_counter``
    # These are as in ``Sample``.
    latency_ms: float
    wait_ms: float
    late_ms: float


class Served(TypedDict):
    answered: list[AnsweredRequest]


class Finished(TypedDict):
    peak_bytes: int | None
    mapped_bytes: int | None  # of files in its memory, which other processes can share
    device_peak_bytes: int | None
    reusable: bool  # whether the worker can go on to another shape
    resting_bytes: int | None
    #: Files that the worker made for this shape: each one's name as an artifact, and its path.
    files: dict[str, str]


class Profiled(TypedDict):
    profile: str  # as ``Profile.text`` has it
    batches: list[int]  # the places of those that it covers, among the timed ones
    files: dict[str, str]  # as in ``Finished``


class Arithmetic(TypedDict):
    """The work of the matrix products in one call."""

    flops: float
    weights_read: float  # a weight counts each time that a product reads it
    weights: int  # each counts once


class Peak(TypedDict):
    value: float
