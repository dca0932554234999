"""How far a setup's answers on the user's rows are those of the reference, or the true labels.

Throughout, ``answers`` are the setup's and ``expected`` the reference's. The reference itself is
judged by giving the very same list for both.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from duelbench.catalog.heads import HEADS, Comparison, HeadKind
from duelbench.core.inputs import Array
from duelbench.core.results import Estimate
from duelbench.data.rows import Row
from duelbench.measure.workers.process import Failure
from duelbench.portable.speech import words_of
from duelbench.stats import shares
from duelbench.stats.intervals import TAIL

#: One for each row, as the ``decide`` of its head's module gives them.
Answers = Sequence[Any]

_NEIGHBOURS = 10
#: With fewer rows, every other row is a neighbour of each.
FEWEST_FOR_NEIGHBOURS = _NEIGHBOURS + 2
#: Two cosines that are closer than this have no order in float32.
_COSINE_ROUNDING = 1e-6
_MOST_ROWS_LISTED = 50
_MOST_LABELS_LISTED = 10
#: The reference's agreement with itself is certain, however few the rows are.
_CERTAINLY_ALL = Estimate(1.0, 1.0, 1.0)


def agreement_of(
    head: str,
    rows: Sequence[Row],
    answers: Answers,
    expected: Answers,
    pieces: Sequence[str] = (),
    tail: float = TAIL,
) -> dict[str, Any]:
    """Return the agreement of a setup's answers, by the names of ``Readings``.

    ``pieces`` spell the ids of a transcript. ``tail`` is the risk at each end of an interval.
    """
    kind = HEADS[head]
    is_reference = answers is expected
    if kind.is_transcript:
        answers = [words_of(ids, pieces) for ids in answers]
        expected = [words_of(ids, pieces) for ids in expected]
    readings: dict[str, Any] = {"agreement_measure": kind.measure}
    if kind.is_led_by_reference:
        readings |= _as_readings("kl_divergence", _kl_divergence(answers, expected, tail))
        answers = [answer["tokens"] for answer in answers]
        expected = [answer["tokens"] for answer in expected]
        readings["first_departures"] = _list_first_departures(rows, answers, expected)
    readings |= _figures(kind, answers, expected, is_reference, tail)
    if kind.comparison.is_discrete:
        readings["differing_rows"] = _list_differing_rows(rows, answers, expected)
    return readings


def agreement_of_printed(kind: HeadKind, answers: Answers, expected: Answers) -> dict[str, Any]:
    """Return the figures of agreement for answers in the form that a handed-over script prints."""

    def judged_part(printed: dict[str, Any]) -> Any:
        value = printed.get(kind.judged_by, "")
        if kind.comparison is Comparison.ENTITIES:
            return [[entity.get("start"), entity.get("end"), entity["label"]] for entity in value]
        return value.split() if kind.is_transcript else value

    judged_answers = [judged_part(printed) for printed in answers]
    judged_expected = [judged_part(printed) for printed in expected]
    return _figures(kind, judged_answers, judged_expected, is_reference=False)


def _figures(
    kind: HeadKind, answers: Answers, expected: Answers, is_reference: bool, tail: float = TAIL
) -> dict[str, Any]:
    """Return each figure with its interval. There is none where the reference answered nothing."""
    estimates = {"agreement": _ESTIMATORS[kind.comparison](answers, expected, tail)}
    if kind.is_embedding:
        estimates["neighbour_overlap"] = _neighbour_overlap(answers, expected, tail)
    figures: dict[str, Any] = {"agreement_rows": len(answers)}
    for name, estimate in estimates.items():
        if estimate:
            figures |= _as_readings(name, _CERTAINLY_ALL if is_reference else estimate)
    return figures


def _as_readings(name: str, estimate: Estimate) -> dict[str, float | None]:
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}


def _list_differing_rows(rows: Sequence[Row], answers: Answers, expected: Answers) -> str:
    compared = zip(rows, answers, expected, strict=True)
    return _listed([str(row.number) for row, answer, wanted in compared if answer != wanted])


def _list_first_departures(rows: Sequence[Row], answers: Answers, expected: Answers) -> str:
    """List the rows in which a generator's own text would leave the reference's, and where.

    Until then both have written the same, so that is the first step at which it chose otherwise.
    """
    departures = []
    for row, tokens, wanted in zip(rows, answers, expected, strict=True):
        differing = np.flatnonzero(np.not_equal(tokens, wanted))
        if differing.size:
            departures.append(f"{row.number} at token {differing[0] + 1}")
    return _listed(departures)


def _listed(entries: Sequence[str]) -> str:
    listed = ", ".join(entries[:_MOST_ROWS_LISTED])
    if len(entries) > _MOST_ROWS_LISTED:
        listed += f" and {len(entries) - _MOST_ROWS_LISTED} more"
    return listed


def _kl_divergence(answers: Answers, expected: Answers, tail: float) -> Estimate:
    """Return a generator's divergence from the reference, in nats for a token."""
    if answers is expected:
        return Estimate(0, 0, 0)
    nats = np.array([answer["nats"] for answer in answers])
    tokens = np.array([len(answer["tokens"]) for answer in expected], float)
    return shares.pooled_mean(nats, tokens, tail)


# One estimator for each comparison


def _count_equal(values: Sequence[Any], expected: Sequence[Any]) -> int:
    """Count the places at which both hold the same value, as far as the shorter one goes."""
    return sum(value == wanted for value, wanted in zip(values, expected, strict=False))


def _share_of_equal_rows(answers: Answers, expected: Answers, tail: float) -> Estimate:
    equal_rows = sum(answer == wanted for answer, wanted in zip(answers, expected, strict=True))
    return shares.exact_share(equal_rows, len(answers), tail)


def _pooled_share(hits: Sequence[int], counts: Sequence[int], tail: float) -> Estimate | None:
    """Return all rows' hits as a share of their counts, or None if nothing was counted."""
    if not any(counts):
        return None
    return shares.pooled_share(np.array(hits, float), np.array(counts, float), tail)


def _entity_f1(answers: Answers, expected: Answers, tail: float) -> Estimate | None:
    """Return twice the entities that both found, over the sum of those that each found."""
    hits, counts = [], []
    for entities, expected_entities in zip(answers, expected, strict=True):
        hits.append(2 * sum(entity in expected_entities for entity in entities))
        counts.append(len(entities) + len(expected_entities))
    return _pooled_share(hits, counts, tail)


def _share_of_equal_positions(answers: Answers, expected: Answers, tail: float) -> Estimate | None:
    hits = [_count_equal(ids, wanted) for ids, wanted in zip(answers, expected, strict=True)]
    return _pooled_share(hits, [len(ids) for ids in expected], tail)


def _one_minus_word_error_rate(answers: Answers, expected: Answers, tail: float) -> Estimate | None:
    # Imported here, since benchmarks/gpu_check.py does without it.
    from rapidfuzz.distance import Levenshtein

    hits = [
        len(expected_words) - Levenshtein.distance(words, expected_words)
        for words, expected_words in zip(answers, expected, strict=True)
    ]
    return _pooled_share(hits, [len(words) for words in expected], tail)


def _unit_vectors(embeddings: Answers) -> Array:
    vectors = np.array(embeddings, float)
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.maximum(lengths, 1e-30))  # a vector of zeros stays one


def _mean_cosine(answers: Answers, expected: Answers, tail: float) -> Estimate:
    products = (_unit_vectors(answers) * _unit_vectors(expected)).sum(axis=1)
    cosines = np.minimum(products, 1)  # which rounding can pass
    return shares.resampled_likeness(lambda rows: float(cosines[rows].mean()), len(cosines), tail)


def _rank_correlation(answers: Answers, expected: Answers, tail: float) -> Estimate | None:
    """Return Spearman's correlation, or None if the reference gives all rows the same score."""
    from scipy import stats  # slow to import, and no other sweep needs it

    both_scores = np.array([answers, expected], float)
    if not np.ptp(both_scores[1]):
        return None

    def spearman(rows: Any) -> float:
        scores = both_scores[:, rows]
        both_have_an_order = np.ptp(scores, axis=1).all()
        if not both_have_an_order:
            return 0
        return float(np.corrcoef(stats.rankdata(scores, axis=1))[0, 1])

    return shares.resampled_likeness(spearman, len(answers), tail)


_ESTIMATORS: dict[Comparison, Callable[[Answers, Answers, float], Estimate | None]] = {
    Comparison.EQUALITY: _share_of_equal_rows,
    Comparison.ENTITIES: _entity_f1,
    Comparison.POSITIONS: _share_of_equal_positions,
    Comparison.WORDS: _one_minus_word_error_rate,
    Comparison.COSINE: _mean_cosine,
    Comparison.RANKS: _rank_correlation,
}


def _cosines_between_rows(embeddings: Answers) -> Array:
    """Return the cosine of every row with every other. No row is its own neighbour."""
    vectors = _unit_vectors(embeddings)
    cosines = vectors @ vectors.T
    np.fill_diagonal(cosines, -np.inf)
    return cosines


def _neighbour_overlap(answers: Answers, expected: Answers, tail: float) -> Estimate | None:
    """Return the share of each row's ten nearest neighbours that are so for the reference too.

    Any neighbour counts that the reference rates as high as its tenth, since rows may be copies.
    """
    if len(answers) < FEWEST_FOR_NEIGHBOURS:
        return None
    neighbours = np.argsort(-_cosines_between_rows(answers))[:, :_NEIGHBOURS]
    expected_cosines = _cosines_between_rows(expected)
    least_cosines = np.sort(expected_cosines)[:, [-_NEIGHBOURS]] - _COSINE_ROUNDING
    is_kept = np.take_along_axis(expected_cosines, neighbours, axis=1) >= least_cosines
    return _pooled_share(is_kept.sum(axis=1).tolist(), [_NEIGHBOURS] * len(answers), tail)


# Against the true labels


def classes_of(rows: Sequence[Row], head: str, names: Sequence[str]) -> list[int]:
    """Return the class that each row's label stands for: by its name in any case, or its number."""
    if not HEADS[head].has_accuracy:
        raise Failure("unsupported", f"labels need a classifier, and this is a model for: {head}")
    by_name = {name.casefold(): number for number, name in enumerate(names)}
    by_number = {
        text: number for number in range(len(names)) for text in (f"{number}", f"{number}.0")
    }
    labels = [str(row.label).casefold() for row in rows]
    # The two are never mixed: a model's classes may be named 1 to 5, and are numbered 0 to 4.
    classes = by_name if any(label in by_name for label in labels) else by_number
    for row, label in zip(rows, labels, strict=True):
        if label not in classes:
            raise Failure("error", _unknown_label(row, names))
    return [classes[label] for label in labels]


def _unknown_label(row: Row, names: Sequence[str]) -> str:
    listed = ", ".join(names[:_MOST_LABELS_LISTED])
    if len(names) > _MOST_LABELS_LISTED:
        listed += ", ..."
    return (
        f"the label of row {row.number} is none of the model's. Label all rows with its "
        f"names ({listed}), or all with their numbers, from 0 to {len(names) - 1}"
    )


def accuracy_of(
    classes: Sequence[int], answers: Answers, expected: Answers | None
) -> dict[str, Any]:
    """Return a setup's accuracy, and its change from the reference's, as in ``Readings``."""
    is_right = np.equal(answers, classes)
    readings = _as_readings("accuracy", shares.exact_share(int(is_right.sum()), len(classes)))
    if expected is None or expected is answers:
        return readings
    was_right = np.equal(expected, classes)
    gained = int((is_right & ~was_right).sum())
    lost = int((was_right & ~is_right).sum())
    change = shares.paired_change(gained, lost, len(classes))
    return readings | _as_readings("accuracy_change", change)
