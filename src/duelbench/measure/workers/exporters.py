"""The driver's side of the warm parents from which exports and conversions are forked."""

import contextlib
import signal
import socket
import subprocess
import sys
from collections.abc import Iterable, Iterator

import psutil

from duelbench.core.abilities import declaration_of, exporter_of
from duelbench.core.cells import Cell
from duelbench.measure.host import machine
from duelbench.measure.workers.environment import variables_of
from duelbench.measure.workers.interpreters import python_of
from duelbench.protocol import telemetry, warm_line
from duelbench.protocol.booting import boot_command

_WARM_PARENT = "duelbench.worker.process.warm_parent"


class Exporter:
    """One warm parent. It has the interpreter and the variables of the workers that it serves."""

    def __init__(self, python: str, variables: dict[str, str]) -> None:
        self.line, parents_end = socket.socketpair()
        with parents_end:
            self._popen = subprocess.Popen(
                boot_command(python, _WARM_PARENT, "serve", str(parents_end.fileno())),
                stdin=subprocess.DEVNULL,
                # If its imports fail, a helper repeats them, and prints into its worker's log.
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[parents_end.fileno()],
                env=variables,
                process_group=0,
            )
        self._handle = psutil.Process(self._popen.pid)
        machine.workers.add(self._handle)

    @property
    def is_alive(self) -> bool:
        return self._popen.poll() is None

    @property
    def line_fd(self) -> int | None:
        """The descriptor to give a new worker, while there is a parent at its other end."""
        return self.line.fileno() if self.is_alive else None

    def send_signal(self, number: int) -> None:
        self._popen.send_signal(number)

    def end(self) -> None:
        self._popen.kill()
        self._popen.wait()
        self.line.close()
        machine.workers.discard(self._handle)


class Exporters:
    """One warm parent for each environment in which a pool's workers need exported graphs."""

    def __init__(self) -> None:
        self._by_environment: dict[str, Exporter] = {}
        self._has_ended = False

    def of(self, cell: Cell) -> Exporter | None:
        """Return the parent of this cell's helpers, or None if they start as new processes.

        The first cell of an environment starts it. A user's backend gets none, since it may change
        the variables that its helpers inherit.
        """
        if self._has_ended or sys.platform != "linux" or not declaration_of(cell.setup).is_exported:
            return None
        python = python_of(cell)
        variables = variables_of(cell) | telemetry.switches(but=cell.setup.env)
        environment = repr((python, sorted(variables.items()), exporter_of(cell.workload)))
        if environment not in self._by_environment:
            try:
                self._by_environment[environment] = Exporter(python, variables)
            except OSError:  # the worker will fail to start too, and say why
                return None
        return self._by_environment[environment]

    def import_ahead(self, cells: Iterable[Cell]) -> None:
        """Begin the imports for these cells now. Time nothing meanwhile, but under ``paused``."""
        for cell in cells:
            if exporter := self.of(cell):
                warm_line.import_ahead(exporter.line, exporter_of(cell.workload))

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the parents meanwhile, so that their imports cannot disturb a timing."""
        for exporter in self._by_environment.values():
            exporter.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            for exporter in self._by_environment.values():
                exporter.send_signal(signal.SIGCONT)

    @property
    def are_alive(self) -> bool:
        """Whether any parent still holds memory."""
        return any(exporter.is_alive for exporter in self._by_environment.values())

    def end(self) -> None:
        """Free their memory for good. Any later helper starts as a new process."""
        self._has_ended = True
        while self._by_environment:
            _, exporter = self._by_environment.popitem()
            exporter.end()
