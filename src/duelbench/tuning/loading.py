"""Make a tune's job. That takes a look at the checkpoint, and one run of plain PyTorch."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from duelbench.catalog.heads import HEADS
from duelbench.catalog.tasks import Task
from duelbench.core.abilities import why_not_for_type
from duelbench.core.cells import Cell, grouped
from duelbench.core.decision import USUAL_MIN_NEIGHBOURS, Wishes
from duelbench.core.keys import Setup
from duelbench.deploy.handing import require_decoder, require_makers
from duelbench.errors import BadInput, DuelbenchError
from duelbench.measure.checks import verifying
from duelbench.measure.host import machine
from duelbench.measure.workers.interpreters import cure_for_a_missing_package
from duelbench.measure.workers.pool import Pool
from duelbench.measure.workers.process import Failure
from duelbench.protocol.replies import Surveyed
from duelbench.tuning import candidates
from duelbench.tuning.entrants import entrants_in, row_counts
from duelbench.tuning.feeds import Feeds
from duelbench.tuning.identity import identity_of
from duelbench.tuning.job import Job
from duelbench.tuning.space import Space

_NOT_OF_THE_INPUT = ("oom", "crashed", "timeout", "mismatch")
_MOST_LANES = 4
#: A build may take this many times the memory of plain PyTorch.
_MEMORY_OF_A_BUILD = 4
#: Stands for that memory where the system does not tell it.
_USUAL_PEAK_BYTES = 10**9


class Loaded(NamedTuple):
    job: Job
    feeds: Feeds
    download_s: float


class _FirstRun(NamedTuple):
    item_s: float
    peak_bytes: int
    facts: dict[str, str]


def load_job(space: Space, wishes: Wishes, pool: Pool) -> Loaded:
    """Return the job. Raise where not even plain PyTorch can run the checkpoint on these rows."""
    try:
        return _load_job(space, wishes, pool)
    except Failure as failure:
        kind = DuelbenchError if failure.status in _NOT_OF_THE_INPUT else BadInput
        raise kind(f"cannot tune {space.workload.model}: {failure.reason.rstrip('.')}.") from None


def _load_job(space: Space, wishes: Wishes, pool: Pool) -> Loaded:
    workload = space.workload
    plain = Cell(workload, space.baseline)
    every_setup, _ = candidates.setups_in(space, wishes)
    pool.exporters.import_ahead(Cell(workload, setup) for setup in every_setup)
    surveys, missing = _surveyed(plain, every_setup, pool)
    wishes = _for_head(surveys[0]["head"], wishes)
    opened = pool[plain].open()
    require_decoder(plain, opened)
    if opened["longest"] and workload.positions > opened["longest"]:
        cure = f"use seq_len={opened['longest']} or less"
        raise Failure("too_long", f"it takes fewer than {workload.positions} tokens; {cure}")

    notes = _notes_on_missing(every_setup, missing, space)
    entrants = entrants_in(space, wishes, opened["medium"])
    notes += entrants.notes
    left_out = _left_out(entrants.setups, missing, workload.task_kind, surveys[0]["model_type"])
    left_out_ids = {setup.id for setup, _ in left_out}
    rivals = [setup for setup in entrants.setups if setup.id not in left_out_ids]
    total, spare = row_counts(space)
    shapes = candidates.shapes_in(space, wishes, opened["medium"], total or math.inf)
    feeds = Feeds(space.baseline, rivals, opened, pool)
    try:
        first_run = _first_run(Cell(shapes[0], space.baseline), feeds, pool)
    except verifying.PaddingMismatch:
        if space.typed & {"batch", "padding"}:
            raise
        shapes = [replace(workload, batch=1, padding="longest")]
        notes.append("Padding changes this model's answers, so only batch 1 competed.")
        first_run = _first_run(Cell(shapes[0], space.baseline), feeds, pool)

    room = pool.spare_bytes() // (_MEMORY_OF_A_BUILD * first_run.peak_bytes)
    job = Job(
        wishes=wishes,
        baseline=space.baseline,
        rivals=rivals,
        shapes=shapes,
        fewer_threads=candidates.fewer_threads_in(space, wishes),
        layouts=candidates.layouts_in(space, wishes),
        left_out=left_out,
        notes=notes,
        item_s=first_run.item_s,
        lanes=max(min(machine.usable_cores(), room, _MOST_LANES), 1),
        rows=total,
        spare_rows=spare,
        recuts_rows=bool(feeds.for_preparing(shapes[0]).readings.get("recut_rows")),
        identity=identity_of(Cell(shapes[0], space.baseline), first_run.facts, surveys),
    )
    return Loaded(job, feeds, surveys[0]["download_s"])


def _left_out(
    setups: Sequence[Setup], missing: dict[str, str], task: Task, model_type: str
) -> list[tuple[Setup, str]]:
    """Return the setups that are known not to run here, each with the reason."""
    left_out = []
    for setup in setups:
        if reason := why_not_for_type(task, setup, model_type):
            left_out.append((setup, reason))
        elif setup.id in missing:
            left_out.append((setup, f"{missing[setup.id]} is not installed"))
    return left_out


def _for_head(head: str, wishes: Wishes) -> Wishes:
    """Give an embedder its limit on neighbours, and refuse that limit for any other model."""
    if HEADS[head].is_embedding and wishes.min_neighbours is None:
        return replace(wishes, min_neighbours=USUAL_MIN_NEIGHBOURS)
    if not HEADS[head].is_embedding and wishes.min_neighbours is not None:
        raise BadInput(f"--min-neighbours is for an embedder, not a {head}. Leave it out.")
    return wishes


def _first_run(plain: Cell, feeds: Feeds, pool: Pool) -> _FirstRun:
    """Run plain PyTorch on a few rows, to plan the time and the memory by.

    Raise unless it gives the makers' answers, since nothing could then be handed over.
    """
    feed = feeds.for_preparing(plain.workload)
    worker = pool[plain]
    truth = verifying.truth_for(plain, feed, pool.makers) if feed.rows else None
    prepared = worker.prepare(feed.timed, feed.checked)
    if truth:
        require_makers(truth)
        verifying.verify(pool, plain, feed, truth)
    with pool.exporters.paused():
        calls_ms = worker.turn(1, 0, 0)["latency_ms"]
    assert worker.loaded
    facts = worker.loaded["facts"]
    worker.retire()
    items = feed.readings.get("timed_rows", plain.workload.batch)
    return _FirstRun(
        sum(calls_ms) / 1000 / items, prepared["peak_bytes"] or _USUAL_PEAK_BYTES, facts
    )


# Packages that are not installed


def _surveyed(
    plain: Cell, setups: Sequence[Setup], pool: Pool
) -> tuple[list[Surveyed], dict[str, str]]:
    """Return each interpreter's survey, and by a setup's id, a package that it lacks."""
    surveys: list[Surveyed] = []
    missing: dict[str, str] = {}
    task = plain.workload.task_kind
    for alike in grouped([plain.setup, *setups], lambda setup: setup.python).values():
        packages = sorted({name for setup in alike for name in candidates.packages_of(setup, task)})
        survey = pool.ask_encoder(replace(plain, setup=alike[0]), "survey", packages=packages)
        surveys.append(survey)
        for setup in alike:
            lacking = [
                name for name in candidates.packages_of(setup, task) if name in survey["missing"]
            ]
            if lacking and setup.id != plain.setup.id:  # whose own failure says more
                missing[setup.id] = lacking[0]
    return surveys, missing


def _notes_on_missing(setups: Sequence[Setup], missing: dict[str, str], space: Space) -> list[str]:
    """Say how to install each package. Refuse the command if it asks only for setups without."""
    lacking = [setup for setup in setups if setup.id in missing]
    notes = []
    for package, (setup, *_) in grouped(lacking, lambda setup: missing[setup.id]).items():
        extra = candidates.packages_of(setup, space.workload.task_kind)[package]
        notes.append(f"{package} is not installed; {cure_for_a_missing_package(setup, extra)}")
    if lacking and len(lacking) == len(setups) and space.typed & {"framework", "dtype"}:
        raise BadInput(" ".join(notes))
    return notes
