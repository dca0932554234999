"""Learn what a model does from a call to it, rather than from its names and settings."""

import contextlib
import sys
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from duelbench.worker.graphs.precision import Product

_MATRIX_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "convolution", "_int_mm")
#: The kernels of PyTorch's own Transformer layers, and how many linear layers each stands for.
_LAYERS_IN_FUSED = {"_transformer_encoder_layer_fwd": 4, "_native_multi_head_attention": 2}
FIXED_ROUTING = (
    "which of its layers run, or on how many tokens, depends on the token ids, as when a router "
    "picks experts"
)


class Work(TorchDispatchMode):
    """The operations that are run inside it."""

    supports_higher_order_operators = True  # such as torch.cond, which counts as one operation

    def __init__(self) -> None:
        super().__init__()
        self.products: list[Product] = []
        self.steps: list[tuple[object, ...]] = []
        #: What Python has read out of tensors.
        self.numbers: list[object] = []
        #: Whether rows were taken out of their padding, as ``nn.TransformerEncoder`` does.
        self.skips_padding = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or PyTorch would import its compiler for that, which costs seconds and memory."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "overloadpacket", func).__name__
        # Experts look alike, so only the weights, or the index into them, tell which one ran.
        weights = [id(one) for one in args if isinstance(one, torch.nn.Parameter)]
        indices = [one for one in args if isinstance(one, int)]
        self.steps.append((name, _shape_of(result), weights, indices))
        if name == "_local_scalar_dense":
            self.numbers.append(result)
        self.skips_padding |= name == "_nested_tensor_from_mask"
        if name in _LAYERS_IN_FUSED:
            dtype = str(args[0].dtype).removeprefix("torch.")
            self.products.append(Product(name, dtype, _LAYERS_IN_FUSED[name]))
        if name in _MATRIX_PRODUCTS:
            dtype = "int8" if name == "_int_mm" else str(result.dtype).removeprefix("torch.")
            self.products.append(Product(name, dtype, int(not name.endswith("bmm"))))
        return result


def _shape_of(result: Any) -> object:
    """A nested tensor, in which PyTorch's encoder keeps rows without padding, has one a row."""
    if getattr(result, "is_nested", False):
        return "nested"
    return getattr(result, "shape", None)


def work_of(model: Any, inputs: Mapping[str, Any]) -> Work:
    work = Work()
    # A function that the model compiles itself would be given up on for good, and run eagerly.
    has_compiler = "torch._dynamo" in sys.modules
    eagerly = torch.compiler.set_stance("force_eager") if has_compiler else contextlib.nullcontext()
    with torch.no_grad(), eagerly, work:
        model(**inputs)
    return work


def depends_on_ids(model: Any, one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """For inputs of one shape, with which the model has been called before."""
    return work_of(model, one).steps != work_of(model, other).steps


def depends_on_length(model: Any, short: Mapping[str, Any], long: Mapping[str, Any]) -> bool:
    """Whether it runs more operations on a longer input, as a loop over the tokens does."""
    return len(work_of(model, short).steps) < len(work_of(model, long).steps)


def structure_of(model: Any) -> list[object]:
    """What a call could change for good: BigBird swaps its attention on seeing a short input,
    and Reformer writes a bucket count for the first length into its config."""
    return [[type(module) for module in model.modules()], model.config.to_dict()]


def uses_cache(model: Any, ids: torch.Tensor, two_tokens: Any, name: str) -> bool:
    """Whether the second step of generation is fed only the newest token, in ``name``."""
    if not model.can_generate():
        return False
    fed = []
    hook = model.register_forward_pre_hook(
        lambda _, args, named: fed.append(named[name].shape[1]), with_kwargs=True
    )
    try:
        model.generate(ids, attention_mask=torch.ones_like(ids), generation_config=two_tokens)
    finally:
        hook.remove()
    return fed[1:] == [1]
