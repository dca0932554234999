"""The architectures that run in KerasHub, and what each takes from transformers' config."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from duelbench.core import max_length
from duelbench.worker.backend import Unsupported

Config = Mapping[str, Any]


@dataclass(frozen=True)
class Family:
    """One model type, and how to build it in KerasHub."""

    backbone: str  # in keras_hub.models
    converter: str  # in keras_hub.src.utils.transformers
    prefix: str  # of the base model's weights
    #: The backbone's arguments that the converter leaves out or gets wrong.
    arguments: Callable[[Config], dict[str, Any]] = lambda config: {}
    #: The config's names for two settings that most backbones fix. Their layers get them.
    activation: str = "hidden_act"
    epsilon: str | None = "layer_norm_eps"
    #: Settings for which KerasHub has this one value, and no way to give it another.
    fixed: Callable[[Config], dict[str, Any]] = lambda config: {}
    #: The kinds of rotary positions, if it has them.
    ropes: tuple[str, ...] = ()
    #: PyTorch's model ends in a pooler, and the backbone does not.
    lacks_pooler: bool = False
    causal_lm: str | None = None
    inputs: tuple[str, ...] = ("token_ids", "padding_mask")


def rope_of(config: Config) -> dict[str, Any]:
    """Return the settings of the rotary positions, in the form of transformers 5.

    transformers 4 spreads them over two settings, and has two names for their kind.
    """
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    kind = rope.get("rope_type") or rope.get("type") or "default"
    return {"rope_theta": config.get("rope_theta"), **rope, "rope_type": kind}


def _linear_rope_factor(config: Config) -> float:
    rope = rope_of(config)
    return float(rope["factor"] if rope["rope_type"] == "linear" else 1)


def _rope_arguments_of_llama(config: Config) -> dict[str, Any]:
    """Return the arguments that scale Llama's rotary positions linearly.

    Its backbone ignores its own linear factor. Llama 3's scaling is the same if every wave counts
    as long.
    """
    if rope_of(config)["rope_type"] != "linear":
        return {}
    return {
        "rope_low_freq_factor": 1,
        "rope_high_freq_factor": 2,
        "rope_pretraining_sequence_length": 1,
        "rope_frequency_adjustment_factor": _linear_rope_factor(config),
    }


def _pair(size: Any) -> tuple[int, ...]:
    return (size, size) if isinstance(size, int) else tuple(size)


def _fixed_in_an_encoder(config: Config) -> dict[str, Any]:
    return {"position_embedding_type": "absolute", "is_decoder": False}


def _fixed_in_gpt2(config: Config) -> dict[str, Any]:
    return {
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "tie_word_embeddings": True,
    }


def _fixed_in_qwen3(config: Config) -> dict[str, Any]:
    # KerasHub slides its window in every layer or in none, and on JAX never.
    return {"attention_bias": False, "use_sliding_window": False}


def _usual_head_dim(config: Config) -> dict[str, Any]:
    return {"head_dim": config["hidden_size"] // config["num_attention_heads"]}


def _roberta(backbone: str) -> Family:
    """Return the family of RoBERTa, or of XLM-RoBERTa, which is the same network.

    Both use RoBERTa's converter, since that leaves the positions to us.
    """
    return Family(
        backbone,
        "convert_roberta",
        "roberta.",
        lambda config: {"max_sequence_length": max_length.longest(config)},
        fixed=_fixed_in_an_encoder,
        lacks_pooler=True,
    )


FAMILIES = {
    "bert": Family(
        "BertBackbone",
        "convert_bert",
        "bert.",
        lambda config: {"num_segments": config["type_vocab_size"]},
        fixed=_fixed_in_an_encoder,
        inputs=("token_ids", "padding_mask", "segment_ids"),
    ),
    "distilbert": Family(
        "DistilBertBackbone",
        "convert_distilbert",
        "distilbert.",
        activation="activation",
        epsilon=None,
    ),
    "roberta": _roberta("RobertaBackbone"),
    "xlm-roberta": _roberta("XLMRobertaBackbone"),
    "gpt2": Family(
        "GPT2Backbone",
        "convert_gpt2",
        "transformer.",
        lambda config: {"intermediate_dim": config["n_inner"] or 4 * config["n_embd"]},
        activation="activation_function",
        epsilon="layer_norm_epsilon",
        fixed=_fixed_in_gpt2,
        causal_lm="GPT2CausalLM",
    ),
    "llama": Family(
        "Llama3Backbone",
        "convert_llama3",
        "model.",
        _rope_arguments_of_llama,
        epsilon="rms_norm_eps",
        fixed=lambda config: {"attention_bias": False, "mlp_bias": False} | _usual_head_dim(config),
        ropes=("default", "linear", "llama3"),
        causal_lm="Llama3CausalLM",
    ),
    "qwen2": Family(
        "QwenBackbone",
        "convert_qwen",
        "model.",
        lambda config: {"rope_scaling_factor": _linear_rope_factor(config)},
        epsilon="rms_norm_eps",
        fixed=lambda config: {"use_sliding_window": False} | _usual_head_dim(config),
        ropes=("default", "linear"),
        causal_lm="QwenCausalLM",
    ),
    "qwen3": Family(
        "Qwen3Backbone",
        "convert_qwen3",
        "model.",
        lambda config: {"rope_scaling_factor": _linear_rope_factor(config)},
        epsilon="rms_norm_eps",
        fixed=_fixed_in_qwen3,
        ropes=("default", "linear"),
        causal_lm="Qwen3CausalLM",
    ),
    "vit": Family(
        "ViTBackbone",
        "convert_vit",
        "vit.",
        lambda config: {
            "image_shape": (*_pair(config["image_size"]), config["num_channels"]),
            "patch_size": _pair(config["patch_size"]),
            "data_format": "channels_last",
        },
        fixed=lambda config: {
            "qkv_bias": True,
            "pooler_act": "tanh",
            "pooler_output_size": config["hidden_size"],
        },
        lacks_pooler=True,
        inputs=(),
    ),
}


def family_of(config: Config, framework: str) -> Family:
    """Return the config's family. Refuse a config that would silently become another model."""
    kind = config["model_type"]
    family = FAMILIES.get(kind)
    if not family:
        raise Unsupported(f"framework={framework} has no {kind}; it runs {', '.join(FAMILIES)}")
    fixed_settings = {"add_cross_attention": False} | family.fixed(config)
    for name, fixed in fixed_settings.items():
        if config.get(name) not in (None, fixed):
            raise Unsupported(f"KerasHub's {kind} has no {name}={config[name]}, only {fixed}")
    if family.ropes:
        rope_type = rope_of(config)["rope_type"]
        if rope_type not in family.ropes:
            raise Unsupported(f"KerasHub's {kind} has no rope_type={rope_type}")
    if config.get("pruned_heads"):
        raise Unsupported(f"KerasHub's {kind} has no pruned_heads")
    return family
