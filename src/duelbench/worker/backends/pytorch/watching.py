"""Learn what a model does from a call to it, rather than from its names and settings."""

import contextlib
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from duelbench.worker.graphs.precision import Product

#: The matrix products, and how many layers each stands for. A batched one is of two activations.
_LAYERS_IN_PRODUCT = {"mm": 1, "addmm": 1, "convolution": 1, "_int_mm": 1, "bmm": 0, "baddbmm": 0}
#: The kernels of PyTorch's own Transformer layers, and how many linear layers each stands for.
_LAYERS_IN_FUSED = {"_transformer_encoder_layer_fwd": 4, "_native_multi_head_attention": 2}
FIXED_ROUTING = (
    "which of its layers run, or on how many tokens, depends on the token ids, as when a router "
    "picks experts"
)


class Step(NamedTuple):
    """One operation. Experts look alike, so only their weights or an index tell which one ran."""

    name: str
    result_shape: object
    weight_ids: list[int]
    indices: list[int]


class Watcher(TorchDispatchMode):
    """A context in which a subclass's ``__torch_dispatch__`` is given every operation."""

    supports_higher_order_operators = True  # such as torch.cond, which counts as one operation

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Return False, or PyTorch would import its compiler, which costs seconds and memory."""
        return False


class Work(Watcher):
    """A record of the operations that are run inside this context."""

    def __init__(self) -> None:
        super().__init__()
        self.products: list[Product] = []
        self.steps: list[Step] = []
        #: What Python has read out of tensors.
        self.numbers: list[object] = []
        #: Whether rows were taken out of their padding, as ``nn.TransformerEncoder`` does.
        self.skips_padding = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "overloadpacket", func).__name__
        weight_ids = [id(arg) for arg in args if isinstance(arg, torch.nn.Parameter)]
        indices = [arg for arg in args if isinstance(arg, int)]
        self.steps.append(Step(name, _shape_of(result), weight_ids, indices))
        if name == "_local_scalar_dense":
            self.numbers.append(result)
        if name == "_nested_tensor_from_mask":
            self.skips_padding = True
        if name in _LAYERS_IN_FUSED:
            self.products.append(Product(name, name_of(args[0].dtype), _LAYERS_IN_FUSED[name]))
        if name in _LAYERS_IN_PRODUCT:
            dtype = torch.int8 if name == "_int_mm" else result.dtype  # it sums in int32
            self.products.append(Product(name, name_of(dtype), _LAYERS_IN_PRODUCT[name]))
        return result


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _shape_of(result: Any) -> object:
    """Return a result's shape, if it has one.

    A nested tensor, in which PyTorch's encoder keeps rows without padding, has one for each row.
    """
    if getattr(result, "is_nested", False):
        return "nested"
    return getattr(result, "shape", None)


def work_of(model: Any, inputs: Mapping[str, Any]) -> Work:
    """Call the model once, eagerly and without gradients, and return what it did."""
    work = Work()
    # A function that the model compiles itself would be given up on for good, and run eagerly.
    has_compiler = "torch._dynamo" in sys.modules
    eagerly = torch.compiler.set_stance("force_eager") if has_compiler else contextlib.nullcontext()
    with torch.no_grad(), eagerly, work:
        model(**inputs)
    return work


def depends_on_ids(model: Any, first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Return whether the model runs other operations for other token ids.

    Both inputs have one shape, with which the model has been called before.
    """
    return work_of(model, first).steps != work_of(model, second).steps


def depends_on_length(model: Any, short: Mapping[str, Any], long: Mapping[str, Any]) -> bool:
    """Return whether it runs more operations on a longer input, as a loop over the tokens does."""
    return len(work_of(model, short).steps) < len(work_of(model, long).steps)


def structure_of(model: Any) -> list[object]:
    """Return what a call could change for good: the model's kinds of layers, and its config.

    BigBird swaps its attention on seeing a short input, and Reformer writes a bucket count for the
    first length into its config.
    """
    return [[type(module) for module in model.modules()], model.config.to_dict()]


def uses_cache(model: Any, ids: torch.Tensor, two_tokens: Any, input_name: str) -> bool:
    """Return whether the second step of a generation is fed only the newest token.

    ``two_tokens`` are the settings for two steps, and ``input_name`` names the argument to watch.
    """
    if not model.can_generate():
        return False
    fed_lengths = []

    def note_length(_module: Any, _args: Any, kwargs: Mapping[str, Any]) -> None:
        fed_lengths.append(kwargs[input_name].shape[1])

    hook = model.register_forward_pre_hook(note_length, with_kwargs=True)
    try:
        model.generate(ids, attention_mask=torch.ones_like(ids), generation_config=two_tokens)
    finally:
        hook.remove()
    return fed_lengths[1:] == [1]
