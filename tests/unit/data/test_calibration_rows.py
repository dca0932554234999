"""Which rows calibrate a static quantisation, and which are left to judge it."""

import pytest

from duelbench.data.rows import Row, Rows


@pytest.mark.parametrize(("count", "taken"), [(16, 4), (99, 24), (2000, 100)])
def test_no_row_that_calibration_saw_is_judged_not_even_a_copy(count, taken):
    texts = ["x" * (number % (count - 5) + 1) for number in range(count)]
    chosen = tuple(Row(number, (text,), None, len(text)) for number, text in enumerate(texts))
    rows = Rows(chosen, count, chosen[0], "")
    seen = {texts[place] for place in rows.for_calibration(0)}
    judged = [texts[place] for place in rows.judged(rows.for_calibration(0))]
    assert len(seen) == taken and judged == [text for text in texts if text not in seen]
    assert max(map(len, seen)) > 0.7 * (count - 5) > 2 * min(map(len, seen))
