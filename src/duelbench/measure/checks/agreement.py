"""How far a setup's answers on the user's rows are those of the reference."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from duelbench.catalog.heads import CLASSIFIER, EMBEDDER, HEADS, Comparison, HeadKind
from duelbench.core.results import Estimate
from duelbench.data.rows import Row
from duelbench.measure.workers.process import Failure
from duelbench.portable.speech import words_of
from duelbench.stats import shares

#: One for each row, as the ``decide`` of its head's module gives them.
Answers = Sequence[Any]

_NEIGHBOURS = 10
#: With fewer rows, every other row is a neighbour of each.
FEWEST_FOR_NEIGHBOURS = _NEIGHBOURS + 2
#: Two cosines that are closer than this have no order in float32.
_ROUNDING = 1e-6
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
    return _pooled([(sum(map(operator.eq, a, b)), len(b)) for a, b in pairs])


def _words(ours: Answers, theirs: Answers) -> Estimate | None:
    from rapidfuzz.distance import Levenshtein  # which benchmarks/gpu_check.py does without

    pairs = zip(ours, theirs, strict=True)
    return _pooled([(len(b) - Levenshtein.distance(a, b), len(b)) for a, b in pairs])


def _directions(embeddings: Answers) -> Any:
    vectors = np.array(embeddings, float)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)


def _cosine(ours: Answers, theirs: Answers) -> Estimate:
    cosines = np.minimum((_directions(ours) * _directions(theirs)).sum(axis=1), 1)
    return shares.resampled_likeness(lambda rows: float(cosines[rows].mean()), len(cosines))


def _neighbour_overlap(ours: Answers, theirs: Answers) -> Estimate | None:
    """A neighbour that the reference rates as high as its tenth counts: rows may be twins."""
    if len(ours) < FEWEST_FOR_NEIGHBOURS:
        return None
    own, expected = (unit @ unit.T for unit in map(_directions, (ours, theirs)))
    for likeness in (own, expected):
        np.fill_diagonal(likeness, -np.inf)
    found = np.take_along_axis(expected, np.argsort(-own)[:, :_NEIGHBOURS], axis=1)
    kept = (found >= np.sort(expected)[:, [-_NEIGHBOURS]] - _ROUNDING).sum(axis=1)
    return shares.pooled_share(kept.astype(float), np.full(len(kept), float(_NEIGHBOURS)))


def _rank_correlation(ours: Answers, theirs: Answers) -> Estimate | None:
    from scipy import stats  # slow to import, and no other sweep needs it

    scores = np.array([ours, theirs], float)

    def spearman(rows: Any) -> float:
        has_order = np.ptp(scores[:, rows], axis=1).all()
        return float(np.corrcoef(stats.rankdata(scores[:, rows], axis=1))[0, 1]) if has_order else 0

    return shares.resampled_likeness(spearman, len(ours)) if np.ptp(scores[1]) else None


_ESTIMATORS: dict[Comparison, Callable[[Answers, Answers], Estimate | None]] = {
    Comparison.EQUALITY: _same,
    Comparison.ENTITIES: _entity_f1,
    Comparison.POSITIONS: _positions,
    Comparison.WORDS: _words,
    Comparison.COSINE: _cosine,
    Comparison.RANKS: _rank_correlation,
}


def _named(name: str, estimate: Estimate) -> dict[str, float | None]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True))


def _figures(kind: HeadKind, ours: Answers, theirs: Answers) -> dict[str, Any]:
    """There is no figure where the reference answered nothing."""
    estimates = {"agreement": _ESTIMATORS[kind.comparison](ours, theirs)}
    if kind is EMBEDDER:
        estimates["neighbour_overlap"] = _neighbour_overlap(ours, theirs)
    found: dict[str, Any] = {"agreement_rows": len(ours)}
    for name, estimate in estimates.items():
        if estimate:
            found |= _named(name, Estimate(1.0, 1.0, 1.0) if ours is theirs else estimate)
    return found


def agreement_of(
    head: str, rows: Sequence[Row], ours: Answers, theirs: Answers, pieces: Sequence[str] = ()
) -> dict[str, Any]:
    """By the names of ``Readings``. ``pieces`` spell the ids of a transcript."""
    kind = HEADS[head]
    if kind.comparison is Comparison.WORDS:
        is_own = ours is theirs
        theirs = [words_of(answer, pieces) for answer in theirs]
        ours = theirs if is_own else [words_of(answer, pieces) for answer in ours]
    found = {"agreement_measure": kind.measure} | _figures(kind, ours, theirs)
    if kind.comparison.is_discrete:
        differing = [row.number for row, a, b in zip(rows, ours, theirs, strict=True) if a != b]
        more = len(differing) - _MOST_LISTED
        listed = ", ".join(map(str, differing[:_MOST_LISTED]))
        found["differing_rows"] = listed + f" and {more} more" * (more > 0)
    return found


def agreement_of_printed(kind: HeadKind, ours: Answers, theirs: Answers) -> dict[str, Any]:
    """The same figures, for answers in the form that a handed-over script prints."""

    def judged(answer: dict[str, Any]) -> Any:
        value = answer.get(kind.judged_by, "")
        if kind.comparison is Comparison.ENTITIES:
            return [[one.get("start"), one.get("end"), one["label"]] for one in value]
        return value.split() if kind.comparison is Comparison.WORDS else value

    return _figures(kind, list(map(judged, ours)), list(map(judged, theirs)))


def classes_of(rows: Sequence[Row], head: str, names: Sequence[str]) -> list[int]:
    """Each row's label as the model's class: by its name in any case, or else its number."""
    if head != CLASSIFIER.name:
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
