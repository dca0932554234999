"""``profile=true`` on real engines, with tiny models."""

import csv
import gzip
import json
import re

import pytest
from own_code import NET, OWN, Repository, with_forward
from place import scripted

import duelbench
from duelbench.store.mlflow.connection import MlflowClient

pytestmark = pytest.mark.slow
QUICKLY = ("profile=true", "measure.samples=6", "measure.warmup=1", "threads=1", "seq_len=16")
#: Of both tiny models.
LAYERS, WIDTH = 2, 64


def operators_of(here, run):
    return list(csv.DictReader(here.artifact(run, "operators.csv").splitlines()))


def runs_by_kind(here, run):
    runs = {}
    for operator in operators_of(here, run):
        runs[operator["kind"]] = runs.get(operator["kind"], 0) + float(operator["runs"])
    return runs


def flops_by_hand(length):
    return LAYERS * (2 * length * 12 * WIDTH**2 + 4 * length**2 * WIDTH)


@pytest.mark.charts
def test_every_engine_shows_each_linear_layer_once_and_leaves_a_trace(here):
    setups = "framework=torch,tf,ort,openvino,jax", "accelerator=none,compile,xla"
    # So many tokens that TensorFlow takes no product for too cheap to trace.
    done = here("model=tiny-bert", *setups, *QUICKLY[:-1], "seq_len=256")
    runs = here.runs()
    assert len(runs) == 7 and "Where a call's time goes" in done.text
    for run in runs:
        metrics, kinds = run.data.metrics, runs_by_kind(here, run)
        # A compiler may join a layer's three projections, and the last product is the pooler's.
        assert 4 * LAYERS <= kinds["matmul"] <= 6 * LAYERS + 1, run.data.tags["setup"]
        assert kinds["attention"] >= LAYERS and "unattributed" not in kinds
        assert min(metrics[f"profile.{kind}_ms"] for kind in ("matmul", "elementwise")) > 0
        pooler = 2 * WIDTH**2
        assert metrics["gflop_per_call"] * 1e9 == pytest.approx(flops_by_hand(256) + pooler)
        per_s = metrics["gflop_per_call"] / metrics["latency_median_ms"] * 1000
        assert metrics["gflops"] == pytest.approx(per_s, rel=1e-3)
        assert metrics["peak_share"] == pytest.approx(metrics["gflops"] / metrics["peak_gflops"])
        path = MlflowClient(here.uri).download_artifacts(run.info.run_id, "trace.json.gz")
        with gzip.open(path) as file:
            trace = json.load(file)
        events = trace if isinstance(trace, list) else trace["traceEvents"]
        assert sum(event.get("ph") == "X" and event["dur"] > 0 for event in events) > 10
    page = (here.sweeps()[0] / "report.html").read_text()
    assert "elementwise steps</text>" in page and "aten::linear" in page
    assert duelbench.load_results(here.sweeps()[0])["profile.matmul_ms"].gt(0).all()


def test_a_rerun_profiles_and_counts_every_step_of_a_generation(here):
    keys = "model=tiny-gpt2", "task=generate", "new_tokens=3", *QUICKLY[1:]
    here(*keys)
    (first,) = here.runs()
    assert not any(name.startswith(("profile", "gflop")) for name in first.data.metrics)
    here("rerun", first.info.run_id, "profile=true")
    again = here.runs()[1]
    assert again.data.tags["cell_id"] == first.data.tags["cell_id"]
    assert runs_by_kind(here, again)["matmul"] == 3 * (4 * LAYERS + 1)
    assert again.data.metrics["gflop_per_call"] * 1e9 > flops_by_hand(16)


def test_a_fused_attention_with_weights_is_marked_and_rows_are_profiled(here):
    import tiny_heads

    (here.folder / "rows.txt").write_text("\n".join(tiny_heads.TEXTS))
    checkpoint = f"checkpoint={tiny_heads.home() / 'classifier'}"
    setups = "framework=ort", "options.fusions=false,true"
    done = here(checkpoint, "task=predict", "data=rows.txt", *setups, *QUICKLY)
    profiles = [json.loads(run.data.tags["profiled"]) for run in here.runs()]
    assert [profile["blends_attention"] for profile in profiles] == [False, True]
    assert "not told apart in ort-graph-t1-fusions.true" in done.text
    assert len({run.data.metrics["gflop_per_call"] for run in here.runs()}) == 1


def test_an_operator_of_no_known_kind_is_unattributed_and_a_failed_gate_names_it(here):
    waiting = (
        "import time\n"
        "@torch.library.custom_op('mine::wait', mutates_args=())\n"
        "def wait(x: torch.Tensor) -> torch.Tensor:\n"
        "    time.sleep(0.05)\n"
        "    return x.clone()\n"
    )
    repo = Repository(here.folder)
    repo.commit({"net.py": with_forward("time.sleep(0.01)") + waiting})
    repo.write({"net.py": with_forward("time.sleep(0.01)", "wait(x)") + waiting})
    text = here("gate", "main", *OWN, "threads=1", code=1).text
    assert "in unattributed kernels. These operators grew: mine::wait (0 to 5" in text


@pytest.mark.parametrize("fault", ["os._exit(3)", "1 / 0"])
def test_a_profile_that_fails_leaves_the_timing_and_the_next_shape(here, fault):
    under_the_profiler = f"torch.autograd._profiler_enabled() and len(x) == 1 and {fault}"
    Repository(here.folder).commit({"net.py": with_forward("import os", under_the_profiler)})
    here(*OWN, "batch=1,2", *QUICKLY)
    failed, profiled = (run.data for run in here.runs())
    assert here.statuses() == ["ok", "ok"] and failed.metrics["peak_memory_mb"] > 0
    assert re.search("It has no profile: .*(exited with 3|by zero)", failed.tags["warnings"])
    assert "profiled" not in failed.tags
    assert profiled.metrics["gflop_per_call"] * 1e9 == 2 * 2 * 16 * (16 * 32 + 32 * 8)


def test_memory_that_a_profile_leaves_is_in_no_cells_peak(here):
    hoards = "torch.autograd._profiler_enabled() and vars(self).setdefault('a', b'1' * 10**8)"
    Repository(here.folder).commit({"net.py": with_forward(hoards)})
    here(*OWN, "batch=1,2", *QUICKLY[1:])
    here(*OWN, "batch=1,2", *QUICKLY)
    peaks_mb = [run.data.metrics["peak_memory_mb"] for run in here.runs()]
    assert max(peaks_mb) - min(peaks_mb) < 30


def test_a_backend_without_a_profiler_is_timed_and_says_so(here):
    assert "It has no profile: Scripted has no profiler" in here(*scripted("profile=true")).text
    assert here.statuses() == ["ok"]


def test_a_sweep_with_no_cell_on_the_cpu_is_refused(here):
    assert "covers the CPU only" in here("device=cuda", "profile=true", code=2).err


def test_pytorchs_fused_layers_hide_no_product_from_the_profile_or_the_count(here):
    layer = "nn.TransformerEncoderLayer(16, 2, 64, batch_first=True)"
    net = NET.replace("nn.Linear(16, 32), nn.Dropout(0.5), nn.Linear(32, 8)", layer)
    net = net.replace("    def forward", "    @torch.inference_mode()\n    def forward")
    Repository(here.folder).commit({"net.py": net})
    here(*OWN, *QUICKLY)
    (run,) = here.runs()
    kinds = runs_by_kind(here, run)
    assert kinds["matmul"] == 4 and "unattributed" not in kinds
    assert run.data.metrics["gflop_per_call"] * 1e9 == pytest.approx(
        2 * 16 * 12 * 16**2 + 4 * 16**3
    )
