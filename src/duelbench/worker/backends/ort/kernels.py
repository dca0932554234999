"""Read the kernels in ONNX Runtime's profile."""

from typing import Any

#: These kernels hold three linear layers, which make the queries, the keys and the values.
ATTENTION_WITH_WEIGHTS = ("Attention", "QAttention")


def kernels_among(events: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return those of a profile's events that are each one run of a kernel."""
    return [event for event in events if event.get("cat") == "Node" and "op_name" in event["args"]]


def layers_in(kernel: dict[str, Any]) -> int:
    """Return how many linear layers or convolutions a product computes, given its ``args``."""
    name = kernel["op_name"]
    if "Attention" in name:
        return 3 if name in ATTENTION_WITH_WEIGHTS else 0
    if "MatMul" not in name or name == "MatMulNBits":
        return 1
    # Weights that were packed for the kernel are no longer among its inputs.
    has_packed_weights = len(kernel["input_type_shape"]) < 2
    return 1 if has_packed_weights or int(kernel["parameter_size"]) > 0 else 0
