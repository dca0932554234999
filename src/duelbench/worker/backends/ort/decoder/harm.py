"""The pass that measures how much harm each part of a decoder does in 4 bits."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from duelbench.core.inputs import Array, Inputs
from duelbench.portable.ort_decoder import PAST, greedy_steps
from duelbench.worker.backends.ort.decoder import graph
from duelbench.worker.backends.ort.decoder.rounding import rounded
from duelbench.worker.batched import arguments_in
from duelbench.worker.divergence import log_probabilities
from duelbench.worker.graphs import files

#: Beside the graph: each part's KL divergence when it alone has 4 bits.
HARM_FILE = "harm.json"
#: Every part takes one call on this many rows. Each is the end of a prompt, and what follows it.
_ROWS = 3
_MOST_PROMPT_TOKENS = 64
_WRITTEN_TOKENS = 24
#: The builder's node that leaves the head only the last position.
_LAST_POSITION = "/lm_head/prune/Gather"


def rank_layers(source: Path, target: Path, block_size: int, calibration: Inputs) -> None:
    """Copy the graph, and write each part's harm beside it."""
    texts = _continued_rows(source, calibration)
    model = graph.load(source)
    parts = graph.products_by_part(model)
    _score_the_written_tokens(model)
    # A constant that is also an input can be replaced for one call.
    model.graph.inputs.extend(node.inputs[1] for products in parts.values() for node in products)
    with tempfile.TemporaryDirectory() as folder:
        graph.save(model, Path(folder))
        options = ort.SessionOptions()
        options.log_severity_level = 3  # it would warn of each such constant
        session = ort.InferenceSession(Path(folder, files.ONNX), options)
        expected = _log_probabilities_of(session, texts, {})
        harm = {}
        for part, products in parts.items():
            in_4_bits = {node.inputs[1].name: _in_4_bits(node, block_size) for node in products}
            found = _log_probabilities_of(session, texts, in_4_bits)
            harm[part] = float((np.exp(expected) * (expected - found)).sum(axis=-1).mean())
    for file in files.graph_files(source):
        shutil.copyfile(file, target / file.name)
    (target / HARM_FILE).write_text(json.dumps(harm))


def _continued_rows(source: Path, calibration: Inputs) -> list[Array]:
    """Return a few prompts, each with what the float graph writes after it."""
    session = ort.InferenceSession(source / files.ONNX)
    texts = []
    for batch in calibration.batches[:_ROWS]:
        prompt = batch["input_ids"][batch["attention_mask"] > 0][None, -_MOST_PROMPT_TOKENS:]
        steps = greedy_steps(session, arguments_in({"input_ids": prompt}), _WRITTEN_TOKENS)
        texts.append(np.column_stack([prompt, *steps]))
    return texts


def _score_the_written_tokens(model: Any) -> None:
    """Make the head score all the written positions, in place of the last alone."""
    gather = model.graph.node(_LAST_POSITION)
    (unsqueeze,) = gather.outputs[0].consumers()
    positions = graph.constant(model, "written_positions", np.arange(-_WRITTEN_TOKENS, 0))
    gather.replace_input_with(1, positions)
    unsqueeze.outputs[0].replace_all_uses_with(gather.outputs[0])
    model.graph.remove(unsqueeze, safe=True)
    for node in ir.traversal.RecursiveGraphIterator(model.graph):
        for output in node.outputs:
            output.shape = None


def _in_4_bits(node: Any, block_size: int) -> Array:
    weights = graph.weights_of(node.inputs[1])
    return rounded(weights, 4, block_size).as_floats(inputs=len(weights))


def _log_probabilities_of(session: Any, texts: list[Array], weights: dict[str, Array]) -> Array:
    """Run each text in one call, with these weights in place of the graph's own."""
    logits = []
    for ids in texts:
        arrays = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "position_ids": np.arange(ids.shape[1])[None],
        }
        feed = {}
        for graph_input in session.get_inputs():
            if graph_input.name.startswith(PAST):
                _, heads, _, head_size = graph_input.shape
                feed[graph_input.name] = np.zeros((1, heads, 0, head_size), np.float32)
            else:
                feed[graph_input.name] = arrays[graph_input.name]
        logits += session.run(["logits"], feed | weights)
    return log_probabilities(np.concatenate(logits))
