"""Measure one workload: screen its cells, check their outputs, and race those that fit."""

import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from duelbench.cells import Cell, Measure, Rivals
from duelbench.measure import outputs, turns
from duelbench.measure.entry import Entry
from duelbench.measure.pool import LoadWatch, Pool
from duelbench.measure.process import Failure
from duelbench.results import Sample

Group = list[Entry]

_BYTES_PER_ID = 8


class _Setback(Exception):
    """An entry could not go on; ``is_crowded`` if it may do so with fewer neighbours."""

    def __init__(self, entry: Entry, is_crowded: bool) -> None:
        self.entry, self.is_crowded = entry, is_crowded


class Contest:
    def __init__(self, rivals: Rivals, measure: Measure) -> None:
        self.entries = [Entry(cell) for cell in rivals]
        self.workload = rivals[0].workload
        self.measure = measure
        self.reference = _reference_for(self.entries)
        self.started_ms = round(time.time() * 1000)
        self._expected: outputs.Packed | None = None
        self._turns_taken = 0

    def run(self, pool: Pool, process: int) -> None:
        """One set of processes."""
        self._pool, self._process = pool, process
        if process == 0:
            self.started_ms = round(time.time() * 1000)
        standing = _standing(self.entries)
        pool.start(entry.cell for entry in standing if not pool.runner(entry.cell).opened)
        for entry in standing:
            self._screen(entry)
        if not (standing := _standing(self.entries)):
            return
        # No worker may still be importing while another's loading is timed.
        pool.start(entry.cell for entry in standing)
        for entry in standing:
            if pool.runner(entry.cell).process:
                self._alone_if_need_be(entry, lambda entry: pool.runner(entry.cell).open())
        if process == 0 and not self.reference.failure:
            self._alone_if_need_be(self.reference, self._read_reference)
        self._race_in_groups(_standing(self.entries))

    def _screen(self, entry: Entry) -> None:
        runner, workload = self._pool.runner(entry.cell), self.workload
        entry.python, entry.threads = runner.python, runner.threads
        if not runner.opened:
            self._alone_if_need_be(entry, lambda _: runner.open())
        if entry.failure:
            return
        assert runner.opened is not None
        longest, needed = runner.opened["longest"], workload.positions
        # The ids, and on the CPU one layer's activations in 16 bits: far less than any real need.
        on_host = 2 * runner.opened["width"] if entry.cell.setup.device == "cpu" else 0
        least = workload.batch * workload.seq_len * (_BYTES_PER_ID + on_host)
        if longest is not None and needed > longest:
            entry.failure = Failure("too_long", f"{needed} tokens; the model takes {longest}")
        elif least > (limit := self._pool.limits.memory_bytes):
            reason = f"needs over {least / 1e6:,.0f} MB; memory_limit is {limit / 1e6:,.0f} MB"
            entry.failure = Failure("oom", reason)

    def _read_reference(self, entry: Entry) -> None:
        runner = self._pool.runner(entry.cell)
        found = runner.prepare(self.workload)["outputs"]
        outputs.check_finite(found)
        self._expected = found
        if not any(entry is rival for rival in self.entries):
            runner.finish()

    def _race_in_groups(self, everyone: Group) -> None:
        groups = _grouped_again(everyone, self._pool.latest_groups)
        is_tight, self._pool.latest_groups = len(groups) > 1, []
        while groups:
            group = _standing(groups.pop(0))
            if all(entry.has_run(self._process) for entry in group):
                continue
            cells = [entry.cell for entry in group]
            if is_tight:
                self._pool.end(but=cells)
            try:
                self._race(group)
                self._pool.latest_groups.append([cell.setup.id for cell in cells])
            except _Setback as setback:
                is_tight = is_tight or setback.is_crowded
                if setback.is_crowded and not self._pool.alive(but=cells):
                    groups[:0] = _split(group, setback.entry, self.entries[0])
                else:
                    groups.insert(0, group)

    def _race(self, group: Group) -> None:
        for place, entry in enumerate(group):
            self._check_room(entry, group[:place])
            with self._guard(entry):
                self._admit(entry)
        lanes = [
            turns.Lane(functools.partial(self._turn, entry, len(group) > 1)) for entry in group
        ]
        watch = LoadWatch(self._pool)
        turns.race(lanes, self.measure)
        is_contended = watch.saw_other_load()
        for entry in group:
            with self._guard(entry):
                peaks = self._pool.runner(entry.cell).finish()
            if not peaks.are_own:
                raise _Setback(entry, is_crowded=False)
            entry.log = peaks.log
            if peaks.host_bytes is not None:
                entry.peak("peak_memory_mb", peaks.host_bytes / 1e6)
            if peaks.device_bytes is not None:
                entry.peak("peak_device_memory_mb", peaks.device_bytes / 1e6)
        for entry, lane in zip(group, lanes, strict=True):
            entry.is_steady &= lane.is_steady
            entry.is_contended |= is_contended
            entry.samples += [
                Sample(self._process, number, *call)
                for number, turn in enumerate(lane.turns, self._turns_taken)
                for call in itertools.zip_longest(*turn)
            ]
        self._turns_taken += len(lanes[0].turns)

    def _check_room(self, entry: Entry, admitted: Group) -> None:
        """Spare a third or later worker a load that plainly will not fit."""
        sizes = [self._pool.runner(other.cell).loaded_bytes for other in admitted]
        is_loaded = self._pool.runner(entry.cell).loaded_bytes
        if len(sizes) >= 2 and not is_loaded and self._pool.spare_bytes() < min(sizes):
            raise _Setback(entry, is_crowded=True)

    def _admit(self, entry: Entry) -> None:
        runner = self._pool.runner(entry.cell)
        prepared = runner.prepare(self.workload)
        assert runner.loaded is not None
        if not entry.firsts:
            entry.firsts = {"load_s": runner.loaded["load_s"], "prepare_s": prepared["prepare_s"]}
            entry.facts, entry.notes = (
                runner.loaded["facts"] | prepared["facts"],
                runner.loaded["notes"],
            )
        entry.log = runner.log()
        outputs.check_finite(prepared["outputs"])
        if self._expected is not None:
            error = outputs.output_error(prepared["outputs"], self._expected)
            entry.peak("output_error", error)
            if error > (tolerance := outputs.TOLERANCE[entry.cell.setup.dtype]):
                raise Failure(
                    "mismatch",
                    f"its outputs are {error:.1e} from {self.reference.cell.setup.label}'s; "
                    f"{entry.cell.setup.dtype} allows {tolerance:.0e}",
                )

    def _turn(
        self, entry: Entry, pause: bool, calls: int, lead_in: int, expected_s: float
    ) -> turns.Turn:
        with self._guard(entry):
            return self._pool.runner(entry.cell).turn(calls, lead_in, expected_s, pause)

    @contextlib.contextmanager
    def _guard(self, entry: Entry) -> Iterator[None]:
        """Record a failure, unless it is one of memory that neighbours may have caused."""
        try:
            yield
        except Failure as failure:
            is_crowded = failure.may_fit_alone and bool(self._pool.alive(but=[entry.cell]))
            if not is_crowded:
                runner = self._pool.runner(entry.cell)
                entry.failure, entry.log = failure, failure.log or entry.log
                if runner.loaded and not entry.facts:
                    entry.facts = runner.loaded["facts"]
            raise _Setback(entry, is_crowded) from None

    def _alone_if_need_be(self, entry: Entry, step: Callable[[Entry], object]) -> None:
        while not entry.failure:
            try:
                with self._guard(entry):
                    step(entry)
                return
            except _Setback as setback:
                if setback.is_crowded:
                    self._pool.end()


def _standing(entries: Sequence[Entry]) -> Group:
    return [entry for entry in entries if not entry.failure]


def _reference_for(entries: Group) -> Entry:
    if own := next((entry for entry in entries if entry.cell.setup.can_be_reference), None):
        return own
    baseline = entries[0].cell
    mode = baseline.setup.framework.mode_of("none") or baseline.setup.mode
    plain = replace(baseline.setup, accelerator="none", mode=mode, dtype="float32")
    return Entry(Cell(baseline.workload, plain))


def _grouped_again(everyone: Group, earlier: list[list[str]]) -> list[Group]:
    """What did not fit at a smaller shape will not now. The group that is still loaded goes first.

    A cell that ran alone gets a new chance, since it has no verdict without its baseline.
    """
    by_id = {entry.cell.setup.id: entry for entry in everyone}
    if set().union(*earlier) != by_id.keys() or any(len(ids) < 2 for ids in earlier):
        return [everyone]
    return [[by_id[setup_id] for setup_id in ids] for ids in reversed(earlier)]


def _split(group: Group, culprit: Entry, baseline: Entry) -> list[Group]:
    """Smaller groups that share the baseline; at last each cell alone."""
    shared = [baseline] if group[0] is baseline else []
    others = group[len(shared) :]
    if len(others) < 2:
        return [[entry] for entry in group]
    cut = next((place for place, entry in enumerate(others) if entry is culprit), 0) or 1
    return [shared + others[:cut], shared + others[cut:]]
