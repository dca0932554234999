"""The variables that keep libraries from calling home. They are read at the import."""

from collections.abc import Collection

_SWITCHES = {
    # Left to itself, transformers has the Hub open a pull request on any repository that lacks
    # safetensors.
    "DISABLE_SAFETENSORS_CONVERSION": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}


def switches(but: Collection[str] = ()) -> dict[str, str]:
    """Return the variables with their values, but for those that the user set as ``env.NAME``."""
    return {name: value for name, value in _SWITCHES.items() if name not in but}
