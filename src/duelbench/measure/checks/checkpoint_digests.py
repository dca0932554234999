"""Hashes of what a checkpoint's folder holds. A Hub checkpoint has its commit instead."""

import functools
import hashlib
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


def digests_of(workload: Workload) -> dict[str, str]:
    """Return the tags of ``PARTS``, or none unless the weights come from a folder."""
    if workload.weights != "pretrained" or not Path(str(workload.source)).is_dir():
        return {}
    folder, digests = Path(str(workload.source)), {}
    try:
        for tag, (_, patterns) in PARTS.items():
            paths = sorted(
                {path for one in patterns for path in folder.glob(one) if path.is_file()}
            )
            hashes = [(str(path.relative_to(folder)), _hash_of(path)) for path in paths]
            digests[tag] = hashlib.sha256(repr(hashes).encode()).hexdigest()[:16]
    except OSError as error:
        raise Failure("unavailable", f"cannot read {error.filename}: {error.strerror}") from None
    return digests


def _hash_of(path: Path) -> str:
    """A file is read again only if it has changed. Unlike its mtime, nothing can set its ctime."""
    state = path.stat()
    return _hash_when(path, (state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns))


@functools.cache
def _hash_when(path: Path, _state: object) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
