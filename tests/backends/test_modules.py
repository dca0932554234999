"""A user's own model, in real frameworks."""

import json

import pytest
from own_code import NET, OWN, QUICKLY, with_forward
from place import scripted

RICH = """
import dataclasses
import numpy as np
import torch
from torch import nn

@dataclasses.dataclass
class Out:
    logits: torch.Tensor
    more: tuple
    name: str = "no tensor"

@dataclasses.dataclass
class Shift:
    by: float
    same: torch.Tensor

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(50, 32), nn.BatchNorm1d(32)
        self.drop, self.out = nn.Dropout(0.5), nn.Linear(32, 32)
        self.register_buffer("offset", torch.tensor(np.random.rand(32), dtype=torch.float32))

    def forward(self, ids, extras, keep, mask=1, dim=0):
        assert not self.training and mask is None and extras.pop("mode") == "mean"
        (scale, power), shift = extras.pop("pairs").pop(), extras.pop(1)
        assert shift.same is scale
        scale = scale**power + shift.by
        x = self.norm(self.embed(ids).transpose(1, 2)).transpose(1, 2) * scale + self.offset
        x = self.out(self.drop(x))
        return Out(x.masked_fill(~keep[..., None], -torch.inf), ({"mean": x.mean(dim)}, None))

def build():
    return Net()

def example(batch, seq_len):
    keep = torch.arange(seq_len).expand(batch, -1) > 0
    ids = torch.randint(50, (batch, seq_len))
    scale = np.random.rand(batch, seq_len, 1)
    extras = {"pairs": [(scale, 2)], 1: Shift(0.5, scale), "mode": "mean"}
    return {"extras": extras, "keep": keep, "ids": ids, "mask": None, "dim": 1}
"""
PADDED = """
import torch
from torch import nn

class Padded(nn.TransformerEncoder):
    def __init__(self):
        super().__init__(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1)

    def forward(self, x, padding):
        return super().forward(x, src_key_padding_mask=padding)

def example(batch, seq_len):
    return torch.randn(batch, seq_len, 8), torch.arange(seq_len).expand(batch, -1) > 1
"""
KERAS = """
import keras
import numpy as np

def functional():
    a, b = keras.Input((None, 8), name="a"), keras.Input((None, 8), name="b")
    x = keras.layers.Dropout(0.5)(keras.layers.Dense(16)(a + b))
    return keras.Model({"a": a, "b": b}, {"x": x})

class Late(keras.Model):
    def __init__(self):
        super().__init__()
        self.flatten, self.dense = keras.layers.Flatten(), keras.layers.Dense(4)

    def call(self, a, b, top=None, more=None, training=True):
        assert training is False and (top, more) in [(None, None), (2, {"scale": 0.5})]
        return self.dense(self.flatten(a * b))[:, :top], a

def with_numbers(batch, seq_len):
    return *example(batch, seq_len).values(), 2, {"scale": 0.5}

def example(batch, seq_len):
    return {name: np.random.rand(batch, seq_len, 8) for name in "ab"}
"""


def sweep(here, code, *overrides, exit_code=0):
    """The terminal's text, and each run's tags and metrics by its place."""
    (here.folder / "net.py").write_text(code)
    typed = {word.partition("=")[0] for word in overrides}
    usual = (word for word in (*OWN, *QUICKLY) if word.partition("=")[0] not in typed)
    done = here(*usual, *overrides, code=exit_code)
    return done, [run.data.tags | run.data.metrics for run in here.runs()]


@pytest.mark.slow
@pytest.mark.charts
def test_every_accelerator_and_engine_gets_the_same_weights_and_gives_the_same_outputs(here):
    setups = "framework=torch,ort,openvino", "accelerator=none,torchscript,compile"
    done, cells = sweep(here, RICH, *setups, "batch=2")
    assert [cell["status"] for cell in cells] == ["ok"] * 5
    assert len({(cell["weights_digest"], cell["module_digest"]) for cell in cells}) == 1
    assert max(cell["output_error"] for cell in cells) < 1e-5
    assert cells[2]["compiled_graphs"] == "1" and cells[3]["onnx_exporter"] == "dynamo"
    layout = (
        "kwargs.extras.pairs.0.0 float32[2, 4, 1], kwargs.keep bool[2, 4], kwargs.ids int64[2, 4], "
        "kwargs.extras.pairs.0.1 2, kwargs.extras.1.by 0.5, kwargs.extras.mode 'mean', "
        "kwargs.mask None, kwargs.dim 1"
    )
    assert {cell["input_shapes"] for cell in cells} == {layout}
    assert all("items_per_s" in cell and "tokens_per_s" not in cell for cell in cells)
    assert not any("version.transformers" in cell for cell in cells)
    assert "net:build: ms per call" in done.out and not (here.folder / "__pycache__").exists()


@pytest.mark.slow
def test_every_dtype_is_applied_and_proved(here):
    _, cells = sweep(here, NET, "framework=torch,ort", "dtype=bfloat16,int8,int8_static")
    ran = {
        cell["setup"].removesuffix("-t1"): cell["compute_dtype"]
        for cell in cells
        if cell["status"] == "ok"
    }
    in_int8 = ("torch-eager-int8", "ort-graph-int8", "ort-graph-int8_static")
    assert ran == {"torch-eager-bf16": "bfloat16"} | dict.fromkeys(in_int8, "int8")
    assert len({cell["weights_digest"] for cell in cells if cell["status"] == "ok"}) == 1
    assert [cell["status"] for cell in cells if cell["status"] != "ok"] == ["unsupported"]


@pytest.mark.slow
def test_what_a_setup_cannot_take_is_unsupported_and_says_why(here):
    code = with_forward("x = x @ torch.eye(16) * round(float(x.sum()), 3)")
    setups = "accelerator=none,torchscript", "framework=torch,ort"
    _, cells = sweep(here, code, *setups)
    assert [cell["status"] for cell in cells] == ["ok", "unsupported", "unsupported"]
    assert all("holds for one input only" in cell["reason"] for cell in cells[1:])
    _, cells = sweep(here, code, "dtype=bfloat16")
    assert cells[-1]["status"] == "unsupported" and "cannot run in bfloat16" in cells[-1]["reason"]


@pytest.mark.slow
def test_an_encoder_that_skips_padding_runs_and_an_engine_that_would_not_says_so(here):
    _, (eager, exported) = sweep(here, PADDED, "module=net:Padded", "framework=torch,ort")
    assert (eager["status"], eager["compute_dtype"]) == ("ok", "float32")
    assert exported["status"] == "unsupported" and "on padded positions" in exported["reason"]


@pytest.mark.slow
def test_a_number_that_depends_on_the_seed_reaches_an_eager_call_and_is_refused_by_a_graph(here):
    code = NET.replace("(self, x)", "(self, x, n)").replace("layers(x)", "layers(x) * n")
    code = code.replace("16),)", "16), torch.initial_seed() + 1)")
    _, (eager, traced) = sweep(here, code, "accelerator=none,torchscript")
    assert eager["status"] == "ok" and eager["input_shapes"].endswith("args.1 1")
    assert (
        traced["status"] == "unsupported" and "args.1 is 1 for one seed and 2" in traced["reason"]
    )


@pytest.mark.slow
def test_a_fault_of_the_operator_watcher_is_not_blamed_on_the_users_line(here):
    code = with_forward("assert not torch._C._len_torch_dispatch_stack(), 'watched'")
    _, (plain, halved) = sweep(here, code, "dtype=float32,bfloat16")
    assert plain["status"] == "ok" and "cannot watch the operators of net:build" in plain["notes"]
    assert halved["status"] == "unsupported" and "nothing shows that bfloat16" in halved["reason"]


@pytest.mark.slow
def test_a_model_that_comes_as_torchscript_is_exported_too(here):
    code = NET.replace("return Net()", "return torch.jit.script(Net())")
    _, (cell,) = sweep(here, code, "framework=ort")
    assert cell["status"] == "ok" and cell["output_error"] < 1e-5


@pytest.mark.slow
def test_a_keras_2_model_runs_before_it_has_weights_and_takes_a_tuple_as_its_call_does(here):
    code = KERAS.replace("import keras", "import tf_keras as keras")
    code += "def build(): return keras.Sequential([keras.layers.Add(), keras.layers.Dense(4)])\n"
    code += "def pair(batch, seq_len): return tuple(example(batch, seq_len).values())\n"
    _, cells = sweep(here, code, "framework=tf", "module=net:build,net:Late", "inputs=net:pair")
    assert [(cell["status"], cell["parameters"]) for cell in cells] == [("ok", "36"), ("ok", "132")]
    assert "version.tf_keras" in cells[0]


@pytest.mark.slow
def test_keras_models_run_in_every_mode_whenever_they_make_their_weights(here):
    setups = "framework=tf", "accelerator=eager,xla"
    _, cells = sweep(
        here, KERAS, "module=net:Late", "inputs=net:with_numbers", *setups, "seq_len=2,4"
    )
    assert [(cell["status"], cell["parameters"]) for cell in cells] == [
        *[("ok", "68")] * 2,
        *[("ok", "132")] * 2,
    ]
    assert len({cell["weights_digest"] for cell in cells}) == 2
    setups = "framework=tf,torch", "dtype=float32,bfloat16"
    *_, plain, mixed, wrong, _ = sweep(here, KERAS, "module=net:functional", *setups)[1]
    assert (plain["compute_dtype"], mixed["compute_dtype"]) == ("float32", "bfloat16")
    assert plain["weights_digest"] == mixed["weights_digest"] and 0 < mixed["output_error"] < 0.1
    assert wrong["reason"] == "net:functional returns a Keras model; use framework=tf"


FAULTS = """
def in_build():
    return {}["width"]
def leaves():
    raise SystemExit("no config")
def no_model():
    return 3
def in_forward():
    net = Net()
    net.register_forward_hook(lambda *_: 1 / 0)
    return net
def no_tensor():
    net = Net()
    net.register_forward_hook(lambda *_: "text")
    return net
def in_a_timed_call():
    net, calls = Net(), iter(range(5))
    net.register_forward_hook(lambda *_: [][0] if next(calls, None) is None else None)
    return net
instance = Net()
"""


@pytest.mark.slow
def test_an_error_in_the_users_code_shows_their_own_traceback(here):
    (here.folder / "broken.py").write_text("def build(:\n")
    told = {
        "net:in_build": "KeyError: 'width' (net.py, line 22)",
        "net:leaves": "SystemExit: no config (net.py, line 24)",
        "net:no_model": "net:no_model returned the type int. Return a PyTorch module or",
        "net:in_forward": "ZeroDivisionError: division by zero (net.py, line 29)",
        "net:no_tensor": "returned a str without a tensor",
        "net:in_a_timed_call": "IndexError: list index out of range (net.py, line 37)",
        "net:instance": "net:instance is a Net. Name a function that returns it.",
        "net:biuld": "net.py has no biuld. Did you mean build?",
        "nett:build": "No module named 'nett'. It was looked for in",
        "broken:build": "SyntaxError: invalid syntax (broken.py, line 1)",
    }
    modules = f"module={','.join(told)}", "across=model"
    done, cells = sweep(here, NET + FAULTS, *modules, exit_code=1)
    for cell, words in zip(cells, told.values(), strict=True):
        assert cell["status"] == "error" and words in cell["reason"].partition("\n")[0]
        assert "duelbench/worker" not in cell["reason"] and "site-packages" not in cell["reason"]
    assert 'net.py", line 22, in in_build\n    return {}["width"]' in done.out
    assert '    return {}["width"]' in here("report", "--format=markdown").out


EXAMPLES = """
import os
def logged(batch, seq_len):
    tensor = example(batch, 3)[0]
    with open("calls.txt", "a") as file:
        print(os.getpid(), seq_len, float(tensor.sum()), file=file)
    return tensor
def constant(batch, seq_len):
    return [torch.ones(batch, 3, 16, dtype=torch.float64)]
def nested(batch, seq_len):
    return {"x": [torch.ones(1), {1, 2}]}
def of_random_shape(batch, seq_len):
    return (torch.ones(batch, torch.initial_seed() + 1, 16),)
def without_length(batch):
    pass
"""


@pytest.mark.slow
def test_one_process_makes_the_inputs_of_all_setups_and_again_with_another_seed(here):
    more = "inputs=net:logged", "replica=0,1", "batch=1,2", "seq_len=null"
    _, cells = sweep(here, NET + EXAMPLES, *more)
    pids, lengths, sums = zip(*map(str.split, (here.folder / "calls.txt").open()), strict=True)
    assert (len(set(pids)), set(lengths), len(set(sums)), len(sums)) == (1, {"None"}, 4, 4)
    assert [cell["output_error"] for cell in cells] == [0] * 4


@pytest.mark.slow
def test_inputs_that_cannot_be_used_name_the_cause_and_weak_ones_get_a_note(here):
    names = "inputs=net:constant,net:nested,net:of_random_shape,net:without_length"
    _, (constant, *others) = sweep(here, NET + EXAMPLES, names, exit_code=1)
    assert "same values for every seed" in constant["notes"]
    assert "has an axis of seq_len=4" in constant["notes"]
    told = "kwargs.x.1 is of type set", "for one seed and", "takes 1 positional argument but 2"
    for cell, words in zip(others, told, strict=True):
        assert cell["reason"].startswith("inputs=net:") and words in cell["reason"]


@pytest.mark.slow
def test_a_seed_decides_the_weights_and_a_build_that_escapes_it_is_an_error(here):
    code = NET + "def unseeded():\n    torch.seed()\n    return Net()\n"
    _, (one, other) = sweep(here, code, "seed=0,1")
    assert one["weights_digest"] != other["weights_digest"]
    *_, second = sweep(here, code, "module=net:unseeded", "replica=0,1", exit_code=1)[1]
    assert second["status"] == "error" and "gave other weights" in second["reason"]


@pytest.mark.slow
def test_the_codes_own_threads_and_dtype_give_way_to_the_keys_with_a_note(here):
    code = NET.replace("return Net()", "torch.set_num_threads(2); return Net().double()")
    code = code.replace(
        "        return",
        "        assert torch.get_num_threads() == 1\n        x += 1\n        return",
    )
    _, (cell,) = sweep(here, code)
    assert "set 2 threads, which was overridden" in cell["notes"]
    assert "float64, which were converted to float32" in cell["notes"]
    assert "writes into its inputs" in cell["notes"]


@pytest.mark.slow
def test_a_plain_module_gets_no_compiler_and_one_that_compiles_itself_stays_compiled(here):
    plain = with_forward("import sys", "assert 'torch._dynamo' not in sys.modules")
    assert "notes" not in sweep(here, plain)[1][0]
    counted = """
def counting(graph, inputs):
    return lambda *given: print("ran", file=open("compiled.txt", "a")) or graph(*given)
doubled = torch.compile(lambda x: x * 2, backend=counting)
"""
    _, (_, cell) = sweep(here, with_forward("x = doubled(x)") + counted)
    assert "compiles or scripts the model itself" in cell["notes"]
    assert len((here.folder / "compiled.txt").read_text().split()) > cell["samples"]


@pytest.mark.slow
def test_a_backend_of_the_users_does_not_run_a_module_as_if_it_were_its_model(here):
    words = [word for word in scripted(*OWN) if not word.startswith("model")]
    here(*words)
    (row,) = json.loads(here("report", "--format=json").out)
    assert row["status"] == "unsupported" and "runs no module" in row["reason"]
