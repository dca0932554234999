"""What a checkpoint was made to predict, and what follows its model to get there."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file

from duelbench.worker.backend import Array, Unavailable, Unsupported
from duelbench.worker.model_files import ModelFiles

#: The outputs of a model without its head that are checked against the reference.
COMPARED = ("last_hidden_state", "pooler_output", "encoder_last_hidden_state")
#: By the end of the name of the class that the checkpoint was saved from.
_KINDS = {
    "ForSequenceClassification": "classifier",
    "ForTokenClassification": "token classifier",
    "ForQuestionAnswering": "question answering",
    "ForMaskedLM": "masked words",
    "ForImageClassification": "classifier",
    "ForCTC": "speech",
}
#: sentence-transformers' switches, in the order in which it joins their vectors.
_POOLINGS = {
    "cls_token": "cls", "max_tokens": "max", "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens", "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}  # fmt: skip
_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "Sigmoid")


@dataclass(frozen=True)
class Step:
    """A layer after the pooling: a dense one, or without weights, normalisation."""

    weights: Path | None = None
    activation: str = "Identity"

    def arrays(self) -> tuple[Array, Array | None]:
        """For ``x @ weight.T + bias``."""
        stored = load_file(str(self.weights))
        return stored["linear.weight"], stored.get("linear.bias")


@dataclass(frozen=True)
class Head:
    kind: str
    suffix: str = ""  # of transformers' auto class
    # Of an embedder
    poolings: tuple[str, ...] = ()
    steps: tuple[Step, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def outputs(self) -> tuple[str, ...]:
        """A model without a head need not have them all."""
        if self.kind == "question answering":
            return "start_logits", "end_logits"
        if self.kind == "none":
            return COMPARED
        return ("embedding",) if self.kind == "embedder" else ("logits",)

    @property
    def is_per_token(self) -> bool:
        return self.kind in ("token classifier", "question answering", "masked words")


def head_of(config: Any, saved_as: str, files: ModelFiles | None) -> Head:
    """``files`` is None for a preset's random weights, which have nothing but a config."""
    suffix = next(filter(saved_as.endswith, _KINDS), "")
    if suffix == "ForSequenceClassification":
        return Head(_kind_of_classifier(config), suffix)
    # An embedder's config may still name the class that it was pretrained as.
    if files and (modules := files.file("modules.json")):
        return _embedder(json.loads(modules.read_bytes()), files)
    if config.model_type == "whisper":
        raise Unsupported("Whisper writes its transcript token by token; use task=generate")
    if not suffix:
        raise Unsupported(
            f"task=predict knows no head of {saved_as or 'a model without architectures'}; use "
            f"task=forward, a sentence-transformers model, or one saved as {', '.join(_KINDS)}"
        )
    return Head(_KINDS[suffix], suffix)


def _kind_of_classifier(config: Any) -> str:
    problem = getattr(config, "problem_type", None)
    if config.num_labels == 1:
        return "scorer"
    if problem == "regression":
        raise Unsupported(f"task=predict takes a regression on one value, not {config.num_labels}")
    return "multi-label classifier" if problem == "multi_label_classification" else "classifier"


def _embedder(modules: list[dict[str, str]], files: ModelFiles) -> Head:
    def needed(name: str) -> Path:
        if not (path := files.file(name)):
            raise Unavailable(f"{files.source} lacks {name}; save it with sentence-transformers")
        return path

    def settings(name: str) -> dict[str, Any]:
        return dict(json.loads(path.read_bytes())) if (path := files.file(name)) else {}

    def config_of(module: dict[str, str]) -> Any:
        return json.loads(needed(f"{module['path']}/config.json").read_bytes())

    kinds = [module["type"].rpartition(".")[2] for module in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or {*kinds[2:]} - {"Dense", "Normalize"}:
        raise Unsupported(
            f"{files.source} is made of {', '.join(kinds)}; task=predict runs a Transformer and "
            "its Pooling, followed by Dense and Normalize"
        )
    if settings("config_sentence_transformers.json").get("default_prompt_name"):
        raise Unsupported(f"{files.source} puts a prompt before each text, and duelbench does not")
    steps = []
    for kind, module in zip(kinds[2:], modules[2:], strict=True):
        if kind == "Normalize":
            steps.append(Step())
            continue
        activation = config_of(module)["activation_function"].rpartition(".")[2]
        if activation not in _ACTIVATIONS:
            raise Unsupported(f"{files.source} has a dense layer with the activation {activation}")
        steps.append(Step(needed(f"{module['path']}/model.safetensors"), activation))
    pooling = config_of(modules[1])
    switched = [mode for name, mode in _POOLINGS.items() if pooling.get(f"pooling_mode_{name}")]
    named = pooling.get("pooling_mode") or switched
    modes = (named,) if isinstance(named, str) else tuple(named)
    if not modes or {*modes} - {*_POOLINGS.values()}:
        raise Unsupported(f"{files.source} pools in a way that duelbench does not know: {modes}")
    return Head("embedder", "", modes, tuple(steps), settings("sentence_bert_config.json"))
