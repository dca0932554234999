"""The submitting side: one job per heat, and each race picked up as it appears on disk."""

import contextlib
import importlib.util
import os
import shutil
import time
from collections.abc import Callable, Sequence

from duelbench.config.launcher import Launcher
from duelbench.config.presets import LAUNCHER_NEEDS
from duelbench.core.cells import Heat, Race, heats_of
from duelbench.errors import BadInput, DuelbenchError, StoreError
from duelbench.store.folder.cellfiles import Saved
from duelbench.store.folder.sweep_folder import Sweep
from duelbench.sweep.environment_check import Scope
from duelbench.sweep.launchers.order import Order, write_orders
from duelbench.sweep.launchers.queue import Queue, State
from duelbench.sweep.launchers.slurm_queue import SlurmQueue

_LOOK_S = 0.5
_LOG_LINES = 8


def check_can_launch(launcher: Launcher) -> None:
    if launcher.name == "basic":
        return
    library, extra = LAUNCHER_NEEDS[launcher.name]
    here = "To measure on this machine, add hydra/launcher=basic."
    if not importlib.util.find_spec(library):
        raise BadInput(f"{launcher.name} needs {library}: pip install '.[{extra}]'. {here}")
    if launcher.is_remote and not all(map(shutil.which, ("sbatch", "srun", "squeue"))):
        raise BadInput(f"{launcher.name} needs Slurm's sbatch, srun and squeue on PATH. {here}")


def slurm_jobs_at_work(sweep: Sweep) -> list[str]:
    """The ids of those that outlived the driver that submitted them."""
    states = SlurmQueue({}, sweep.jobs).states() if shutil.which("squeue") else {}
    return [state.job_id for state in states.values()]


def _queue_for(launcher: Launcher, sweep: Sweep) -> Queue:
    if launcher.name == "joblib":
        from duelbench.sweep.launchers.joblib_queue import JoblibQueue

        return JoblibQueue(launcher.options)
    if launcher.name == "submitit_local":
        from duelbench.sweep.launchers.submitit_queue import LocalQueue

        return LocalQueue(launcher.options)
    return SlurmQueue(launcher.options, sweep.jobs)


class Watch:
    def __init__(
        self,
        sweep: Sweep,
        say: Callable[[str], None],
        arrived: Callable[[list[Saved]], None],
        is_quiet: Callable[[], None],
    ) -> None:
        """``is_quiet`` is called whenever no job can be timing on this machine."""
        launcher = sweep.launcher()
        self._sweep, self._is_remote = sweep, launcher.is_remote
        self._queue = _queue_for(launcher, sweep)
        self._say, self._arrived, self._is_quiet = say, arrived, is_quiet
        #: By their folders' names, so that a look costs next to no CPU while a job is timing.
        self._awaited: dict[Order, dict[str, Race]] = {}
        self._said: dict[Order, str] = {}
        self._relayed: dict[Order, str] = {}

    def run(self, unfinished: Sequence[Race], must_match: Scope) -> None:
        """Returns when each job has delivered or is over. An error or interrupt cancels them."""
        missing = {race[0].race_id: race for race in unfinished}
        for order, state in self._queue.states().items():
            self._await(order, [missing.pop(key) for key in order.read()[0] if key in missing])
            self._say(f"Job {state.job_id} is still in the queue, and is not submitted again.")
        heats = heats_of(cell for race in missing.values() for cell in race)
        try:
            for batch in [[heat] for heat in heats] if self._queue.one_at_a_time else [heats]:
                self._submit(batch, must_match)
                self._wait()
                self._is_quiet()
        except BaseException:
            try:
                self._queue.cancel()
            except DuelbenchError as error:
                self._say(f"The jobs were not cancelled: {error}")
            raise

    def _submit(self, heats: Sequence[Heat], must_match: Scope) -> None:
        if not heats:
            return
        orders = write_orders(self._sweep.jobs.resolve(), heats, must_match)
        setups = (cell.setup for heat in heats for race in heat for cell in race)
        gpus = max((s.device_index + 1 for s in setups if s.device == "cuda"), default=0)
        self._queue.submit(orders, gpus)
        for order, heat in zip(orders, heats, strict=True):
            self._await(order, heat)

    def _await(self, order: Order, races: Sequence[Race]) -> None:
        self._awaited[order] = {self._sweep.folder_of(r).name: r for r in races}

    def _wait(self) -> None:
        while True:
            states = self._queue.states()  # first, so that an ended job's last result is seen
            present = self._present()
            for order, races in list(self._awaited.items()):
                for name in [name for name in races if name in present]:
                    if self._pick_up(races[name]):
                        del races[name]
                if races:
                    self._tell(order, states[order], list(races.values()))
                if states[order].is_over or (self._is_remote and not races):
                    del self._awaited[order]
            if not self._awaited:
                return
            if self._is_remote:
                self._is_quiet()
            time.sleep(_LOOK_S)

    def _present(self) -> set[str]:
        try:
            return set(os.listdir(self._sweep.results))
        except OSError as error:
            raise StoreError.of("read", self._sweep.results, error) from None

    def _pick_up(self, race: Race) -> bool:
        try:
            saved = self._sweep.saved(race)
        except StoreError:  # a network file system may show a folder before its files
            return False
        self._arrived(saved)
        return True

    def _tell(self, order: Order, state: State, left: Sequence[Race]) -> None:
        workload = left[0][0].workload
        line = f"Job {state.job_id} ({workload.model}, {workload.task}): {state.text}"
        if state.is_over:
            self._say(f"{line}, with {sum(map(len, left))} cell(s) not measured.")
            with contextlib.suppress(OSError):
                for text in order.log.read_text(errors="replace").splitlines()[-_LOG_LINES:]:
                    self._say(f"  {text}")
            self._say(f"  Its logs are in {order.path.parent}")
        elif self._said.get(order) != state.text:
            self._say(line)
        self._said[order] = state.text
        if not state.is_over:
            self._relay(order, state.job_id)

    def _relay(self, order: Order, job_id: str) -> None:
        """Print what the job's workers are doing, if it has said something new of that."""
        try:
            doing = order.doing.read_text("utf-8", "replace")
        except OSError:  # it has said nothing yet
            return
        if doing and doing != self._relayed.get(order):
            self._relayed[order] = doing
            self._say(f"  Job {job_id}: {doing}")
