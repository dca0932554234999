"""Profile a group of cells once their timing is over. Nothing here can fail a cell."""

import contextlib
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from duelbench.core.cells import Cell, twin_of
from duelbench.core.profiles import IF_SLOWER, Profile
from duelbench.core.results import Sample
from duelbench.measure import worker_files
from duelbench.measure.race_set import RaceSet
from duelbench.measure.workers.process import Failure
from duelbench.protocol.failures import first_line_of
from duelbench.stats import passes

#: Rounds go on for about this long for each cell, with what it takes to start its profiler.
_SECONDS_FOR_A_CELL = 1.8
_FEWEST_ROUNDS = 3
_MOST_ROUNDS = 20
#: On the user's data, a round covers as many batches as the slowest cell takes this long for.
_BATCHES_MS = 100
_MOST_BATCHES = 8
_ONLY_ON_THE_CPU = "profile= covers the CPU only"


def profile_group(race_set: RaceSet, samples: Mapping[str, Sequence[Sample]]) -> None:
    """Profile the cells that have just taken turns. ``samples`` has theirs, by their ids.

    They take turns here too, so that the machine's noise falls on all of them alike.
    """
    calls_ms = {
        cell_id: statistics.median(sample.latency_ms for sample in own_samples)
        for cell_id, own_samples in samples.items()
    }
    cells = _wanted(race_set, calls_ms)
    if not cells:
        return
    for cell in cells:
        with race_set.guarding(cell):
            race_set.pool[cell].end_timing()
    slowest_ms = max(calls_ms[cell.id] for cell in cells)
    batches = min(max(int(_BATCHES_MS / slowest_ms), 1), _MOST_BATCHES)
    stop_at_s = time.monotonic() + _SECONDS_FOR_A_CELL * len(cells)

    for cell in list(cells):
        with _or_dropping(race_set, cell, cells):
            race_set.pool[cell].start_profile(batches, calls_ms[cell.id])
    for number in range(1, _MOST_ROUNDS + 1):
        started_s = time.monotonic()
        for cell in list(cells):
            with _or_dropping(race_set, cell, cells):
                race_set.pool[cell].profile_a_round()
        next_would_end_s = 2 * time.monotonic() - started_s
        if number >= _FEWEST_ROUNDS and next_would_end_s > stop_at_s:
            break
    for cell in list(cells):
        with _or_dropping(race_set, cell, cells):
            _record(race_set, cell, samples[cell.id])
            race_set.state.profiled_batches[cell.id] = batches


def _wanted(race_set: RaceSet, calls_ms: Mapping[str, float]) -> list[Cell]:
    """Return the cells to profile, and warn of any that should be but cannot."""
    state = race_set.state
    cells = [cell for cell in state.race if cell.id in calls_ms]
    if race_set.profile == IF_SLOWER:
        cells = _slower_with_their_twins(race_set, cells, calls_ms)
    for cell in cells:
        if cell.setup.device != "cpu":
            state.add_note(cell, _ONLY_ON_THE_CPU)
    return [cell for cell in cells if cell.setup.device == "cpu"]


def _slower_with_their_twins(
    race_set: RaceSet, cells: Sequence[Cell], calls_ms: Mapping[str, float]
) -> list[Cell]:
    """Return each pair whose new side is slower by half of what would fail a gate."""
    measure = race_set.measure
    least_slowdown = 1 + (measure.threshold or measure.margin) / 2
    chosen_ids = set()
    for cell in cells:
        twin = twin_of(cell, cells)
        if twin and calls_ms[cell.id] > least_slowdown * calls_ms[twin.id]:
            chosen_ids |= {cell.id, twin.id}
    return [cell for cell in cells if cell.id in chosen_ids]


def _record(race_set: RaceSet, cell: Cell, samples: Sequence[Sample]) -> None:
    state = race_set.state
    reply = race_set.pool[cell].end_profile()
    profile = Profile.from_text(reply["profile"])
    if not cell.workload.rate:
        timed_ms = passes.usual_times_ms(samples, state[cell], cell.workload.batch)
        of_its_batches_ms = statistics.fmean(timed_ms[place] for place in reply["batches"])
        profile = replace(profile, timed_ms=round(of_its_batches_ms, 6))
    files = worker_files.collect(reply["files"], state[cell].files)
    state.update(cell, profiled=profile, files=files)


@contextlib.contextmanager
def _or_dropping(race_set: RaceSet, cell: Cell, cells: list[Cell]) -> Iterator[None]:
    """If the block fails, take the cell out of ``cells``, and give it a warning that says why."""
    try:
        yield
    except Failure as failure:
        cells.remove(cell)
        cause = first_line_of(failure).rstrip(".")
        race_set.state.add_warning(cell, f"It has no profile: {cause}. Its timing stands.")
