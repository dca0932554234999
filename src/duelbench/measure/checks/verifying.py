"""Hold a float32 worker's answers against those of the code that the model's users run today.

Every setup gets duelbench's tokenising, padding and decoding, so a fault there would cancel out
of their agreement. Only outside code can show it.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from duelbench.catalog.heads import HEADS, HeadKind
from duelbench.catalog.media import MAIN_INPUTS, TEXT
from duelbench.core.cells import Cell
from duelbench.core.inputs import Array, Inputs, fingerprint_of
from duelbench.core.names import hashed
from duelbench.core.results import UNVERIFIED
from duelbench.measure.checks import agreement
from duelbench.measure.checks.makers import Makers, NoMakers, Question
from duelbench.measure.feeding import Feed
from duelbench.measure.workers.pool import Pool
from duelbench.measure.workers.process import Failure
from duelbench.measure.workers.worker import Worker
from duelbench.protocol.replies import MakersAnswer

#: Two float32 programs differ by about 1e-6 in a score. A wrong token differs by far more.
TOLERANCE = 1e-3
_PADDING_CURE = "use batch=1 padding=longest"


@dataclass(frozen=True)
class Truth:
    """What the makers' code answers for a feed's sample."""

    name: str = UNVERIFIED  # of that code
    answers: Sequence[MakersAnswer] = ()
    #: Why there are no answers, if there are none.
    lack: NoMakers | None = None
    #: How far its answers for cut rows are those for whole ones, by the names of ``Readings``.
    of_the_cut: Mapping[str, Any] = field(default_factory=dict)

    @property
    def remark(self) -> str:
        """What to tell the user if the answers were not verified. Otherwise it is empty."""
        return f"no outside code checked the answers: {self.lack.reason}" if self.lack else ""


class PaddingMismatch(Failure):
    """The rows have their makers' answers one by one, and lose them in a padded batch."""


def truth_for(cell: Cell, feed: Feed, makers: Makers, rows: int | None = None) -> Truth:
    """Ask the makers' code about the first ``rows`` of the feed's sample, or about all.

    Its process has ended by the time this returns.
    """
    assert feed.encoded
    workload = cell.workload
    if not feed.encoded["sample"]:
        reason = f"there is no such check for task={workload.task} on these inputs"
        return Truth(lack=NoMakers(reason))
    if workload.weights != "pretrained":
        return Truth(lack=NoMakers("the weights are random"))

    sample = _questions(feed.encoded["sample"][:rows], workload.seq_len)
    cut = _questions(feed.encoded["recut"], workload.seq_len)
    whole = _questions(feed.encoded["recut"], None)
    try:
        name, answers = makers.answers(cell, [*sample, *cut, *whole])
    except NoMakers as lack:
        return Truth(lack=lack)
    if not cut:
        return Truth(name, answers)
    first_cut = len(sample)
    first_whole = first_cut + len(cut)
    kind = HEADS[feed.encoded["head"]]
    of_the_cut = _agreement_of_cut(kind, answers[first_cut:first_whole], answers[first_whole:])
    return Truth(name, answers[:first_cut], of_the_cut=of_the_cut)


def _questions(rows: Sequence[Sequence[str]], seq_len: int | None) -> list[Question]:
    return [(tuple(row), seq_len) for row in rows]


def _agreement_of_cut(
    kind: HeadKind, for_cut_rows: Sequence[MakersAnswer], for_whole_rows: Sequence[MakersAnswer]
) -> dict[str, Any]:
    figures = agreement.agreement_of_printed(
        kind,
        [reply["answer"] for reply in for_cut_rows],
        [reply["answer"] for reply in for_whole_rows],
    )
    return {f"cut_{name}": value for name, value in figures.items()}


def verify(pool: Pool, cell: Cell, feed: Feed, truth: Truth) -> None:
    """Raise a ``mismatch`` that names its cause, unless the cell gives the makers' answers.

    The cell is in float32. Its worker is prepared, if ``needs_verifying`` says so.
    """
    if needs_verifying(pool, cell, feed, truth):
        _hold_against(pool[cell], feed, truth)
        if pool.shortcuts.remember_references:
            pool.verified.add(_name_of_check(cell, feed, truth))


def needs_verifying(pool: Pool, cell: Cell, feed: Feed, truth: Truth) -> bool:
    """Return whether there are makers' answers that the cell is not yet known to give."""
    return not truth.lack and _name_of_check(cell, feed, truth) not in pool.verified


def _name_of_check(cell: Cell, feed: Feed, truth: Truth) -> str:
    """Return a hash of all that decides the cell's answers for the rows that the makers had."""
    assert feed.encoded
    workload = cell.workload
    rows = feed.encoded["sample"]
    if workload.batch == 1:  # where no later row can change a verified one's padding
        rows = rows[: len(truth.answers)]
    model = workload.source, workload.revision, workload.task, workload.prompt, workload.chat
    return hashed(cell.setup.id, model, workload.shape, workload.padding, rows)


def _hold_against(worker: Worker, feed: Feed, truth: Truth) -> None:
    assert feed.encoded
    single_row_batches = Inputs.load(str(feed.files.sample_alone)).batches
    unspelled = [_unspelled(reply, HEADS[feed.encoded["head"]]) for reply in truth.answers]
    # The sample may end with rows that the makers were not asked about.
    compared = zip(feed.printed_by(worker), single_row_batches, unspelled, strict=False)
    for place, (answer, batch, expected) in enumerate(compared):
        main_input = next(name for name in MAIN_INPUTS if name in batch)
        is_text = MAIN_INPUTS[main_input] == TEXT
        input_difference = _input_difference(batch[main_input], expected["inputs"], is_text)
        answer_difference = difference(answer, expected["answer"], TOLERANCE)
        row = feed.name_of_sampled(place)
        # Other tokens are a fault even where the answer survives them.
        if input_difference and (answer_difference or is_text):
            raise Failure("mismatch", f"{truth.name} prepares {row} otherwise: {input_difference}")
        if answer_difference:
            finding = f"its answer for {row} is not that of {truth.name} ({answer_difference})"
            if _is_right_alone(worker, feed, place, expected):
                cause = "It is right alone, so padding changes this model's answers"
                raise PaddingMismatch("mismatch", f"{finding}. {cause}; {_PADDING_CURE}")
            cause = "The inputs are the same, so the model or head differs"
            raise Failure("mismatch", f"{finding}. {cause}")


def _unspelled(reply: MakersAnswer, kind: HeadKind) -> MakersAnswer:
    """Return the makers' answer without the fields that only a handed-over script has too."""
    fields = reply["answer"].items()
    answer = {name: value for name, value in fields if name not in kind.spelled_fields}
    return {"answer": answer, "inputs": reply["inputs"]}


def _is_right_alone(worker: Worker, feed: Feed, place: int, expected: MakersAnswer) -> bool:
    """Return whether a row of the sample gets the makers' answer in a batch of its own."""
    assert feed.encoded
    answer = worker.printed(feed.files.sample_alone, feed.encoded["classes"])[place]
    return not difference(answer, expected["answer"], TOLERANCE)


def _input_difference(
    lines: Array, expected: Sequence[Sequence[float]], is_text: bool
) -> str | None:
    """Say how a row's input differs from what the makers' code gave its model, or return None.

    ``lines`` are the row's windows. That code gives them to its model one by one, and ``expected``
    holds the fingerprint of each.
    """
    if not expected:  # it did not take the row
        return None
    windows = [fingerprint_of(line) for line in lines]
    if not is_text:
        is_same = np.allclose(windows, expected, atol=TOLERANCE)
        return None if is_same else "its processor makes other values of the file"
    if len(windows) != len(expected):
        return f"it reads it in {len(expected)} windows, and duelbench in {len(windows)}"
    if len(windows[0]) != len(expected[0]):
        return f"it makes {len(expected[0])} tokens of it, and duelbench {len(windows[0])}"
    for ids, expected_ids in zip(windows, expected, strict=True):
        # duelbench pads the last of several windows, and the makers' code does not.
        if ids[: len(expected_ids)] != expected_ids:
            return "it makes other tokens of it"
    return None


def difference(answer: Any, expected: Any, tolerance: float, name: str = "answer") -> str | None:
    """Say how two answers differ, or return None. It never quotes them, as they may quote a row.

    Only the fields of ``expected`` count. ``name`` is what the words call the compared value.
    """
    if isinstance(expected, dict):
        fields = answer if isinstance(answer, dict) else {}
        return _first_of(
            difference(fields.get(key), value, tolerance, key) for key, value in expected.items()
        )
    if isinstance(expected, list):
        return _list_difference(answer, expected, tolerance, name)
    if isinstance(expected, float) and isinstance(answer, float | int):
        is_close = math.isclose(answer, expected, rel_tol=tolerance, abs_tol=tolerance)
        return None if is_close else f"{name} is {answer:.4g}, not {expected:.4g}"
    return None if answer == expected else f"{name} differs"


def _list_difference(values: Any, expected: list[Any], tolerance: float, name: str) -> str | None:
    if not isinstance(values, list) or len(values) != len(expected):
        length = len(values) if isinstance(values, list) else 0
        return f"{name} has a length of {length}, not {len(expected)}"
    is_vector = bool(expected) and isinstance(expected[0], float)
    if is_vector:
        relative_error = math.dist(values, expected) / max(math.hypot(*expected), 1e-30)
        return None if relative_error <= tolerance else f"{name} is {relative_error:.1%} off"
    pairs = zip(values, expected, strict=True)
    return _first_of(difference(value, wanted, tolerance, name) for value, wanted in pairs)


def _first_of(differences: Iterable[str | None]) -> str | None:
    return next((words for words in differences if words), None)
