"""Where each candidate stands, given what has been found: out, proven, or still to be tried."""

import enum
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from duelbench.catalog.decoders import BLOCK_SIZE, KEEP_INT8
from duelbench.catalog.precisions import FLOAT32, INT4_BLOCKS
from duelbench.core.abilities import declaration_of, is_exact
from duelbench.core.cells import Cell
from duelbench.core.keys import Setup
from duelbench.core.names import hashed
from duelbench.stats.limits import Limit
from duelbench.tuning import guesses
from duelbench.tuning.candidates import with_the_recipe_before, without
from duelbench.tuning.findings import Trial
from duelbench.tuning.proof import KL, Verdict, kind_of
from duelbench.tuning.speeds import LOWEST_SCORE, Speeds

_MOST_FINALISTS = 3
#: The upper end of a p95 usually lies this far above the figure.
_ROOM_FOR_A_P95 = 1.2


class Status(enum.Enum):
    # Nothing more can be done for these.
    FAILED = "it does not run"
    NO_GRAPH = "its engine, or the float32 graph that it would be made from, has failed"
    REJECTED = "it missed a limit in a confirming race, or could not be handed over"
    DISAGREES = "its answers, or those of a setup that rounds alike, failed their trial"
    TOO_COARSE = "a like setup is so far over the limit on the KL divergence that it has no hope"
    NO_TRIAL = "there is no trial left for its kind"
    # This one depends on what becomes of another.
    ON_HOLD = "its recipe is not called for, as long as the one before it may do"
    # Each of these waits for a step.
    UNBUILT = "it has to be built"
    UNTIMED = "it has to be timed"
    UNJUDGED = "its answers have to be judged"
    # This one may be confirmed.
    PROVEN = "it is timed, and keeps the answers"


WAITING = (Status.UNBUILT, Status.UNTIMED, Status.UNJUDGED)


def _is_same_engine(one: Setup, other: Setup) -> bool:
    """Return whether two setups differ in no more than their dtype, options and threads."""
    return all(
        getattr(one, key) == getattr(other, key)
        for key in ("framework", "mode", "device", "device_index", "env")
    )


class Standings(Speeds):
    """A view of the findings at one moment. Make a new one after they have changed."""

    # One cell

    def status(self, cell: Cell) -> Status:
        found = self.findings[cell]
        if found.refusal or (found.confirmed and found.confirmed.rejected):
            return Status.REJECTED
        if found.failure:
            return Status.FAILED
        if found.build_s is None and self._has_its_float_graph_failed(cell):
            return Status.NO_GRAPH
        if not is_exact(cell.setup) and (barred := self._barred_from_a_trial(cell)):
            return barred
        if cell.id == self.job.plain.id:
            return Status.PROVEN
        if not found.timing:
            if self.is_variant(cell) or found.build_s is not None:
                return Status.UNTIMED
            return Status.UNBUILT if self._is_recipe_called_for(cell) else Status.ON_HOLD
        trial = self.trial_of(cell)
        has_passed = trial is not None and trial.verdict is Verdict.PASSED
        return Status.PROVEN if is_exact(cell.setup) or has_passed else Status.UNJUDGED

    def _has_its_float_graph_failed(self, cell: Cell) -> bool:
        """Return whether it has failed in a way that narrower numbers would not cure."""
        setup = cell.setup
        if self.is_variant(cell) or not declaration_of(setup).is_exported:
            return False
        options = without(setup.options, "recipe", BLOCK_SIZE, KEEP_INT8)
        in_float32 = replace(setup, dtype=FLOAT32.name, options=options)
        if self.findings[Cell(cell.workload, in_float32)].status in ("error", "unsupported"):
            return True
        # An engine that cannot start in floats, as for want of CUDA, starts in no other way.
        return any(
            self.findings[other].status == "unavailable"
            for other in self.job.cells
            if not other.setup.is_lossy and _is_same_engine(other.setup, setup)
        )

    def _barred_from_a_trial(self, cell: Cell) -> Status | None:
        if own := self.trial_of(cell):
            return Status.DISAGREES if own.verdict is Verdict.FAILED else None
        kind = kind_of(cell.setup)
        of_its_kind = [trial for trial in self.findings.trials.values() if trial.kind == kind]
        if any(trial.verdict is Verdict.FAILED for trial in of_its_kind):
            return Status.DISAGREES
        if not self.findings[cell].timing and self._is_too_coarse(cell.setup):
            return Status.TOO_COARSE
        trials = self.job.trials
        has_one_left = kind in trials.kinds and len(of_its_kind) < trials.for_each_kind
        return None if has_one_left else Status.NO_TRIAL

    def _is_too_coarse(self, setup: Setup) -> bool:
        """Return whether a failed trial in other blocks of the same dtype leaves it no hope."""
        most_kl = self.job.wishes.max_kl
        return most_kl is not None and any(
            guesses.least_kl(setup, other.setup, trial.readings.get(f"{KL}_low") or 0) > most_kl
            for other, _ in self.timed
            if _is_same_engine(other.setup, setup) and other.setup.dtype == setup.dtype
            if (trial := self.trial_of(other)) and trial.verdict is Verdict.FAILED
        )

    def _are_blocks_called_for(self, cell: Cell) -> bool:
        """Return whether other blocks of 4 bits are due, which waits for the plain ones' verdict.

        A pass calls for larger blocks, and a failure for layers in 8 bits.
        """
        options = without(cell.setup.options, BLOCK_SIZE, KEEP_INT8)
        plain = Cell(cell.workload, replace(cell.setup, options=options))
        if plain.id == cell.id or plain.setup.id not in {rival.id for rival in self.job.rivals}:
            return True
        has_failed = (
            self.findings[plain].status == "mismatch" or self.status(plain) is Status.DISAGREES
        )
        return (
            has_failed if KEEP_INT8 in cell.setup.options else self.status(plain) is Status.PROVEN
        )

    def _is_recipe_called_for(self, cell: Cell) -> bool:
        """Return whether the ladder of recipes has got to this cell's.

        A recipe that costs no speed is tried once the one before it is known to be fast. One that
        does is tried only once that one has changed too many answers.
        """
        if cell.setup.precision is INT4_BLOCKS:
            return self._are_blocks_called_for(cell)
        setup = with_the_recipe_before(cell.setup)
        if setup is None or setup.id not in {rival.id for rival in self.job.rivals}:
            return True
        before = Cell(cell.workload, setup)
        found = self.findings[before]
        cannot_pass = (
            found.status == "mismatch"
            or self.status(before) is Status.DISAGREES
            or kind_of(setup) not in self.job.trials.kinds
        )
        if cannot_pass:
            return True
        return found.timing is not None and cell.setup.recipe not in guesses.SLOWER_RECIPES

    def answers_id(self, cell: Cell) -> str:
        """Return an id that is the same for cells which give the same answers.

        They run the same files on the same batches, whatever their threads and streams.
        """
        setup = cell.setup
        digest = self.graph_digest(cell)
        # Two recipes may end in the same files.
        options = without(setup.options, "performance_hint", *(["recipe"] if digest else []))
        parts = setup.framework, setup.mode, setup.dtype, setup.device, setup.device_index
        return hashed(cell.workload.id, parts, options, setup.env, digest)

    def graph_digest(self, cell: Cell) -> str:
        """Return the hash of the cell's files, if it or a cell that shares them has been timed."""

        def files_of(one: Cell) -> tuple[object, ...]:
            options = without(one.setup.options, "performance_hint")
            return one.workload.id, kind_of(one.setup), options, one.setup.env

        if own := self.findings[cell].timing:
            return own.graph_digest
        wanted = files_of(cell)
        return next((t.graph_digest for other, t in self.timed if files_of(other) == wanted), "")

    def trial_of(self, cell: Cell) -> Trial | None:
        return self.findings.trials.get(self.answers_id(cell))

    def lead(self, cell: Cell) -> float:
        """Return by how many times it may beat the best so far.

        Instances can gain several times for any setup, and are tried for the leaders only. So a
        cell without them is held against the best of those without.
        """
        if self.job.has_more_instances(cell):
            return self.merit(cell) / (self.merit(self.best) if self.best else LOWEST_SCORE)
        best = self._best_undivided
        return self.score(cell) / (self.score(best) if best else LOWEST_SCORE)

    def seeming_misses(self, cell: Cell, room_for_a_p95: float = 1) -> dict[str, float]:
        """Return by how many times a short race put the cell over each limit, where it did."""
        timing, wishes = self.findings[cell].timing, self.job.wishes
        if not timing:
            return {}
        figures = {
            "memory": (timing.figures.peak_memory_high_mb, wishes.max_memory_mb),
            "first token": (timing.figures.first_token_ms, wishes.max_first_token_ms),
            "p95": (timing.p95_ms * room_for_a_p95, wishes.max_p95_ms),
            "p99": (max(timing.requests_ms, default=None), wishes.max_p99_ms),
        }
        return {
            name: Limit.at_most(most).times_beyond(value)
            for name, (value, most) in figures.items()
            if value and most and not Limit.at_most(most).allows(value)
        }

    # All cells

    @cached_property
    def proven(self) -> list[Cell]:
        """The proven cells: those that seem to fit, by speed, and then the nearest misses."""

        def order(cell: Cell) -> tuple[float, float]:
            return max(self.seeming_misses(cell).values(), default=1), -self.merit(cell)

        cells = (cell for cell in self.job.every_cell if self.status(cell) is Status.PROVEN)
        return sorted(cells, key=order)

    @cached_property
    def best(self) -> Cell | None:
        """The answer so far: the fastest proven cell that seems to meet the limits."""
        return next((cell for cell in self.proven if not self.seeming_misses(cell)), None)

    @cached_property
    def _best_undivided(self) -> Cell | None:
        undivided = (cell for cell in self.proven if not self.job.has_more_instances(cell))
        return next((cell for cell in undivided if not self.seeming_misses(cell)), None)

    @cached_property
    def contenders(self) -> list[Cell]:
        """The cells that wait for a step, and may yet be the best. Without any, it is settled."""
        # Plain PyTorch leads at first only for want of a rival, so its variants come last.
        rivals = [cell for cell in self._leaders if self.job.base_of(cell).id != self.job.plain.id]
        return self._contenders_beside(rivals) or self._contenders_beside(self._leaders)

    def _contenders_beside(self, leaders: Sequence[Cell]) -> list[Cell]:
        return [
            cell
            for cell in self.job.every_cell
            if (self.findings[cell].timing or self._is_worth_a_first_look(cell, leaders))
            and self.status(cell) in WAITING
            and not self.seeming_misses(cell)
            and self.lead(cell) * guesses.CLOSE > 1
        ]

    def _is_worth_a_first_look(self, cell: Cell, leaders: Sequence[Cell]) -> bool:
        """Only a leader's variants are tried, and only those that may be better than it.

        More instances are tried only in a leader's own shape.
        """
        base = self.job.base_of(cell)
        if base.id == cell.id:
            return True
        of_its_setup = [leader for leader in leaders if self.job.base_of(leader).id == base.id]
        if self.job.has_more_instances(cell):
            return any(leader.workload.id == cell.workload.id for leader in of_its_setup)
        if not of_its_setup:
            return False
        may_be_faster = self.score(cell) * guesses.CLOSE > self.score(base)
        return may_be_faster or bool(self.seeming_misses(base))

    @cached_property
    def _leaders(self) -> list[Cell]:
        """Among cells without more instances: the best, and the fastest in the running."""
        running = [cell for cell, _ in self.timed if self.status(cell) is Status.UNJUDGED]
        undivided = [
            cell for cell in (*self.proven, *running) if not self.job.has_more_instances(cell)
        ]
        fastest = max(undivided, key=self.score, default=None)
        return [cell for cell in (self._best_undivided, fastest) if cell]

    @cached_property
    def finalists(self) -> list[Cell]:
        """The rivals to race against plain PyTorch: the best one, and those that come close."""
        rivals = [cell for cell in self.proven if cell.id != self.job.plain.id]
        if not rivals:
            return []
        fitting = [cell for cell in rivals if not self.seeming_misses(cell)] or rivals[:1]
        doubt = guesses.CLOSE_IN_CAPACITY if self.job.wishes.max_p99_ms else guesses.CLOSE
        lowest = self.merit(fitting[0]) / doubt
        close = [cell for cell in fitting if self.merit(cell) >= lowest][:_MOST_FINALISTS]
        # In case that all of those miss the p95 after all, one with room to spare races too.
        safe = [cell for cell in fitting if not self.seeming_misses(cell, _ROOM_FOR_A_P95)]
        return close + [cell for cell in safe[:1] if cell not in close]
