"""How a sweep copes with a card's failures, on scripted workers."""

import pytest
from place import scripted


@pytest.mark.slow
@pytest.mark.parametrize(("error", "status"), [("the card is full", "oom"), ("odd", "error")])
def test_an_error_in_a_constructor_is_explained_and_costs_one_cell(here, error, status):
    arguments = scripted("batch=1,2", full_once=here.folder / "once", error=repr(error))
    here(*arguments, code=status == "error")
    assert here.statuses() == [status, "ok"]


@pytest.mark.slow
@pytest.mark.parametrize("error", ["unknown error 999", "device is busy or unavailable"])
def test_on_a_card_that_takes_one_process_each_cell_runs_alone(here, error):
    grid = "device=cuda", "replica=0,1", "batch=1,2"
    here(*scripted(*grid, exclusive=here.folder / "card", error=repr(error)))
    assert here.statuses() == ["ok"] * 4
    assert {run.data.tags["paired"] for run in here.runs()} == {"false"}


@pytest.mark.slow
def test_a_cuda_failure_that_comes_alone_too_is_the_cells_own(here):
    here(*scripted("device=cuda", "accelerator=none,xla", "batch=2", fault_xla="bad_shape"), code=1)
    assert here.statuses() == ["ok", "error"]
