"""Give a backbone the very weights that PyTorch gets, through KerasHub's own converters."""

import math
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from duelbench.worker import seeded
from duelbench.worker.backend import Array
from duelbench.worker.backends.kerashub.families import Config, Family
from duelbench.worker.backends.kerashub.model import converter_of
from duelbench.worker.models import archives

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
        untimed: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._family, self._config, self._stored = family, config, stored
        self._seed, self._untimed = seed, untimed
        self._assigned: set[int] = set()
        self._asked: set[str] = set()

    @property
    def missing(self) -> set[str]:
        return self._asked - self._stored.keys()

    @property
    def unused(self) -> list[str]:
        return [key for name, (_, key) in self._stored.items() if name not in self._asked]

    def fill(self, backbone: Any) -> None:
        converter_of(self._family).convert_weights(backbone, self, self._config)
        if self._family.lacks_pooler:
            self.port_weight(backbone.pooled_dense.kernel, "pooler.dense.weight", lambda a, _: a.T)
            self.port_weight(backbone.pooled_dense.bias, "pooler.dense.bias")
        for left in (one for one in backbone.weights if id(one) not in self._assigned):
            raise RuntimeError(f"KerasHub's converter left {left.path} with random values")

    def get_tensor(self, hf_weight_key: str) -> Array:
        """Converters only try this to find out whether names are old, and ours never are."""
        raise KeyError(hf_weight_key)

    def port_weight(
        self, keras_variable: Any, hf_weight_key: str, hook_fn: Hook | None = None
    ) -> None:
        name, shape = hf_weight_key.removeprefix(self._family.prefix), list(keras_variable.shape)
        if name == _POSITIONS and self._family.prefix == "roberta.":
            array = self._positions_of_roberta(shape[1])
        else:
            array = self._tensor(name, self._shape_in_pytorch(name, keras_variable))
            array = hook_fn(array, shape) if hook_fn else array
        keras_variable.assign(array)
        self._assigned.add(id(keras_variable))

    def _positions_of_roberta(self, width: int) -> Array:
        """They begin after the pad id. The backbone has no token types, so they hold the first."""
        config = self._config
        table = self._tensor(_POSITIONS, (config["max_position_embeddings"], width))
        types = self._tensor(
            "embeddings.token_type_embeddings.weight", (config["type_vocab_size"], width)
        )
        joined: Array = table[config["pad_token_id"] + 1 :] + types[0]
        return joined

    def _tensor(self, name: str, shape: tuple[int, ...]) -> Array:
        self._asked.add(name)
        if name not in self._stored:
            with self._untimed():
                return seeded.weight(name, shape, self._seed)
        archive, key = self._stored[name]
        array: Array = archive.get_tensor(key).astype(np.float32, copy=False)
        if array.shape != shape:  # a converter would reshape any that has as many values
            raise ValueError(f"{key} is {array.shape} in the checkpoint, not {shape}")
        return array

    def _shape_in_pytorch(self, name: str, variable: Any) -> tuple[int, ...]:
        shape, size = tuple(variable.shape), math.prod(variable.shape)
        parts = 3 if ".c_attn." in name else 1  # GPT-2 stores query, key and value as one
        if variable.name == "bias":
            return (parts * size,)
        if name == "embeddings.position_embeddings":  # ViT's
            return 1, *shape
        if variable.name not in ("kernel", "reverse_embeddings"):
            return shape
        if len(shape) == 4:
            return shape[3], shape[2], *shape[:2]
        inputs = size // shape[-1] if _JOINS_HEADS.search(name) else shape[0]
        outputs = parts * size // inputs
        return (inputs, outputs) if self._config["model_type"] == "gpt2" else (outputs, inputs)
