"""What a tune tries for a decoder, and what it then picks. Only the bench is made up."""

import pytest
from made_up_tune import MadeUpTune, job_of

pytestmark = [pytest.mark.usefixtures("offline"), pytest.mark.slow]
INT8, INT4 = "ONNX Runtime, int8 in blocks of", "ONNX Runtime, int4 in blocks of"
QUARTER, HALF = f"{INT4} 32, 25% kept in int8", f"{INT4} 32, 50% kept in int8"
SPEEDS = {"ONNX Runtime, float32": 3, f"{INT8} 32": 5, f"{INT8} 64": 5.7, f"{INT8} 128": 6.4}
SPEEDS |= {f"{INT4} 32": 9, INT4: 10.5, QUARTER: 8.2, HALF: 7.3, f"{INT4} 32, 75%": 6}
DIVERGENCES = {f"{INT8} 32": 0.003, f"{INT8} 64": 0.006, f"{INT8} 128": 0.012}
DIVERGENCES |= {f"{INT4} 32": 0.3, INT4: 0.4, QUARTER: 0.15, HALF: 0.07, f"{INT4} 32, 75%": 0.03}


def tuned(**wishes):
    job = job_of("task=generate", "framework=ort", rows=200, **wishes)
    tune = MadeUpTune(job, SPEEDS, DIVERGENCES)
    return tune, tune.decide()


@pytest.mark.parametrize(
    ("max_kl", "pick"),
    [
        (0.001, "ONNX Runtime, float32"),
        (0.005, f"{INT8} 32"),
        (None, f"{INT8} 64"),
        (0.1, HALF),
        (0.2, QUARTER),
        (1, INT4),
    ],
)
def test_it_picks_the_fastest_blocks_and_layers_within_the_limit(max_kl, pick):
    _, decision = tuned(max_kl=max_kl)
    assert decision.pick.name.startswith(pick) and decision.minutes_to_settle is None
    assert (decision.pick.kl_divergence_high or 0) <= (max_kl or 0.01)


def test_plain_4_bits_are_rejected_on_a_few_rows_and_their_like_are_not_built():
    tune, decision = tuned()
    (plain,) = (one for one in decision.others if one.name == f"{INT4} 32")
    assert plain.rejected and "is over the limit of 0.01" in plain.why and plain.agreement_rows < 10
    assert not {f"{INT4} 64", f"{INT4} 128", QUARTER, HALF} & set(tune.did("build"))


def test_a_slow_first_token_puts_the_fastest_writer_out():
    _, decision = tuned(max_kl=1, max_first_token_ms=5)
    assert decision.pick.name == f"{INT8} 128" and decision.pick.first_token_high_ms <= 5
    assert "first token" in next(one.why for one in decision.others if one.name == f"{INT4} 32")
