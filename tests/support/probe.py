"""Run jobs through real backends, in processes that have done their imports already.

A job runs when a test first reads its answers, and only once, whichever tests ask for it.
Needs only the worker's dependencies.
"""

import contextlib
import functools
import json
import os
import socket
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import shared
import warm

from duelbench.core.abilities import exporter_of
from duelbench.core.cells import Cell
from duelbench.core.keys import Model, Setup, Workload
from duelbench.measure.workers.interpreters import python_of, transformers_4_python
from duelbench.protocol import telemetry
from duelbench.protocol.booting import boot_command

#: `make install` builds it. Without it, TensorFlow's tests need transformers 4 in this environment.
TRANSFORMERS_4 = transformers_4_python(Setup()) or sys.executable
BACKENDS = {
    "torch": "duelbench.worker.backends.pytorch.TorchBackend",
    "tf": "duelbench.worker.backends.tensorflow.TensorFlowBackend",
    "keras": "duelbench.worker.backends.kerashub.on_tensorflow.KerasBackend",
    "jax": "duelbench.worker.backends.kerashub.on_jax.JaxBackend",
    "ort": "duelbench.worker.backends.ort.OrtBackend",
    "openvino": "duelbench.worker.backends.openvino.OpenVinoBackend",
}
_BERT = {
    "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 48,
}  # fmt: skip
_GPT = {"n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": 32}
_SIZES = {
    "bert": _BERT | {"max_position_embeddings": 32},
    "distilbert": {"dim": 32, "n_layers": 1, "n_heads": 2, "hidden_dim": 48},
    "roberta": _BERT | {"max_position_embeddings": 34, "pad_token_id": 1},
    "gpt2": _GPT | {"bos_token_id": 0, "eos_token_id": 0},
    "openai-gpt": _GPT,
    "xlnet": {"d_model": 32, "n_layer": 1, "n_head": 2, "d_inner": 48},
    "xlm": {"emb_dim": 32, "n_layers": 1, "n_heads": 2},
    "transfo-xl": {
        "d_model": 32, "d_embed": 32, "n_layer": 1, "n_head": 2, "d_head": 16, "d_inner": 48,
        "cutoffs": [50, 100], "div_val": 2, "mem_len": 12,
    },
    "ctrl": _GPT | {"dff": 48},
    "t5": {"d_model": 32, "d_kv": 16, "d_ff": 48, "num_layers": 1, "num_heads": 2},
    "bart": {
        "d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_attention_heads": 2,
        "decoder_attention_heads": 2, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48,
    },
    "llama": _BERT,
}  # fmt: skip
SMALL = {name: {"model_type": name, "vocab_size": 200, **sizes} for name, sizes in _SIZES.items()}
STUDY = list(SMALL)[:9]
#: These jobs need no fast kernels, and optimising them takes up to 40% of their time.
_QUICK_XLA = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
TWO_SHAPES = [(2, 8), (3, 5)]


def job(model, mode, shapes=((2, 8),), **fields):
    """``model`` is a name in SMALL, a config, or None where ``source`` is given."""
    config = SMALL[model] if isinstance(model, str) else model or {}
    usual = {"task": "forward", "dtype": "float32", "options": {}, "threads": 1}
    return {"config": config, "mode": mode, "shapes": shapes, **usual, **fields}


def run(framework, job, python=None, env=None, after=(), is_cold=False):
    """The job's answers, one for each shape.

    The jobs in ``after`` run first, in the same process. A cold one imports for itself. Without
    ``python``, it runs where a sweep would run it.
    """
    warm.check_allowed()
    python = python or _python_for(framework, job)
    how = framework, [*after, job], str(python), env or {}, is_cold
    folder = shared.folder(shared.name_for(*how), functools.partial(_run_in, *how))
    return json.loads((folder / "answers.json").read_text())


def _python_for(framework, job):
    setup = Setup(backend=job.get("backend", BACKENDS[framework]), device=job.get("device", "cpu"))
    return python_of(Cell(Workload(config=job["config"], source=None), setup))


class Lazy(Mapping):
    """Takes a function for each key, and calls it when that key is read."""

    def __init__(self, functions):
        self._functions = functions

    def __getitem__(self, key):
        return self._functions[key]()

    def __iter__(self):
        return iter(self._functions)

    def __len__(self):
        return len(self._functions)


def lazily(framework, jobs, **how):
    """Each job's answers by its key. ``how`` is passed on to ``run``."""
    return Lazy({key: functools.partial(run, framework, one, **how) for key, one in jobs.items()})


def flattened(by_framework):
    """One mapping from several of ``lazily``'s, whose keys then begin with the framework."""
    return Lazy(
        {
            (name, *(key if isinstance(key, tuple) else [key])): functools.partial(own.get, key)
            for name, own in by_framework.items()
            for key in own
        }
    )


def _run_in(framework, jobs, python, env, is_cold, folder):
    common = {"backend": BACKENDS[framework], "cache_dir": str(shared.HOME / "duelbench")}
    plan = [common | {"scratch": tempfile.mkdtemp(dir=folder)} | one for one in jobs]
    (folder / "jobs.json").write_text(json.dumps(plan))
    is_on_a_card = plan[-1].get("device") == "cuda"
    variables = os.environ | ({} if is_on_a_card else {"XLA_FLAGS": _QUICK_XLA}) | env
    command = [python, Path(__file__).with_name("probe_worker.py"), folder]
    if is_cold or is_on_a_card:
        paths = filter(None, [variables.get("PYTHONPATH"), str(warm.SOURCE)])
        warm.output_of(None, command, variables | {"PYTHONPATH": os.pathsep.join(paths)})
        return
    # Under variables of its own, a job may be one that is to fail at compiling.
    compiles = plan[-1]["mode"] == "compile" and env.keys() <= {"TORCHINDUCTOR_CACHE_DIR"}
    warm_up = ["backend", BACKENDS[framework], False, compiles]
    if framework in ("ort", "openvino"):
        with _line_to_an_exporter(python, variables) as line_fd:
            warm.output_of(warm_up, command, variables, [line_fd])
    else:
        is_resident = not env and len(plan) == 1 and _can_share_a_process(framework, plan[0])
        warm.output_of(warm_up, command, variables, is_resident=is_resident)


def _can_share_a_process(framework, job):
    """AutoGraph's conversions and JAX's eager kernels take most of a job, and are kept in memory.

    So these frameworks run job after job, except one that changes a setting of the whole process.
    """
    changes_settings = (
        job["mode"] == "xla_auto"
        or job["threads"] != 1
        or any(job.get(name) for name in ("without_jit", "slow_draws"))
    )
    return framework in ("tf", "keras", "jax") and not changes_settings


@contextlib.contextmanager
def _line_to_an_exporter(python, variables):
    """duelbench's own warm parent, as a driver would start it."""
    command = boot_command(python, "duelbench.worker.process.warm_parent", "serve", direct=False)
    warm_up = ["exporter", exporter_of(Model())]
    variables = variables | telemetry.switches()
    line, theirs = socket.socketpair()
    with line:
        with theirs, open(os.devnull, "w") as nowhere:
            parent = warm.start(warm_up, command, variables, nowhere.fileno(), [theirs.fileno()])
        try:
            yield line.fileno()
        finally:
            parent.kill()
            parent.wait()


def ok(answers):
    """The first shape's answer, which must be no failure."""
    assert all("status" not in answer for answer in answers), answers[-1]["traceback"]
    return answers[0]
