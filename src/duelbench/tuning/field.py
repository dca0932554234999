"""Who competes, and on which rows. It takes a look at the checkpoint, and one run of PyTorch."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from duelbench.catalog.heads import HEADS
from duelbench.catalog.media import TEXT
from duelbench.catalog.precisions import FLOAT32
from duelbench.core.abilities import declaration_of, is_exact
from duelbench.core.cells import Cell, grouped
from duelbench.core.decision import USUAL_MIN_NEIGHBOURS, Wishes
from duelbench.core.keys import Setup, Workload
from duelbench.data import rows as data
from duelbench.data.drawing import MOST_FILES, MOST_ROWS, rows_of
from duelbench.deploy.handing import require_makers
from duelbench.errors import BadInput, DuelbenchError
from duelbench.measure.checks import verifying
from duelbench.measure.checks.agreement import FEWEST_FOR_NEIGHBOURS
from duelbench.measure.feeding import Feed, feed_for
from duelbench.measure.workers.interpreters import cure_for_a_missing_package
from duelbench.measure.workers.pool import Pool
from duelbench.measure.workers.process import Failure
from duelbench.measure.workers.worker import JOINED_TOKENS
from duelbench.protocol.replies import Surveyed
from duelbench.tuning import candidates, schedule
from duelbench.tuning.figures import rows_needed
from duelbench.tuning.schedule import Sizes
from duelbench.tuning.space import Space

_NOT_OF_THE_INPUT = ("oom", "crashed", "timeout", "mismatch")


@dataclass(frozen=True)
class Field:
    space: Space
    wishes: Wishes
    setups: list[Setup]  # without the baseline
    #: The batches and paddings. Setups are searched at the first.
    shapes: list[Workload]
    left_out: list[tuple[Cell, str]]
    notes: list[str]
    feed: Feed  # for building, with the rows to calibrate on
    download_s: float
    # Of plain PyTorch
    item_s: float
    peak_bytes: int
    # These are 0 without data.
    rows: int
    spare_rows: int  # that calibration leaves
    needed_rows: int  # for a setup that changes no answer to show --min-agreement

    @property
    def baseline(self) -> Setup:
        return self.space.baseline

    @property
    def search_rows(self) -> int:
        return schedule.search_rows(self.spare_rows, self.needed_rows)

    @property
    def confirm_rows(self) -> int:
        return self.spare_rows - self.search_rows

    @property
    def saving_of_the_reference(self) -> float:
        """The share of its time at batch 1 that it saves by answering short texts in batches."""
        readings = self.feed.readings
        tokens = readings.get("timed_tokens", math.inf) / readings.get("timed_rows", 1)
        return 0.45 if tokens < JOINED_TOKENS / 8 else 0

    def sized(self, workload: Workload, sizes: Sizes, is_confirming: bool) -> Workload:
        if not self.rows:
            return workload
        skipped, judged = self.search_rows * is_confirming, sizes.judge_rows or None
        return replace(workload, time_rows=sizes.time_rows, judge_rows=judged, skip_rows=skipped)


def field_of(space: Space, wishes: Wishes, pool: Pool) -> Field:
    """Raises where not even plain PyTorch can run the checkpoint on these rows."""
    try:
        return _field_of(space, wishes, pool)
    except Failure as failure:
        kind = DuelbenchError if failure.status in _NOT_OF_THE_INPUT else BadInput
        raise kind(f"cannot tune {space.workload.model}: {failure.reason.rstrip('.')}.") from None


def _field_of(space: Space, wishes: Wishes, pool: Pool) -> Field:
    workload, seed = space.workload, space.workload.seed
    found = rows_of(workload) if workload.data else None
    total, spare = (len(found.chosen), len(found.spare(seed))) if found else (0, 0)
    setups, emulated = candidates.setups_in(space, wishes)
    plain = Cell(workload, space.baseline)
    pool.exporters.import_ahead(Cell(workload, setup) for setup in setups)
    survey, missing = _surveyed(plain, setups, pool)
    wishes = _for_head(survey["head"], wishes)
    opened = pool[plain].open()
    if opened["longest"] and workload.positions > opened["longest"]:
        cure = f"use seq_len={opened['longest']} or less"
        raise Failure("too_long", f"it takes fewer than {workload.positions} tokens; {cure}")
    shapes = _shapes(space, wishes, opened["medium"], total or math.inf)
    needed = _needed(wishes)
    missing.pop(space.baseline.id, None)  # which has just been opened
    notes = _on_missing(setups, missing, space)
    setups = [setup for setup in setups if setup.id not in missing]
    if shortage := _shortage(space, wishes, opened["medium"], (total, spare, needed)):
        lossy = sorted({s.dtype for s in setups if not is_exact(s)} - {FLOAT32.name})
        if (kept := list(filter(is_exact, setups))) != setups:
            if space.values_of("dtype") and FLOAT32.name not in (space.values_of("dtype") or ()):
                raise BadInput(f"dtype={','.join(lossy)} may change answers. {shortage}")
            notes.append(f"Only lossless setups competed, not {', '.join(lossy)}. {shortage}")
        setups = kept
    elif emulated:
        notes.append(f"Not tried: {' and '.join(emulated)}, which this processor would emulate.")
    few = {"time_rows": 8, "judge_rows": 1} if found else {}

    def tried_at(shape: Workload) -> tuple[Feed, float, int]:
        first = Cell(replace(shape, **few), space.baseline)  # type: ignore[arg-type]
        feed = feed_for(first, opened, (first, *(replace(first, setup=s) for s in setups)), pool)
        return feed, *_tried(first, feed, pool)

    try:
        feed, item_s, peak_bytes = tried_at(shapes[0])
    except verifying.PaddingMismatch:
        if space.typed & {"batch", "padding"}:
            raise
        shapes = [replace(workload, batch=1, padding="longest")]
        notes.append("Padding changes this model's answers, so only batch 1 competed.")
        feed, item_s, peak_bytes = tried_at(shapes[0])
    left_out = [
        (Cell(shapes[0], setup), f"{package} is not installed")
        for setup, package in missing.values()
    ]
    rest = feed, survey["download_s"], item_s, peak_bytes, total, spare, needed or 0
    return Field(space, wishes, setups, shapes, left_out, notes, *rest)


def _surveyed(
    plain: Cell, setups: Sequence[Setup], pool: Pool
) -> tuple[Surveyed, dict[str, tuple[Setup, str]]]:
    """Also, by their ids, the setups that lack a package, each with its name."""
    surveys: list[Surveyed] = []
    missing: dict[str, tuple[Setup, str]] = {}
    for same in grouped([plain.setup, *setups], lambda setup: setup.python).values():
        asked = sorted({name for setup in same for name in candidates.packages_of(setup)})
        surveys.append(pool.ask_encoder(replace(plain, setup=same[0]), "survey", packages=asked))
        for setup in same:
            lacks = [
                name for name in candidates.packages_of(setup) if name in surveys[-1]["missing"]
            ]
            missing |= {setup.id: (setup, lacks[0])} if lacks else {}
    return surveys[0], missing


def _on_missing(
    setups: Sequence[Setup], missing: dict[str, tuple[Setup, str]], space: Space
) -> list[str]:
    notes = []
    for package, same in grouped(missing.values(), lambda pair: pair[1]).items():
        setup = same[0][0]
        cure = cure_for_a_missing_package(setup, _extra_with(package, setup))
        notes.append(f"{package} is not installed; {cure}")
    if missing and len(missing) >= len(setups) and space.typed & {"framework", "dtype"}:
        raise BadInput(" ".join(notes))
    return notes


def _extra_with(package: str, setup: Setup) -> str | None:
    """Return the extra of duelbench that installs this package, if the framework's does not."""
    support = declaration_of(setup).precisions[setup.precision]
    return support.extra if package == support.package else None


def _shapes(space: Space, wishes: Wishes, medium: str, rows: float) -> list[Workload]:
    batches = candidates.batches_in(space, wishes, rows)
    first, *paddings = candidates.paddings_in(space, wishes, medium)
    middle = batches[len(batches) // 2 - bool(wishes.max_p95_ms and len(batches) > 1)]
    nearest_first = sorted(batches, key=lambda batch: abs(math.log(batch / middle)))
    pairs = [*((batch, first) for batch in nearest_first), *((middle, one) for one in paddings)]
    return [replace(space.workload, batch=batch, padding=padding) for batch, padding in pairs]


def _for_head(head: str, wishes: Wishes) -> Wishes:
    if HEADS[head].is_embedding and wishes.min_neighbours is None:
        return replace(wishes, min_neighbours=USUAL_MIN_NEIGHBOURS)
    if not HEADS[head].is_embedding and wishes.min_neighbours is not None:
        raise BadInput(f"--min-neighbours is for an embedder, not a {head}. Leave it out.")
    return wishes


def _needed(wishes: Wishes) -> int | None:
    """None where no number of rows would do."""
    needed = rows_needed(max(wishes.min_agreement, wishes.min_neighbours or 0))
    return max(needed, FEWEST_FOR_NEIGHBOURS) if needed and wishes.min_neighbours else needed


def _shortage(space: Space, wishes: Wishes, medium: str, rows: tuple[int, int, int | None]) -> str:
    """Why no lossy setup could show --min-agreement, if that is so."""
    (total, spare, needed), least = rows, f"--min-agreement {wishes.min_agreement:g}"
    if (wishes.min_neighbours or 0) > wishes.min_agreement:
        least = f"--min-neighbours {wishes.min_neighbours:g}"

    def is_enough(spare: int) -> bool:
        return needed is not None and spare - schedule.search_rows(spare, needed) >= needed

    if total >= data.FEWEST_TO_CALIBRATE and is_enough(spare):
        return ""
    most, unit = (MOST_ROWS, "rows") if medium == TEXT else (MOST_FILES, "files")
    counts = itertools.takewhile(most.__ge__, itertools.count(data.FEWEST_TO_CALIBRATE))
    enough = next((n for n in counts if is_enough(n - data.calibrated_of(n))), None)
    if enough is None:
        return f"The {most:,} {unit} that duelbench uses at most cannot show {least}. Lower it."
    if not space.workload.data:
        return f"With data= and {enough:,} {unit} or more, their answers could be judged."
    copies = ", of which some are copies" * (total - data.calibrated_of(total) > spare)
    return f"To show {least} takes {enough:,} different {unit} or more; data has {total:,}{copies}."


def _tried(plain: Cell, feed: Feed, pool: Pool) -> tuple[float, int]:
    """Its seconds for one item, and its peak. They serve to plan the time and the memory.

    Raises unless it gives the makers' answers, since nothing could then be handed over.
    """
    worker = pool[plain]
    truth = verifying.truth_for(plain, feed, pool.makers) if feed.rows else None
    prepared = worker.prepare(feed.timed, feed.checked)
    if truth:
        require_makers(truth)
        verifying.verify(worker, feed, truth)
    with pool.exporters.paused():
        calls_ms = worker.turn(1, 0, 0)["latency_ms"]
    worker.retire()
    items = feed.readings.get("timed_rows", plain.workload.batch)
    return sum(calls_ms) / 1000 / items, prepared["peak_bytes"] or 10**9
