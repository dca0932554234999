"""Whether this processor can multiply by weights of 8 bits."""

import os
import platform
import re
from pathlib import Path

#: Values of oneDNN's cap on instructions that leave no VNNI. OpenVINO and PyTorch obey it.
CAPS_WITHOUT_VNNI = ("SSE41", "AVX", "AVX2", "AVX512_CORE")


def safe_weight_bits() -> int:
    """Without VNNI, x86 adds pairs of products in 16 bits, which weights of 8 bits overflow."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return 8
    flags = "".join(file.read_text() for file in Path("/proc").glob("cpuinfo"))
    caps = {os.environ.get(f"{name}_MAX_CPU_ISA", "").upper() for name in ("ONEDNN", "DNNL")}
    has_vnni = re.search(r"\bavx(512)?_vnni\b", flags) and caps.isdisjoint(CAPS_WITHOUT_VNNI)
    return 8 if has_vnni else 7
