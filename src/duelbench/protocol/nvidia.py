"""The cards and their driver, asked directly, so that every framework gets the same answers."""

import ctypes
import functools
import importlib.util
import json
import os
import subprocess
import sys
import uuid
from collections.abc import Callable, Mapping
from typing import Any

from duelbench.protocol.booting import boot_command
from duelbench.protocol.failures import Unavailable, Unsupported

_OLD_DRIVER = (
    *("driver on your system is too old", "driver version is insufficient"),
    *("unsupported toolchain", "forward compatibility was attempted"),
    "unsupported display driver",
)
_OLD_CARD = ("no kernel image is available", "NO_BINARY_FOR_GPU", "too old to be supported")
_NOT_INITIALIZED = 3  # the driver's answer to any question before cuInit
_NEWER_DRIVER = "update the driver, or install a build of the framework for an older CUDA"


class _Driver:
    """CUDA's driver API. It counts cards as the frameworks do, which ``nvidia-smi`` does not."""

    def __init__(self) -> None:
        self.library = ctypes.CDLL("libcuda.so.1")

    def call(self, function: str, *arguments: Any) -> None:
        if code := getattr(self.library, function)(*arguments):
            raise OSError(f"{function} failed with CUDA error {code}")

    def number(self, function: str, *arguments: Any) -> int:
        self.call(function, ctypes.byref(found := ctypes.c_int()), *arguments)
        return found.value

    def card(self, index: int) -> int:
        self.call("cuInit", 0)
        return self.number("cuDeviceGet", index)


def is_started() -> bool:
    """Return whether this process has started CUDA, which a forked child then cannot use."""
    try:
        library = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(library.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _NOT_INITIALIZED)


def _uuid_here(index: int) -> str | None:
    try:
        driver, found = _Driver(), ctypes.create_string_buffer(16)
        driver.call("cuDeviceGetUuid", found, driver.card(index))
    except OSError:
        return None
    return f"GPU-{uuid.UUID(bytes=found.raw)}"


def print_uuid(index: str) -> None:
    print(_uuid_here(int(index)) or "")


@functools.cache
def _uuid_under(index: int, environment: str) -> str:
    """In a process of its own, since CUDA reads its variables once, and must not enter ours."""
    command = boot_command(sys.executable, __name__, "print_uuid", str(index))
    return _output_of(command, json.loads(environment)) or ""


def physical_id(index: int, variables: Mapping[str, str] | None = None) -> str:
    """The UUID of the card that a process with these variables knows as ``index``.

    Where there is no such card, nothing will be timed, and any name does.
    """
    environment = {**os.environ, **(variables or {})}
    if found := _uuid_under(index, json.dumps(environment)):
        return found
    visible = [part.strip() for part in environment.get("CUDA_VISIBLE_DEVICES", "").split(",")]
    number = visible[index] if index < len(visible) and visible[index] else str(index)
    return _query("uuid", f"--id={number}") or number


def _output_of(command: list[str], environment: Mapping[str, str] | None = None) -> str | None:
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=60, check=True, env=environment
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip().partition("\n")[0] or None


def _query(field: str, *options: str) -> str | None:
    return _output_of(["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader", *options])


def waiter(index: int) -> Callable[[], None]:
    """A function that returns once the card has done all that this process asked of it."""
    driver, context = _Driver(), ctypes.c_void_p()
    card, flags, is_active = driver.card(index), ctypes.c_uint(), ctypes.c_int()
    driver.call("cuDevicePrimaryCtxGetState", card, ctypes.byref(flags), ctypes.byref(is_active))
    if not is_active.value:  # waiting there would return at once, and the card look fast
        raise RuntimeError(f"the framework does not compute in the primary context of card {index}")
    driver.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), card)

    def wait() -> None:
        driver.call("cuCtxSetCurrent", context)
        driver.call("cuCtxSynchronize")

    return wait


def facts(
    index: int, name: str | None = None, allows_tf32: bool | None = None, cuda: object = None
) -> dict[str, str]:
    """``allows_tf32`` is the framework's switch, read back. The card has to follow it too."""
    if allows_tf32 and os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        raise Unsupported("NVIDIA_TF32_OVERRIDE=0 switches TF32 off; unset it")
    card = f"--id={_uuid_here(index) or physical_id(index)}"
    capability = _query("compute_cap", card) if allows_tf32 else None
    if capability and capability[0].isdigit() and float(capability) < 8:
        raise Unsupported(f"TF32 needs compute capability 8, and this card has {capability}")
    found = {
        "tf32": None if allows_tf32 is None else str(allows_tf32).lower(),
        "hardware.gpu": name or _query("name", card),
        "hardware.gpu_driver": _query("driver_version"),
        "version.cuda": cuda,
    }
    return {key: str(value) for key, value in found.items() if value}


def old_driver(framework: str, cuda: object) -> str | None:
    """``cuda`` is the release that the framework was built for. Any of its major one serves."""
    try:
        offered = _Driver().number("cuDriverGetVersion") // 1000
    except OSError:
        return None
    if (major := str(cuda).partition(".")[0]).isdigit() and int(major) > offered > 0:
        return (
            f"{framework} is built for CUDA {cuda}, and the NVIDIA driver is too old for that: "
            f"it goes up to CUDA {offered}; {_NEWER_DRIVER}"
        )
    return None


def missing_card(index: int, found: int, framework: str, cuda: object = None) -> str:
    if found:
        return f"device.index={index}, but {framework} sees {found} GPU(s); use a lower index"
    cure = "on a machine with an NVIDIA card run `make install-gpu`"
    if importlib.util.find_spec("nvidia"):  # CUDA's wheels, so that has been done
        cure = "check that nvidia-smi lists a card, and that CUDA_VISIBLE_DEVICES shows it"
    sees_none = f"{framework} sees no CUDA device; {cure}, or use device=cpu"
    return old_driver(framework, cuda) or sees_none


def explain(error: Exception) -> Exception:
    """The errors that read alike in every framework, since they come from CUDA."""
    text = str(error)
    if any(sign in text for sign in _OLD_DRIVER):
        return Unavailable(f"the NVIDIA driver is too old for this framework; {_NEWER_DRIVER}")
    if any(sign in text for sign in _OLD_CARD):
        return Unavailable(
            "this build of the framework has no kernels for the card, which is too old or too "
            "new for it; install a build that lists the card's compute capability"
        )
    if "busy or unavailable" in text or "CUDA_ERROR_DEVICE_UNAVAILABLE" in text:
        return Unavailable(
            "the card is in exclusive mode, and another process has it; end that process, "
            "or choose another device.index"
        )
    return error
