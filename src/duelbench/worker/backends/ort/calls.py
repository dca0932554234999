"""Run a session on one batch at a time."""

from collections.abc import Mapping
from typing import Any

import onnxruntime as ort

from duelbench.protocol.job import Job
from duelbench.worker.backend import Outputs
from duelbench.worker.batched import Batch
from duelbench.worker.graphs import feeds


def feed_of(session: Any, batch: Batch) -> Batch:
    """Return those of the batch's arrays that the session's graph takes, by its names for them."""
    return feeds.feed_of((graph_input.name for graph_input in session.get_inputs()), batch)


class SessionCalls:
    """``place``, ``run`` and ``read`` for a program. Its constructor first calls ``use``.

    On the CPU a call is the plain ``run`` of a user's script. On a card, inputs and outputs are
    bound to the device, and stay there as they do in the other frameworks.
    """

    compile_calls = 2  # the first call of a shape records a memory plan, the second allocates it

    def use(self, session: Any, job: Job) -> None:
        self.session = session
        self.output_names = [output.name for output in session.get_outputs()]
        self._device = (job.device, job.device_index)
        # One for all batches: a binding holds on to its outputs, and so would fill the memory.
        self._binding = session.io_binding() if self.needs_binding(job) else None

    def needs_binding(self, job: Job) -> bool:
        return job.device != "cpu"

    def place(self, batch: Batch) -> Mapping[str, Any]:
        feed = feed_of(self.session, batch)
        if self._binding is None:
            return feed
        return {
            name: ort.OrtValue.ortvalue_from_numpy(array, *self._device)
            for name, array in feed.items()
        }

    def run(self, placed: Mapping[str, Any]) -> Any:
        binding = self._binding
        if binding is None:
            return self.session.run(None, placed)
        for name, value in placed.items():
            binding.bind_ortvalue_input(name, value)
        for name in self.output_names:
            binding.bind_output(name, *self._device)
        self.session.run_with_iobinding(binding)
        return binding

    def read(self, returned: Any) -> Outputs:
        arrays = returned if self._binding is None else returned.copy_outputs_to_cpu()
        return dict(zip(self.output_names, arrays, strict=True))
