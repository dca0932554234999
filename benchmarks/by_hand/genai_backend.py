"""ONNX Runtime GenAI's own builder and loop, set up by hand, to take turns with duelbench's."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from duelbench.worker.backend import Backend
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.generating import Generating


def build(checkpoint_folder: Path, precision: str, folder: Path) -> None:
    """Run the builder as its manual says, with the one option that makes a first token quicker."""
    command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-e", "cpu"]
    command += ["-i", checkpoint_folder, "-o", folder, "-c", f"{folder}-cache", "-p", precision]
    command += ["--extra_options", "hf_token=false", "prune_lm_head=true"]
    subprocess.run(command, check=True, capture_output=True)


class GenAIByHand(Backend):
    def architecture(self):
        self.checkpoint = Checkpoint(self.job)
        return self.checkpoint.architecture()

    def _folder(self):
        return Path(os.environ["GRAPHS_MADE_BY_HAND"], self.job.options["precision"])

    def fetch(self):
        if not self._folder().exists():
            source = self.checkpoint.weight_files()[0].parent
            build(source, self.job.options["precision"], self._folder())

    def load(self):
        import onnxruntime_genai as genai

        # It has to have an end token. The last of the vocabulary is one that it hardly ever writes.
        settings = {
            "eos_token_id": self.checkpoint.architecture().vocab_size - 1,
            "decoder": {"session_options": {"intra_op_num_threads": self.job.threads}},
        }
        config = genai.Config(str(self._folder()))
        config.overlay(json.dumps({"model": settings}))
        self.genai, self.model = genai, genai.Model(config)

    def prepare(self, ids, new_tokens):
        raise NotImplementedError

    def prepare_inputs(self, inputs):
        return Calls(self.genai, self.model, self.checkpoint, inputs)

    def facts(self):
        return dict(self.job.options)


class Calls(Generating):
    """For one row at a time."""

    follows_any_length = True

    def __init__(self, genai, model, checkpoint, inputs):
        self.genai, self.model = genai, model
        super().__init__(checkpoint, inputs)

    def build(self):
        pass

    def place(self, batch):
        return {"input_ids": batch["input_ids"].astype(np.int32)}

    def _begun(self, placed):
        settings = self.genai.GeneratorParams(self.model)
        settings.set_search_options(max_length=placed["input_ids"].shape[1] + self.steps)
        generator = self.genai.Generator(self.model, settings)
        generator.append_tokens(placed["input_ids"])
        return generator

    def run(self, placed):
        generator = self._begun(placed)
        while not generator.is_done():
            generator.generate_next_token()
        return generator.get_sequence(0)

    def first(self, placed):
        self._begun(placed).generate_next_token()

    def read(self, returned):
        return returned[None].astype(np.int64)

    def follow(self, placed, tokens):
        generator = self._begun(placed)
        scores = [generator.get_logits()[:, -1].copy()]
        for token in tokens[0, :-1]:
            generator.append_tokens(np.array([[token]], np.int32))
            scores.append(generator.get_logits()[:, -1].copy())
        return np.stack(scores, axis=1)
