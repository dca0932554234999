"""``options.tf32`` costs precision, and needs a card that has it."""

import pytest

from duelbench.config.planning import plan_sweep
from duelbench.measure.checks import outputs
from duelbench.measure.workers.process import Failure
from duelbench.protocol import nvidia
from duelbench.worker.backend import Unsupported


def test_tf32_is_no_reference_and_gets_a_tolerance_of_its_own():
    (cell,) = plan_sweep(["device=cuda", "options.tf32=true"]).plan.cells
    reference = outputs.reference_for([cell])
    assert reference.label == "torch-eager-cuda"
    outputs.check_close(1e-3, cell, reference.label)
    with pytest.raises(Failure):
        outputs.check_close(1e-3, reference, reference.label)


def test_tf32_that_the_card_would_not_use_is_unsupported(monkeypatch):
    monkeypatch.setattr(nvidia, "_ask_nvidia_smi", lambda field, *options: "7.5")
    assert nvidia.facts(0, "old card", allows_tf32=False)["tf32"] == "false"
    with pytest.raises(Unsupported, match="compute capability 8"):
        nvidia.facts(0, "old card", allows_tf32=True)
