"""Ids and labels.

Stored runs are matched by their ids, and a stored cell's folder is named by its label, so what
these functions return must never change.
"""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from duelbench.core.declare import as_text

_ID_LENGTH = 16
_SHORT_HASH_LENGTH = 6
#: The most characters that all newer keys together add to a label.
_LONGEST_ADDITION = 40
#: File systems allow no longer name for a folder.
_LONGEST_LABEL_BYTES = 255
#: So many characters of a label that is too long stand before its hash.
_KEPT_OF_A_LONG_LABEL = 40
#: Two such values stay different in a folder's name, even where letter case is ignored.
_PLAIN_VALUE = re.compile(r"[a-z0-9_]+")
_PLAIN_MODEL = re.compile(r"[a-z0-9_.-]{1,32}")
#: With a dash and a short hash after them, so many characters are as long as a plain name may be.
_KEPT_OF_A_MODEL = 25


def hashed(*values: object, newer: Mapping[str, Any] | None = None) -> str:
    """Return an id for these values. Without newer keys, it is the id of the first release."""
    document = json.dumps([*values, newer] if newer else values, sort_keys=True)
    return hashlib.sha256(document.encode()).hexdigest()[:_ID_LENGTH]


def short_hash(value: object) -> str:
    """Return a few characters that tell a shortened name from others that begin alike."""
    return hashed(value)[:_SHORT_HASH_LENGTH]


def label_of(parts: Sequence[str], newer: Mapping[str, Any]) -> str:
    """Join the parts and the newer keys into a label.

    It is short, safe as a folder's name, and different wherever ``newer`` is.
    """
    label = "-".join(part for part in (*parts, _addition_for(newer)) if part)
    if len(label.encode()) <= _LONGEST_LABEL_BYTES:
        return label
    return f"{label[:_KEPT_OF_A_LONG_LABEL]}-{short_hash(label)}"


def _addition_for(newer: Mapping[str, Any]) -> str:
    """Return what the newer keys add to a label: ``name.value`` for each.

    With capitals or other signs in a value it ends in a hash, and if it is long, only the end of
    the values stands before that.
    """
    entries: list[tuple[str, Any]] = []
    for name, value in newer.items():
        if isinstance(value, dict):
            entries += sorted(value.items())
        else:
            entries.append((name, value))
    values = [as_text(value) for _, value in entries]
    in_full = "-".join(f"{name}.{as_text(value)}" for name, value in entries)
    if len(in_full) <= _LONGEST_ADDITION and all(map(_PLAIN_VALUE.fullmatch, values)):
        return in_full

    room = _LONGEST_ADDITION - len("-") - _SHORT_HASH_LENGTH
    text = in_full if len(in_full) <= room else "-".join(values)
    readable_end = slug(text)[-room:].strip("-.")
    return f"{readable_end}-{short_hash(newer)}".lstrip("-")


def short_name(model: str) -> str:
    """Return a model's name, Hub id or folder in a form that fits into a label."""
    if _PLAIN_MODEL.fullmatch(model):
        return model
    last_part = model.rstrip("/").rpartition("/")[2]
    readable_start = slug(last_part)[:_KEPT_OF_A_MODEL].strip("-.")
    return f"{readable_start}-{short_hash(model)}"


def slug(text: str) -> str:
    """Return the text with a dash in place of each run of signs that a file's name should avoid."""
    return re.sub(r"[^\w.]+", "-", text, flags=re.ASCII)


def shape_name(batch: int, seq_len: int | None) -> str:
    """Return ``4x128``, or ``batch4`` for inputs that have no length."""
    return f"{batch}x{seq_len}" if seq_len else f"batch{batch}"
