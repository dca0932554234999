"""The submitting side: one job per heat, and each race picked up as it appears on disk."""

import contextlib
import importlib.util
import os
import shutil
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from duelbench.config.launcher import Launcher
from duelbench.config.presets import LAUNCHER_NEEDS
from duelbench.core.cells import Heat, Race, heats_of
from duelbench.core.installing import cure_by_installing
from duelbench.errors import BadInput, DuelbenchError, StoreError
from duelbench.store.folder.cellfiles import Saved
from duelbench.store.folder.sweep_folder import Sweep
from duelbench.sweep.environment_check import Scope
from duelbench.sweep.launchers.order import Order, write_orders
from duelbench.sweep.launchers.queue import Queue, State
from duelbench.sweep.launchers.slurm_queue import SlurmQueue

#: The pause between two looks into the sweep's folder.
_POLL_S = 0.5
#: How much of its log is shown when a job ends with cells left.
_LOG_LINES = 8


def check_can_launch(launcher: Launcher) -> None:
    """Refuse a launcher whose library, or whose Slurm commands, this machine lacks."""
    if launcher.name == "basic":
        return
    library, extra = LAUNCHER_NEEDS[launcher.name]
    other_way = "To measure on this machine, add hydra/launcher=basic."
    if not importlib.util.find_spec(library):
        cure = cure_by_installing(extra)
        raise BadInput(f"{launcher.name} needs {library}; {cure}\n{other_way}")
    if launcher.is_remote and not all(map(shutil.which, ("sbatch", "srun", "squeue"))):
        raise BadInput(
            f"{launcher.name} needs Slurm's sbatch, srun and squeue on PATH. {other_way}"
        )


def slurm_jobs_at_work(sweep: Sweep) -> list[str]:
    """Return the ids of the sweep's jobs that have outlived the driver that submitted them."""
    if not shutil.which("squeue"):
        return []
    return [state.job_id for state in SlurmQueue({}, sweep.jobs).states().values()]


def _queue_for(launcher: Launcher, sweep: Sweep) -> Queue:
    if launcher.name == "joblib":
        from duelbench.sweep.launchers.joblib_queue import JoblibQueue

        return JoblibQueue(launcher.options)
    if launcher.name == "submitit_local":
        from duelbench.sweep.launchers.submitit_queue import LocalQueue

        return LocalQueue(launcher.options)
    return SlurmQueue(launcher.options, sweep.jobs)


def _gpus_needed(heats: Sequence[Heat]) -> int:
    """Return how many cards a job needs for the highest device index in these heats to exist."""
    setups = [cell.setup for heat in heats for race in heat for cell in race]
    return max((setup.device_index + 1 for setup in setups if setup.device == "cuda"), default=0)


@dataclass
class _AwaitedJob:
    """A job that is not over yet, and what has been printed about it."""

    order: Order
    #: By their folders' names, so that a look costs next to no CPU while a job is timing.
    races_left: dict[str, Race]
    printed_state: str | None = None
    printed_activity: str | None = None


class Watch:
    """Submits a sweep's heats as jobs, and follows them until they are over."""

    def __init__(
        self,
        sweep: Sweep,
        *,
        say: Callable[[str], None],
        on_race: Callable[[list[Saved]], None],
        on_idle: Callable[[], None],
    ) -> None:
        """Follow that sweep with its stored launcher.

        ``on_race`` gets the cells of each finished race. ``on_idle`` is called whenever no job can
        be timing on this machine.
        """
        launcher = sweep.launcher()
        self._sweep = sweep
        self._is_remote = launcher.is_remote
        self._queue = _queue_for(launcher, sweep)
        self._say = say
        self._on_race = on_race
        self._on_idle = on_idle
        self._awaited: list[_AwaitedJob] = []

    def run(self, unfinished: Sequence[Race], must_match: Scope) -> None:
        """Have jobs measure these races, and return when each job has delivered or is over.

        An error or an interrupt cancels the jobs.
        """
        unassigned = self._adopt_earlier_jobs(unfinished)
        heats = heats_of(cell for race in unassigned for cell in race)
        submissions = [[heat] for heat in heats] if self._queue.one_at_a_time else [heats]
        try:
            for submission in submissions:
                self._submit(submission, must_match)
                self._wait()
                self._on_idle()
        except BaseException:
            self._cancel()
            raise

    def _adopt_earlier_jobs(self, unfinished: Sequence[Race]) -> list[Race]:
        """Await the jobs that an earlier driver left in the queue. Return the races without one."""
        unassigned = {race[0].race_id: race for race in unfinished}
        for order, state in self._queue.states().items():
            race_ids = [race_id for race_id in order.read().race_ids if race_id in unassigned]
            self._await(order, [unassigned.pop(race_id) for race_id in race_ids])
            self._say(f"Job {state.job_id} is still in the queue, and is not submitted again.")
        return list(unassigned.values())

    def _submit(self, heats: Sequence[Heat], must_match: Scope) -> None:
        if not heats:
            return
        orders = write_orders(self._sweep.jobs.resolve(), heats, must_match)
        self._queue.submit(orders, _gpus_needed(heats))
        for order, heat in zip(orders, heats, strict=True):
            self._await(order, heat)

    def _await(self, order: Order, races: Sequence[Race]) -> None:
        races_by_folder = {self._sweep.folder_of(race).name: race for race in races}
        self._awaited.append(_AwaitedJob(order, races_by_folder))

    def _cancel(self) -> None:
        try:
            self._queue.cancel()
        except DuelbenchError as error:
            self._say(f"The jobs were not cancelled: {error}")

    def _wait(self) -> None:
        """Pick up races and print the jobs' news, until no job is awaited."""
        while True:
            states = self._queue.states()  # first, so that an ended job's last result is seen
            folder_names = self._result_folders()
            for job in list(self._awaited):
                state = states[job.order]
                self._pick_up_races(job, folder_names)
                if job.races_left:
                    self._print_news(job, state)
                # A local job is awaited to its end, since until then it takes this machine's CPU.
                if state.is_over or (self._is_remote and not job.races_left):
                    self._awaited.remove(job)
            if not self._awaited:
                return
            if self._is_remote:
                self._on_idle()
            time.sleep(_POLL_S)

    def _result_folders(self) -> set[str]:
        try:
            return set(os.listdir(self._sweep.results))
        except OSError as error:
            raise StoreError.of("read", self._sweep.results, error) from None

    def _pick_up_races(self, job: _AwaitedJob, folder_names: Collection[str]) -> None:
        """Pass on each of the job's races that has arrived in the sweep's folder."""
        arrived = [name for name in job.races_left if name in folder_names]
        for name in arrived:
            try:
                cells = self._sweep.saved(job.races_left[name])
            except StoreError:  # a network file system may show a folder before its files
                continue
            self._on_race(cells)
            del job.races_left[name]

    def _print_news(self, job: _AwaitedJob, state: State) -> None:
        """Print what has changed about a job that has races left."""
        races = list(job.races_left.values())
        workload = races[0][0].workload
        line = f"Job {state.job_id} ({workload.model}, {workload.task}): {state.text}"
        if state.is_over:
            self._say(f"{line}, with {sum(len(race) for race in races)} cell(s) not measured.")
            self._print_end_of_log(job.order, state.job_id)
            return
        if state.text != job.printed_state:
            job.printed_state = state.text
            self._say(line)
        self._print_activity(job, state.job_id)

    def _print_end_of_log(self, order: Order, job_id: str) -> None:
        """Print the end of the job's log, or of submitit's if duelbench never began there."""
        logs = [log for log in (order.log, *order.submitit_logs(job_id)) if os.path.exists(log)]
        if self._is_remote and not logs:
            self._say(
                "  It left no log. Unless it was cancelled before it began, its node cannot see or "
                f"write {order.sweep_folder}. Start the sweep in a folder that the nodes share."
            )
            return
        if logs:
            with contextlib.suppress(OSError):
                for line in logs[0].read_text(errors="replace").splitlines()[-_LOG_LINES:]:
                    self._say(f"  {line}")
        self._say(f"  Its logs are in {order.path.parent}")

    def _print_activity(self, job: _AwaitedJob, job_id: str) -> None:
        """Print what the job's workers are doing, if it has said something new of that."""
        try:
            activity = job.order.activity_file.read_text("utf-8", "replace")
        except OSError:  # it has said nothing yet
            return
        if activity and activity != job.printed_activity:
            job.printed_activity = activity
            self._say(f"  Job {job_id}: {activity}")
