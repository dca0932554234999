"""Drop ``seq_len`` from the configs whose inputs are images or audio."""

import functools
import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from duelbench.catalog.frameworks import BUILT_IN_PREFIX
from duelbench.catalog.media import TEXT, medium_of
from duelbench.config.paths import LocatedConfig
from duelbench.core.declare import Flat
from duelbench.core.keys import KEYS
from duelbench.core.secrecy import HIDDEN
from duelbench.data.source import medium_in
from duelbench.errors import BadInput
from duelbench.protocol.booting import boot_command

#: Prints the config of a checkpoint on the Hub.
_HUB_CONFIG_MODULE = "duelbench.worker.models.hub_config"
_HUB_TIMEOUT_S = 20


class Lengths:
    """Fits each config's ``seq_len`` to its medium, and remembers the lengths that it dropped.

    It looks at each checkpoint and each folder only once.
    """

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._secrets = secrets
        self._medium_in_data = functools.cache(medium_in)
        #: By a checkpoint's source and revision.
        self._media: dict[tuple[str, str | None], str | None] = {}
        #: By a model's name and its medium.
        self._dropped_lengths: dict[tuple[str | None, str], list[int]] = {}

    def fitted(self, flat: Flat) -> Flat:
        """Return the config without a ``seq_len`` that does not apply, or refuse a missing one.

        Where the medium stays unknown, the worker checks that ``seq_len`` suits the model.
        """
        medium = self._medium_of(flat)
        seq_len = flat["seq_len"]
        if medium == TEXT and not seq_len and not flat["data"]:
            raise BadInput(
                "seq_len=null is not valid for text without data. Use a length, such as 128."
            )
        if medium is None or medium == TEXT or not seq_len:
            return flat
        model = flat["checkpoint"] or flat.get("model.name")
        self._dropped_lengths.setdefault((model, medium), []).append(seq_len)
        return flat | {"seq_len": None}

    def all_fitted(self, configs: Sequence[LocatedConfig]) -> list[LocatedConfig]:
        """Fit every config. Those that differed in nothing but a dropped length become one."""
        kept = []
        seen_without_length: set[str] = set()
        for flat, interpreter in configs:
            config = LocatedConfig(self.fitted(flat), interpreter)
            if not config.flat["seq_len"]:
                as_text = repr(config)
                if as_text in seen_without_length:
                    continue
                seen_without_length.add(as_text)
            kept.append(config)
        return kept

    def notes(self) -> list[str]:
        """Return a note for each model whose lengths were dropped, unless that was the default."""
        notes = []
        for (model, medium), dropped in self._dropped_lengths.items():
            lengths = list(dict.fromkeys(dropped))
            if lengths != [KEYS["seq_len"].default]:
                notes.append(
                    f"Dropped seq_len={','.join(map(str, lengths))} for {model}, "
                    f"as it does not apply to {medium}."
                )
        return notes

    def _medium_of(self, flat: Flat) -> str | None:
        """Return whether the config's inputs are text, images or audio, or None if unknown."""
        if flat["module"]:
            return None  # Its inputs function may use a length, or not.
        if flat["data"]:
            return self._medium_in_data(flat["data"])
        if not flat.get("framework._target_", "").startswith(BUILT_IN_PREFIX):
            return None  # An outside backend may feed any model from token ids.
        if flat["model.config"] and not flat["checkpoint"]:
            return medium_of(flat["model.config"])
        checkpoint = (flat["model.source"], flat["revision"])
        if checkpoint not in self._media:
            self._media[checkpoint] = self._medium_of_checkpoint(flat)
        return self._media[checkpoint]

    def _medium_of_checkpoint(self, flat: Flat) -> str | None:
        source = flat["model.source"]
        if not source:
            return None
        try:
            if os.path.isabs(source):
                config = Path(source, "config.json").read_bytes()
            else:
                config = self._config_on_the_hub(flat)
            return medium_of(dict(json.loads(config)))
        except (OSError, ValueError, TypeError, subprocess.TimeoutExpired):
            return None  # Its worker will fail too, and name the cause.

    def _config_on_the_hub(self, flat: Flat) -> bytes:
        """Fetch a checkpoint's config.json as its worker would: in its Python, with its ``env``."""
        python = flat["python"] or sys.executable
        revision = flat["revision"] or ""
        variables = {name: value for name, value in flat["env"].items() if value != HIDDEN}
        return subprocess.run(
            boot_command(python, _HUB_CONFIG_MODULE, "main", flat["model.source"], revision),
            env={**os.environ, **self._secrets, **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_HUB_TIMEOUT_S,
        ).stdout
