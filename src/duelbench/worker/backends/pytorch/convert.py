"""Jobs that other backends hand to a short-lived PyTorch process."""

import contextlib
import json
import traceback
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from duelbench.inputs import random_ids
from duelbench.keys import Workload
from duelbench.media import TEXT
from duelbench.worker import recordings
from duelbench.worker.backend import Unavailable, Unsupported
from duelbench.worker.backends.pytorch import quirks, watching
from duelbench.worker.backends.pytorch.backend import TorchBackend
from duelbench.worker.backends.pytorch.predict import Headed, in_dtype_of
from duelbench.worker.backends.pytorch.programs import Headless
from duelbench.worker.job import Job
from duelbench.worker.serve import describe, is_unexplained
from duelbench.worker.texts import tokenizer_of

_LONGER = 67


def to_safetensors(backend: TorchBackend, source: str, target: str) -> None:
    weights = torch.load(source, map_location="cpu", weights_only=True)
    save_file({name: weight.contiguous().clone() for name, weight in weights.items()}, target)


class _Exported(Headless):
    def forward(self, ids: torch.Tensor) -> dict[str, torch.Tensor]:
        """In float32, because NumPy has no bfloat16 to receive them in."""
        return {name: tensor.float() for name, tensor in super().forward(ids).items()}


def to_onnx(backend: TorchBackend, folder: str, shape: str = "") -> None:
    """``model.onnx`` for the ``shape`` BATCHxLENGTH, or else for any, and then ``export.json``.

    A graph for any shape comes from a trace of one small input. Where that trace cannot speak
    for others, the description says ``only_per_shape``, and there may be no graph.
    """
    if hasattr(backend.checkpoint.config, "onnx_export"):
        # Longformer's switch. Without it, the graph is quietly a little off.
        backend.checkpoint.config.onnx_export = True
    backend.fetch()
    backend.load()
    structure, failure, has_loop = watching.structure_of(backend.model), "", False
    try:
        if backend.checkpoint.takes_bare_ids:
            _export(backend, Path(folder, "model.onnx"), shape)
        else:
            _export_with_head(backend, Path(folder, "model.onnx"))
        if not shape and backend.checkpoint.medium == TEXT:
            # Such a graph may run at another length, skip part of the work, and be nearly right.
            longest = min(backend.architecture().longest or _LONGER, _LONGER)
            short, long = (backend.checkpoint.inputs(_ids(backend, 2, n)) for n in (7, longest))
            if backend.job.task == "predict":
                short, long = ({"input_ids": _row_ids(backend, n)} for n in (7, longest))
            has_loop = watching.depends_on_length(backend.model, short, long)
    except Exception as error:
        if not is_unexplained(error, backend):
            raise
        traceback.print_exc()
        failure = str(error).strip().partition("\n")[0]
        if shape or not backend.checkpoint.takes_bare_ids:
            kind = backend.checkpoint.model_type
            raise Unsupported(f"PyTorch cannot export {kind} to ONNX: {failure}") from None
    is_changed = watching.structure_of(backend.model) != structure
    facts = backend.facts()
    description = {
        "facts": {key: facts[key] for key in ("version.torch", "parameters", "model_class")},
        "notes": backend.notes,
        "has_graph": not failure,
        "only_per_shape": bool(failure) or is_changed or has_loop,
    }
    Path(folder, "export.json").write_text(json.dumps(description))


def _ids(backend: TorchBackend, batch: int, seq_len: int, is_check: bool = False) -> torch.Tensor:
    sizes = backend.architecture()
    workload = Workload(batch=batch, seq_len=seq_len, seed=backend.job.seed)
    return torch.from_numpy(
        random_ids(workload, sizes.vocab_size, sizes.pad_id, is_check).token_ids
    )


def _export(backend: TorchBackend, target: Path, shape: str) -> None:
    checkpoint = backend.checkpoint
    # No size of 1 for any shape, since a tracer may take that for a constant.
    batch, seq_len = map(int, (shape or "2x7").split("x"))
    ids, other = (_ids(backend, batch, seq_len, is_check) for is_check in (False, True))
    module = _Exported(backend.model, checkpoint).eval()
    try:
        names = list(module(ids))
    except Exception as error:
        raise checkpoint.explain_first_call(error, backend.model.forward)  # noqa: B904
    if watching.depends_on_ids(backend.model, checkpoint.inputs(ids), checkpoint.inputs(other)):
        raise Unsupported(
            f"an ONNX export of {checkpoint.model_type} would hold for one input only: "
            f"{watching.FIXED_ROUTING}"
        )
    axes = {
        name: {0: "batch"} if name == "pooler_output" else {0: "batch", 1: "length"}
        for name in ("ids", *names)
    }
    _write(module, {"ids": ids}, names, None if shape else axes, target)


class _ExportedWithHead(Headed):
    def forward(self, *tensors: torch.Tensor) -> dict[str, torch.Tensor]:
        found = super().forward(*(in_dtype_of(self.model, tensor) for tensor in tensors))
        return {name: tensor.float() for name, tensor in found.items()}


def _row_ids(backend: TorchBackend, length: int) -> torch.Tensor:
    """Two rows with one end mark each, which is where BART's head reads them."""
    ids = _ids(backend, 2, length)
    if isinstance(end := getattr(backend.checkpoint.config, "eos_token_id", None), int):
        ids[ids == end] -= 1
        ids[0, -1] = ids[1, -2] = end
    return ids


def _example_texts(backend: TorchBackend) -> dict[str, torch.Tensor]:
    checkpoint, ids = backend.checkpoint, _row_ids(backend, 7)
    # With some padding, or the trace may take the way on which the mask is left out.
    example = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    example["attention_mask"][1, -1] = 0
    with contextlib.suppress(Unavailable):  # random ids need no tokeniser
        if not backend.job.config and "token_type_ids" in tokenizer_of(checkpoint)("a", "b"):
            example["token_type_ids"] = torch.zeros_like(ids)
    return example


def _export_with_head(backend: TorchBackend, target: Path) -> None:
    checkpoint = backend.checkpoint
    if checkpoint.medium == TEXT:
        example = _example_texts(backend)
    else:
        example = {n: torch.from_numpy(a) for n, a in recordings.seeded(checkpoint, 2)[0].items()}
        if "attention_mask" in example:
            example["attention_mask"][1, example["attention_mask"].shape[1] // 2 :] = 0
    module = _ExportedWithHead(backend.model, checkpoint.head, [*example])
    outputs = module(*example.values())
    free = {0: "batch", 1: "length"} if checkpoint.has_lengths else {0: "batch"}
    axes = dict.fromkeys(example, free)
    for name, tensor in outputs.items():
        is_sequence = checkpoint.head.is_per_token or (checkpoint.has_lengths and tensor.ndim > 2)
        axes[name] = {0: "batch", 1: "steps"} if is_sequence else {0: "batch"}
    _write(module, example, [*outputs], axes, target)


def _write(
    module: Any, example: dict[str, Any], outputs: Sequence[str], axes: Any, target: Path
) -> None:
    with quirks.exportable_masks():
        torch.onnx.export(
            module,
            tuple(example.values()),
            str(target),
            input_names=list(example),
            output_names=list(outputs),
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,  # the tracing exporter, whose patterns ONNX Runtime fuses
        )


def main(function: str, job_json: str, *arguments: str) -> None:
    job = replace(Job(**json.loads(job_json)), device="cpu", mode="eager")
    backend = None
    try:
        backend = TorchBackend(job)
        {"to_safetensors": to_safetensors, "to_onnx": to_onnx}[function](backend, *arguments)
    except Exception as error:
        traceback.print_exc()
        (Path(job.scratch) / "failure.json").write_text(json.dumps(describe(error, backend)))
