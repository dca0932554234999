"""``task=forward`` in KerasHub: one pass through a backbone, on token ids or on images."""

from typing import Any

from duelbench.core.inputs import Inputs
from duelbench.worker.backend import Outputs
from duelbench.worker.backends.compiler import CompiledProgram, Compiler
from duelbench.worker.backends.kerashub.families import Family
from duelbench.worker.backends.kerashub.model import array_of, backbone_arguments, forward
from duelbench.worker.batched import Batch
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.predicting import Predicting


class Forward(CompiledProgram, Predicting):
    def __init__(
        self, model: Any, family: Family, compiler: Compiler, checkpoint: Checkpoint, inputs: Inputs
    ) -> None:
        self.use(compiler)
        self._family = family
        self.function = compiler.compiled(lambda arguments: forward(model, arguments))
        super().__init__(checkpoint, inputs)

    def place(self, batch: Batch) -> Any:
        return self.compiler.to_device(backbone_arguments(self._family, batch))

    def run(self, placed: Any) -> Any:
        return self.function(placed)

    def read(self, returned: Any) -> Outputs:
        return {name: array_of(tensor) for name, tensor in returned.items()}
