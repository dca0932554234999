"""Write a decision's pick to its folder, unless a resumed tune has written the same one before."""

import itertools
import math
import os
from dataclasses import replace
from pathlib import Path

from duelbench.core.cells import Cell
from duelbench.core.decision import DECISION, Decision
from duelbench.core.results import Result
from duelbench.deploy.handing import hand_over
from duelbench.errors import BadInput, DuelbenchError, StoreError
from duelbench.measure.workers.pool import Pool
from duelbench.report.content.decision import recommendation
from duelbench.store import moving
from duelbench.store.folder import files
from duelbench.sweep.runner import Destination, near
from duelbench.tuning.clock import Clock
from duelbench.tuning.home import TuneFile
from duelbench.tuning.model_logging import with_logged_model
from duelbench.tuning.stages import Stages

_USUAL_FOLDER = "deploy"


class Delivery:
    def __init__(
        self, file: TuneFile, pool: Pool, stages: Stages, destination: Destination, clock: Clock
    ) -> None:
        self._file = file
        self._pool = pool
        self._stages = stages
        self._destination = destination
        self._clock = clock
        #: The decision that the tune had before it was resumed, if it had one.
        self._earlier = stages.earlier_decision()
        #: Where the pick is, once it has been handed over.
        self.folder: Path | None = None

    def hand_over(self, decision: Decision, cell: Cell, result: Result) -> Decision:
        """Write and check the pick, and log it as a model. See ``deciding.HandOver``."""
        pick = decision.pick
        assert pick
        if unchanged := self._as_handed_over_before(decision):
            return unchanged
        folder = self._free_folder()
        self._stages.say(f"Writing {pick.name} to {near(folder)}, and checking its script")
        self._pool.limits.deadline.ready_by = math.inf  # handing over is never cut off
        with self._clock.doing("handing over"):
            try:
                figures = recommendation.figures_in_words(pick)
                handover = hand_over(cell, result, self._pool, folder, figures)
            except DuelbenchError as error:  # the folder's fault, so another pick would fail too
                self._stages.conclude(replace(decision, races=self._stages.races))
                raise type(error)(
                    f"{error}\nThe decision is kept, for `duelbench report`. "
                    f"To write {pick.name} elsewhere: duelbench export {result.run_id} DIR"
                ) from None
            self.folder = folder
            decision = replace(
                decision,
                pick=replace(pick, verified_against=handover.verified_against),
                output=near(folder),
            )
            own_notes = (handover.checked_in_words, *handover.notes)
            self._file.save(notes_on_output=own_notes, written_to=str(folder))
            decision = replace(decision, notes=(*decision.notes, *own_notes))
            return with_logged_model(decision, handover, self._destination)

    def _followed(self, path: str | None) -> Path | None:
        """Return a stored path as it is now, when the project may have moved."""
        return Path(moving.followed(path, self._file.as_sweep.moves)) if path else None

    def _as_handed_over_before(self, decision: Decision) -> Decision | None:
        """Return the decision with the earlier folder and model, if those are of its very race."""
        earlier, pick = self._earlier, decision.pick
        folder = self._followed(self._file.state.written_to)
        if not (earlier and earlier.pick and earlier.output and pick and folder):
            return None
        is_same_race = earlier.races[-1].sweep == self._stages.races[-1].sweep
        # The folder's README has the figures, so another capacity needs another folder.
        is_same_pick = (earlier.pick.keys, earlier.pick.capacity) == (pick.keys, pick.capacity)
        if not (is_same_race and is_same_pick and (folder / "model").is_dir()):
            return None
        self.folder = folder
        return replace(
            decision,
            pick=earlier.pick,
            notes=(*decision.notes, *self._file.state.notes_on_output),
            output=near(folder),
            model_uri=earlier.model_uri,
            model_name=earlier.model_name,
            model_link=earlier.model_link,
        )

    def _free_folder(self) -> Path:
        """Return the wished folder or, if an earlier pick was written there, a numbered one."""
        wished = self._followed(self._file.state.output) or self._file.home / _USUAL_FOLDER
        if not self._file.state.written_to:
            return wished
        numbered = (wished.with_name(f"{wished.name}-{number}") for number in itertools.count(2))
        return next(
            folder
            for folder in itertools.chain([wished], numbered)
            if not os.path.lexists(folder) or (folder.is_dir() and not any(folder.iterdir()))
        )

    def write_decision(self, decision: Decision, kept_copy: Path) -> None:
        """Add decision.json to the handed-over folder. Replace no file but this tune's own.

        An error points to ``kept_copy``.
        """
        assert self.folder
        path = self.folder / DECISION
        where_else = f"The decision is in {near(kept_copy)}."
        was_created = False
        try:
            if (
                self._earlier
                and path.is_file()
                and path.read_bytes() == self._earlier.text.encode()
            ):
                files.write_file(path, decision.text)
                return
            with path.open("x") as file:
                was_created = True
                file.write(decision.text)
        except FileExistsError:
            raise BadInput(
                f"{near(path)} has appeared meanwhile, and was not replaced. "
                f"The rest of the folder is complete. {where_else}"
            ) from None
        except OSError as error:
            if was_created:
                path.unlink(missing_ok=True)
            raise StoreError(f"{StoreError.of('write', path, error)} {where_else}") from None
