"""What a parent of real workers imports."""

import subprocess
import sys

import pytest


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "is_spared"), [("TorchBackend", True), ("Own", False)])
def test_a_parent_hides_torchao_only_where_its_first_worker_would(kind, is_spared):
    code = f"""
import sys
from duelbench.worker.backends.pytorch import TorchBackend
from duelbench.protocol.job import Job
class Own(TorchBackend): can_fork = True
{kind}.import_model(Job(backend="", mode="eager", scratch="", config={{"model_type": "bert"}}))
sys.exit("torchao" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "Traceback" not in done.stderr and done.returncode == (not is_spared)
