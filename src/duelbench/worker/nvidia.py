"""The card and its driver, as far as ``nvidia-smi`` tells. CUDA's own API has no driver release."""

import os
import subprocess
from collections.abc import Mapping

from duelbench.worker.backend import Unsupported


def _query(field: str, *options: str) -> str | None:
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader", *options]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip().partition("\n")[0] or None


def physical_id(index: int, variables: Mapping[str, str] | None = None) -> str:
    """The machine's name for the card that a process with these variables knows as ``index``."""
    cards = {**os.environ, **(variables or {})}.get("CUDA_VISIBLE_DEVICES", "")
    visible = [part.strip() for part in cards.split(",")]
    return visible[index] if index < len(visible) and visible[index] else str(index)


def facts(index: int, name: str | None = None, allows_tf32: bool | None = None) -> dict[str, str]:
    """``allows_tf32`` is the framework's switch, read back. The card has to follow it too."""
    if allows_tf32 and os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        raise Unsupported("NVIDIA_TF32_OVERRIDE=0 switches TF32 off; unset it")
    capability = _query("compute_cap", f"--id={physical_id(index)}") if allows_tf32 else None
    if capability and capability[0].isdigit() and float(capability) < 8:
        raise Unsupported(f"TF32 needs compute capability 8, and this card has {capability}")
    found = {
        "tf32": None if allows_tf32 is None else str(allows_tf32).lower(),
        "hardware.gpu": name or _query("name", f"--id={physical_id(index)}"),
        "hardware.gpu_driver": _query("driver_version"),
    }
    return {key: value for key, value in found.items() if value}


def missing_card(index: int, found: int, framework: str) -> str:
    if found:
        return f"device.index={index}, but {framework} sees {found} GPU(s); use a lower index"
    return (
        f"{framework} sees no CUDA device; on a machine with an NVIDIA card run "
        "`make install-gpu`, or use device=cpu"
    )
