"""Build the candidates, race them briefly, and then race variants of the leaders."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from duelbench.core.cells import Cell
from duelbench.core.keys import Workload
from duelbench.measure.building import Built, build
from duelbench.measure.host import machine
from duelbench.measure.workers.process import Failure
from duelbench.report.content import digits
from duelbench.tuning import candidates, schedule, shortlist
from duelbench.tuning.candidates import key_of
from duelbench.tuning.choosing import failure_of
from duelbench.tuning.course import NO_TIME, Course
from duelbench.tuning.figures import Stage
from duelbench.tuning.schedule import RACE_S
from duelbench.tuning.shortlist import Seen

_MOST_LANES = 4
#: With less time than this for building, the cheap candidates go first.
_AMPLE_S = 55
#: Of plain PyTorch's time, until a candidate has been timed.
_USUAL_SHARE = 0.5
#: Of timing. What that cannot tell apart is left to the confirming race.
_LONGEST_FOR_A_CELL_S = 4
#: Variants run files whose answers have been judged.
_ROWS_FOR_A_VARIANT = 8

#: Cells, each with the seconds that it is expected to take for one row.
Entrants = list[tuple[Cell, float]]


def searched(course: Course) -> list[Seen]:
    field, clock = course.field, course.clock
    clock.share_out(field.item_s, field.spare_rows, len(field.shapes) > 1)
    built, plain = _built(course), Cell(field.shapes[0], field.baseline)
    if not built and not _variants(course, plain, field.shapes[1:]):
        return []
    failures = {one.cell.setup.id: one.failure for one in built if one.failure}
    guesses = ((one.cell, field.item_s * _USUAL_SHARE * (not one.failure)) for one in built)
    entrants = [(plain, field.item_s), *guesses]
    stage = _race(course, "search", entrants, clock.search_s, field.search_rows, failures)
    seen = shortlist.seen_in(stage, field.wishes)
    if seen and all(one.cell.setup != field.baseline for one in seen):
        course.ledger.notes.append(
            f"Plain PyTorch was not timed in the search ({course.ledger.entry_of(plain).why}), "
            "so there the other setups were only compared with each other."
        )
    seen += _varied(course, shortlist.leaders_of(seen, field.wishes))
    course.ledger.saw(seen)
    return seen


def _built(course: Course) -> list[Built]:
    field, clock, say = course.field, course.clock, course.stages.say
    is_short = clock.build_by - time.monotonic() < _AMPLE_S
    cells = [Cell(field.shapes[0], one) for one in candidates.in_order(field.setups, is_short)]
    room = course.pool.spare_bytes() // (4 * field.peak_bytes)
    lanes = max(min(machine.usable_cores(), room, _MOST_LANES), 1)
    begun: list[Cell] = []

    def is_worth_starting(cell: Cell) -> bool:
        by = clock.build_by if len(begun) >= 2 * lanes else clock.build_cut
        if is_in_time := time.monotonic() + candidates.usual_build_s(cell.setup) < by:
            begun.append(cell)
        else:
            course.ledger.drop(cell, NO_TIME)
        return is_in_time

    def tell(one: Built) -> None:
        said = one.failure and failure_of(one.failure.status, one.failure.reason)
        say(f"  {one.cell.label}: {said or f'ready in {one.seconds:.0f} s'}")

    if cells:
        say(f"Preparing up to {digits.count(len(cells), 'setup')}, {lanes} at a time")
    course.deadline.ready_by = clock.build_cut
    built = build(cells, field.feed, course.pool, lanes, is_worth_starting, tell)
    # If the cache had every graph, one may still be importing, which would disturb the race.
    course.pool.exporters.end()
    return built


def _variants(course: Course, cell: Cell, shapes: Sequence[Workload]) -> list[Cell]:
    return candidates.variants_of(cell, course.field.space, course.field.wishes, shapes)


def _varied(course: Course, leaders: Sequence[Seen]) -> list[Seen]:
    """Each further shape costs a pass of the reference, so only the first leader gets them."""
    field, clock = course.field, course.clock
    seconds = min(clock.vary_s * 1.3, clock.left_s - 0.8 * clock.confirm_s)
    entrants: Entrants = []
    for leader in leaders:
        own = Cell(field.shapes[0], leader.cell.setup)
        variants = _variants(course, own, () if entrants else field.shapes[1:])
        entrants += [(cell, leader.item_s) for cell in (own, *variants) if variants]
    known = {key_of(one.cell) for one in leaders}
    while entrants and seconds < schedule.least_for_search(*_needs_of(entrants)):
        dearest = max(reversed(entrants[1:] or entrants), key=lambda one: one[0].workload.batch)
        entrants.remove(dearest)
        if key_of(dearest[0]) not in known:
            course.ledger.drop(dearest[0], NO_TIME)
    if known.issuperset(key_of(cell) for cell, _ in entrants):
        return []
    rows = min(field.search_rows, _ROWS_FOR_A_VARIANT)
    stage = _race(course, "variants", entrants, seconds, rows, {})
    if next(iter(stage.cells.values())) not in stage.timed:
        return []
    anchor = next(one for one in leaders if key_of(one.cell) == key_of(entrants[0][0]))
    seen = shortlist.seen_in(stage, field.wishes, anchor)
    return [one for one in seen if key_of(one.cell) not in known]


def _needs_of(entrants: Entrants) -> tuple[list[float], int]:
    return [item_s for _, item_s in entrants], max(cell.workload.batch for cell, _ in entrants)


def _race(
    course: Course,
    name: str,
    entrants: Entrants,
    seconds: float,
    most_judged: int,
    failures: Mapping[str, Failure],
) -> Stage:
    """``failures`` are by the setup's id. Clear losers leave the race early."""
    sizes = schedule.for_search(seconds, *_needs_of(entrants), most_judged)
    cells = [replace(c, workload=course.field.sized(c.workload, sizes, False)) for c, _ in entrants]
    course.deadline.done_by = time.monotonic() + seconds
    course.deadline.ready_by = min(time.monotonic() + 1.3 * seconds + RACE_S, course.clock.end)
    each_s = max(min(seconds / len(cells), _LONGEST_FOR_A_CELL_S), 0.1)
    failed = {cell.id: failures[cell.setup.id] for cell in cells if cell.setup.id in failures}
    return course.race(name, cells, failed, until="verdict", warmup=1, max_seconds=each_s)
