"""Tiny models of each architecture in KerasHub, with the settings that its converters drop.

Run as a script, it saves them with weights large enough for every setting to show in the outputs.
"""

import sys
from pathlib import Path

import shared
import warm
from probe import SMALL

_BERT, _ROBERTA, _GPT2 = SMALL["bert"], SMALL["roberta"], SMALL["gpt2"]
_LLAMA = SMALL["llama"] | {"num_attention_heads": 4, "num_key_value_heads": 2}
_LLAMA |= {"num_hidden_layers": 2, "max_position_embeddings": 64}
_VIT = {
    name: size
    for name, size in _BERT.items()
    if name not in ("vocab_size", "max_position_embeddings")
}
_VIT |= {"model_type": "vit", "image_size": 16, "patch_size": 8}
PLAIN = {
    "bert": _BERT,
    "distilbert": SMALL["distilbert"],
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA | {"model_type": "xlm-roberta"},
    "gpt2": _GPT2,
    "llama": _LLAMA,
    "qwen2": _LLAMA | {"model_type": "qwen2"},
    "qwen3": _LLAMA | {"model_type": "qwen3", "head_dim": 16},
    "vit": _VIT,
}
DECODERS = ("gpt2", "llama", "qwen2", "qwen3")
_ENCODER = {"hidden_act": "relu", "layer_norm_eps": 0.3}
_LINEAR = {"rope_theta": 50.0, "rope_scaling": {"rope_type": "linear", "factor": 3.0}}
_DECODER = _LINEAR | {"hidden_act": "gelu_new", "rms_norm_eps": 0.3, "tie_word_embeddings": True}
_LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_CHANGES = {
    "bert": _ENCODER | {"type_vocab_size": 3},
    "distilbert": {"activation": "relu"},
    "roberta": _ENCODER | {"pad_token_id": 0},
    "xlm-roberta": _ENCODER | {"pad_token_id": 3},
    "gpt2": {"activation_function": "gelu", "layer_norm_epsilon": 0.3, "n_inner": 40},
    "llama": _DECODER,
    "qwen2": _DECODER,
    "qwen3": _DECODER,
    "vit": _ENCODER | {"image_size": [16, 24], "patch_size": [8, 4], "num_channels": 1},
}
SAVED = PLAIN | {f"odd-{name}": PLAIN[name] | changes for name, changes in _CHANGES.items()}
SAVED["llama3"] = _LLAMA | {"rope_scaling": _LLAMA_3 | {"original_max_position_embeddings": 16}}


def home():
    """The folder of the checkpoints and of some images, which no test may change."""
    return shared.folder("families", lambda folder: warm.with_transformers(__file__, folder))


def _save(home):
    import torch
    import transformers
    from tiny_heads import WORDS
    from tiny_media import write_files

    write_files(home)
    torch.manual_seed(0)
    (home / "vocab.txt").write_text("\n".join(WORDS))
    tokeniser = transformers.BertTokenizerFast(str(home / "vocab.txt"))
    tokeniser.model_input_names = ["input_ids", "attention_mask"]
    for name, settings in SAVED.items():
        config = transformers.AutoConfig.for_model(**settings)
        head = "ForCausalLM" if config.model_type in DECODERS else ""
        model = getattr(transformers, f"AutoModel{head}").from_config(config)
        for weight in model.parameters():
            weight.data += torch.randn_like(weight) * 0.3
        model.save_pretrained(home / name)
        if config.model_type != "vit":
            tokeniser.save_pretrained(home / name)
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(home / "vit")
    model = transformers.AutoModelForCausalLM.from_pretrained(home / "llama", dtype=torch.bfloat16)
    model.save_pretrained(home / "in-shards", max_shard_size="20KB")
    model = transformers.AutoModelForMaskedLM.from_pretrained(home / "roberta")
    model.config.save_pretrained(home / "pickled")
    torch.save(model.state_dict(), home / "pickled/pytorch_model.bin")


if __name__ == "__main__":
    _save(Path(sys.argv[1]))
