"""ONNX Runtime's calls for a card, which bind inputs and outputs. The CPU has bindings too."""

import subprocess
import sys

import pytest
from place import PRESETS

PROGRAM = """
import os
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np, onnx.parser, onnxruntime
from bound_ort import BoundPredict
from duelbench.core.inputs import Inputs
from duelbench.protocol.job import Job
from duelbench.worker.checkpoint import Checkpoint

graph = onnx.parser.parse_model('''
    <ir_version: 8, opset_import: ["" : 17]>
    echo (int64[b, n] ids) => (float[b, n] last_hidden_state) {
        last_hidden_state = Cast <to = 1> (ids)
    }
''')
session = onnxruntime.InferenceSession(graph.SerializeToString())
session.run = None  # the plain call, which a card's timing never makes
timed, checked = np.array([[1, 2, 3]]), np.array([[7, 8, 9]])
job = Job(backend="", mode="graph", scratch="", config={"model_type": "bert"})
program = BoundPredict(session, Checkpoint(job), Inputs(({"input_ids": timed},), 1))
program.call()
print(program.outputs(checked)["last_hidden_state"].tolist())
print(program.call().copy_outputs_to_cpu()[0].tolist())
"""


@pytest.mark.slow
def test_forward_is_checked_through_the_binding_that_is_timed_and_goes_back_to_its_own_ids():
    code = f"import sys; sys.path.append({str(PRESETS)!r})\n{PROGRAM}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["[[7.0, 8.0, 9.0]]", "[[1.0, 2.0, 3.0]]"], done.stderr
