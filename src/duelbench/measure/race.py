"""One set of processes runs one race: screen its cells, check their outputs, and time them."""

import contextlib
import functools
import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterator

from duelbench.catalog.heads import SPEECH
from duelbench.catalog.media import TEXT
from duelbench.core.cells import Cell, twin_of
from duelbench.core.keys import Measure
from duelbench.core.results import Sample
from duelbench.data.rows import is_on_texts
from duelbench.measure import stopping, turns
from duelbench.measure.checks import agreement, outputs, verifying
from duelbench.measure.feeding import Feed, feed_for
from duelbench.measure.host import machine
from duelbench.measure.scoreboard import Scoreboard
from duelbench.measure.workers.pool import LoadWatch, Pool
from duelbench.measure.workers.process import Failure
from duelbench.measure.workers.worker import State
from duelbench.protocol.replies import Prepared
from duelbench.stats.passes import items_per_call

#: Cells whose workers are in memory together.
Group = list[Cell]

_BYTES_PER_TOKEN = 16  # an id for timing, and one for the check
_TRIFLING_BYTES = 10**7
_UNSTEADY = "Calls were still getting quicker when the warm-up ran out. Raise measure.max_seconds."
_CUT_SHORT = "new_tokens={} ended {} of {} transcripts early, which flatters the time. Raise it."
_NO_RIVAL = "a cell without a rival has no verdict, so measure.until=precision applied to it"
_LOSS_ONLY = "Only the loss was checked, as a backend gave no gradients. That says little."


class _Setback(Exception):
    """A cell could not go on; ``is_crowded`` if it may do so with fewer neighbours."""

    def __init__(self, cell: Cell, is_crowded: bool) -> None:
        self.cell, self.is_crowded = cell, is_crowded


class Round:
    """Keeps nothing itself: findings go to the scoreboard, and workers belong to the pool."""

    def __init__(self, board: Scoreboard, pool: Pool, process: int, measure: Measure) -> None:
        self._board, self._pool, self._process, self._measure = board, pool, process, measure

    def run(self) -> None:
        board, pool = self._board, self._pool
        board.started_ms = board.started_ms or round(time.time() * 1000)
        pool.start(cell for cell in board.standing(board.race) if not pool[cell].opened)
        for cell in board.standing(board.race):
            self._alone_if_need_be(cell, self._screen)
        # No worker may still be importing while another's loading is timed.
        pool.start(standing := board.standing(board.race))
        for cell in standing:
            if pool[cell].state is State.IMPORTING:
                self._alone_if_need_be(cell, lambda cell: pool[cell].open())
        for cell in board.standing(board.race):
            if cell.workload.id not in board.feeds:
                self._alone_if_need_be(cell, self._make_inputs)
            if cell.workload.id in board.feeds and cell.computation not in board.has_read:
                board.has_read.add(cell.computation)
                self._find_reference(cell.computation)
        self._race_in_groups(board.standing(board.race))

    def _screen(self, cell: Cell) -> None:
        workload, worker = cell.workload, self._pool[cell]
        self._pool.checkouts.make(cell)
        opened = worker.opened or worker.open()
        if workload.module:
            return  # nothing is known of it before it runs
        if not workload.data and (opened["medium"] == TEXT) != bool(workload.seq_len):
            cure = "add seq_len=null" if workload.seq_len else "give it a seq_len"
            raise Failure("unsupported", f"this backend feeds the model {opened['medium']}; {cure}")
        longest, needed = opened["longest"], workload.positions
        if longest is not None and needed > longest:
            raise Failure("too_long", f"{needed} tokens; the model takes {longest}")
        # The ids, and on the CPU one layer's activations in 16 bits: far less than any real need.
        on_host = 2 * opened["width"] if cell.setup.device == "cpu" else 0
        least = workload.batch * (workload.seq_len or 1) * (_BYTES_PER_TOKEN + on_host)
        if least > (limit := self._pool.limits.memory_bytes):
            reason = f"needs over {least / 1e6:,.0f} MB; memory_limit is {limit / 1e6:,.0f} MB"
            raise Failure("oom", reason)
        # The driver makes the inputs, and nothing would stop it before the kernel does.
        if least > _TRIFLING_BYTES and least > (free := machine.available_bytes()):
            reason = f"needs over {least / 1e6:,.0f} MB; the machine has {free / 1e6:,.0f} MB free"
            raise Failure("oom", reason, may_fit_alone=True)

    def _make_inputs(self, cell: Cell) -> None:
        opened = self._pool[cell].opened
        assert opened is not None
        board = self._board
        try:
            board.feeds[cell.workload.id] = feed_for(cell, opened, board.race, self._pool)
        except Failure:
            if cell.workload.module:  # a gate holds this against the new side, which makes them
                board.note(cell, facts={**board[cell].facts, "failed_in": "inputs"})
            raise

    def _feed(self, cell: Cell) -> Feed:
        return self._board.feeds[cell.workload.id]

    def _prepare(self, cell: Cell) -> Prepared:
        feed = self._feed(cell)
        self._pool.steadiness.digests_of_files(cell)
        prepared = (worker := self._pool[cell]).prepare(feed.timed, feed.checked, feed.calibration)
        assert worker.loaded is not None
        self._pool.steadiness.check(cell, worker.loaded["facts"] | prepared["facts"])
        return prepared

    def _find_reference(self, computation: tuple[str, str]) -> None:
        """Read the outputs of the first reference that runs. One that cannot checks nothing."""
        board = self._board
        while reference := board.choose_reference(computation):
            self._alone_if_need_be(reference, self._read_reference)
            if board.standing([reference]) or computation in board.refutations:
                return

    def _read_reference(self, reference: Cell) -> None:
        feed = self._feed(reference)
        truth = verifying.truth_for(reference, feed, self._pool.makers) if feed.rows else None
        found = self._prepare(reference)["outputs"]
        if self._pool.steadiness.is_in_doubt(reference):
            self._pool[reference].retire()
            self._prepare(reference)
        outputs.check_finite(found)
        if truth:
            self._verify(reference, truth)
            one = reference.workload
            is_joined = self._pool.is_hurried and one.batch == 1 and is_on_texts(one)
            answers = feed.answers_from(self._pool[reference], is_joined=is_joined)
            self._board.expected_answers[reference.computation] = answers
        self._board.expected[reference.computation] = found
        is_racing = reference.id in (cell.id for cell in self._board.race)
        if not is_racing and self._pool[reference].state is State.PREPARED:
            self._pool[reference].finish()

    def _verify(self, reference: Cell, truth: verifying.Truth) -> None:
        """Where the reference is wrong, so is every setup that shares its inputs."""
        try:
            verifying.verify(self._pool[reference], self._feed(reference), truth)
        except Failure as failure:
            if failure.status == "mismatch":
                self._board.refutations[reference.computation] = failure
            raise
        self._board.truths[reference.computation] = truth

    def _race_in_groups(self, everyone: Group) -> None:
        if not everyone:
            return
        board, pool = self._board, self._pool
        groups = _grouped_again(everyone, pool.latest_groups)
        is_tight, pool.latest_groups = len(groups) > 1, []
        timed: set[str] = set()
        while groups:
            group = board.standing(groups.pop(0))
            if timed.issuperset(labels := [cell.label for cell in group]):
                continue
            if is_tight:
                pool.end(but=group)
            try:
                self._race(group)
                pool.latest_groups.append(labels)
                timed.update(labels)
            except _Setback as setback:
                is_tight = is_tight or setback.is_crowded
                if setback.is_crowded and not pool.holds_more_than(group):
                    groups[:0] = _split(group, setback.cell, board.race[0])
                else:
                    groups.insert(0, group)

    def _race(self, group: Group) -> None:
        board = self._board
        for place, cell in enumerate(group):
            self._check_room(cell, group[:place])
            with self._guard(cell):
                self._admit(cell)
        watch = LoadWatch(self._pool)
        runners = [self._runner(cell, len(group) > 1, watch) for cell in group]
        for cell, runner in zip(group, runners, strict=True):
            twin = twin_of(cell, board.race) if self._measure.threshold is not None else None
            runner.twin = group.index(twin) if twin and twin in group else None
        with (deadline := self._pool.limits.deadline).timing():
            watch.start()
            turns.race(runners, self._measure, deadline.is_late)
            watch.stop()
            is_contended = watch.saw_other_load()
            for cell in group:
                self._finish(cell)
        for cell, runner in zip(group, runners, strict=True):
            self._record(cell, runner, is_contended)
        if len(group) == 1 and self._measure.until == "verdict":
            board.note(group[0], notes=(*board[group[0]].notes, _NO_RIVAL))
        board.turns_taken += max(len(runner.turns) for runner in runners)

    def _runner(self, cell: Cell, pause: bool, watch: LoadWatch) -> turns.Runner:
        found = self._board[cell]
        middle = statistics.fmean if found.timed_rows else statistics.median
        items = items_per_call(found, cell.workload.batch) if "batch" in cell.across else 1
        return turns.Runner(
            functools.partial(self._turn, cell, pause),
            self._feed(cell).calls_per_pass,
            summary=lambda calls_ms: middle(calls_ms) / items,
            renew=functools.partial(self._renew, cell, watch),
            renewal_ms=self._pool[cell].renewal_s * 1000 if self._can_renew(cell) else math.inf,
        )

    def _renew(self, cell: Cell, watch: LoadWatch) -> float:
        watch.stop()
        started = time.monotonic()
        self._finish(cell)
        self._pool[cell].retire()
        with self._guard(cell):
            self._admit(cell)
        watch.start()
        return (time.monotonic() - started) * 1000 if self._can_renew(cell) else math.inf

    def _can_renew(self, cell: Cell) -> bool:
        """Loading needs more memory than running, and running out would break up the race."""
        worker = self._pool[cell]
        assert worker.loaded is not None
        return worker.can_fork and self._pool.spare_bytes() > (worker.loaded["peak_bytes"] or 0)

    def _finish(self, cell: Cell) -> None:
        with self._guard(cell):
            peaks = self._pool[cell].finish()
        if not peaks.are_own:
            raise _Setback(cell, is_crowded=False)
        self._board.note(cell, log=peaks.log)
        self._board.note_peak(
            cell, peak_memory_mb=peaks.host_mb, peak_device_memory_mb=peaks.card_mb
        )

    def _record(self, cell: Cell, runner: turns.Runner, is_contended: bool) -> None:
        board, earlier = self._board, self._board[cell].samples
        # A baseline that races in several groups has workers behind it.
        first = max((s.worker + 1 for s in earlier if s.process == self._process), default=0)
        samples = (
            Sample(self._process, board.turns_taken + of.turn, *call, worker=first + of.worker)
            for of, turn in zip(runner.summaries, runner.turns, strict=True)
            for call in itertools.zip_longest(*turn)
        )
        board.note(
            cell, samples=(*earlier, *samples), contended=board[cell].contended or is_contended
        )
        if len(board.race) > 1:
            board.note(cell, **stopping.readings_for(cell, self._measure))
        if not runner.is_steady:
            board.warn(cell, _UNSTEADY)

    def _check_room(self, cell: Cell, admitted: Group) -> None:
        """Spare a third or later worker a load that plainly will not fit."""
        sizes = [self._pool[other].loaded_bytes for other in admitted]
        is_loaded = self._pool[cell].loaded_bytes
        if len(sizes) >= 2 and not is_loaded and self._pool.spare_bytes() < min(sizes):
            raise _Setback(cell, is_crowded=True)

    def _admit(self, cell: Cell) -> None:
        if refutation := self._board.refutations.get(cell.computation):
            raise refutation
        board, worker, prepared = self._board, self._pool[cell], self._prepare(cell)
        assert worker.loaded is not None
        if (expected := board.expected.get(cell.computation)) and not outputs.agree(
            prepared["outputs"], expected, cell
        ):
            prepared = worker.reconsider() or prepared
        feed = self._feed(cell)
        if board[cell].prepare_s is None:
            digests = self._pool.steadiness.digests_of_files(cell)
            board.note(
                cell,
                load_s=worker.loaded["load_s"],
                prepare_s=prepared["prepare_s"],
                model_size_mb=(size := prepared["model_bytes"]) and size / 1e6,
                facts=worker.loaded["facts"] | prepared["facts"] | digests,
                notes=(*prepared["notes"], *(feed.encoded["notes"] if feed.encoded else ())),
                **feed.readings,
            )
            if feed.rows:
                self._note_truth(cell)
        board.note(cell, log=worker.log())
        outputs.check_finite(prepared["outputs"])
        if expected:
            if outputs.lacks_gradients(prepared["outputs"], expected):
                board.warn(cell, _LOSS_ONLY)
            error, cosine = outputs.distance_of(prepared["outputs"], expected, cell)
            board.note_peak(cell, output_error=error)
            board.note(cell, output_cosine=cosine)
            outputs.check_alike(error, cosine, cell, board.references[cell.computation].label)
            self._compare_with_twin(cell, expected)
        if feed.rows and not board[cell].agreement_rows and board[cell].accuracy is None:
            self._judge(cell, feed)

    def _note_truth(self, cell: Cell) -> None:
        board = self._board
        truth = board.truths.get(cell.computation, verifying.Truth())
        board.note(cell, verified_against=truth.name, **truth.of_the_cut)
        if truth.lack and truth.lack.is_curable:
            board.warn(cell, f"{truth.remark[0].upper()}{truth.remark[1:]}.")
        elif truth.lack:
            board.note(cell, notes=(*board[cell].notes, truth.remark))

    def _compare_with_twin(self, cell: Cell, expected: outputs.Packed) -> None:
        """By the references of the two, so that no accelerator's rounding counts as a change."""
        twin = twin_of(cell, self._board.race) if cell.workload.module else None
        if twin and (old := self._board.expected.get(twin.computation)):
            found, error = outputs.change_of(expected, old)
            self._board.note(cell, twin_outputs=found, twin_output_error=error)

    def _judge(self, cell: Cell, feed: Feed) -> None:
        """Its answers on all rows, against the reference's and against the labels."""
        board, key = self._board, cell.computation
        theirs = board.expected_answers.get(key)
        if not feed.encoded or not (theirs or feed.classes):
            return
        is_reference = cell.id == board.references[key].id
        ours = theirs if theirs and is_reference else feed.answers_from(self._pool[cell], theirs)
        head, limit = feed.encoded["head"], cell.workload.new_tokens
        if theirs:
            pieces = feed.encoded["classes"]
            board.note(cell, **agreement.agreement_of(head, feed.rows, ours, theirs, pieces))
        if head == SPEECH.name and (cut := sum(len(tokens) == limit for tokens in ours)):
            board.warn(cell, _CUT_SHORT.format(limit, cut, len(ours)))
        if feed.classes:
            board.note(cell, **agreement.accuracy_of(feed.classes, ours, theirs))

    def _turn(
        self, cell: Cell, pause: bool, calls: int, lead_in: int, expected_s: float
    ) -> turns.Turn:
        with self._guard(cell):
            timed = self._pool[cell].turn(calls, lead_in, expected_s, pause, self._pool.core)
        self._pool.core = timed["core"]
        return turns.Turn(timed["latency_ms"], timed["first_token_ms"])

    @contextlib.contextmanager
    def _guard(self, cell: Cell) -> Iterator[None]:
        """Record a failure, unless it is one that neighbours may have caused."""
        try:
            yield
        except Failure as failure:
            is_crowded = failure.may_fit_alone and self._pool.holds_more_than([cell])
            if not is_crowded:
                if (loaded := self._pool[cell].loaded) and not self._board[cell].facts:
                    self._board.note(cell, facts=loaded["facts"])
                self._pool[cell].give_up(failure)
                self._board.fail(cell, failure, self._process)
            raise _Setback(cell, is_crowded) from None

    def _alone_if_need_be(self, cell: Cell, step: Callable[[Cell], object]) -> None:
        while self._board.standing([cell]):
            try:
                with self._guard(cell):
                    step(cell)
                return
            except _Setback as setback:
                if setback.is_crowded:
                    self._pool.end()


def _grouped_again(everyone: Group, earlier: list[list[str]]) -> list[Group]:
    """What did not fit at a smaller shape will not now. The group that is still loaded goes first.

    A cell that ran alone gets a new chance, since it has no verdict without its baseline.
    """
    by_label = {cell.label: cell for cell in everyone}
    if set().union(*earlier) != by_label.keys() or any(len(labels) < 2 for labels in earlier):
        return [everyone]
    return [[by_label[label] for label in labels] for labels in reversed(earlier)]


def _split(group: Group, culprit: Cell, baseline: Cell) -> list[Group]:
    """Smaller groups that share the baseline; at last each cell alone."""
    shared = [baseline] if group[0] is baseline else []
    others = group[len(shared) :]
    if len(others) < 2:
        return [[cell] for cell in group]
    cut = next((place for place, cell in enumerate(others) if cell is culprit), 0) or 1
    return [shared + others[:cut], shared + others[cut:]]
