"""The variables that keep libraries from calling home. They are read at the import."""

import importlib.metadata
import sys
from collections.abc import Collection

from duelbench.protocol.failures import Unavailable

_SWITCHES = {
    # Left to itself, transformers has the Hub open a pull request on any repository that lacks
    # safetensors.
    "DISABLE_SAFETENSORS_CONVERSION": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}
#: The first release of openvino-telemetry that reads its variable.
_FIRST_OPENVINO_WITH_A_SWITCH = (2026, 5)


def switches(but: Collection[str] = ()) -> dict[str, str]:
    """Return the variables with their values, but for those that the user set as ``env.NAME``."""
    return {name: value for name, value in _SWITCHES.items() if name not in but}


def refuse_openvino_without_a_switch() -> None:
    """Raise ``Unavailable`` if importing OpenVINO here would report usage, whatever is set."""
    installed = next(iter(importlib.metadata.distributions(name="openvino-telemetry")), None)
    if installed is None:
        return
    year, release, *_ = installed.version.split(".")
    if (int(year), int(release)) < _FIRST_OPENVINO_WITH_A_SWITCH:
        raise Unavailable(
            f"openvino-telemetry {installed.version} reports usage, and has no switch for that; "
            f"run: {sys.executable} -m pip install --upgrade openvino-telemetry"
        )
