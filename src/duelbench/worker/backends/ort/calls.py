"""Run a session on one batch at a time."""

from collections.abc import Mapping
from typing import Any

import onnxruntime as ort

from duelbench.protocol.job import Job
from duelbench.worker.backend import Outputs
from duelbench.worker.batched import Batch
from duelbench.worker.graphs import engine


def feed_of(session: Any, batch: Batch) -> Batch:
    return engine.feed_of((one.name for one in session.get_inputs()), batch)


class Calls:
    """A program's calls on the CPU, with the plain ``run`` of a user's script."""

    compile_calls = 2  # the first call of a shape records a memory plan, the second allocates it

    def use(self, session: Any, job: Job) -> None:
        self.session, self.job = session, job
        self.names = [output.name for output in session.get_outputs()]

    def place(self, batch: Batch) -> Mapping[str, Any]:
        return feed_of(self.session, batch)

    def run(self, placed: Any) -> Any:
        return self.session.run(None, placed)

    def read(self, returned: Any) -> Outputs:
        return dict(zip(self.names, returned, strict=True))


class CallsOnCard(Calls):
    """Inputs and outputs stay on the device, as in the other frameworks."""

    def use(self, session: Any, job: Job) -> None:
        super().use(session, job)
        # One for all batches: a binding holds on to its outputs, and so would fill the memory.
        self._binding, self._where = session.io_binding(), (job.device, job.device_index)

    def place(self, batch: Batch) -> Mapping[str, Any]:
        arrays = super().place(batch).items()
        return {name: ort.OrtValue.ortvalue_from_numpy(a, *self._where) for name, a in arrays}

    def run(self, placed: Any) -> Any:
        for name, value in placed.items():
            self._binding.bind_ortvalue_input(name, value)
        for name in self.names:
            self._binding.bind_output(name, *self._where)
        self.session.run_with_iobinding(self._binding)
        return self._binding

    def read(self, returned: Any) -> Outputs:
        return super().read(returned.copy_outputs_to_cpu())
