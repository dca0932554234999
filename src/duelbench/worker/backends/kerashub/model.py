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
#: The activations of layers that the config's setting does not apply to. tanh is the pooler's.
_KEPT_ACTIVATIONS = (None, keras.activations.linear, keras.activations.tanh)


def converter_of(family: Family) -> Any:
    """Return KerasHub's module that converts this family from transformers."""
    return importlib.import_module(f"keras_hub.src.utils.transformers.{family.converter}")


def activation_of(family: Family, config: Config) -> Callable[[Any], Any]:
    """Return the activation that the config names. Refuse one that is unknown here."""
    name = config[family.activation]
    if name not in _ACTIVATIONS:
        raise Unsupported(f"KerasHub's {config['model_type']} has no {family.activation}={name}")
    return _ACTIVATIONS[name]


def backbone_of(family: Family, config: Config, job: Job) -> Any:
    """Build the backbone, with KerasHub's own random weights. Each is to be replaced."""
    dtype = job.precision.float_dtype
    arguments = converter_of(family).convert_backbone_config(_config_for_converter(family, config))
    backbone_class = getattr(keras_hub.models, family.backbone)
    backbone = backbone_class(**arguments | family.arguments(config), dtype=dtype)
    _apply_layer_settings(backbone, family, config)
    if family.lacks_pooler:
        backbone.pooled_dense = keras.layers.Dense(backbone.hidden_dim, "tanh", dtype=dtype)
        backbone.pooled_dense.build((None, backbone.hidden_dim))
    return backbone


def _config_for_converter(family: Family, config: Config) -> dict[str, Any]:
    """Return the config with its rotary settings in both places where a converter may look."""
    if not family.ropes:
        return dict(config)
    rope = rope_of(config)
    scaling = rope if rope["rope_type"] == "llama3" else None
    return {**config, "rope_parameters": rope, "rope_scaling": scaling}


def _apply_layer_settings(backbone: Any, family: Family, config: Config) -> None:
    """Give the layers the config's activation and epsilon, which most backbones fix."""
    activation = activation_of(family, config)
    for layer in backbone._flatten_layers():
        if getattr(layer, "activation", None) not in _KEPT_ACTIVATIONS:
            layer.activation = activation
        if family.epsilon and hasattr(layer, "epsilon"):
            layer.epsilon = config[family.epsilon]


def with_head(family: Family, backbone: Any) -> Any:
    """Return the causal language model on this backbone."""
    return getattr(keras_hub.models, str(family.causal_lm))(backbone, compile=False)


def backbone_arguments(family: Family, batch: Batch) -> Any:
    """Return transformers' arguments as a backbone takes them."""
    if "pixel_values" in batch:
        return np.ascontiguousarray(batch["pixel_values"].transpose(0, 2, 3, 1))
    ids: Array = batch["input_ids"].astype(np.int32)
    mask = batch["attention_mask"].astype(np.int32)
    arrays = {"token_ids": ids, "padding_mask": mask, "segment_ids": np.zeros_like(ids)}
    return {name: arrays[name] for name in family.inputs}


def forward(backbone: Any, arguments: Any) -> dict[str, Any]:
    """Call the backbone, and return its outputs under the names that transformers gives them."""
    returned = backbone(arguments, training=False)
    if isinstance(returned, dict):
        return {
            "last_hidden_state": returned["sequence_output"],
            "pooler_output": returned["pooled_output"],
        }
    outputs = {"last_hidden_state": returned}
    pooler = getattr(backbone, "pooled_dense", None)
    if pooler:
        outputs["pooler_output"] = pooler(returned[:, 0])
    return outputs


def array_of(tensor: Any) -> Array:
    """Return the tensor's values on the host, with 16-bit floats as float32."""
    array: Array = keras.ops.convert_to_numpy(tensor)
    return array if array.dtype.kind == "i" else array.astype(np.float32)
