"""Read the settings that sentence-transformers saved with a checkpoint.

Its files are read here, and not through that library, because it needs PyTorch and seconds to
import, and most workers must do without. ``makers_loaders.py`` loads the library itself, so a
setting that is missed here ends as a ``mismatch``.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from duelbench.worker.backend import Unavailable, Unsupported
from duelbench.worker.models.heads import Head, Step
from duelbench.worker.models.model_files import WEIGHT_FILES, ModelFiles

_MODEL_SETTINGS_FILE = "config_sentence_transformers.json"
_SETFIT_FILES = ("config_setfit.json", "model_head.pkl")
#: The pooling of each of sentence-transformers' switches, in the order in which it joins vectors.
_POOLINGS = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
_DENSE_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "Sigmoid")
#: The name that ``Head.activation`` has for each of PyTorch's classes.
_SCORE_ACTIVATIONS = {"Identity": "none", "Sigmoid": "sigmoid", "Tanh": "tanh"}


def with_cross_encoder_settings(head: Head, config: Any, files: ModelFiles) -> Head:
    """Add what ``CrossEncoder`` saved with a scorer. One that it did not save stays as it is."""
    model_settings = _optional_json(files, _MODEL_SETTINGS_FILE)
    # Its releases have kept the activation in three different places.
    activation = (
        model_settings.get("activation_fn")
        or getattr(config, "sentence_transformers", {}).get("activation_fn")
        or getattr(config, "sbert_ce_default_activation_function", None)
    )
    if not (activation or model_settings):
        return head
    name = _class_name(activation or "Sigmoid")
    if name not in _SCORE_ACTIVATIONS:
        raise Unsupported(f"{files.source} scores through {name}, which duelbench does not have")
    head = replace(head, is_cross_encoder=True, activation=_SCORE_ACTIVATIONS[name])
    return _with_text_settings(head, model_settings, files) if model_settings else head


def with_embedder_settings(head: Head, files: ModelFiles) -> Head:
    """Add an embedder's pooling, the layers after it, and how it reads texts."""
    modules = _needed_json(files, "modules.json")
    _refuse_setfit(files)
    _refuse_other_modules(modules, files)
    _transformer, pooling_module, *later_modules = modules
    pooling = _needed_json(files, f"{pooling_module['path']}/config.json")
    model_settings = _optional_json(files, _MODEL_SETTINGS_FILE)
    head = replace(
        head,
        poolings=_poolings_in(pooling, files),
        pools_prompt=pooling.get("include_prompt", True),
        steps=tuple(_step_of(module, files) for module in later_modules),
        dimensions=model_settings.get("truncate_dim"),
    )
    return _with_text_settings(head, model_settings, files)


def _refuse_setfit(files: ModelFiles) -> None:
    if any(files.file(name, must_know=False) for name in _SETFIT_FILES):
        raise Unsupported(
            f"{files.source} is a SetFit classifier, whose pickled head duelbench does not run. "
            f"To measure its embedder alone, copy the folder without {' and '.join(_SETFIT_FILES)}"
        )


def _refuse_other_modules(modules: list[dict[str, str]], files: ModelFiles) -> None:
    kinds = [_class_name(module["type"]) for module in modules]
    begins_as_usual = kinds[:2] == ["Transformer", "Pooling"]
    if not (begins_as_usual and set(kinds[2:]) <= {"Dense", "Normalize"}):
        raise Unsupported(
            f"{files.source} is made of {', '.join(kinds)}; task=predict runs a Transformer and "
            "its Pooling, followed by Dense and Normalize"
        )


def _with_text_settings(head: Head, model_settings: dict[str, Any], files: ModelFiles) -> Head:
    """Add the prompts, the limit on tokens, and whether texts are put in lower case."""
    text_settings = _optional_json(files, "sentence_bert_config.json")
    saved_prompts = model_settings.get("prompts") or {}
    prompts = {name: text or "" for name, text in saved_prompts.items()}
    return replace(
        head,
        token_limit=text_settings.get("max_seq_length"),
        lowers=bool(text_settings.get("do_lower_case")),
        prompts=prompts,
        default_prompt=prompts.get(model_settings.get("default_prompt_name"), ""),
    )


def _poolings_in(pooling: dict[str, Any], files: ModelFiles) -> tuple[str, ...]:
    """Return the poolings in a Pooling's config, which names them or has a switch for each."""
    switched_on = [mode for name, mode in _POOLINGS.items() if pooling.get(f"pooling_mode_{name}")]
    named = pooling.get("pooling_mode") or switched_on
    modes = (named,) if isinstance(named, str) else tuple(named)
    if not modes or not set(modes) <= set(_POOLINGS.values()):
        raise Unsupported(f"{files.source} pools in a way that duelbench does not know: {modes}")
    return modes


def _step_of(module: dict[str, str], files: ModelFiles) -> Step:
    if _class_name(module["type"]) == "Normalize":
        return Step()
    folder = module["path"]
    activation = _class_name(_needed_json(files, f"{folder}/config.json")["activation_function"])
    if activation not in _DENSE_ACTIVATIONS:
        raise Unsupported(f"{files.source} has a dense layer with the activation {activation}")
    safetensors, pickle = (f"{folder}/{name}" for name in WEIGHT_FILES)
    weights = (
        files.file(safetensors, must_know=False)
        or files.file(pickle)
        or _needed_file(files, safetensors)
    )
    return Step(weights, activation)


def _class_name(dotted_path: str) -> str:
    return dotted_path.rpartition(".")[2]


def _needed_file(files: ModelFiles, name: str) -> Path:
    path = files.file(name)
    if not path:
        raise Unavailable(f"{files.source} lacks {name}; save it with sentence-transformers")
    return path


def _needed_json(files: ModelFiles, name: str) -> Any:
    return json.loads(_needed_file(files, name).read_bytes())


def _optional_json(files: ModelFiles, name: str) -> dict[str, Any]:
    """Return a file's settings, which are empty if the checkpoint has no such file."""
    path = files.file(name)
    return dict(json.loads(path.read_bytes())) if path else {}
