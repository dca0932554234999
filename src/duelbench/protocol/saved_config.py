"""Read a checkpoint's config.json in the driver, which has no library of the Hub's imported."""

import json
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from duelbench.core.secrecy import HIDDEN
from duelbench.protocol.booting import boot_command

#: Prints the config of a checkpoint on the Hub.
_HUB_CONFIG_MODULE = "duelbench.worker.models.hub_config"
_HUB_TIMEOUT_S = 20


def variables_for(env: Mapping[str, str], secrets: Mapping[str, str]) -> dict[str, str]:
    """Return the variables with which a worker that has this ``env`` would fetch a checkpoint."""
    typed = {name: value for name, value in env.items() if value != HIDDEN}
    return {**os.environ, **secrets, **typed}


def saved_config(
    source: str, revision: str | None, python: str, variables: Mapping[str, str]
) -> dict[str, Any] | None:
    """Return the config of a folder, or fetch it from the Hub in that Python with those variables.

    Return None if it cannot be read. Its worker will then fail too, and name the cause.
    """
    config = saved_json("config.json", source, revision, python, variables)
    return config if isinstance(config, dict) else None


def saved_json(
    name: str, source: str, revision: str | None, python: str, variables: Mapping[str, str]
) -> Any:
    """Return what any other JSON file of a checkpoint holds, or None if it cannot be read."""
    try:
        if os.path.isabs(source):
            text = Path(source, name).read_bytes()
        else:
            text = subprocess.run(
                boot_command(python, _HUB_CONFIG_MODULE, "main", source, revision or "", name),
                env=variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_HUB_TIMEOUT_S,
            ).stdout
        return json.loads(text)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None
