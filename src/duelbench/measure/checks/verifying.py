"""Hold a float32 worker's answers against those of the code that the model's users run today.

Every setup gets duelbench's tokenising, padding and decoding, so a fault there would cancel out
of their agreement. Only outside code can show it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from duelbench.catalog.heads import HEADS
from duelbench.catalog.media import MAIN_INPUTS
from duelbench.core.cells import Cell
from duelbench.core.inputs import Inputs, fingerprint_of
from duelbench.core.results import UNVERIFIED
from duelbench.measure.checks import agreement
from duelbench.measure.checks.makers import Makers, NoMakers, Question
from duelbench.measure.feeding import Feed
from duelbench.measure.workers.process import Failure
from duelbench.measure.workers.worker import Worker
from duelbench.protocol.replies import MakersAnswer

#: Two float32 programs differ by about 1e-6 in a score. A wrong token differs by far more.
TOLERANCE = 1e-3
_PADDING_CURE = "use batch=1 padding=longest"


@dataclass(frozen=True)
class Truth:
    """What the outside code answers for a feed's sample."""

    name: str = UNVERIFIED
    answers: Sequence[MakersAnswer] = ()
    #: Why there are no answers, if there are none.
    lack: NoMakers | None = None
    #: By the names of ``Readings``: how far its answers for cut rows are those for whole ones.
    of_the_cut: Mapping[str, Any] = field(default_factory=dict)

    @property
    def remark(self) -> str:
        return f"no outside code checked the answers: {self.lack.reason}" if self.lack else ""


class PaddingMismatch(Failure):
    """The rows have their makers' answers one by one, and lose them in a padded batch."""


def truth_for(cell: Cell, feed: Feed, makers: Makers, rows: int | None = None) -> Truth:
    """Ask about the first ``rows`` of the sample, or all. The process has ended on return."""
    assert feed.encoded
    workload, kind, recut = cell.workload, HEADS[feed.encoded["head"]], feed.encoded["recut"]
    if workload.task != "predict":
        return Truth(lack=NoMakers(f"there is such a check for task=predict, not {workload.task}"))
    if workload.weights != "pretrained":
        return Truth(lack=NoMakers("the weights are random"))

    def questions(asked: Sequence[Sequence[str]], seq_len: int | None) -> list[Question]:
        return [(tuple(row), seq_len) for row in asked]

    sample = questions(feed.encoded["sample"][:rows], workload.seq_len)
    cut, whole = questions(recut, workload.seq_len), questions(recut, None)
    try:
        name, answers = makers.answers(cell, [*sample, *cut, *whole])
    except NoMakers as lack:
        return Truth(lack=lack)
    if not recut:
        return Truth(name, answers)
    others = [one["answer"] for one in answers[len(sample) :]]
    found = agreement.agreement_of_printed(kind, others[: len(cut)], others[len(cut) :])
    of_the_cut = {f"cut_{figure}": value for figure, value in found.items()}
    return Truth(name, answers[: len(sample)], of_the_cut=of_the_cut)


def verify(worker: Worker, feed: Feed, truth: Truth) -> None:
    """Raise a ``mismatch`` that names its cause. ``worker`` is prepared, and in float32."""
    assert feed.encoded
    if truth.lack:
        return
    alone = Inputs.load(str(feed.files.sample_alone)).batches
    # The sample may end with rows that the makers were not asked about.
    compared = zip(feed.printed_by(worker), alone, truth.answers, strict=False)
    for place, (ours, batch, theirs) in enumerate(compared):
        name = next(name for name in MAIN_INPUTS if name in batch)
        other_inputs = _input_difference(name, batch[name], theirs["inputs"])
        other_answer = difference(ours, theirs["answer"], TOLERANCE)
        row = feed.name_of_sampled(place)
        # Other tokens are a fault even where the answer survives them.
        if other_inputs and (other_answer or name == "input_ids"):
            raise Failure("mismatch", f"{truth.name} prepares {row} otherwise: {other_inputs}")
        if not other_answer:
            continue
        said = f"its answer for {row} is not that of {truth.name} ({other_answer})"
        by_itself = worker.printed(feed.files.sample_alone, feed.encoded["classes"])[place]
        if not difference(by_itself, theirs["answer"], TOLERANCE):
            cause = "It is right alone, so padding changes this model's answers"
            raise PaddingMismatch("mismatch", f"{said}. {cause}; {_PADDING_CURE}")
        raise Failure("mismatch", f"{said}. The inputs are the same, so the model or head differs")


def _input_difference(name: str, lines: Any, theirs: Sequence[Sequence[float]]) -> str | None:
    """``lines`` are one row's windows, which the makers' code gives its model one by one."""
    ours = [fingerprint_of(line) for line in lines]
    if not theirs:  # it did not take the row
        return None
    if name != "input_ids":
        is_same = np.allclose(ours, theirs, atol=TOLERANCE)
        return None if is_same else "its processor makes other values of the file"
    if len(ours) != len(theirs):
        return f"it reads it in {len(theirs)} windows, and duelbench in {len(ours)}"
    if len(ours[0]) != len(theirs[0]):
        return f"it makes {len(theirs[0])} tokens of it, and duelbench {len(ours[0])}"
    # The last of several windows is padded here, and not there.
    is_same = all(own[: len(other)] == other for own, other in zip(ours, theirs, strict=True))
    return None if is_same else "it makes other tokens of it"


def difference(ours: Any, theirs: Any, tolerance: float, name: str = "answer") -> str | None:
    """Say how two answers differ, or return None. It never quotes them, as they may quote a row.

    Only the fields of ``theirs`` count.
    """
    if isinstance(theirs, dict):
        own = ours if isinstance(ours, dict) else {}
        found = (difference(own.get(key), value, tolerance, key) for key, value in theirs.items())
        return next(filter(None, found), None)
    if isinstance(theirs, list):
        if not isinstance(ours, list) or len(ours) != len(theirs):
            count = len(ours) if isinstance(ours, list) else 0
            return f"{name} has a length of {count}, not {len(theirs)}"
        if theirs and isinstance(theirs[0], float):
            gap = math.dist(ours, theirs) / max(math.hypot(*theirs), 1e-30)
            return None if gap <= tolerance else f"{name} is {gap:.1%} off"
        found = (difference(a, b, tolerance, name) for a, b in zip(ours, theirs, strict=True))
        return next(filter(None, found), None)
    if isinstance(theirs, float) and isinstance(ours, float | int):
        is_close = math.isclose(ours, theirs, rel_tol=tolerance, abs_tol=tolerance)
        return None if is_close else f"{name} is {ours:.4g}, not {theirs:.4g}"
    return None if ours == theirs else f"{name} differs"
