"""Race the finalists again, in fresh processes and on rows that nothing else has judged."""

import time
from collections.abc import Sequence
from dataclasses import replace

from duelbench.core.cells import Cell
from duelbench.core.keys import Workload
from duelbench.tuning import schedule, shortlist
from duelbench.tuning.candidates import key_of
from duelbench.tuning.choosing import ranked
from duelbench.tuning.course import Course
from duelbench.tuning.figures import Stage
from duelbench.tuning.schedule import CELL_S, RACE_S, Sizes
from duelbench.tuning.shortlist import Seen

#: The share of ``_AMPLE_ROWS`` below which a second, a third and any later finalist gives way.
_WORTH_KEEPING, _AMPLE_ROWS = (0.4, 0.6, 1), 1400
_ROWS_WITHOUT_A_DOUBT = 300
#: Of ``--minutes``. Without a confirmed finalist there is no answer, so a race may overrun so far.
_GRACE = 0.04
_SECOND_RACE_S = 20
_TOO_FEW_ROWS = "there was no time to judge enough rows for --min-agreement; raise --minutes"


def confirmed(course: Course, seen: Sequence[Seen]) -> Stage:
    """A second race is run only where no lossy finalist fits, and the lossless had no place."""
    field, wishes = course.field, course.field.wishes
    finalists, fallbacks = shortlist.finalists_of(seen, field.baseline.id, wishes)
    best = next(iter(shortlist.best_first(seen)), None)
    shape = best.cell.workload if best else field.shapes[0]
    entries = _at(shape, [*finalists, *fallbacks[:1]])
    entries[1:1] = shortlist.second_shape_of(best, seen, wishes) if best else []
    if fallbacks and _planned(course, shape, entries[:1], seen)[1].judge_rows < field.needed_rows:
        for one in (one for one in finalists if not one.candidate.lossless):
            course.ledger.drop(one.cell, _TOO_FEW_ROWS, rejected=True)
        return _lossless_race(course, fallbacks, seen)
    stage = _race(course, shape, entries, seen)
    first, *rest = ranked(stage, field.baseline, wishes, {})
    is_untried = fallbacks and fallbacks[0].cell.setup not in (cell.setup for cell in stage.timed)
    if is_untried and (first.misses or first.candidate.is_baseline):
        course.ledger.confirmed([first, *rest])
        return _lossless_race(course, fallbacks, seen)
    return stage


def _lossless_race(course: Course, fallbacks: Sequence[Seen], seen: Sequence[Seen]) -> Stage:
    shape = fallbacks[0].cell.workload
    return _race(course, shape, _at(shape, fallbacks), seen)


def _at(shape: Workload, entries: Sequence[Seen]) -> list[Seen]:
    return [replace(one, cell=Cell(shape, one.cell.setup)) for one in entries]


def _race(course: Course, shape: Workload, entries: list[Seen], seen: Sequence[Seen]) -> Stage:
    """Lossy finalists need many rows, so the last entries give way while there are too few."""
    field, clock = course.field, course.clock
    entries = list({key_of(one.cell): one for one in entries}.values())
    cells, sizes = _planned(course, shape, entries, seen)
    while len(entries) > 1 and not all(one.candidate.lossless for one in entries):
        ample = max(_WORTH_KEEPING[: len(entries) - 1][-1] * _AMPLE_ROWS, field.needed_rows)
        if sizes.judge_rows >= min(_rows_wanted(course, entries, seen), ample):
            break
        cells, sizes = _planned(course, shape, entries := entries[:-1], seen)
    latest = clock.end + _GRACE * clock.seconds
    course.deadline.ready_by = max(latest, time.monotonic() + _SECOND_RACE_S)
    course.deadline.done_by = latest
    sized = [replace(cell, workload=field.sized(cell.workload, sizes, True)) for cell in cells]
    return course.race("confirm", sized, samples=sizes.samples, warmup=1 if field.rows else None)


def _planned(
    course: Course, shape: Workload, entries: Sequence[Seen], seen: Sequence[Seen]
) -> tuple[list[Cell], Sizes]:
    """Each shape gets plain PyTorch, which is its reference and its baseline."""
    field, clock = course.field, course.clock
    plain_s = next((one.item_s for one in seen if one.cell.setup == field.baseline), field.item_s)
    times = {key_of(first := Cell(shape, field.baseline)): (first, plain_s)}
    for one in entries:
        times.setdefault(key_of(plain := replace(one.cell, setup=field.baseline)), (plain, plain_s))
        times.setdefault(key_of(one.cell), (one.cell, one.item_s))
    cells, items_s = zip(*times.values(), strict=True)
    seconds = clock.left_s - RACE_S - CELL_S * (len(cells) + 1) - sum(s.ready_s for s in entries)
    if entries and not any(one.candidate.lossless for one in entries):
        seconds -= max(_SECOND_RACE_S - 2 * _GRACE * clock.seconds, 0)
    return list(cells), schedule.for_confirming(
        seconds,
        items_s,
        sum(items_s) - plain_s * field.saving_of_the_reference * (shape.batch == 1),
        max(cell.workload.batch for cell in cells),
        (field.rows, _rows_wanted(course, entries, seen)),
        bool(field.wishes.max_p95_ms),
    )


def _rows_wanted(course: Course, entries: Sequence[Seen], seen: Sequence[Seen]) -> int:
    """All of them, unless no finalist's agreement is in doubt."""
    field = course.field
    if all(shortlist.seems_to_agree(one, seen, field.wishes) for one in entries):
        return min(field.confirm_rows, max(2 * field.needed_rows, _ROWS_WITHOUT_A_DOUBT))
    return field.confirm_rows
