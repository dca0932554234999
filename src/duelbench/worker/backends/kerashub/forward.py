"""One pass through a KerasHub backbone, on token ids or on batches of images."""

from typing import Any

from duelbench.core.inputs import Inputs
from duelbench.worker.backend import Outputs
from duelbench.worker.backends.kerashub.compiling import Compiling, array_of
from duelbench.worker.backends.kerashub.families import Family
from duelbench.worker.backends.kerashub.model import arguments_for, forward
from duelbench.worker.batched import Batch
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.predicting import Predicting


class Forward(Compiling, Predicting):
    def __init__(self, model: Any, family: Family, checkpoint: Checkpoint, inputs: Inputs) -> None:
        self.model, self.job, self.functions = model, checkpoint.job, []
        self._family = family
        self.function = self.compiled(lambda arguments: forward(model, arguments))
        super().__init__(checkpoint, inputs)

    def place(self, batch: Batch) -> Any:
        return self.placed_on_device(arguments_for(self._family, batch))

    def run(self, placed: Any) -> Any:
        return self.function(placed)

    def read(self, returned: Any) -> Outputs:
        return {name: array_of(tensor) for name, tensor in returned.items()}

    def outputs_for(self, inputs: Inputs) -> Outputs:
        """Those for token ids keep their shapes, as in every framework."""
        is_images = inputs.token_ids is None
        return super().outputs_for(inputs) if is_images else self._outputs_of(inputs.batches[0])
