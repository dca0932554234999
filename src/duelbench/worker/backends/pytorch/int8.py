"""Linear layers in int8, by torchao: one scale for each output channel, and one for each token."""

import importlib.util
import sys
from typing import Any

import torch

from duelbench.core.installing import cure_by_installing
from duelbench.portable.processor import safe_weight_bits
from duelbench.protocol.job import Job
from duelbench.worker.backend import Unavailable, Unsupported

_UNTUNED = "PyTorch's int8 is fastest with accelerator=compile options.freezing=true"


def fetch(job: Job) -> None:
    """Refuse what cannot run, and import torchao, which is no part of loading."""
    if job.mode == "torchscript":
        raise Unsupported("TorchScript cannot trace torchao's int8; use accelerator=compile")
    if not importlib.util.find_spec("torchao"):
        raise Unavailable(f"dtype=int8 needs torchao; {cure_by_installing('torchao')}")
    importlib.import_module("torchao.quantization")


def quantize(model: Any, job: Job) -> tuple[dict[str, str], list[str]]:
    """Quantise the model in place, and return tags and notes on that."""
    import torchao
    from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

    _replace_gpt2_layers(model)
    bits = safe_weight_bits()
    # Its settings for the compiler are for GPUs, and would allow TF32 in the other products.
    config = Int8DynamicActivationInt8WeightConfig(set_inductor_config=False, reduce_range=bits < 8)
    quantize_(model, config)
    facts = {"version.torchao": torchao.__version__, "int8_weight_bits": str(bits)}
    is_tuned = job.mode == "compile" and job.options.get("freezing") == "true"
    notes = [] if is_tuned else [_UNTUNED]
    return facts, notes


def _replace_gpt2_layers(model: Any) -> None:
    """Put linear layers in the place of GPT-2's, which torchao would skip.

    Those are linear layers too, with transposed weights.
    """
    # A user's module may do without transformers, and then has none.
    gpt2_layer = getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", None)
    if gpt2_layer is None:
        return
    for parent in list(model.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, gpt2_layer):
                setattr(parent, name, _as_linear(layer))


def _as_linear(layer: Any) -> Any:
    linear = torch.nn.Linear(*layer.weight.shape, device="meta")
    linear.weight = torch.nn.Parameter(layer.weight.T.contiguous())
    linear.bias = layer.bias
    linear.replaces_conv1d = True  # a handed-over script has to do the same
    return linear.eval()
