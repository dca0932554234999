"""Whether a model takes text, images or audio, read from its config as a plain mapping."""

from collections.abc import Mapping
from typing import Any

TEXT = "text"
IMAGES = "images"
AUDIO = "audio"

#: The medium of each argument that a model's class may name as its main one.
MAIN_INPUTS = {
    "input_ids": TEXT,
    "pixel_values": IMAGES,
    "input_values": AUDIO,
    "input_features": AUDIO,
}
#: Keys in the config of a model that takes clips of any length: wav2vec 2.0's kin, and w2v-BERT.
KEYS_OF_ANY_LENGTH = ("conv_stride", "feature_projection_input_dim")
#: The keys of a config that show each medium. The first medium that shows is the model's: speech
#: models have a vocabulary too, and so have text models that also take images.
_TELLING_KEYS = {
    AUDIO: (*KEYS_OF_ANY_LENGTH, "num_mel_bins"),
    TEXT: ("vocab_size", "text_config"),
    IMAGES: ("num_channels", "image_size", "pretrained_cfg"),
}


def medium_of(config: Mapping[str, Any]) -> str | None:
    """Return the medium that a model with this config takes.

    Return None for video, and if the config does not tell, as when it leaves its sizes at their
    defaults.
    """
    is_video = config.get("num_frames") and config.get("image_size")
    if is_video:
        return None
    for medium, keys in _TELLING_KEYS.items():
        if any(config.get(key) for key in keys):
            return medium
    return None
