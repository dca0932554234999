"""Run a float graph in steps, so that each layer's input can be looked at or changed."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import onnx
import onnxruntime as ort

from duelbench.worker.backends.ort.recipes.graph import Graph, names_read_by
from duelbench.worker.backends.ort.recipes.layers import Layer

#: The tensors of one row that later steps still need, by name.
Values = dict[str, Any]
Row = TypeVar("Row")
Outcome = TypeVar("Outcome")

#: Each holds one row's activations in memory.
_MOST_THREADS = 8


@dataclass(frozen=True, kw_only=True)
class Step:
    """One layer, or all the nodes between two layers."""

    layer: Layer | None
    session: Any
    inputs: list[str]
    outputs: list[str]
    needed_later: frozenset[str]

    def run(self, values: Values) -> Values:
        """Return the values after this step. Those given stay as they are."""
        arrays = self.session.run(self.outputs, {name: values[name] for name in self.inputs})
        values = values | dict(zip(self.outputs, arrays, strict=True))
        return {name: value for name, value in values.items() if name in self.needed_later}


class Steps:
    """A graph that is cut before and after each of its layers."""

    def __init__(self, graph: Graph, layers: Sequence[Layer], example: Values) -> None:
        """Cut it, and run the example, which shows the types of the tensors between the steps."""
        self._graph = graph
        self.steps: list[Step] = []
        #: The multiplications that each layer takes for the example.
        self.work: dict[Layer, int] = {}
        values = example
        for layer, nodes, needed_later in _pieces_of(graph, layers):
            step = self._step(layer, nodes, needed_later, values, graph.constants)
            values = step.run(values)
            self.steps.append(step)
            if layer:
                self.work[layer] = values[layer.node.output[0]].size * layer.inputs_for_an_output

    def run(self, values: Values, start: int = 0) -> Values:
        """Run the steps from that index on, and return the graph's outputs."""
        for step in self.steps[start:]:
            values = step.run(values)
        return values

    def with_weights(self, step: Step, weights: Any, example: Values) -> Step:
        """Return a copy of a layer's step that has other weights."""
        assert step.layer
        node = step.layer.node
        replaced = {node.input[1]: onnx.numpy_helper.from_array(weights, node.input[1])}
        constants = self._graph.constants | replaced
        return self._step(step.layer, [node], step.needed_later, example, constants)

    def _step(
        self,
        layer: Layer | None,
        nodes: list[Any],
        needed_later: frozenset[str],
        example: Values,
        constants: dict[str, Any],
    ) -> Step:
        read = dict.fromkeys(name for node in nodes for name in names_read_by(node))
        inputs = [name for name in read if name in example]
        outputs = [name for node in nodes for name in node.output if name in needed_later]
        piece = onnx.helper.make_graph(
            nodes,
            "step",
            [_declared(name, example[name]) for name in inputs],
            [onnx.ValueInfoProto(name=name) for name in outputs],
            [constants[name] for name in read if name in constants],
        )
        whole = self._graph.model
        model = onnx.helper.make_model(
            piece,
            opset_imports=whole.opset_import,
            ir_version=whole.ir_version,
            functions=whole.functions,
        )
        return Step(
            layer=layer,
            session=_session_of(model),
            inputs=inputs,
            outputs=outputs,
            needed_later=needed_later,
        )


def for_each(function: Callable[[Row], Outcome], rows: Iterable[Row]) -> list[Outcome]:
    """Call the function on the rows, with one core for each. The outcomes keep their order."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with ThreadPoolExecutor(min(cores or 1, _MOST_THREADS)) as pool:
        return list(pool.map(function, rows))


def _pieces_of(
    graph: Graph, layers: Sequence[Layer]
) -> list[tuple[Layer | None, list[Any], frozenset[str]]]:
    """Return each step's layer, its nodes, and the tensors that are needed after it."""
    layer_by_output = {layer.node.output[0]: layer for layer in layers}
    pieces: list[tuple[Layer | None, list[Any], frozenset[str]]] = []
    needed = set(graph.outputs)
    for node in reversed(graph.nodes):
        if needed.isdisjoint(node.output):  # no output depends on it
            continue
        layer = layer_by_output.get(node.output[0])
        if layer or not pieces or pieces[-1][0]:
            pieces.append((layer, [], frozenset(needed)))
        pieces[-1][1].insert(0, node)
        needed.update(names_read_by(node))
    return pieces[::-1]


def _declared(name: str, value: Any) -> Any:
    """Declare an input with the type of this array, or list of arrays, and with any shape."""
    if isinstance(value, list):
        dtype = onnx.helper.np_dtype_to_tensor_dtype(value[0].dtype)
        return onnx.helper.make_tensor_sequence_value_info(name, dtype, None)
    dtype = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
    return onnx.helper.make_tensor_value_info(name, dtype, None)


def _session_of(model: Any) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1  # so that no sum depends on the number of cores
    options.enable_cpu_mem_arena = False  # or each step would keep its largest activations
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
