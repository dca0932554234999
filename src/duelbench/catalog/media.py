"""Whether a model takes text, images or audio, read from its config as a plain mapping."""

from collections.abc import Mapping
from typing import Any

TEXT, IMAGES, AUDIO = "text", "images", "audio"
#: The argument that a model's class names as its main one.
MAIN_INPUTS = {
    "input_ids": TEXT, "pixel_values": IMAGES, "input_values": AUDIO, "input_features": AUDIO,
}  # fmt: skip
#: In the config of a model that takes clips of any length: wav2vec 2.0's kin, and w2v-BERT.
OF_ANY_LENGTH = ("conv_stride", "feature_projection_input_dim")
#: In this order: speech models have a vocabulary too, and so have text models that also see.
_SIGNS = {
    AUDIO: (*OF_ANY_LENGTH, "num_mel_bins"),
    TEXT: ("vocab_size", "text_config"),
    IMAGES: ("num_channels", "image_size", "pretrained_cfg"),
}


def medium_of(config: Mapping[str, Any]) -> str | None:
    """None where it does not tell, as a config that leaves its sizes at their defaults."""
    if config.get("num_frames") and config.get("image_size"):
        return None  # video
    return next((medium for medium, signs in _SIGNS.items() if any(map(config.get, signs))), None)
