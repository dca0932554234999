"""Folders and Hub repositories that are taken for a checkpoint, and are something else."""

from collections.abc import Iterable
from pathlib import Path

_FORMATS = {".h5": "Keras", ".msgpack": "Flax", ".onnx": "ONNX", ".ckpt": "training-state"}
_POINTER = b"version https://git-lfs."


def what_it_holds(names: Iterable[str]) -> str | None:
    """The cause and the cure, where a checkpoint's config or weights are not among these files."""
    paths = [Path(name) for name in names]
    suffixes = {path.suffix.lower() for path in paths}
    if Path("adapter_config.json") in paths:
        return (
            "holds a PEFT adapter, not a whole model; merge it into its base model with "
            "merge_and_unload() and save_pretrained(), or name the base model"
        )
    if ".gguf" in suffixes:
        return (
            "holds GGUF weights for llama.cpp, which duelbench does not run; "
            "name the model that they were converted from"
        )
    if (inner := [p.parent for p in paths if p.name == "config.json"]) and Path() not in inner:
        return f"keeps its model in {min(inner)}/; name that folder, once it is on disk"
    if other := sorted(_FORMATS[suffix] for suffix in suffixes & _FORMATS.keys()):
        return f"holds only {' and '.join(other)} weights; name a checkpoint with safetensors"
    return None


def is_lfs_pointer(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_POINTER)) == _POINTER
