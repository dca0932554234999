"""Build a TensorFlow model with the very weights that PyTorch gets."""

import inspect
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from transformers.activations_tf import get_tf_activation
from transformers.modeling_tf_pytorch_utils import (
    TransposeType,
    apply_transpose,
    convert_tf_weight_name_to_pt_weight_name,
)

from duelbench.worker import seeded
from duelbench.worker.backend import Array, Unsupported, Untimed
from duelbench.worker.checkpoint import Checkpoint, is_computed
from duelbench.worker.models import archives

#: Their positions count from the pad id, which PyTorch's classes read from the config.
_ASSUME_PAD_ID_1 = ("camembert", "longformer", "roberta", "roberta-prelayernorm", "xlm-roberta")
#: Batch normalisation's statistics are not trained, but a pretrained model is wrong without them.
_STATISTICS = re.compile(r"\.running_(mean|var)$")


class _Counterpart(NamedTuple):
    """The weight in PyTorch that corresponds to one of TensorFlow's variables."""

    name: str
    #: The names that it may be stored under. The first is the one that ``seeded.weight`` takes.
    stored_names: list[str]
    #: How its layout differs, as a ``TransposeType``.
    transpose: Any


def fetch(checkpoint: Checkpoint) -> list[Path]:
    """Import the model's class, and get its weights as safetensors."""
    checkpoint.model_class("TF", "TensorFlow")
    checkpoint.refuse_quantized("TensorFlow")
    # An embedder's dense layers are converted here, so that this is no part of prepare_s.
    for step in checkpoint.head.steps:
        if step.weights:
            archives.as_safetensors(step.weights, checkpoint.job)
    return archives.fetch(checkpoint)


def build(checkpoint: Checkpoint, files: list[Path], untimed: Untimed) -> tuple[Any, list[str]]:
    """Return the model, and notes on its weights. Without ``files`` they are seeded."""
    job = checkpoint.job
    builder = checkpoint.model_class("TF", "TensorFlow")
    if hasattr(builder, "_from_config"):
        model = builder(checkpoint.config)
    else:
        model = builder.from_config(checkpoint.config, trust_remote_code=job.trust_remote_code)
    if job.task_kind.generates and not _has_cache(model):
        raise Unsupported(f"{checkpoint.model_type} has no KV cache to generate with")
    model.build_in_name_scope()
    _mend(model, checkpoint.model_type)
    return model, _assign_weights(model, checkpoint, files, untimed)


def _has_cache(model: Any) -> bool:
    # TensorFlow's classes are a closed set, in which this argument does tell.
    return "past_key_values" in inspect.signature(model.call).parameters


def _mend(model: Any, model_type: str) -> None:
    """Correct the architectures that would not compute what PyTorch's do."""
    if model_type == "transfo-xl":  # deprecated, and builds only when called
        model(model.dummy_inputs)
    if model_type == "openai-gpt":
        # GPT was trained with the tanh form of GELU, which PyTorch's model uses and this one not.
        name = model.config.afn
        for block in model.transformer.h:
            block.mlp.act = get_tf_activation("gelu_new" if name == "gelu" else name)
    if model_type in _ASSUME_PAD_ID_1:
        getattr(model, model.base_model_prefix).embeddings.padding_idx = model.config.pad_token_id


def _assign_weights(
    model: Any, checkpoint: Checkpoint, files: list[Path], untimed: Untimed
) -> list[str]:
    """Give each variable its stored values, or else seeded ones. Return notes on the stored.

    ``TFAutoModel.from_pretrained`` would do this, but it raises on safetensors.
    """
    computed_ids = _ids_of_computed_weights(model) if files else set()
    missing = []
    with archives.opened(files, model.base_model_prefix + ".") as stored:
        unused = dict(stored)
        for variable in model.weights:
            counterpart = _counterpart_of(model, variable)
            stored_name = next((name for name in counterpart.stored_names if name in stored), None)
            if stored_name:
                archive, key = stored[stored_name]
                array = archive.get_tensor(key).astype(np.float32, copy=False)
                unused.pop(stored_name, None)
                variable.assign(_in_layout_of(variable, array, counterpart))
            elif variable.trainable and id(variable) not in computed_ids:
                with untimed():
                    array = _seeded(variable, counterpart, checkpoint.job.seed)
                missing.append(counterpart.name)
                variable.assign(_in_layout_of(variable, array, counterpart))
            elif _STATISTICS.search(counterpart.stored_names[0]):
                missing.append(counterpart.name)
    if not files:
        return []
    return checkpoint.notes_on(missing, [key for _, key in unused.values()])


def _ids_of_computed_weights(model: Any) -> set[int]:
    layers = filter(is_computed, model._flatten_layers())
    return {id(weight) for layer in layers for weight in layer.weights}


def _counterpart_of(model: Any, variable: Any) -> _Counterpart:
    name, transpose = convert_tf_weight_name_to_pt_weight_name(
        variable.name, tf_weight_shape=variable.shape
    )
    rename = getattr(model, "tf_to_pt_weight_rename", None)
    aliases = rename(name) if rename else (name,)
    stored_names = [
        archives.present_name(alias, model.base_model_prefix + ".") for alias in aliases
    ]
    return _Counterpart(name, stored_names, transpose)


def as_in_pytorch(model: Any, variable: Any, array: Array) -> tuple[str, Array]:
    """Return an array of the variable's shape with the name and the layout of ``seeded.weight``."""
    counterpart = _counterpart_of(model, variable)
    in_layout = array if counterpart.transpose is TransposeType.NO else array.T
    return counterpart.stored_names[0], in_layout


def _seeded(variable: Any, counterpart: _Counterpart, seed: int) -> Array:
    """Return the variable's seeded values, in PyTorch's layout."""
    shape = tuple(variable.shape)
    if counterpart.transpose is TransposeType.CONV2D:
        height, width, in_channels, out_channels = shape
        shape = (out_channels, in_channels, height, width)
    elif counterpart.transpose is not TransposeType.NO:
        shape = shape[::-1]
    return seeded.weight(counterpart.stored_names[0], shape, seed)


def _in_layout_of(variable: Any, array: Array, counterpart: _Counterpart) -> Array:
    """Turn an array from PyTorch's layout into the variable's. Only axes of size 1 may differ."""
    transposed: Array = apply_transpose(counterpart.transpose, array)
    if np.squeeze(transposed).shape != tuple(size for size in variable.shape if size != 1):
        raise ValueError(
            f"{counterpart.name} is {array.shape} in the checkpoint, not {variable.shape}"
        )
    return transposed.reshape(variable.shape)
