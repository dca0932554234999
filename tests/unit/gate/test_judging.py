from dataclasses import replace

import pytest
from synthetic import results_for

from duelbench.gate import regression
from duelbench.gate.judging import Judgement, judge_all
from duelbench.gate.thresholds import Growth, Thresholds

GRID = "batch=1,2 measure.processes=6"


RULED_OUT = ("too_long", "unsupported")
FAILED = ("error", "crashed", "timeout", "mismatch", "unavailable")


@pytest.mark.parametrize(
    ("olds", "codes"),
    [
        (("ok",), (0, 1, 1, 1)),
        ((*RULED_OUT, None), (0, 0, 1, 1)),
        (("oom",), (0, 3, 3, 1)),
        (FAILED, (3, 3, 3, 1)),
    ],
)
def test_every_pair_of_statuses_has_the_manuals_exit_code_beside_a_cell_that_passes(olds, codes):
    """``codes`` are for a new side that is ok, is ruled out, fails, or is missing."""
    sweeps = [results_for(GRID, noise=0.001, seed=seed) for seed in (1, 2)]

    def with_status(sweep, status):
        return sweep[:1] + ([replace(sweep[1], status=status)] if status else [])

    columns = zip((("ok",), RULED_OUT, ("oom", *FAILED), (None,)), codes, strict=True)
    expected = {(was, now): code for news, code in columns for now in news for was in olds}
    expected.pop((None, None), None)
    for thresholds in (Thresholds(0.1), Thresholds(larger=Growth(0.1))):
        found = {
            pair: judge_all(
                regression.between_sweeps(*map(with_status, sweeps, pair)), thresholds
            ).value
            for pair in expected
        }
        assert found == expected


@pytest.mark.slow
def test_steady_calls_in_unsteady_processes_raise_no_alarm():
    grid = "batch=range(1,9) measure.processes=6"
    sweeps = [results_for(grid, noise=0.001, offset=0.2, seed=seed) for seed in range(15)]
    pairs = [(old, new) for old in sweeps for new in sweeps if old is not new]
    codes = [judge_all(regression.between_sweeps(*pair), Thresholds(0.1)) for pair in pairs]
    assert codes.count(Judgement.FAIL) <= 0.05 * len(codes)
