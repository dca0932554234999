"""Another baseline takes away the warnings about the first one, however they are worded."""

from dataclasses import replace

import pytest
from synthetic import measurements_for

from duelbench.stats import analysis


def race_with(trouble):
    """The first cell is the baseline, and has that trouble with the other two."""

    def calls(cell):
        if cell.setup.replica or trouble == "apart":
            return [10] * 30
        return "oom" if trouble == "fails" else [10 + turn for turn in range(30)]

    plan, (race,) = measurements_for("replica=0,1,2", calls, noise=0.001)
    if trouble == "apart":
        later = tuple(sample._replace(turn=sample.turn + 30) for sample in race[0].samples)
        race[0] = replace(race[0], samples=later)
    race[2] = replace(race[2], warnings=("Its own.",))
    return race, plan.settings


@pytest.mark.parametrize("is_stored_before_rewording", [True, False])
@pytest.mark.parametrize("trouble", ["fails", "apart", "drifts"])
def test_only_the_cells_own_warnings_stay(monkeypatch, trouble, is_stored_before_rewording):
    race, settings = race_with(trouble)
    stored = analysis.results_of(race, settings)
    for name in ("_NO_BASELINE", "_APART", "_DRIFTED"):
        monkeypatch.setattr(analysis, name, f"In other words: {getattr(analysis, name)}")
    if not is_stored_before_rewording:
        stored = analysis.results_of(race, settings)
    assert len(stored[2].warnings) == 2
    samples = {measured.cell.id: measured.samples for measured in race}
    assert analysis.compared(stored, samples, stored[1].label)[2].warnings == ("Its own.",)
