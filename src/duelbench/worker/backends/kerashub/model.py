"""Build the KerasHub model that computes what transformers' config describes."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import keras
import keras_hub
import numpy as np

from duelbench.protocol.job import Job
from duelbench.worker.backend import Array, Unsupported
from duelbench.worker.backends.kerashub.families import Config, Family, rope_of
from duelbench.worker.batched import Batch

_TANH_GELU = functools.partial(keras.activations.gelu, approximate=True)
#: By transformers' names.
_ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("gelu", "gelu_python"), keras.activations.gelu),
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh"), _TANH_GELU),
    **dict.fromkeys(("silu", "swish"), keras.activations.silu),
    "relu": keras.activations.relu,
}
_AS_THEY_ARE = (None, keras.activations.linear, keras.activations.tanh)  # tanh is the pooler's


def converter_of(family: Family) -> Any:
    return importlib.import_module(f"keras_hub.src.utils.transformers.{family.converter}")


def activation_of(family: Family, config: Config) -> Callable[[Any], Any]:
    if (name := config[family.activation]) not in _ACTIVATIONS:
        raise Unsupported(f"KerasHub's {config['model_type']} has no {family.activation}={name}")
    return _ACTIVATIONS[name]


def backbone_of(family: Family, config: Config, job: Job) -> Any:
    """With KerasHub's own random weights, each of which is to be replaced."""
    given = dict(config)
    if family.ropes:
        rope = rope_of(config)
        scaling = rope if rope["rope_type"] == "llama3" else None
        given |= {"rope_parameters": rope, "rope_scaling": scaling}
    arguments = converter_of(family).convert_backbone_config(given) | family.arguments(config)
    backbone = getattr(keras_hub.models, family.backbone)(**arguments, dtype=job.dtype)
    activation = activation_of(family, config)
    for layer in backbone._flatten_layers():
        if getattr(layer, "activation", None) not in _AS_THEY_ARE:
            layer.activation = activation
        if family.epsilon and hasattr(layer, "epsilon"):
            layer.epsilon = config[family.epsilon]
    if family.lacks_pooler:
        backbone.pooled_dense = keras.layers.Dense(backbone.hidden_dim, "tanh", dtype=job.dtype)
        backbone.pooled_dense.build((None, backbone.hidden_dim))
    return backbone


def with_head(family: Family, backbone: Any) -> Any:
    return getattr(keras_hub.models, str(family.causal_lm))(backbone, compile=False)


def arguments_for(family: Family, batch: Batch) -> Any:
    """transformers' arguments as a backbone takes them."""
    if "pixel_values" in batch:
        return np.ascontiguousarray(batch["pixel_values"].transpose(0, 2, 3, 1))
    ids: Array = batch["input_ids"].astype(np.int32)
    mask = batch["attention_mask"].astype(np.int32)
    every = {"token_ids": ids, "padding_mask": mask, "segment_ids": np.zeros_like(ids)}
    return {name: every[name] for name in family.inputs}


def forward(backbone: Any, arguments: Any) -> dict[str, Any]:
    """Under the names that transformers gives its outputs."""
    found = backbone(arguments, training=False)
    if isinstance(found, dict):
        return {
            "last_hidden_state": found["sequence_output"],
            "pooler_output": found["pooled_output"],
        }
    pooler = getattr(backbone, "pooled_dense", None)
    return {"last_hidden_state": found} | ({"pooler_output": pooler(found[:, 0])} if pooler else {})
