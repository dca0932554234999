"""Tell processors apart. The name alone does not: a virtual machine may call every generation
"AMD EPYC", and Arm gives no name at all."""

import platform

_GENERATION = ("vendor_id", "cpu family", "model", "CPU implementer", "CPU part")
#: The instructions by which the frameworks choose their kernels. A hypervisor can hide them.
_INSTRUCTIONS = (
    "avx2", "avx_vnni", "avx512f", "avx512_vnni", "avx512_bf16", "avx512_fp16", "amx_tile",
    "asimd", "sve", "sve2", "bf16", "i8mm",
)  # fmt: skip


def tags_of(cpuinfo: str) -> dict[str, str]:
    """Of the first processor in the text of ``/proc/cpuinfo``."""
    rows = (line.partition(":") for line in cpuinfo.partition("\n\n")[0].splitlines())
    told = {key.strip(): value.strip() for key, _, value in rows}
    offered = told.get("flags", told.get("Features", "")).split()
    tags = {
        "hardware.cpu": told.get("model name") or platform.processor() or platform.machine(),
        "hardware.cpu_generation": "-".join(told[key] for key in _GENERATION if key in told),
    }
    if offered:
        used = [name for name in _INSTRUCTIONS if name in offered]
        tags["hardware.cpu_instructions"] = " ".join(used) or "none"
    return {key: value for key, value in tags.items() if value}
