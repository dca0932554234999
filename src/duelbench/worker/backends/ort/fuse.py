"""The pass that runs ONNX Runtime's optimiser for Transformers."""

from collections import Counter
from pathlib import Path

import onnx
from onnxruntime.transformers import optimizer

from duelbench.worker.graphs import files


def fuse(source: Path, target: Path, model_type: str, kind: str) -> dict[str, str]:
    """Write the graph with its patterns fused, and return tags on those that matched."""
    model = onnx.load(source / files.ONNX)
    operators_before = Counter(node.op_type for node in model.graph.node)
    # Level 0 leaves the session's own optimisations to the session.
    fused = optimizer.optimize_model(model, _patterns_for(model_type, kind), opt_level=0)
    matched = Counter(fused.get_fused_operator_statistics()) - operators_before
    if not matched:
        raise RuntimeError(f"options.fusions=true, but no fusion matches the graph of {model_type}")
    fused.save_model_to_file(
        str(target / files.ONNX), use_external_data_format=files.is_large(source)
    )
    listed = ", ".join(f"{count} {name}" for name, count in sorted(matched.items()))
    return {"fusions": "true", "fused_operators": listed}


def _patterns_for(model_type: str, kind: str) -> str:
    """Return the architecture whose patterns to look for: its own, or the usual one of its kind."""
    if model_type in optimizer.MODEL_TYPES:
        return model_type
    return "gpt2" if kind == "decoder" else "bert"
