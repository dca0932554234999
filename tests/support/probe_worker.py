"""The process in which ``probe.py`` runs a job: it does to a session what a driver would."""

import contextlib
import ctypes
import json
import os
import sys
import time
import traceback
from pathlib import Path

import numpy as np


def _what_ran(session):
    """Names in the framework's own profile of one call: evidence that owes nothing to our tags."""
    if "torch" in sys.modules:
        import torch

        with torch.profiler.profile() as profile:
            session.program.call()
        return sorted({event.name for event in profile.events()})
    from tensorflow.python.framework import op_callbacks

    seen = set()

    def note(op_type, *_, **__):
        seen.add(op_type.decode() if isinstance(op_type, bytes) else op_type)

    op_callbacks.add_op_callback(note)
    session.program.call()
    op_callbacks.remove_op_callback(note)
    with contextlib.suppress(AttributeError, ValueError):  # raised unless XLA compiled it
        program = session.program
        compiler_ir = program.function.experimental_get_compiler_ir(program.placed[0])
        seen.add(compiler_ir(stage="hlo")[:9])
    return sorted(seen)


def _tokens_fed(session):
    """How many tokens each step of one generation embeds."""
    fed, embedding = [], session.backend.model.get_input_embeddings()
    name = "forward" if "torch" in sys.modules else "call"
    embed = getattr(embedding, name)
    setattr(embedding, name, lambda ids: fed.append(int(ids.shape[1])) or embed(ids))
    session.program.call()
    setattr(embedding, name, embed)
    return fed


def _weights(session):
    model = session.backend.model
    tensors = model.parameters() if "torch" in sys.modules else model.trainable_variables
    return [(t.detach().cpu() if hasattr(t, "detach") else t).numpy().copy() for t in tensors]


def _threading():
    """PyTorch's thread count, and whether MKL may use fewer; None in a build without MKL."""
    import torch

    library = ctypes.CDLL(torch._C.__file__)
    is_dynamic = getattr(library, "mkl_serv_get_dynamic", None)
    return torch.get_num_threads(), is_dynamic and bool(is_dynamic())


def _slow_down_draws():
    """By an hour each, on the clocks that loading is timed with."""
    from duelbench.worker import backend, seeded
    from duelbench.worker.serving import session

    real, draws = seeded.weight, []
    seeded.weight = lambda *arguments: draws.append(1) or real(*arguments)
    backend.perf_counter = session.perf_counter = lambda: time.perf_counter() + 3600 * len(draws)


def _input_files(opened, fields, masked, batch, seq_len, new_tokens=None):
    from duelbench.core.inputs import random_ids
    from duelbench.core.keys import Workload

    seed = fields.get("seed", 0)
    workload = Workload(seed=seed, batch=batch, seq_len=seq_len, new_tokens=new_tokens)
    for is_check in (False, True):
        path = Path(fields["scratch"], f"{is_check}.npz")
        inputs = random_ids(workload, opened["vocab_size"], opened["pad_id"], is_check)
        if masked:
            inputs.batches[0]["attention_mask"] = inputs.token_ids > 0
        inputs.save(path)
        yield path


def _needs_calibration(fields):
    options = fields.get("options", {})
    is_fitted = options.get("recipe", "plain") != "plain" or "keep_int8" in options
    return fields.get("dtype") == "int8_static" or is_fitted


def _encode(session, fields, given, *batching):
    """``batching`` is the batch, the length, the padding and any new tokens."""
    from duelbench.core.inputs import InputFiles

    files = InputFiles.at(stem := str(Path(fields["scratch"], "inputs")))
    rows = given["rows"]
    if given["medium"] != "text" and "folder" in given:
        rows = [[os.path.join(given["folder"], name)] for (name,) in rows]
    every = list(range(len(rows)))
    calibrated = every if _needs_calibration(fields) else []
    places = {"timed": list(range(4)), "judged": every, "calibrated": calibrated, "sample": []}
    given = places | {"most_recut": 0} | given | {"rows": rows}
    return files, session.encode(fields, batching, given, stem)


def _predict(session, fields, given, *batching):
    files, encoded = _encode(session, fields, given, *batching)
    prepared = session.prepare(files.timed, files.checked)
    led = given.get("led_by") and [given["led_by"][place] for place in encoded["order"]]
    answers = (
        session.answer(files.every_row, 0, encoded["batches"], led)["answers"]
        if given["rows"]
        else []
    )
    answers = [answer for _, answer in sorted(zip(encoded["order"], answers, strict=True))]
    found = {"answers": answers, "whole_answers": answers}
    if encoded["head"] == "generation":  # whose whole answers also hold a sketch or a divergence
        found["answers"] = [answer["tokens"] for answer in answers]
    if "keras_hub" in sys.modules and fields.get("task") == "generate":
        sequences, mask = map(np.asarray, session.program.timed_calls()[0]())
        found["written"] = sequences.tolist(), mask.sum(axis=1).tolist()
    return encoded | prepared | found | session.turn(2) | session.finish()


def _answer(
    shapes,
    profile=False,
    threading=False,
    masked=False,
    slow_draws=False,
    readiness=False,
    without_jit=False,
    rows=None,
    data=None,
    **fields,
):
    from duelbench.worker.process.errors import describe
    from duelbench.worker.serving.session import Session

    session, answers = Session(), []
    try:
        opened = session.open(**fields)
        if without_jit:  # as JAX_DISABLE_JIT does
            sys.modules["jax"].config.update("jax_disable_jit", True)
        if slow_draws:
            _slow_down_draws()
        given, calibration = {"medium": opened["medium"], "rows": rows, **(data or {})}, None
        if _needs_calibration(fields):
            calibration = _encode(session, fields, given, *shapes[0])[0].calibration
        loaded = opened | session.load(calibration)
        before = _weights(session) if fields.get("task") == "train" else None
        for shape in shapes:
            if rows is not None:
                answer = _predict(session, fields, given, *shape)
                answers.append(answer | {"facts": loaded["facts"] | answer["facts"]})
                continue
            prepared = session.prepare(*_input_files(opened, fields, masked, *shape))
            answer = loaded | prepared | {"facts": loaded["facts"] | prepared["facts"]}
            answer |= session.turn(2)
            answer["ran"] = _what_ran(session) if profile else None
            if profile and "torch" in sys.modules:
                answer["returned"] = list(returned := session.program.call())
                answer["has_gradient"] = returned["last_hidden_state"].requires_grad
            is_eager_generation = (fields.get("task"), fields["mode"]) == ("generate", "eager")
            if is_eager_generation and "keras_hub" not in sys.modules:
                answer["fed"] = _tokens_fed(session)
            if readiness:
                returned = session.program.call()
                answer["is_ready"] = all(tensor.is_ready() for tensor in returned.values())
            if threading:
                answer["threading"] = _threading()
            if before:
                steps = zip(before, _weights(session), strict=True)
                answer["moved"] = [float(abs(new - old).max()) for old, new in steps]
            answer["modules"] = [
                m for m in ("torch", "tensorflow", "jax", "hydra", "mlflow") if m in sys.modules
            ]
            answer["has_torchao"] = "torchao" in sys.modules
            answer["switches"] = {n: v for n, v in os.environ.items() if "TELEMETRY" in n}
            answers.append(answer | session.finish())
    except Exception as error:
        failure = describe(error, getattr(session, "backend", None))
        answers.append(failure | {"traceback": traceback.format_exc()[-3000:]})
    return answers


def _main(folder, line_fd=None):
    from duelbench.protocol import warm_line

    if line_fd:
        warm_line.connect(int(line_fd))
    jobs = json.loads(Path(folder, "jobs.json").read_text())
    answers = [_answer(**fields) for fields in jobs]
    Path(folder, "answers.json").write_text(json.dumps(answers[-1]))


if __name__ == "__main__":
    _main(*sys.argv[1:])
