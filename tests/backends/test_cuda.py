"""What happens around a card, on a machine without one. test_gpu.py has the real thing."""

import os
import subprocess
import sys

import pytest
from place import ROOT
from probe import job, run

WITHOUT_DRIVER = """
import sys
sys.modules.update(dict.fromkeys(["hydra", "omegaconf", "mlflow", "sqlalchemy", "rich", "pandas"]))
sys.modules.update(dict.fromkeys(["clevercsv", "openpyxl", "pyarrow", "rapidfuzz"]))
sys.argv = sys.argv[1:]
import runpy
runpy.run_module("pytest", run_name="__main__") if sys.argv[0] == "pytest" else runpy.run_path(
    sys.argv[0], run_name="__main__"
)
"""


@pytest.mark.slow
def test_onnx_runtime_without_cuda_does_not_use_the_cpu():
    (answer,) = run("ort", job("bert", "graph", device="cuda"))
    assert answer["status"] == "unavailable" and "onnxruntime-gpu" in answer["reason"]


def without_hydra_and_mlflow(*command):
    variables = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-c", WITHOUT_DRIVER, *command]
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_the_gpu_tests_are_collected_without_hydra_and_mlflow():
    listing = without_hydra_and_mlflow("pytest", "-m", "gpu", "--collect-only", "-q")
    assert "test_gpu.py::test_the_clock_waits_for_the_device[torch]" in listing


@pytest.mark.slow
def test_the_gpu_tests_are_collected_with_hydra_and_mlflow_but_without_the_dev_extra():
    code = "import sys, pytest; sys.modules['playwright'] = None; sys.exit(pytest.main())"
    command = [sys.executable, "-c", code, "-m", "gpu", "--collect-only", "-q"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_the_gpu_check_runs_without_them_too():
    output = without_hydra_and_mlflow("benchmarks/gpu_check.py", "--rehearse", "torch")
    assert output.count("from the second clock") == 5 and "torch-eager: oom" in output
    assert "ok    torch-eager on data: 100.0% agreement, verified against pipeline" in output
    assert "ok    torch-eager handed over: predict.py gave the setup's own answers" in output
