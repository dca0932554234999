"""A cell that the declarations rule out gets no process, and is stored like any other."""

import pytest
from place import scripted

from duelbench.config.planning import plan_sweep
from duelbench.core.abilities import why_unsupported
from duelbench.measure.building import build
from duelbench.measure.measuring import Observer, measure, open_pool
from duelbench.measure.workers import exporters, process


@pytest.fixture
def started(monkeypatch):
    """The class of each worker, encoder and warm parent that the driver starts."""
    classes = []
    for owner in (process.Process, exporters.Exporter):

        def noting(self, *arguments, real=owner.__init__, **named):
            classes.append(type(self).__name__)
            real(self, *arguments, **named)

        monkeypatch.setattr(owner, "__init__", noting)
    return classes


@pytest.mark.parametrize(
    "grid",
    [
        "framework=ort,openvino,jax task=train measure.processes=2",
        "framework=keras task=predict data=sample",
        "accelerator=torchscript task=generate",
        "dtype=int8 autograd=true",
    ],
)
def test_a_race_of_only_such_cells_starts_nothing(started, tmp_path, grid):
    plan = plan_sweep(["model=tiny-gpt2", f"lock_dir={tmp_path}/locks", *grid.split()]).plan
    (race,) = measure(plan.cells, plan.settings)
    assert [(one.status, one.reason) for one in race] == [
        ("unsupported", why_unsupported(cell.workload, cell.setup)) for cell in plan.cells
    ]
    assert not started and not (tmp_path / "locks").exists()


def test_no_graph_is_built_for_such_a_cell(started):
    plan = plan_sweep(["model=tiny-gpt2", "framework=ort", "task=train"]).plan
    with open_pool(plan.settings, Observer(), None) as pool:
        (built,) = build(plan.cells, None, pool, 1)
    assert built.failure.status == "unsupported" and not started


@pytest.mark.slow
def test_the_others_race_without_it_and_it_is_stored_and_reported(here, started):
    done = here(*scripted("framework=keras,scripted,ort", "task=train"), code=1)
    keras, other, ort = (run.data for run in here.runs())
    assert (keras.tags["status"], ort.tags["status"]) == ("unsupported", "unsupported")
    assert "not task=train" in ort.tags["reason"] and "not task=train" in done.text
    assert ort.metrics["oom"] == 0 and ort.params["threads"] and "hardware.cpu" in ort.tags
    assert [run.info.status for run in here.runs()] == ["FINISHED", "FAILED", "FINISHED"]
    # The scripted backend has no training step, and gives hidden states all the same.
    assert other.tags["status"] == "error" and "digest.gradients" in other.tags["reason"]
    assert started == ["Process"]


@pytest.mark.slow
def test_it_is_not_the_reference_and_makes_no_inputs_although_it_comes_first(here, started):
    (here.folder / "net.py").write_text(
        "import torch\n"
        "def build(): return torch.nn.Linear(4, 4)\n"
        "def example(batch, seq_len): return torch.ones(batch, 4)\n"
    )
    module = "module=net:build", "inputs=net:example", "measure.samples=2"
    (here.folder / "framework").mkdir()
    (here.folder / "framework/own.yaml").write_text(
        "name: own\n_target_: own.Own\nmodes: {none: eager}"
    )
    here("--config-dir", here.folder, "framework=own,torch", *module)
    own, torch = (run.data.tags for run in here.runs())
    assert own["status"] == "unsupported" and "runs no module" in own["reason"]
    assert (torch["status"], torch["reference"]) == ("ok", "torch-eager")
    assert started == ["Process", "Process"]  # PyTorch's worker, and the maker of its inputs
