"""Write a tiny chat model of each family, and what transformers' own ``generate`` writes with it.

Run as a script, so that the tests' process imports no framework.
"""

import json
import sys
from pathlib import Path

import probe
import shared
import warm
from tiny_heads import TEXTS

NEW_TOKENS = 10
PROMPTS = [[text] for text in TEXTS[:12]]
#: As in SmolLM2, the token that ends each message is also the one for padding.
START, END = "<|im_start|>", "<|im_end|>"
_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.content }}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>{% endif %}"
)
#: 96 is no multiple of a block of 64 or 128.
_SIZES = {
    "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4,
    "num_key_value_heads": 2, "max_position_embeddings": 128, "initializer_range": 0.12,
}  # fmt: skip
#: Its embedding is scaled by the root of its width. With a tied head, it would repeat one token.
_GEMMA = {"hidden_size": 80, "head_dim": 16, "tie_word_embeddings": False}
_GEMMA_2 = _GEMMA | {"query_pre_attn_scalar": 16, "sliding_window": 8}
_LLAMA_3_ROPE = {
    "rope_type": "llama3", "rope_theta": 1e4, "factor": 8.0, "low_freq_factor": 1.0,
    "high_freq_factor": 4.0, "original_max_position_embeddings": 32,
}  # fmt: skip
_LONG_ROPE = {"type": "longrope", "short_factor": [1.5] * 8, "long_factor": [4.0] * 8}
#: Each checkpoint's model type, and what its config has besides. Windows are shorter than a prompt.
FAMILIES = {
    "llama": ("llama", {"tie_word_embeddings": True}),
    "llama3": ("llama", {"rope_parameters": _LLAMA_3_ROPE, "attention_bias": True}),
    "mistral": ("mistral", {"sliding_window": 8}),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "gemma": ("gemma", _GEMMA),
    "gemma2": ("gemma2", _GEMMA_2 | {"attn_logit_softcapping": 2.0}),
    "gemma3": ("gemma3_text", _GEMMA_2 | {"layer_types": ["sliding_attention", "full_attention"]}),
    "phi": ("phi", {"hidden_size": 128, "num_key_value_heads": 4}),
    "phi3": ("phi3", {"original_max_position_embeddings": 128}),
    "phi3.5": ("phi3", {"original_max_position_embeddings": 96, "rope_scaling": _LONG_ROPE}),
}


def home():
    """The checkpoints' folder, which no test may change. ``prompts.txt`` is in it too."""
    return shared.folder("decoders", lambda folder: warm.with_transformers(__file__, folder))


def expected():
    """Each prompt's new tokens as far as the end token, by the checkpoint's name."""
    return json.loads((home() / "expected.json").read_text())


def job(name, mode, batches=(1, 5), **fields):
    fields = {"weights": "pretrained", "rows": PROMPTS, "task": "generate", "chat": True} | fields
    shapes = [(batch, None, "longest", NEW_TOKENS) for batch in batches]
    return probe.job(None, mode, shapes, source=str(home() / name), **fields)


def _tokenizer():
    """Each byte is a token, so that a character may take several."""
    import tokenizers
    import transformers

    by_bytes = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    pieces = [START, END, *sorted(by_bytes.alphabet())]
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = by_bytes
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token=START,
        eos_token=END,
        pad_token=END,
        chat_template=_TEMPLATE,
    )


def _written(model, tokenizer):
    texts = []
    for (text,) in PROMPTS:
        chat = [{"role": "user", "content": text}]
        ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        sequence = model.generate(**ids, max_new_tokens=NEW_TOKENS, do_sample=False)[0]
        texts.append(sequence[ids["input_ids"].shape[1] :].tolist())
    return texts


def _main(home):
    import torch
    import transformers

    tokenizer = _tokenizer()
    special = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    answers = {}
    for name, (model_type, settings) in FAMILIES.items():
        torch.manual_seed(0)
        settings = _SIZES | special | settings | {"vocab_size": len(tokenizer)}
        config = transformers.AutoConfig.for_model(model_type, **settings)
        model = transformers.AutoModelForCausalLM.from_config(config).eval()
        for weight in model.parameters():
            if weight.ndim == 1:  # norms and biases begin so that a fault in them would not show
                weight.data += 0.1 * torch.randn_like(weight)
        # A second end token, which only the generation config names, ends some texts early.
        model.generation_config.eos_token_id = [1, _written(model, tokenizer)[0][3]]
        answers[name] = _written(model, tokenizer)
        model.generation_config.do_sample = True
        for part in (model, tokenizer):
            part.save_pretrained(home / name)
    (home / "expected.json").write_text(json.dumps(answers))
    longer = (f"{first} {second[:12]}" for first in TEXTS[:20] for second in TEXTS[20:23])
    (home / "prompts.txt").write_text("\n".join(longer))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
