"""What is asked of a card's driver, on a machine without one.

The driver here is a few lines of C, for two cards that CUDA counts in the other order than
nvidia-smi does.
"""

import subprocess
import sys

import pytest

from duelbench.config.planning import plan_sweep
from duelbench.measure.host import lock
from duelbench.protocol import nvidia
from duelbench.worker.backend import Unavailable

DRIVER = r"""
#include <stdlib.h>
#include <string.h>
int cuInit(int flags) { return 0; }
int cuDriverGetVersion(int *version) { *version = 11080; return 0; }
int cuDeviceGet(int *card, int index) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (!visible) visible = "0,1";
    if (2 * index >= strlen(visible)) return 101;
    *card = visible[2 * index] - '0';
    return 0;
}
int cuDeviceGetUuid(char *uuid, int card) { memset(uuid, card ? 0xaa : 0xbb, 16); return 0; }
int cuDevicePrimaryCtxGetState(int card, int *flags, int *active) { *active = !card; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int card) { *context = (void *)0xabcdef012; return 0; }
static void *current;
int cuCtxSetCurrent(void *context) { current = context; return 0; }
int cuCtxSynchronize(void) { return current == (void *)0xabcdef012 ? 700 : 201; }
"""


@pytest.fixture(scope="module")
def driver_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    compile_it = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(compile_it, input=DRIVER, text=True, check=True)
    return folder


@pytest.fixture
def driver(driver_folder, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver_folder))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def printed(expression):
    code = f"from duelbench.protocol import nvidia; print({expression})"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    return done.stdout + done.stderr


@pytest.mark.slow
def test_a_card_has_one_lock_by_whichever_number_it_is_known(driver):
    def locks(*overrides):
        return lock.devices_of(c.setup for c in plan_sweep(["device=cuda", *overrides]).plan.cells)

    second = ["cuda-GPU-aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa"]
    assert locks("device.index=1") == locks("env.CUDA_VISIBLE_DEVICES=1") == second != locks()


@pytest.mark.slow
def test_an_old_driver_is_unavailable_with_its_cure(driver):
    assert "goes up to CUDA 11; update" in printed("nvidia.missing_card(0, 0, 'PyTorch', '13.0')")
    assert "sees no CUDA device" in printed("nvidia.missing_card(0, 0, 'PyTorch', '11.2')")
    assert "sees no CUDA device" in printed("nvidia.missing_card(0, 0, 'PyTorch', None)")


@pytest.mark.parametrize("has_wheels", [False, True])
def test_installing_for_cuda_is_advised_only_until_it_is_done(monkeypatch, has_wheels):
    monkeypatch.setattr(nvidia.importlib.util, "find_spec", lambda name: has_wheels)
    assert ("make install-gpu" in nvidia.missing_card(0, 0, "PyTorch")) != has_wheels


def test_waiting_is_done_in_the_frameworks_context_and_hides_no_failed_kernel(driver):
    assert "cuCtxSynchronize failed with CUDA error 700" in printed("nvidia.waiter(0)()")
    assert "does not compute in the primary context" in printed("nvidia.waiter(1)")


@pytest.mark.parametrize(
    ("text", "cure"),
    [
        ("The NVIDIA driver on your system is too old (found version 11080).", "update the driver"),
        ("CUDA driver version is insufficient for CUDA runtime version", "update the driver"),
        ("CUDA error: no kernel image is available for execution on the device", "install a build"),
        ("CUDA error: CUDA-capable device(s) is/are busy or unavailable", "exclusive mode"),
    ],
)
def test_cudas_own_errors_name_their_cure(text, cure):
    explained = nvidia.explain(RuntimeError(text))
    assert isinstance(explained, Unavailable) and cure in str(explained)


def test_an_unknown_cuda_version_is_absent():
    assert "version.cuda" not in nvidia.facts(0, "a card", cuda=None)
    assert nvidia.facts(0, "a card", cuda="13.0")["version.cuda"] == "13.0"


PREALLOCATE, SHARE = "XLA_PYTHON_CLIENT_PREALLOCATE", "XLA_CLIENT_MEM_FRACTION"


@pytest.mark.parametrize(
    ("given", "added"),
    [
        ({}, {PREALLOCATE: "false", SHARE: "1.0"}),
        ({PREALLOCATE: "false"}, {SHARE: "1.0"}),
        ({PREALLOCATE: "true"}, {}),  # it would take the whole card at once
        ({SHARE: "0.5"}, {PREALLOCATE: "false"}),
        ({"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.5"}, {PREALLOCATE: "false"}),
    ],
)
def test_jax_may_grow_to_the_whole_card_unless_the_user_says_otherwise(given, added):
    assert nvidia.variables_for_jax(given) == added
