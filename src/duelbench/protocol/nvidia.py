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

# Parts of CUDA's error messages, by their cause.
_SIGNS_OF_AN_OLD_DRIVER = (
    "driver on your system is too old",
    "driver version is insufficient",
    "unsupported toolchain",
    "forward compatibility was attempted",
    "unsupported display driver",
)
_SIGNS_OF_NO_KERNELS = (
    "no kernel image is available",
    "NO_BINARY_FOR_GPU",
    "too old to be supported",
)
_SIGNS_OF_A_TAKEN_CARD = ("busy or unavailable", "CUDA_ERROR_DEVICE_UNAVAILABLE")

_OLD_DRIVER_CURE = "update the driver, or install a build of the framework for an older CUDA"
_DRIVER_LIBRARY = "libcuda.so.1"
_NOT_INITIALIZED = 3  # the driver's answer to any question before cuInit
_LEAST_CAPABILITY_FOR_TF32 = 8
_COMMAND_TIMEOUT_S = 60


class _Driver:
    """CUDA's driver API. It counts cards as the frameworks do, which ``nvidia-smi`` does not."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL(_DRIVER_LIBRARY)

    def call(self, function: str, *arguments: Any) -> None:
        """Call one of the driver's functions, and raise ``OSError`` if it fails."""
        error_code = getattr(self._library, function)(*arguments)
        if error_code:
            raise OSError(f"{function} failed with CUDA error {error_code}")

    def number(self, function: str, *arguments: Any) -> int:
        """Call a function that writes a number to its first argument, and return that number."""
        number = ctypes.c_int()
        self.call(function, ctypes.byref(number), *arguments)
        return number.value

    def card(self, index: int) -> int:
        """Start CUDA in this process, and return the driver's handle for a card."""
        self.call("cuInit", 0)
        return self.number("cuDeviceGet", index)


def is_started() -> bool:
    """Return whether this process has started CUDA, which a forked child then cannot use."""
    try:
        library = ctypes.CDLL(_DRIVER_LIBRARY, os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(library.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _NOT_INITIALIZED)


def waiter(index: int) -> Callable[[], None]:
    """Return a function that waits until the card has done all that this process asked of it."""
    driver = _Driver()
    card = driver.card(index)
    flags = ctypes.c_uint()
    is_active = ctypes.c_int()
    driver.call("cuDevicePrimaryCtxGetState", card, ctypes.byref(flags), ctypes.byref(is_active))
    if not is_active.value:  # waiting there would return at once, and the card look fast
        raise RuntimeError(f"the framework does not compute in the primary context of card {index}")
    context = ctypes.c_void_p()
    driver.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), card)

    def wait() -> None:
        driver.call("cuCtxSetCurrent", context)
        driver.call("cuCtxSynchronize")

    return wait


# Which card it is


def physical_id(index: int, variables: Mapping[str, str] | None = None) -> str:
    """Return the UUID of the card that a process with these variables knows as ``index``.

    Where there is no such card, nothing will be timed, and any name does.
    """
    environment = {**os.environ, **(variables or {})}
    if card_uuid := _uuid_in_another_process(index, json.dumps(environment)):
        return card_uuid
    visible = [part.strip() for part in environment.get("CUDA_VISIBLE_DEVICES", "").split(",")]
    is_listed = index < len(visible) and visible[index] != ""
    number = visible[index] if is_listed else str(index)
    return _ask_nvidia_smi("uuid", f"--id={number}") or number


@functools.cache
def _uuid_in_another_process(index: int, environment_json: str) -> str | None:
    """Ask a new process, since CUDA reads its variables only once and must not start in ours."""
    command = boot_command(sys.executable, __name__, "print_uuid", str(index))
    return _first_line_from(command, json.loads(environment_json))


def print_uuid(index: str) -> None:
    """Print a card's UUID, or an empty line. The process of ``physical_id`` runs this."""
    print(_uuid_in_this_process(int(index)) or "")


def _uuid_in_this_process(index: int) -> str | None:
    uuid_bytes = ctypes.create_string_buffer(16)
    try:
        driver = _Driver()
        driver.call("cuDeviceGetUuid", uuid_bytes, driver.card(index))
    except OSError:
        return None
    return f"GPU-{uuid.UUID(bytes=uuid_bytes.raw)}"


def _ask_nvidia_smi(field: str, *options: str) -> str | None:
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader", *options]
    return _first_line_from(command)


def _first_line_from(
    command: list[str], environment: Mapping[str, str] | None = None
) -> str | None:
    """Run a command, and return the first line that it prints, or None if it fails or is silent."""
    try:
        process = subprocess.run(
            command,
            capture_output=True,
            text=True,
            timeout=_COMMAND_TIMEOUT_S,
            check=True,
            env=environment,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return process.stdout.strip().partition("\n")[0] or None


def facts(
    index: int, name: str | None = None, allows_tf32: bool | None = None, cuda: object = None
) -> dict[str, str]:
    """Return the tags that describe a card, less those that are not known.

    ``allows_tf32`` is the framework's switch, read back. If it is on and the card would not follow
    it, raise ``Unsupported``. ``cuda`` is the release that the framework was built for.
    """
    if allows_tf32 and os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        raise Unsupported("NVIDIA_TF32_OVERRIDE=0 switches TF32 off; unset it")
    card_option = f"--id={_uuid_in_this_process(index) or physical_id(index)}"
    if allows_tf32:
        _refuse_card_without_tf32(card_option)
    tags = {
        "tf32": None if allows_tf32 is None else str(allows_tf32).lower(),
        "hardware.gpu": name or _ask_nvidia_smi("name", card_option),
        "hardware.gpu_driver": _ask_nvidia_smi("driver_version"),
        "version.cuda": cuda,
    }
    return {key: str(value) for key, value in tags.items() if value}


def _refuse_card_without_tf32(card_option: str) -> None:
    capability = _ask_nvidia_smi("compute_cap", card_option) or ""
    is_known = capability[:1].isdigit()
    if is_known and float(capability) < _LEAST_CAPABILITY_FOR_TF32:
        raise Unsupported(
            f"TF32 needs compute capability {_LEAST_CAPABILITY_FOR_TF32}, and this card has "
            f"{capability}"
        )


# Why a card cannot be used


def old_driver(framework: str, cuda: object) -> str | None:
    """Return the reason if the driver is too old for a framework, or else None.

    ``cuda`` is the release that the framework was built for. A driver for any release of the same
    major version serves.
    """
    try:
        driver_major = _Driver().number("cuDriverGetVersion") // 1000  # 11080 is CUDA 11.8
    except OSError:
        return None
    needed_major = str(cuda).partition(".")[0]
    if needed_major.isdigit() and 0 < driver_major < int(needed_major):
        return (
            f"{framework} is built for CUDA {cuda}, and the NVIDIA driver is too old for that: "
            f"it goes up to CUDA {driver_major}; {_OLD_DRIVER_CURE}"
        )
    return None


def missing_card(index: int, found: int, framework: str, cuda: object = None) -> str:
    """Return why a framework has no card of this index, given how many cards it ``found``."""
    if found:
        return f"device.index={index}, but {framework} sees {found} GPU(s); use a lower index"
    if reason := old_driver(framework, cuda):
        return reason
    has_cuda_wheels = importlib.util.find_spec("nvidia")
    if has_cuda_wheels:
        cure = "check that nvidia-smi lists a card, and that CUDA_VISIBLE_DEVICES shows it"
    else:
        cure = "on a machine with an NVIDIA card run `make install-gpu`"
    return f"{framework} sees no CUDA device; {cure}, or use device=cpu"


def explain(error: Exception) -> Exception:
    """Return ``Unavailable`` with the cure for one of CUDA's own errors, or else the error.

    Those read alike in every framework.
    """
    text = str(error)
    if any(sign in text for sign in _SIGNS_OF_AN_OLD_DRIVER):
        return Unavailable(f"the NVIDIA driver is too old for this framework; {_OLD_DRIVER_CURE}")
    if any(sign in text for sign in _SIGNS_OF_NO_KERNELS):
        return Unavailable(
            "this build of the framework has no kernels for the card, which is too old or too "
            "new for it; install a build that lists the card's compute capability"
        )
    if any(sign in text for sign in _SIGNS_OF_A_TAKEN_CARD):
        return Unavailable(
            "the card is in exclusive mode, and another process has it; end that process, "
            "or choose another device.index"
        )
    return error


def variables_for_jax(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables to add, so that JAX takes a card's memory as it needs it, up to all.

    Left alone, it takes three quarters at once, from a card that setups share. Told not to, it
    still stops there. Whatever the user has set stays as it is.
    """
    switch = "XLA_PYTHON_CLIENT_PREALLOCATE"
    added = {} if switch in variables else {switch: "false"}
    preallocates = variables.get(switch, "false") not in ("false", "False", "0")
    # JAX refuses to start if the share is set under both its names.
    names_of_the_share = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")
    has_share = any(variables.get(name) for name in names_of_the_share)
    if not (preallocates or has_share):
        added["XLA_CLIENT_MEM_FRACTION"] = "1.0"
    return added
