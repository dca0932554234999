"""Tell processors apart.

The name alone does not: a virtual machine may call every generation "AMD EPYC", and Arm gives no
name at all.
"""

import platform
from pathlib import Path

_CPUINFO = Path("/proc/cpuinfo")
#: The fields that give the generation, on x86 and then on Arm.
_GENERATION_FIELDS = ("vendor_id", "cpu family", "model", "CPU implementer", "CPU part")
#: The instructions by which the frameworks choose their kernels. A hypervisor can hide them.
_INSTRUCTIONS = (
    "avx2", "avx_vnni", "avx512f", "avx512_vnni", "avx512_bf16", "avx512_fp16", "amx_tile",
    "asimd", "sve", "sve2", "bf16", "i8mm",
)  # fmt: skip


def tags_of_this_machine() -> dict[str, str]:
    """Return the tags that describe this machine's processor."""
    try:
        cpuinfo = _CPUINFO.read_text()
    except OSError:  # only Linux has that file
        cpuinfo = ""
    return tags_of(cpuinfo)


def tags_of(cpuinfo: str) -> dict[str, str]:
    """Return the tags that describe the first processor in the text of ``/proc/cpuinfo``."""
    fields = _first_processor_in(cpuinfo)
    generation = [fields[name] for name in _GENERATION_FIELDS if name in fields]
    tags = {
        "hardware.cpu": fields.get("model name") or platform.processor() or platform.machine(),
        "hardware.cpu_generation": "-".join(generation),
    }
    flags = fields.get("flags", fields.get("Features", "")).split()  # on x86, and on Arm
    if flags:
        instructions = [name for name in _INSTRUCTIONS if name in flags]
        tags["hardware.cpu_instructions"] = " ".join(instructions) or "none"
    return {name: value for name, value in tags.items() if value}


def _first_processor_in(cpuinfo: str) -> dict[str, str]:
    first_block = cpuinfo.partition("\n\n")[0]
    fields = {}
    for line in first_block.splitlines():
        name, _, value = line.partition(":")
        fields[name.strip()] = value.strip()
    return fields
