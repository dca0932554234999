"""From a head's outputs to what its user would take as the answer, row by row."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from duelbench.worker.backend import Array, Outputs

_LONGEST_ANSWER = 15  # tokens, as in transformers' pipeline
_STATES = 2048  # of the many that an image or a clip has


def _entities(row: Outputs, places: Array, classes: Sequence[str]) -> list[list[Any]]:
    """First token, last token and type. As in the pipeline's "simple" strategy."""
    found: list[list[Any]] = []
    for place in places.tolist():
        name = classes[row["logits"][place].argmax()]
        kind = name[2:] if name.startswith(("B-", "I-")) else name
        if found and found[-1][2] == kind and not name.startswith("B-"):
            found[-1][1] = place
        else:
            found.append([place, place, kind])
    return [entity for entity in found if entity[2] != "O"]


def _span(row: Outputs, places: Array, classes: Sequence[str]) -> list[int]:
    """The first and last token of the likeliest answer within the context."""
    if not places.size:
        return []
    scores = row["start_logits"][places, None] + row["end_logits"][None, places]
    length = places[None, :] - places[:, None]
    scores = np.where((length >= 0) & (length < _LONGEST_ANSWER), scores, -np.inf)
    return [int(places[end]) for end in np.unravel_index(scores.argmax(), scores.shape)]


def _letters(row: Outputs, places: Array, classes: Sequence[str]) -> list[int]:
    """CTC's greedy path, with its repeats joined. Blanks are left for the spelling to drop."""
    return [int(one) for one, _ in itertools.groupby(row["logits"].argmax(axis=-1))]


def _some_states(row: Outputs, places: Array, classes: Sequence[str]) -> list[float]:
    values = row["last_hidden_state"].reshape(-1)
    return list(values[np.random.default_rng(0).integers(0, values.size, _STATES)].tolist())


#: By the kind of head. Each gets one row's outputs, the positions that count, and the classes.
ANSWERS: dict[str, Callable[[Outputs, Array, Sequence[str]], Any]] = {
    "classifier": lambda row, *_: int(row["logits"].argmax()),
    "multi-label classifier": lambda row, *_: np.flatnonzero(row["logits"] > 0).tolist(),
    "scorer": lambda row, *_: float(row["logits"][0]),
    "embedder": lambda row, *_: row["embedding"].tolist(),
    "masked words": lambda row, places, _: row["logits"][places].argmax(axis=-1).tolist(),
    "token classifier": _entities,
    "question answering": _span,
    "speech": _letters,
    "none": _some_states,
}
