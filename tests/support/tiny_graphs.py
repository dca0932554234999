"""Put small hand-made graphs through ONNX Runtime's recipes, and print what came of each.

Run as a script, so that the tests' process imports no framework.
"""

import json
import sys
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

from duelbench.core.inputs import Inputs
from duelbench.worker.backends.ort import float_graph
from duelbench.worker.backends.ort.recipes import harm
from duelbench.worker.backends.ort.recipes.quantize import quantize_smoothed
from duelbench.worker.backends.ort.recipes.smooth import smooth
from duelbench.worker.graphs.probe import Probe

WIDTH = 16
VECTORS, IMAGES = [3, WIDTH], [1, WIDTH, 6, 6]
#: One channel is far larger than the others.
OUTLIER = np.where(np.arange(WIDTH) == 5, 40, 1)
chance = np.random.default_rng(0)


class Net:
    """A graph that grows by a node at a time. Its last node gives the output."""

    def __init__(self, shape):
        self.shape, self.nodes, self.constants = shape, [], []

    def add(self, operator, *inputs, **attributes):
        """An array among the inputs becomes a constant."""
        name = f"layer{len(self.nodes)}"
        names = [
            self.constant(f"{name}.{'weight' if place == 1 else place}", one)
            if isinstance(one, np.ndarray)
            else one
            for place, one in enumerate(inputs)
        ]
        self.nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def constant(self, name, values):
        self.constants.append(numpy_helper.from_array(values.astype("f"), name))
        return name

    def write(self, folder):
        """Write the graph with its probe, and return rows to calibrate on."""
        taken = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, self.shape)
        given = helper.make_tensor_value_info(self.nodes[-1].name, onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "net", [taken], [given], self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
        folder.mkdir(parents=True)
        onnx.save(model, folder / "model.onnx")
        probe, *rows = ({"x": normal(*self.shape).astype("f")} for _ in range(9))
        Probe(probe, {given.name: output_of(folder, probe)}).write(folder)
        return Inputs(tuple(rows), 1)


def normal(*shape):
    return chance.normal(size=shape)


def output_of(folder, feed):
    return ort.InferenceSession(folder / "model.onnx").run(None, feed)[0]


def after_a_norm(has_residual=False):
    net = Net(VECTORS)
    normed = net.add("LayerNormalization", "x", OUTLIER, normal(WIDTH))
    first = net.add("MatMul", normed, normal(WIDTH, WIDTH) / OUTLIER[:, None])
    second = net.add("Gemm", normed, normal(WIDTH, WIDTH) / OUTLIER, normal(WIDTH), transB=1)
    both = net.add("Add", first, second)
    if has_residual:
        net.add("Add", both, normed)
    return net


def after_an_activation(operator):
    net = Net(VECTORS)
    product = net.add("MatMul", "x", normal(WIDTH, WIDTH) * OUTLIER)
    active = net.add(operator, net.add("Add", normal(WIDTH), product))
    net.add("MatMul", active, normal(WIDTH, WIDTH) / OUTLIER[:, None])
    return net


def with_shared_weights():
    net = Net(VECTORS)
    shared = net.constant("shared.weight", normal(WIDTH, WIDTH) / OUTLIER[:, None])
    normed = net.add("LayerNormalization", "x", OUTLIER)
    net.add("MatMul", net.add("Tanh", net.add("MatMul", normed, shared)), shared)
    return net


def with_groups():
    net = Net(IMAGES)
    weights = normal(WIDTH, WIDTH, 1, 1) * OUTLIER.reshape(-1, 1, 1, 1)
    active = net.add("Relu", net.add("Conv", "x", weights, normal(WIDTH)))
    pooled = net.add("MaxPool", active, kernel_shape=[2, 2])
    grouped = normal(2, 4, WIDTH // 2, 3, 3) / OUTLIER.reshape(2, 1, -1, 1, 1)
    net.add("Conv", pooled, grouped.reshape(8, -1, 3, 3), group=2)
    return net


def chain_of(operator):
    net = Net(IMAGES if operator == "Conv" else VECTORS)
    kernel = (1, 1) if operator == "Conv" else ()
    tensor = "x"
    for _ in range(3):
        tensor = net.add(operator, tensor, normal(WIDTH, WIDTH, *kernel), normal(WIDTH))
        tensor = net.add("Relu", tensor)
    return net


def with_one_fragile_layer():
    """Its input has a large offset, which its weights ignore, and which no scale can remove."""
    net = Net(VECTORS)
    tensor = "x"
    for number in range(5):
        weights = np.linalg.qr(normal(WIDTH, WIDTH))[0]
        if number == 2:
            tensor = net.add("Add", tensor, np.full(WIDTH, 50))
            weights -= weights.mean(axis=0)
        tensor = net.add("MatMul", tensor, weights)
    return net


def smoothed(net, folder):
    """Return the tags, the added multiplications, and how far the float outputs have moved."""
    rows = net.write(folder / "source")
    (folder / "smooth").mkdir()
    tags = smooth(folder / "source", folder / "smooth", 7, True, rows)
    feed = {"x": normal(*net.shape).astype("f")}
    before, after = (output_of(folder / name, feed) for name in ("source", "smooth"))
    operators = [node.op_type for node in float_graph.load(folder / "smooth").graph.node]
    error = float(np.linalg.norm(after - before) / np.linalg.norm(before))
    return tags | {"multiplications": operators.count("Mul"), "error": error}


def quantized(net, folder, is_static):
    """Return the tags and the error of ``smooth`` and ``mixed``, and what their sessions run."""
    rows = net.write(source := folder / "source")
    found = {}
    for recipe in ("smooth", "mixed"):
        (target := folder / recipe).mkdir()
        tags = quantize_smoothed(source, target, 7, is_static, recipe == "mixed", rows)
        options = ort.SessionOptions()
        options.optimized_model_filepath = str(folder / "optimised.onnx")
        ort.InferenceSession(target / "model.onnx", options)
        kernels = Counter(node.op_type for node in onnx.load(folder / "optimised.onnx").graph.node)
        errors = [output_of(target, row) - output_of(source, row) for row in rows.batches]
        found[recipe] = tags | {"kernels": kernels, "error": float(np.linalg.norm(errors))}
    return found


def refusal_of_a_wrong_graph(folder):
    rows = after_a_norm().write(folder / "source")
    after_a_norm().write(folder / "other")
    (folder / "other/model.onnx").replace(folder / "source/model.onnx")
    try:
        quantize_smoothed(folder / "source", folder / "other", 7, False, False, rows)
    except RuntimeError as error:
        return str(error)
    return ""


def main(home):
    to_smooth = {
        "norm": after_a_norm(),
        "residual": after_a_norm(has_residual=True),
        "relu": after_an_activation("Relu"),
        "softplus": after_an_activation("Softplus"),
        "shared": with_shared_weights(),
        "groups": with_groups(),
    }
    found = {name: smoothed(net, home / name) for name, net in to_smooth.items()}
    for name, is_static in {"fragile per call": False, "fragile static": True}.items():
        found[name] = quantized(with_one_fragile_layer(), home / name, is_static)
    with mock.patch.object(harm, "most_harmful", lambda harms, work: [*harms][1:2]):
        for operator, is_static in (("Conv", True), ("Gemm", True), ("Gemm", False)):
            name = f"{operator} {'static' if is_static else 'per call'}"
            found[name] = quantized(chain_of(operator), home / name, is_static)["mixed"]
    found["wrong"] = refusal_of_a_wrong_graph(home / "wrong")
    print(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
