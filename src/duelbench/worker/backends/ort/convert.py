"""ONNX Runtime's fusions and quantisers, which run in a process of their own."""

from collections import Counter
from pathlib import Path
from typing import Any

import onnx
import onnxruntime as ort
from onnxruntime import quantization

from duelbench.core.inputs import Inputs
from duelbench.protocol.job import Job
from duelbench.worker.graphs import chain
from duelbench.worker.graphs.engine import feed_of

#: Not the embeddings: looking a row up gains no speed from int8, and it costs agreement.
_SCALED_PER_CALL = ["MatMul", "Attention"]
#: Without a calibration, a convolution in int8 is slower than one in floats.
_CALIBRATED = ["MatMul", "Gemm", "Conv"]
_FLOAT = onnx.TensorProto.FLOAT


class _Rows(quantization.CalibrationDataReader):
    def __init__(self, model: Any, file: str) -> None:
        names = [one.name for one in model.graph.input]
        self._feeds = (feed_of(names, batch) for batch in Inputs.load(file).batches)

    def get_next(self) -> Any:
        return next(self._feeds, None)


def main(job: Job, source: str, target: str, rows: str, settings: dict[str, Any]) -> dict[str, str]:
    path = Path(source, chain.ONNX)
    facts: dict[str, str] = {}
    is_large = sum(f.stat().st_size for f in path.parent.iterdir()) > chain.MOST_INLINE_BYTES
    if settings["fuses_as"]:
        fused = Path(job.scratch if settings["int8"] else target, chain.ONNX)
        facts |= _fuse(path, fused, is_large, *settings["fuses_as"])
        path = fused
    if settings["int8"]:
        _check(path, Path(source))
        _quantize(onnx.load(path), Path(target, chain.ONNX), is_large, rows, settings)
        facts["int8_weight_bits"] = str(settings["weight_bits"])
    return facts


def _fuse(source: Path, target: Path, is_large: bool, model_type: str, kind: str) -> dict[str, str]:
    from onnxruntime.transformers import optimizer

    usual = "gpt2" if kind == "decoder" else "bert"
    patterns = model_type if model_type in optimizer.MODEL_TYPES else usual
    model = onnx.load(source)
    before = Counter(node.op_type for node in model.graph.node)
    # Level 0 leaves the session's own optimisations to the session.
    fused = optimizer.optimize_model(model, patterns, opt_level=0)
    matched = Counter(fused.get_fused_operator_statistics()) - before
    if not matched:
        raise RuntimeError(f"options.fusions=true, but no fusion matches the graph of {model_type}")
    fused.save_model_to_file(str(target), use_external_data_format=is_large)
    listed = ", ".join(f"{count} {name}" for name, count in sorted(matched.items()))
    return {"fusions": "true", "fused_operators": listed}


def _check(graph: Path, export: Path) -> None:
    session, (feed, expected) = ort.InferenceSession(graph), chain.probe_in(export)
    found = session.run(list(expected), {one.name: feed[one.name] for one in session.get_inputs()})
    chain.check_probe(dict(zip(expected, found, strict=True)), expected)


def _quantize(
    model: Any, target: Path, is_large: bool, rows: str, settings: dict[str, Any]
) -> None:
    del model.graph.value_info[:]  # the quantiser transposes weights, and leaves their old shapes
    common = {
        "per_channel": True,
        "weight_type": quantization.QuantType.QInt8,
        "reduce_range": settings["weight_bits"] < 8,
        "use_external_data_format": is_large,
    }
    # The outputs of fused operators have no type that ONNX could infer.
    typed = {"DefaultTensorType": _FLOAT}
    if settings["int8"] == "int8":
        quantization.quantize_dynamic(
            model, target, _SCALED_PER_CALL, extra_options=typed, **common
        )
        return
    weights = {one.name for one in model.graph.initializer}
    products = [n for n in model.graph.node if n.op_type in _CALIBRATED and n.input[1] in weights]
    # Calibration skips a tensor of unknown type.
    known = {one.name for one in (*model.graph.input, *model.graph.output)} | weights
    for name in sorted({name for n in products for name in (n.input[0], *n.output)} - known):
        model.graph.value_info.append(onnx.helper.make_tensor_value_info(name, _FLOAT, None))
    quantization.quantize_static(
        model,
        target,
        _Rows(model, rows),
        op_types_to_quantize=_CALIBRATED,
        nodes_to_quantize=[node.name for node in products],
        activation_type=quantization.QuantType.QUInt8,
        # A Transformer's products have outliers, which one scale for all outputs would flatten.
        extra_options=typed | {"OpTypesToExcludeOutputQuantization": ["MatMul", "Gemm"]},
        **common,
    )
