"""Give a backbone the very weights that PyTorch gets, through KerasHub's own converters."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from duelbench.worker import seeded
from duelbench.worker.backend import Array, Untimed
from duelbench.worker.backends.kerashub.families import Config, Family
from duelbench.worker.backends.kerashub.model import converter_of
from duelbench.worker.models import archives

#: A converter's function that turns a stored array into one of a variable's shape.
Hook = Callable[[Array, list[int]], Array]

#: Their kernels join the heads. Those of the other attention layers split into them.
_JOINS_HEADS = re.compile(r"(output\.dense|out_lin|o_proj|attn\.c_proj)\.weight$")
_POSITIONS = "embeddings.position_embeddings.weight"


class Loader:
    """What a converter reads from: the stored tensors, or seeded ones where there are none."""

    def __init__(
        self,
        family: Family,
        config: Config,
        stored: archives.Stored,
        seed: int,
        untimed: Untimed,
    ) -> None:
        self._family = family
        self._config = config
        self._stored = stored
        self._seed = seed
        self._untimed = untimed
        self._assigned_ids: set[int] = set()
        self._requested_names: set[str] = set()

    @property
    def missing(self) -> set[str]:
        """The names of the weights that were needed, but not stored."""
        return self._requested_names - self._stored.keys()

    @property
    def unused(self) -> list[str]:
        """The keys of the weights that were stored, but not needed."""
        return [key for name, (_, key) in self._stored.items() if name not in self._requested_names]

    def fill(self, backbone: Any) -> None:
        """Assign every weight of the backbone."""
        converter_of(self._family).convert_weights(backbone, self, self._config)
        if self._family.lacks_pooler:
            pooler = backbone.pooled_dense
            self.port_weight(pooler.kernel, "pooler.dense.weight", lambda array, _shape: array.T)
            self.port_weight(pooler.bias, "pooler.dense.bias")
        unassigned = [weight for weight in backbone.weights if id(weight) not in self._assigned_ids]
        if unassigned:
            raise RuntimeError(f"KerasHub's converter left {unassigned[0].path} with random values")

    def get_tensor(self, hf_weight_key: str) -> Array:
        """Raise. Converters only try this to learn whether names are old, and ours never are."""
        raise KeyError(hf_weight_key)

    def port_weight(
        self, keras_variable: Any, hf_weight_key: str, hook_fn: Hook | None = None
    ) -> None:
        """Assign one variable. Converters call this, with these names for its arguments."""
        name = hf_weight_key.removeprefix(self._family.prefix)
        shape = list(keras_variable.shape)
        if name == _POSITIONS and self._family.prefix == "roberta.":
            array = self._positions_of_roberta(shape[1])
        else:
            array = self._tensor(name, self._shape_in_pytorch(name, keras_variable))
            if hook_fn:
                array = hook_fn(array, shape)
        keras_variable.assign(array)
        self._assigned_ids.add(id(keras_variable))

    def _positions_of_roberta(self, width: int) -> Array:
        """Return the embeddings of RoBERTa's positions, which begin after the pad id.

        The backbone has no token types, so the first type's embedding is added to each.
        """
        config = self._config
        table = self._tensor(_POSITIONS, (config["max_position_embeddings"], width))
        types = self._tensor(
            "embeddings.token_type_embeddings.weight", (config["type_vocab_size"], width)
        )
        joined: Array = table[config["pad_token_id"] + 1 :] + types[0]
        return joined

    def _tensor(self, name: str, shape: tuple[int, ...]) -> Array:
        """Return the stored tensor of that name, or else a seeded one."""
        self._requested_names.add(name)
        if name not in self._stored:
            with self._untimed():
                return seeded.weight(name, shape, self._seed)
        archive, key = self._stored[name]
        array: Array = archive.get_tensor(key).astype(np.float32, copy=False)
        if array.shape != shape:  # a converter would reshape any that has as many values
            raise ValueError(f"{key} is {array.shape} in the checkpoint, not {shape}")
        return array

    def _shape_in_pytorch(self, name: str, variable: Any) -> tuple[int, ...]:
        """Return the shape of the weight in PyTorch from which this variable is made."""
        shape = tuple(variable.shape)
        size = math.prod(shape)
        parts = 3 if ".c_attn." in name else 1  # GPT-2 stores query, key and value as one
        if variable.name == "bias":
            return (parts * size,)
        if name == "embeddings.position_embeddings":  # ViT's
            return 1, *shape
        if variable.name not in ("kernel", "reverse_embeddings"):
            return shape
        if len(shape) == 4:  # a convolution's
            height, width, in_channels, out_channels = shape
            return out_channels, in_channels, height, width
        inputs = size // shape[-1] if _JOINS_HEADS.search(name) else shape[0]
        outputs = parts * size // inputs
        return (inputs, outputs) if self._config["model_type"] == "gpt2" else (outputs, inputs)
