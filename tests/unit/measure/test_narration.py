"""When a long wait is told, and in which words, on a fake clock."""

import pytest

from duelbench.measure import activities
from duelbench.measure.activities import Activities, Narration


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(activities, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    return now


def test_a_long_wait_is_told_at_even_intervals_with_its_length(clock):
    said = []
    board = Activities(Narration(said.append).working)
    with board.doing("tf-xla", "loading"), board.doing("ort-graph", "exporting"):
        for clock[0] in range(40):
            board.tell()
    assert said == [f"tf-xla: loading, {s} s; ort-graph: exporting, {s} s" for s in (15, 30)]


def test_a_race_shows_whose_turns_take_the_time_and_no_short_turn_is_interrupted(clock):
    said = []
    board = Activities(Narration(said.append).working)
    for _ in range(4):
        for who, seconds in (("quick", 1), ("slow", 3)):
            with board.doing(who, "being timed", is_timed=True):
                clock[0] += seconds
                board.tell()
                assert not said
    assert said == ["being timed: quick 4 s, slow 12 s"]
    with pytest.raises(OSError), board.doing("quick", "being timed", is_timed=True):
        raise OSError
    with board.doing("slow", "being timed", is_timed=True):
        clock[0] += 20
        board.tell()
        assert said[1:] == ["slow: being timed, 32 s"]
