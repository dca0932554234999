"""Time a Llama in llama.cpp's q8_0. Its programs must be on the PATH, and ``gguf`` installed."""

import json
import subprocess
from pathlib import Path

import gguf
import numpy as np
import torch
from safetensors.torch import load_file


def write_q8_0(checkpoint: Path, file: Path) -> None:
    """Convert the checkpoint. It gets no tokeniser, which ``llama-bench`` does not need."""
    config = json.loads((checkpoint / "config.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    in_floats = file.with_suffix(".f32.gguf")
    writer = gguf.GGUFWriter(in_floats, "llama")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(checkpoint / "model.safetensors").items():
        weights = tensor.to(torch.float32).numpy()
        if count := heads.get(name.split(".")[-2]):  # it rotates neighbours, and not halves
            by_half = weights.reshape(count, 2, -1, weights.shape[1])
            weights = np.ascontiguousarray(by_half.swapaxes(1, 2)).reshape(weights.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    subprocess.run(["llama-quantize", in_floats, file, "q8_0"], check=True, capture_output=True)


def first_token_ms_and_rate(
    file: Path, prompt_tokens: int, new_tokens: int, threads: int
) -> tuple[float, float]:
    """Return each figure with whichever of its two attention kernels is better at it."""

    def best_rate(lengths: str) -> float:
        flags = f"-t {threads} -fa 0,1 -r 3 -o json {lengths}".split()
        done = subprocess.run(["llama-bench", "-m", file, *flags], check=True, capture_output=True)
        return max(float(np.median(test["samples_ts"])) for test in json.loads(done.stdout))

    reading = best_rate(f"-p {prompt_tokens} -n 0")
    writing = best_rate(f"-p 0 -n {new_tokens - 1} -d {prompt_tokens}")
    return 1000 * prompt_tokens / reading, writing
