"""Whether this processor can multiply by weights of 8 bits."""

import os
import platform
import re
from pathlib import Path

#: The variables that cap the instructions of oneDNN. OpenVINO and PyTorch obey them.
CAP_VARIABLES = ("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA")
#: Their values that leave no VNNI.
CAPS_WITHOUT_VNNI = ("SSE41", "AVX", "AVX2", "AVX512_CORE")


def safe_weight_bits() -> int:
    """Return how many bits an integer weight may have on this machine: 8, or only 7.

    Without VNNI, x86 adds pairs of products in 16 bits, which weights of 8 bits overflow.
    """
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return 8
    cpuinfo = Path("/proc/cpuinfo")
    flags = cpuinfo.read_text() if cpuinfo.exists() else ""
    has_vnni = re.search(r"\bavx(512)?_vnni\b", flags) is not None
    is_capped = any(os.environ.get(name, "").upper() in CAPS_WITHOUT_VNNI for name in CAP_VARIABLES)
    return 8 if has_vnni and not is_capped else 7
