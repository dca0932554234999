"""``task=train``: one step of the optimiser on one batch of token ids."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

from duelbench.core.inputs import Inputs
from duelbench.worker import digest, seeded
from duelbench.worker.backend import Array, Outputs
from duelbench.worker.batched import Batch, Batched
from duelbench.worker.checkpoint import Checkpoint

#: Each weight's gradient, under the name and in the layout of ``seeded.weight``.
Gradients = Iterable[tuple[str, Array]]


class Training(Batched):
    """A subclass supplies ``place``, ``run``, ``read`` and ``differentiate``.

    ``place`` gets ``input_ids`` and ``labels``. ``run`` takes one step, and returns the loss.
    """

    changes_weights = True
    #: The first step also creates the optimiser's state, and TensorFlow traces twice for that.
    compile_calls = 2

    def __init__(self, checkpoint: Checkpoint, inputs: Inputs) -> None:
        self._model_kind = checkpoint.kind
        super().__init__(inputs)

    @abstractmethod
    def differentiate(self, placed: Any) -> tuple[Any, Gradients]:
        """Return the loss as ``run`` does, and its gradients. Use no dropout, and take no step."""

    @abstractmethod
    def read(self, returned: Any) -> Array:
        """Return the loss that ``run`` returned."""

    def arguments_for(self, batch: Batch) -> Batch:
        ids = batch["input_ids"]
        return {"input_ids": ids, "labels": seeded.labels(ids, self._model_kind)}

    def outputs(self, ids: Array) -> Outputs:
        placed = self.place(self.arguments_for({"input_ids": ids}))
        loss, gradients = self.differentiate(placed)
        return {"loss": self.read(loss), "gradients": digest.gradients(gradients)}
