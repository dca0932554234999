"""Take ``seq_len`` from the configs whose inputs are images or audio."""

import functools
import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from duelbench.catalog.frameworks import BUILT_IN_PREFIX
from duelbench.catalog.media import TEXT, medium_of
from duelbench.core.declare import Flat
from duelbench.core.keys import KEYS
from duelbench.core.secrecy import HIDDEN
from duelbench.data import rows
from duelbench.errors import BadInput
from duelbench.protocol.booting import boot_command

_PATIENCE_S = 20


class Lengths:
    """Looks at each checkpoint and each folder only once."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._secrets = secrets
        self._medium_in = functools.cache(rows.medium_in)
        self._media: dict[tuple[str, str | None], str | None] = {}
        self._dropped: dict[str, dict[int, None]] = {}

    def applied(self, flat: Flat) -> Flat:
        """Where the medium stays unknown, the worker checks that ``seq_len`` suits the model."""
        medium, seq_len = self._medium(flat), flat["seq_len"]
        if medium == TEXT and not seq_len and not flat["data"]:
            raise BadInput(
                "seq_len=null is not valid for text without data. Use a length, such as 128."
            )
        if medium in (TEXT, None) or not seq_len:
            return flat
        name = flat["checkpoint"] or flat.get("model.name")
        self._dropped.setdefault(f"{name}, as it does not apply to {medium}", {})[seq_len] = None
        return flat | {"seq_len": None}

    def distinct(self, configs: Sequence[tuple[Flat, int]]) -> list[tuple[Flat, int]]:
        """Those that differed in nothing but a dropped length become one."""
        applied = [(self.applied(flat), interpreter) for flat, interpreter in configs]
        keyed = {(n if one[0]["seq_len"] else repr(one)): one for n, one in enumerate(applied)}
        return list(keyed.values())

    def notes(self) -> list[str]:
        return [
            f"Dropped seq_len={','.join(map(str, lengths))} for {why}."
            for why, lengths in self._dropped.items()
            if [*lengths] != [KEYS["seq_len"].default]
        ]

    def _medium(self, flat: Flat) -> str | None:
        if flat["module"]:
            return None  # its inputs function may use a length, or not
        if flat["data"]:
            return self._medium_in(flat["data"])
        if not flat.get("framework._target_", "").startswith(BUILT_IN_PREFIX):
            return None  # another backend may feed any model from token ids
        if flat["model.config"] and not flat["checkpoint"]:
            return medium_of(flat["model.config"])
        if (key := (flat["model.source"], flat["revision"])) not in self._media:
            try:
                self._media[key] = key[0] and medium_of(dict(json.loads(self._config(flat))))
            except (OSError, ValueError, TypeError, subprocess.TimeoutExpired):
                self._media[key] = None  # its worker will name the cause
        return self._media[key]

    def _config(self, flat: Flat) -> bytes:
        if os.path.isabs(source := flat["model.source"]):
            return Path(source, "config.json").read_bytes()
        python, module = flat["python"] or sys.executable, "duelbench.worker.models.hub_config"
        own = {name: value for name, value in flat["env"].items() if value != HIDDEN}
        return subprocess.run(
            boot_command(python, module, "main", source, flat["revision"] or ""),
            env={**os.environ, **self._secrets, **own},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PATIENCE_S,
        ).stdout
