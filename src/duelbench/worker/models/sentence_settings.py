"""Read the settings that sentence-transformers saved with a checkpoint."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from duelbench.catalog import heads
from duelbench.worker.backend import Unavailable, Unsupported
from duelbench.worker.models.heads import Head, Step
from duelbench.worker.models.model_files import WEIGHT_FILES, ModelFiles

#: sentence-transformers' switches, in the order in which it joins their vectors.
_POOLINGS = {
    "cls_token": "cls", "max_tokens": "max", "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens", "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}  # fmt: skip
_DENSE_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "Sigmoid")
_SCORE_ACTIVATIONS = {"Identity": "none", "Sigmoid": "sigmoid", "Tanh": "tanh"}
_SETFIT_FILES = ("config_setfit.json", "model_head.pkl")


def with_cross_encoder(head: Head, config: Any, files: ModelFiles) -> Head:
    """Add what ``CrossEncoder`` saved, in any of the three places that its releases have used."""
    saved = _json_in(files, "config_sentence_transformers.json")
    activation = (
        saved.get("activation_fn")
        or getattr(config, "sentence_transformers", {}).get("activation_fn")
        or getattr(config, "sbert_ce_default_activation_function", None)
    )
    if not (activation or saved):
        return head
    if (name := (activation or "Sigmoid").rpartition(".")[2]) not in _SCORE_ACTIVATIONS:
        raise Unsupported(f"{files.source} scores through {name}, which duelbench does not have")
    head = replace(head, is_cross_encoder=True, activation=_SCORE_ACTIVATIONS[name])
    return _with_text_settings(head, saved, files) if saved else head


def embedder(modules: list[dict[str, str]], files: ModelFiles) -> Head:
    if any(files.file(name, must_know=False) for name in _SETFIT_FILES):
        raise Unsupported(
            f"{files.source} is a SetFit classifier, whose pickled head duelbench does not run. "
            f"To measure its embedder alone, copy the folder without {' and '.join(_SETFIT_FILES)}"
        )
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or {*kinds[2:]} - {"Dense", "Normalize"}:
        raise Unsupported(
            f"{files.source} is made of {', '.join(kinds)}; task=predict runs a Transformer and "
            "its Pooling, followed by Dense and Normalize"
        )
    pooling = json.loads(_needed(files, f"{modules[1]['path']}/config.json").read_bytes())
    saved = _json_in(files, "config_sentence_transformers.json")
    head = Head(
        heads.EMBEDDER,
        poolings=_poolings_in(pooling, files),
        pools_prompt=pooling.get("include_prompt", True),
        steps=tuple(
            _dense(module["path"], files) if kind == "Dense" else Step()
            for kind, module in zip(kinds[2:], modules[2:], strict=True)
        ),
        dimensions=saved.get("truncate_dim"),
    )
    return _with_text_settings(head, saved, files)


def _with_text_settings(head: Head, saved: dict[str, Any], files: ModelFiles) -> Head:
    """``saved`` is config_sentence_transformers.json."""
    of_texts = _json_in(files, "sentence_bert_config.json")
    prompts = {name: text or "" for name, text in (saved.get("prompts") or {}).items()}
    return replace(
        head,
        token_limit=of_texts.get("max_seq_length"),
        lowers=bool(of_texts.get("do_lower_case")),
        prompts=prompts,
        default_prompt=prompts.get(saved.get("default_prompt_name"), ""),
    )


def _poolings_in(pooling: dict[str, Any], files: ModelFiles) -> tuple[str, ...]:
    switched = [mode for name, mode in _POOLINGS.items() if pooling.get(f"pooling_mode_{name}")]
    named = pooling.get("pooling_mode") or switched
    modes = (named,) if isinstance(named, str) else tuple(named)
    if not modes or {*modes} - {*_POOLINGS.values()}:
        raise Unsupported(f"{files.source} pools in a way that duelbench does not know: {modes}")
    return modes


def _dense(folder: str, files: ModelFiles) -> Step:
    settings = json.loads(_needed(files, f"{folder}/config.json").read_bytes())
    activation = settings["activation_function"].rpartition(".")[2]
    if activation not in _DENSE_ACTIVATIONS:
        raise Unsupported(f"{files.source} has a dense layer with the activation {activation}")
    usual, pickled = (f"{folder}/{name}" for name in WEIGHT_FILES)
    weights = files.file(usual, must_know=False) or files.file(pickled) or _needed(files, usual)
    return Step(weights, activation)


def _needed(files: ModelFiles, name: str) -> Path:
    if not (path := files.file(name)):
        raise Unavailable(f"{files.source} lacks {name}; save it with sentence-transformers")
    return path


def _json_in(files: ModelFiles, name: str) -> dict[str, Any]:
    """Empty if the checkpoint has no such file."""
    return dict(json.loads(path.read_bytes())) if (path := files.file(name)) else {}
