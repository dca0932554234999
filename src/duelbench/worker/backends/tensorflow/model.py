"""Build a TensorFlow model with the very weights that PyTorch gets."""

import contextlib
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from transformers.activations_tf import get_tf_activation
from transformers.modeling_tf_pytorch_utils import (
    TransposeType,
    apply_transpose,
    convert_tf_weight_name_to_pt_weight_name,
)

from duelbench.worker import seeded
from duelbench.worker.backend import Array, Unsupported
from duelbench.worker.checkpoint import Checkpoint, is_computed
from duelbench.worker.models import archives

#: Their positions count from the pad id, which PyTorch's classes read from the config.
_ASSUME_PAD_ID_1 = ("camembert", "longformer", "roberta", "roberta-prelayernorm", "xlm-roberta")
#: Of batch normalisation. They are not trained, but a pretrained model is wrong without them.
_STATISTICS = re.compile(r"\.running_(mean|var)$")


def fetch(checkpoint: Checkpoint) -> list[Path]:
    """Import the model's class, and get its weights as safetensors."""
    checkpoint.model_class("TF", "TensorFlow")
    checkpoint.refuse_quantized("TensorFlow")
    # An embedder's dense layers, here so that converting them is no part of prepare_s.
    for step in checkpoint.head.steps:
        if step.weights:
            archives.as_safetensors(step.weights, checkpoint.job)
    return archives.fetch(checkpoint)


def build(
    checkpoint: Checkpoint,
    files: list[Path],
    untimed: Callable[[], contextlib.AbstractContextManager[None]],
) -> tuple[Any, list[str]]:
    """The model, and notes on its weights.

    ``TFAutoModel.from_pretrained`` raises on safetensors, so the weights are assigned here.
    """
    job = checkpoint.job
    builder = checkpoint.model_class("TF", "TensorFlow")
    if hasattr(builder, "_from_config"):
        model = builder(checkpoint.config)
    else:
        model = builder.from_config(checkpoint.config, trust_remote_code=job.trust_remote_code)
    # TensorFlow's classes are a closed set, in which this argument does tell.
    if job.task == "generate" and "past_key_values" not in inspect.signature(model.call).parameters:
        raise Unsupported(f"{checkpoint.model_type} has no KV cache to generate with")
    model.build_in_name_scope()
    if checkpoint.model_type == "transfo-xl":  # deprecated, and builds only when called
        model(model.dummy_inputs)
    if checkpoint.model_type == "openai-gpt":
        _mend_activation(model)
    if checkpoint.model_type in _ASSUME_PAD_ID_1:
        getattr(model, model.base_model_prefix).embeddings.padding_idx = model.config.pad_token_id
    layers = model._flatten_layers() if files else ()
    computed = {id(weight) for layer in layers if is_computed(layer) for weight in layer.weights}
    prefix = model.base_model_prefix + "."
    missing = []
    with archives.opened(files, prefix) as stored:
        unused = dict(stored)
        for variable in model.weights:
            name, aliases, transpose = _in_pytorch(model, variable)
            if found := next((alias for alias in aliases if alias in stored), None):
                archive, key = stored[found]
                array = archive.get_tensor(key).astype(np.float32, copy=False)
                unused.pop(found, None)
            elif variable.trainable and id(variable) not in computed:
                with untimed():
                    array = _seeded(aliases[0], tuple(variable.shape), transpose, job.seed)
                missing.append(name)
            else:
                if _STATISTICS.search(aliases[0]):
                    missing.append(name)
                continue
            variable.assign(_fit(array, variable, transpose, name))
    notes = checkpoint.notes_on(missing, [key for _, key in unused.values()]) if files else []
    return model, notes


def _mend_activation(model: Any) -> None:
    """GPT was trained with the tanh form of GELU, which PyTorch's model uses and this one not."""
    name = model.config.afn
    for block in model.transformer.h:
        block.mlp.act = get_tf_activation("gelu_new" if name == "gelu" else name)


def _in_pytorch(model: Any, variable: Any) -> tuple[str, list[str], Any]:
    """Its name there, those that it may be stored under, and how its layout differs."""
    name, transpose = convert_tf_weight_name_to_pt_weight_name(
        variable.name, tf_weight_shape=variable.shape
    )
    rename = getattr(model, "tf_to_pt_weight_rename", None)
    aliases = rename(name) if rename else (name,)
    return (
        name,
        [archives.present_name(alias, model.base_model_prefix + ".") for alias in aliases],
        transpose,
    )


def as_in_pytorch(model: Any, variable: Any, array: Array) -> tuple[str, Array]:
    """An array of this variable's shape, under the name and in the layout of ``seeded.weight``."""
    _, aliases, transpose = _in_pytorch(model, variable)
    return aliases[0], array if transpose is TransposeType.NO else array.T


def _seeded(name: str, shape: tuple[int, ...], transpose: Any, seed: int) -> Array:
    if transpose is TransposeType.CONV2D:
        shape = (shape[3], shape[2], *shape[:2])
    elif transpose is not TransposeType.NO:
        shape = shape[::-1]
    return seeded.weight(name, shape, seed)


def _fit(array: Array, variable: Any, transpose: Any, name: str) -> Array:
    fitted: Array = apply_transpose(transpose, array)
    if np.squeeze(fitted).shape != tuple(size for size in variable.shape if size != 1):
        raise ValueError(f"{name} is {array.shape} in the checkpoint, not {variable.shape}")
    return fitted.reshape(variable.shape)
