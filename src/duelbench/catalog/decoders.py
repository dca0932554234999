"""The decoders that generate in ONNX Runtime, and the options of their weights in blocks."""

from collections.abc import Mapping

#: Each model type, with the class of ONNX Runtime GenAI's builder that writes its graph.
BUILDERS = {
    "llama": "LlamaModel",
    "mistral": "MistralModel",
    "qwen2": "QwenModel",
    "qwen3": "Qwen3Model",
    "gemma": "GemmaModel",
    "gemma2": "Gemma2Model",
    "gemma3_text": "Gemma3Model",
    "phi": "PhiModel",
    "phi3": "Phi3MiniModel",
}
#: Those whose layers read through an RMS norm and add their output as it is, so that the channels
#: between the layers can be rotated.
ROTATABLE = ("llama", "mistral", "qwen2", "qwen3", "gemma", "phi3")

#: The option that says how many weights share a scale. Larger blocks are quicker and less exact.
BLOCK_SIZE = "block_size"
#: Its values. The first is the default.
BLOCK_SIZES = ("32", "64", "128")

#: The option that says what percentage of the weights stays in 8 bits under ``int4_blocks``.
KEEP_INT8 = "keep_int8"
#: Its values. The first is the default.
KEPT_PERCENTAGES = ("0", "25", "50", "75")


def block_size_in(options: Mapping[str, str]) -> int:
    return int(options.get(BLOCK_SIZE, BLOCK_SIZES[0]))


def kept_percentage_in(options: Mapping[str, str]) -> int:
    """Return the percentage that stays in 8 bits. An outside backend's own values count as 0."""
    value = options.get(KEEP_INT8, "")
    return int(value) if value in KEPT_PERCENTAGES else 0
