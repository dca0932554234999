"""The card and its driver, as far as ``nvidia-smi`` tells. CUDA's own API has no driver release."""

import os
import subprocess


def _query(field: str, *options: str) -> str | None:
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader", *options]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip().partition("\n")[0] or None


def physical_id(index: int) -> str:
    """The machine's name for the card that this process knows as ``index``."""
    visible = [part.strip() for part in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")]
    return visible[index] if index < len(visible) and visible[index] else str(index)


def facts(index: int, name: str | None = None) -> dict[str, str]:
    found = {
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
