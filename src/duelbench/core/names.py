"""Ids and labels."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from duelbench.core.declare import as_text

_LONGEST_ADDITION, _LONGEST_FOLDER = 40, 255
#: Tells every two values apart, also on a file system that ignores letter case.
_PLAIN = re.compile(r"[a-z0-9_]+")


def hashed(*values: object, newer: Mapping[str, Any] | None = None) -> str:
    """Without newer keys, the id that the first release gave."""
    document = json.dumps([*values, newer] if newer else values, sort_keys=True)
    return hashlib.sha256(document.encode()).hexdigest()[:16]


def label_of(parts: Sequence[str], newer: Mapping[str, Any]) -> str:
    """Short, safe as a folder's name, and different wherever ``newer`` is.

    A newer key adds ``name.value``. With capitals or other signs in a value it ends in a hash, and
    if it is long, only the end of the values stands before that.
    """
    entries: list[tuple[str, Any]] = []
    for name, value in newer.items():
        entries += sorted(value.items()) if isinstance(value, dict) else [(name, value)]
    added = "-".join(f"{name}.{as_text(value)}" for name, value in entries)
    if len(added) > _LONGEST_ADDITION or not all(_PLAIN.fullmatch(as_text(v)) for _, v in entries):
        room, values = _LONGEST_ADDITION - 7, "-".join(as_text(value) for _, value in entries)
        telling = slug(added if len(added) <= room else values)[-room:].strip("-.")
        added = f"{telling}-{hashed(newer)[:6]}".lstrip("-")
    label = "-".join(filter(None, [*parts, added]))
    return label if len(label.encode()) <= _LONGEST_FOLDER else f"{label[:40]}-{hashed(label)[:6]}"


def short_name(model: str) -> str:
    """The same for a model's name, Hub id or folder."""
    if re.fullmatch(r"[a-z0-9_.-]{1,32}", model):
        return model
    return f"{slug(model.rstrip('/').rpartition('/')[2])[:25].strip('-.')}-{hashed(model)[:6]}"


def slug(text: str) -> str:
    return re.sub(r"[^\w.]+", "-", text, flags=re.ASCII)


def shape_name(batch: int, seq_len: int | None) -> str:
    return f"{batch}x{seq_len}" if seq_len else f"batch{batch}"
