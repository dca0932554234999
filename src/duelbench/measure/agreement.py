"""How far a setup's answers on the user's rows are those of the reference."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from duelbench.data.rows import Row
from duelbench.measure.process import Failure
from duelbench.results import Estimate
from duelbench.stats import shares

#: One for each row, as ``worker/answers.py`` gives them.
Answers = Sequence[Any]

_NEIGHBOURS = 10
_MOST_LISTED = 50


def _same(ours: Answers, theirs: Answers) -> Estimate:
    return shares.exact_share(sum(a == b for a, b in zip(ours, theirs, strict=True)), len(ours))


def _pooled(rows: Sequence[tuple[int, int]]) -> Estimate | None:
    hits, counts = np.array(rows, float).T
    return shares.pooled_share(hits, counts) if counts.any() else None


def _entity_f1(ours: Answers, theirs: Answers) -> Estimate | None:
    pairs = zip(ours, theirs, strict=True)
    return _pooled([(2 * sum(entity in b for entity in a), len(a) + len(b)) for a, b in pairs])


def _positions(ours: Answers, theirs: Answers) -> Estimate | None:
    pairs = zip(ours, theirs, strict=True)
    return _pooled([(int(np.equal(a, b).sum()), len(b)) for a, b in pairs])


def _words(ours: Answers, theirs: Answers) -> Estimate | None:
    from rapidfuzz.distance import Levenshtein  # which benchmarks/gpu_check.py does without

    pairs = zip(ours, theirs, strict=True)
    return _pooled([(len(b) - Levenshtein.distance(a, b), len(b)) for a, b in pairs])


def _directions(embeddings: Answers) -> Any:
    vectors = np.array(embeddings, float)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)


def _cosine(ours: Answers, theirs: Answers) -> Estimate:
    cosines = np.minimum((_directions(ours) * _directions(theirs)).sum(axis=1), 1)
    return shares.resampled(lambda rows: float(cosines[rows].mean()), len(cosines))


def _neighbour_overlap(ours: Answers, theirs: Answers) -> float | None:
    """A neighbour that the reference rates as high as its tenth counts: rows may be twins."""
    if len(ours) <= _NEIGHBOURS + 1:
        return None
    own, expected = (unit @ unit.T for unit in map(_directions, (ours, theirs)))
    for likeness in (own, expected):
        np.fill_diagonal(likeness, -np.inf)
    found = np.take_along_axis(expected, np.argsort(-own)[:, :_NEIGHBOURS], axis=1)
    return float((found >= np.sort(expected)[:, [-_NEIGHBOURS]] - 1e-9).mean())


def _rank_correlation(ours: Answers, theirs: Answers) -> Estimate | None:
    from scipy import stats  # slow to import, and no other sweep needs it

    scores = np.array([ours, theirs], float)

    def spearman(rows: Any) -> float:
        has_order = np.ptp(scores[:, rows], axis=1).all()
        return float(np.corrcoef(stats.rankdata(scores[:, rows], axis=1))[0, 1]) if has_order else 0

    if not np.ptp(scores[1]):
        return None
    value, low, high = shares.resampled(spearman, len(ours))
    # Rows that are all in order resample to exactly 1. Allow for those that so few may have missed.
    seen = shares.exact_share(len(ours), len(ours)).low or 0
    return Estimate(value, low and min(low, value * seen), high)


class Measure(NamedTuple):
    name: str
    of: Callable[[Answers, Answers], Estimate | None]
    is_discrete: bool = True  # so that a row either differs or does not


#: By the kind of head.
MEASURES = {
    "classifier": Measure("share of rows with the same label", _same),
    "multi-label classifier": Measure("share of rows with the same labels", _same),
    "question answering": Measure("share of rows with the same answer", _same),
    "token classifier": Measure("F1 of the entities", _entity_f1),
    "masked words": Measure("share of masked positions with the same word", _positions),
    "embedder": Measure("mean cosine", _cosine, False),
    "scorer": Measure("rank correlation", _rank_correlation, False),
    "none": Measure("mean cosine of the last hidden states", _cosine, False),
    "generation": Measure("share of positions with the same next token", _positions),
    "speech": Measure("1 minus the word error rate", _words),
}


def _named(name: str, estimate: Estimate) -> dict[str, float | None]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True))


def words_of(ids: Sequence[int], pieces: Sequence[str]) -> list[str]:
    return "".join(pieces[one] if one < len(pieces) else "" for one in ids).split()


def agreement_of(
    head: str, rows: Sequence[Row], ours: Answers, theirs: Answers, pieces: Sequence[str] = ()
) -> dict[str, Any]:
    """By the names of ``Readings``. There is no figure where the reference answered nothing.

    ``pieces`` spell the ids of a transcript.
    """
    measure = MEASURES[head]
    found: dict[str, Any] = {"agreement_measure": measure.name, "agreement_rows": len(rows)}
    if head == "speech":
        is_own = ours is theirs
        theirs = [words_of(answer, pieces) for answer in theirs]
        ours = theirs if is_own else [words_of(answer, pieces) for answer in ours]
    if estimate := measure.of(ours, theirs):
        found |= _named("agreement", Estimate(1.0, 1.0, 1.0) if ours is theirs else estimate)
    if head == "embedder":
        found["neighbour_overlap"] = _neighbour_overlap(ours, theirs)
    if measure.is_discrete:
        differing = [row.number for row, a, b in zip(rows, ours, theirs, strict=True) if a != b]
        more = len(differing) - _MOST_LISTED
        listed = ", ".join(map(str, differing[:_MOST_LISTED]))
        found["differing_rows"] = listed + f" and {more} more" * (more > 0)
    return found


def classes_of(rows: Sequence[Row], head: str, names: Sequence[str]) -> list[int]:
    """Each row's label as the model's class: by its name in any case, or else its number."""
    if head != "classifier":
        raise Failure("unsupported", f"labels need a classifier, and this is a model for: {head}")
    by_name = {name.casefold(): number for number, name in enumerate(names)}
    by_number = {form: n for n in range(len(names)) for form in (f"{n}", f"{n}.0")}
    labels = [str(row.label).casefold() for row in rows]
    # Never a mixture: a model's classes may be named 1 to 5, and are numbered 0 to 4.
    known = by_name if any(label in by_name for label in labels) else by_number
    for row, label in zip(rows, labels, strict=True):
        if label not in known:
            listed = ", ".join(names[:10]) + ", ..." * (len(names) > 10)
            raise Failure(
                "error",
                f"the label of row {row.number} is none of the model's. Label all rows with its "
                f"names ({listed}), or all with their numbers, from 0 to {len(names) - 1}",
            )
    return [known[label] for label in labels]


def accuracy_of(classes: Sequence[int], ours: Answers, theirs: Answers | None) -> dict[str, Any]:
    right = np.equal(ours, classes)
    found = _named("accuracy", shares.exact_share(int(right.sum()), len(classes)))
    if theirs is not None and theirs is not ours:
        was_right = np.equal(theirs, classes)
        gained, lost = int((right & ~was_right).sum()), int((was_right & ~right).sum())
        found |= _named("accuracy_change", shares.paired_change(gained, lost, len(classes)))
    return found
