"""A checkpoint in OpenVINO."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from duelbench.catalog.tasks import FORWARD, PREDICT, Task
from duelbench.core.inputs import Inputs
from duelbench.worker.backend import Array, Program
from duelbench.worker.backends.checkpoint_backend import CheckpointBackend, ProgramClass
from duelbench.worker.backends.openvino import convert
from duelbench.worker.backends.openvino.engine import OpenVinoEngine
from duelbench.worker.backends.openvino.predict import Predict
from duelbench.worker.graphs.exported import ExportedBackend
from duelbench.worker.graphs.feeds import feed_of
from duelbench.worker.hand_over import WrittenModel
from duelbench.worker.process import helpers

_IDLE_STREAMS = (
    "options.performance_hint=throughput shares a batch among {0} streams, so below batch={0} "
    "some are idle"
)


class OpenVinoBackend(OpenVinoEngine, ExportedBackend, CheckpointBackend):
    programs: ClassVar[Mapping[Task, ProgramClass]] = {FORWARD: Predict, PREDICT: Predict}
    can_fork = True

    def make_program(self, program_class: ProgramClass, inputs: Inputs) -> Program:
        """Make the program. Inputs of one shape get a model compiled for it, which is quicker."""
        streams = self._streams
        arrays = list(feed_of(convert.input_names(self.compiled), inputs.batches[0]).values())
        shapes = None
        if inputs.has_one_shape:
            shapes = [[math.ceil(len(array) / streams), *array.shape[1:]] for array in arrays]
        if shapes != self._shapes:
            self._compile(shapes)
        self._note_idle_streams(streams, arrays)
        facts = self.profile({})
        facts |= {"shapes": "fixed" if shapes else "dynamic", "compile_cache": "none"}
        return program_class(self.compiled, streams, facts, self.checkpoint, inputs)

    def _note_idle_streams(self, streams: int, arrays: list[Array]) -> None:
        """Say so if this batch has fewer rows than streams. Take back an earlier shape's note."""
        idle_note = _IDLE_STREAMS.format(streams)
        self.notes = [note for note in self.notes if note != idle_note]
        if any(len(array) < streams for array in arrays):
            self.notes.append(idle_note)

    def write_model(self, program: Program, folder: Path) -> WrittenModel:
        """Write the files that a handed-over script runs."""
        assert self.graph
        self.graph.copy_to(folder)
        script = {
            "inputs": convert.input_names(self.compiled),
            "outputs": self.checkpoint.head.outputs,
            "settings": self._settings,
            "shapes": self._shapes,
            "streams": self._streams,
        }
        # The second is named too, since an older one would ignore the script's opt-out.
        packages = ["openvino", "openvino-telemetry"]
        return WrittenModel(script, helpers.versions_of(self.job, packages))
