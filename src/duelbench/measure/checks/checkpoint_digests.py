"""Hashes of what a checkpoint's folder holds. A Hub checkpoint has its commit instead."""

import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path

from duelbench.core.keys import Workload
from duelbench.measure.workers.process import Failure

#: By the tag that holds their hash: what the files are, and patterns for their names. Whatever
#: else lies in the folder, such as an optimiser's state or a README, changes no answer.
PARTS = {
    "weights_digest": ("weights", (
        "model*.safetensors", "pytorch_model*.bin", "*.index.json", "[0-9]*_*/*model.*",
    )),
    "settings_digest": ("labels or settings", (
        "config.json", "modules.json", "config_sentence_transformers.json",
        "sentence_bert_config.json", "generation_config.json", "[0-9]*_*/config.json",
        "modeling_*.py", "configuration_*.py",
    )),
    "tokenizer_digest": ("tokeniser or processor", (
        "tokeniz*", "vocab*", "merges.txt", "special_tokens_map.json", "added_tokens.json",
        "*.model", "*.spm", "*.codes", "*.tiktoken", "*processor_config.json",
    )),
}  # fmt: skip
_DIGEST_LENGTH = 16


def digests_of(workload: Workload) -> dict[str, str]:
    """Return the tags of ``PARTS``, or none unless the weights come from a folder."""
    folder = Path(str(workload.source))
    if workload.weights != "pretrained" or not folder.is_dir():
        return {}
    try:
        return {tag: _digest_of(folder, patterns) for tag, (_, patterns) in PARTS.items()}
    except OSError as error:
        raise Failure("unavailable", f"cannot read {error.filename}: {error.strerror}") from None


def _digest_of(folder: Path, patterns: Iterable[str]) -> str:
    """Return one hash for the names and the contents of all files that match a pattern."""
    paths = {path for pattern in patterns for path in folder.glob(pattern) if path.is_file()}
    hashes = [(str(path.relative_to(folder)), _hash_of(path)) for path in sorted(paths)]
    return hashlib.sha256(repr(hashes).encode()).hexdigest()[:_DIGEST_LENGTH]


def _hash_of(path: Path) -> str:
    """Return the hash of a file, which is read again only if it has changed.

    Its ctime shows that. Unlike its mtime, nothing can set it.
    """
    status = path.stat()
    version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return _hash_of_version(path, version)


@functools.cache
def _hash_of_version(path: Path, _version: object) -> str:
    """Read the file and return its hash. ``_version`` is only part of the cache's key."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
