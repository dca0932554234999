"""How an answer is compared with that of the makers' code."""

import pytest

from duelbench.measure.checks.verifying import difference


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"label": "secret", "score": 0.9}, {"label": "b", "score": 0.9}),
        ({"label": "a", "score": 0.8}, {"label": "a", "score": 0.9}),
        ({"score": float("nan")}, {"score": 0.9}),
        ({"logit": 0.9}, {"score": 0.9}),
        ({"labels": ["secret"]}, {"labels": ["secret", "b"]}),
        ({"embedding": [2.0, 0.0]}, {"embedding": [1.0, 0.0]}),
        ({"embedding": [float("nan")]}, {"embedding": [1.0]}),
        ({"embedding": [1.0]}, {"embedding": [1.0, 1.0]}),
        ({"entities": [{"text": "secret", "end": 2}]}, {"entities": [{"text": "b", "end": 2}]}),
        ({"start": 1}, {"start": 2}),
    ],
)
def test_any_other_answer_differs_and_is_never_quoted(ours, theirs):
    assert "secret" not in difference(ours, theirs, 1e-3)
    assert difference(theirs | {"more": 1}, theirs, 1e-3) is None
