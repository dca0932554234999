"""A checkpoint in OpenVINO."""

import math
from pathlib import Path
from typing import Any

from duelbench.core.inputs import Inputs
from duelbench.worker.backend import Array, Program
from duelbench.worker.backends.openvino import convert, programs
from duelbench.worker.backends.openvino.engine import OpenVinoEngine
from duelbench.worker.graphs.engine import feed_of
from duelbench.worker.graphs.exported import ExportedBackend

_IDLE_STREAMS = (
    "options.performance_hint=throughput shares a batch among {0} streams, so below batch={0} "
    "some are idle"
)


class OpenVinoBackend(OpenVinoEngine, ExportedBackend):
    can_fork = True

    def _streams_for(self, inputs: Inputs) -> programs.Streams:
        """Inputs of one shape get a model compiled for it, which is quicker on short calls."""
        names = convert.input_names(self.compiled)
        arrays, count = feed_of(names, inputs.batches[0]).values(), self._streams
        shapes = [[math.ceil(len(array) / count), *array.shape[1:]] for array in arrays]
        if (wanted := shapes if inputs.has_one_shape else None) != self._shapes:
            self._compile(wanted)
        idle = _IDLE_STREAMS.format(count)
        self.notes = [note for note in self.notes if note != idle]
        self.notes += [idle] * any(len(array) < count for array in arrays)
        facts = self.profile({}) | {"shapes": "fixed" if wanted else "dynamic"}
        return programs.Streams(self.compiled, count, facts | {"compile_cache": "none"})

    def prepare(self, ids: Array, new_tokens: int | None) -> Program:
        return programs.Forward(self._streams_for(Inputs(({"input_ids": ids},), len(ids))), ids)

    def prepare_inputs(self, inputs: Inputs) -> Program:
        if not self.checkpoint.needs_batches(inputs):
            return super().prepare_inputs(inputs)
        return programs.Predict(self._streams_for(inputs), self.checkpoint, inputs)

    def write_model(self, program: Any, folder: Path) -> tuple[dict[str, Any], list[str]]:
        """What its script has to know, and the packages that it needs."""
        assert self.graph
        self.graph.copy_to(folder)
        script = {
            "inputs": convert.input_names(self.compiled),
            "outputs": self.checkpoint.head.outputs,
            "settings": self._settings,
            "shapes": self._shapes,
            "streams": self._streams,
        }
        return script, ["openvino"]
