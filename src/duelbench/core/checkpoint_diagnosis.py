"""Folders and Hub repositories that are taken for a checkpoint, and are something else."""

from collections.abc import Iterable
from pathlib import Path

_OTHER_FORMATS = {".h5": "Keras", ".msgpack": "Flax", ".onnx": "ONNX", ".ckpt": "training-state"}
_START_OF_LFS_POINTER = b"version https://git-lfs."


def what_it_holds(names: Iterable[str]) -> str | None:
    """Return what these files are in place of a checkpoint, with the cure, or None if unclear.

    Call it where a checkpoint's config or weights are not among them. The words go on from the
    checkpoint's name: "holds a PEFT adapter, ...".
    """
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
    folders_with_config = [path.parent for path in paths if path.name == "config.json"]
    if folders_with_config and Path(".") not in folders_with_config:
        folder = min(folders_with_config)
        return f"keeps its model in {folder}/; name that folder, once it is on disk"
    formats = sorted(name for suffix, name in _OTHER_FORMATS.items() if suffix in suffixes)
    if formats:
        return f"holds only {' and '.join(formats)} weights; name a checkpoint with safetensors"
    return None


def is_lfs_pointer(path: Path) -> bool:
    """Return whether the file is the stand-in that a clone has where Git LFS did not fetch."""
    with path.open("rb") as file:
        return file.read(len(_START_OF_LFS_POINTER)) == _START_OF_LFS_POINTER
