"""Linear layers in int8, by torchao: one scale for each output channel, and one for each token."""

import importlib.util
import sys
from typing import Any

import torch

from duelbench.portable.processor import safe_weight_bits
from duelbench.protocol.job import Job
from duelbench.worker.backend import Unavailable, Unsupported

_UNTUNED = "PyTorch's int8 is fastest with accelerator=compile options.freezing=true"


def fetch(job: Job) -> None:
    """Refuse what cannot run, and import torchao, which is no part of loading."""
    if job.task == "train" or job.autograd:
        raise Unsupported("dtype=int8 has no gradients, so neither task=train nor autograd=true")
    if job.mode == "torchscript":
        raise Unsupported("TorchScript cannot trace torchao's int8; use accelerator=compile")
    if not importlib.util.find_spec("torchao"):
        raise Unavailable(
            "dtype=int8 needs torchao; in duelbench's checkout run: pip install '.[torchao]'"
        )
    importlib.import_module("torchao.quantization")


def quantize(model: Any, job: Job) -> tuple[dict[str, str], list[str]]:
    """In place. Returns tags and notes."""
    import torchao
    from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

    gpt2_layer = getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", ())
    for owner in list(model.modules()):
        for name, layer in owner.named_children():
            if isinstance(layer, gpt2_layer):
                setattr(owner, name, _as_linear(layer))
    bits = safe_weight_bits()
    # Its settings for the compiler are for GPUs, and would allow TF32 in the other products.
    how = Int8DynamicActivationInt8WeightConfig(set_inductor_config=False, reduce_range=bits < 8)
    quantize_(model, how)
    is_tuned = job.mode == "compile" and job.options.get("freezing") == "true"
    facts = {"version.torchao": torchao.__version__, "int8_weight_bits": str(bits)}
    return facts, [] if is_tuned else [_UNTUNED]


def _as_linear(layer: Any) -> Any:
    """GPT-2's layers are linear ones with transposed weights, which torchao would skip."""
    linear = torch.nn.Linear(*layer.weight.shape, device="meta")
    linear.weight, linear.bias = torch.nn.Parameter(layer.weight.T.contiguous()), layer.bias
    linear.was = type(layer)
    return linear.eval()
