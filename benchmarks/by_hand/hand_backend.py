"""Lets the recipes take turns with duelbench's own setups, in one race."""

import os
from pathlib import Path

import recipes

from duelbench.worker.backend import Backend
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.predicting import Predicting


class ByHand(Backend):
    can_predict = True

    def architecture(self):
        self.checkpoint = Checkpoint(self.job)
        return self.checkpoint.architecture()

    def load(self):
        """Build nothing yet, since a recipe loads once it knows its shape."""
        self.is_loaded = False

    def prepare(self, ids, new_tokens):
        raise NotImplementedError

    def prepare_inputs(self, inputs):
        job = self.job
        shape = list(inputs.batches[0]["input_ids"].shape)
        folder = Path(os.environ["GRAPHS_MADE_BY_HAND"])
        function = recipes.runner(job.options["recipe"], job.source, folder, shape, job.threads)
        return Calls(function, self.checkpoint, inputs)

    def facts(self):
        return dict(self.job.options)


class Calls(Predicting):
    compile_calls = 2

    def __init__(self, function, checkpoint, inputs):
        self.function = function
        (self.output_name,) = checkpoint.head.outputs
        super().__init__(checkpoint, inputs)

    def place(self, batch):
        return {name: batch[name] for name in recipes.NAMES}

    def run(self, placed):
        return self.function(placed)

    def read(self, returned):
        return {self.output_name: returned}
