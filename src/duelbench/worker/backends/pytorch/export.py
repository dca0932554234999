"""A PyTorch model as an ONNX graph."""

import contextlib
import importlib
import json
import traceback
from dataclasses import dataclass
from pathlib import Path

import torch

from duelbench.catalog.media import TEXT
from duelbench.core.inputs import random_ids
from duelbench.core.keys import Workload
from duelbench.protocol.job import Job
from duelbench.worker.backend import Unavailable, Unsupported
from duelbench.worker.backends.pytorch import onnx_file, quirks, watching
from duelbench.worker.backends.pytorch.backend import TorchBackend
from duelbench.worker.backends.pytorch.predict import Headed, in_dtype_of
from duelbench.worker.backends.pytorch.programs import Headless
from duelbench.worker.backends.pytorch.runtime import array_of
from duelbench.worker.graphs import chain
from duelbench.worker.inputs import media_inputs
from duelbench.worker.process.serve import is_unexplained

#: The lengths of the example, of the probe, and of the search for a loop.
_SHORT, _PROBED, _LONGER = 7, 11, 67

Tensors = dict[str, torch.Tensor]


class _Exported(Headless):
    def forward(self, ids: torch.Tensor) -> Tensors:
        """In float32, because NumPy has no bfloat16 to receive them in."""
        return {name: tensor.float() for name, tensor in super().forward(ids).items()}


class _ExportedWithHead(Headed):
    def forward(self, *tensors: torch.Tensor) -> Tensors:
        found = super().forward(*(in_dtype_of(self.model, tensor) for tensor in tensors))
        return {name: tensor.float() for name, tensor in found.items()}


@dataclass(frozen=True, kw_only=True)
class _Subject(onnx_file.Subject):
    probe: Tensors


def import_ahead() -> None:
    """Import what the export of any checkpoint needs, for a warm parent. Compute nothing."""
    quirks.import_without_torchao()
    importlib.import_module("transformers.modeling_utils")
    onnx_file.import_exporter()


def to_onnx(job: Job, folder: str, dtype: str, is_traced: bool, shape: str) -> None:
    """The graph for the ``shape`` BATCHxLENGTH, or else for any, with its probe and description.

    A graph for any shape comes from one small input. Where that cannot speak for others, the
    description says ``only_per_shape``, and there may be no graph.
    """
    backend = TorchBackend(onnx_file.plain(job, dtype))
    try:
        _export(backend, Path(folder), is_traced, shape)
    except Exception as error:
        raise backend.explain(error)  # noqa: B904


def _export(backend: TorchBackend, folder: Path, is_traced: bool, shape: str) -> None:
    checkpoint = backend.checkpoint
    if hasattr(checkpoint.config, "onnx_export"):
        checkpoint.config.onnx_export = True  # Longformer's. Without it, the graph is a little off.
    backend.fetch()
    backend.load()
    structure, exporter, is_fixed = watching.structure_of(backend.model), "", False
    try:
        subject = _on_ids(backend, shape) if checkpoint.takes_bare_ids else _with_head(backend)
        is_fixed = not shape and checkpoint.medium == TEXT and _has_loop(backend)
        is_fixed |= not shape and watching.structure_of(backend.model) != structure
        found = subject.module(*subject.probe.values())
        feed = {name: tensor.numpy() for name, tensor in subject.probe.items()}
        chain.save_probe(folder, feed, {name: array_of(found[name]) for name in found})
        is_traced = is_traced or is_fixed or not subject.axes
        with quirks.exportable_masks():
            exporter = onnx_file.write(backend, subject, folder, is_traced)
    except Exception as error:
        if not is_unexplained(error, backend):
            raise
        traceback.print_exc()
        if shape or not checkpoint.takes_bare_ids:
            failure = str(error).strip().partition("\n")[0]
            kind = checkpoint.model_type
            raise Unsupported(f"PyTorch cannot export {kind} to ONNX: {failure}") from None
    facts = backend.facts()
    description = {
        "facts": {key: facts[key] for key in ("version.torch", "parameters", "model_class")}
        | {"onnx_exporter": exporter or "none"},
        "notes": backend.notes,
        "has_graph": bool(exporter),
        "only_per_shape": is_fixed or not exporter,
    }
    (folder / chain.DESCRIPTION).write_text(json.dumps(description))


def _ids(backend: TorchBackend, batch: int, seq_len: int, is_check: bool = False) -> torch.Tensor:
    sizes = backend.architecture()
    length = min(seq_len, sizes.longest or seq_len)
    workload = Workload(batch=batch, seq_len=length, seed=backend.job.seed)
    return torch.from_numpy(
        random_ids(workload, sizes.vocab_size, sizes.pad_id, is_check).token_ids
    )


def _row_ids(backend: TorchBackend, length: int) -> torch.Tensor:
    """Two rows with one end mark each, which is where BART's head reads them."""
    ids = _ids(backend, 2, length)
    if isinstance(end := getattr(backend.checkpoint.config, "eos_token_id", None), int):
        ids[ids == end] -= 1
        ids[0, -1] = ids[1, -2] = end
    return ids


def _has_loop(backend: TorchBackend) -> bool:
    """Such a graph may run at another length, skip part of the work, and be nearly right."""
    lengths = _SHORT, _LONGER
    short, long = (backend.checkpoint.inputs(_ids(backend, 2, n)) for n in lengths)
    if backend.job.task == "predict":
        short, long = ({"input_ids": _row_ids(backend, n)} for n in lengths)
    return watching.depends_on_length(backend.model, short, long)


def _on_ids(backend: TorchBackend, shape: str) -> _Subject:
    checkpoint = backend.checkpoint
    # No size of 1 for any shape, since an exporter may take that for a constant.
    batch, seq_len = map(int, shape.split("x")) if shape else (2, _SHORT)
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
    probe = other if shape else _ids(backend, 1, _PROBED)
    return _Subject(
        module,
        {"ids": ids},
        names,
        None if shape else axes,
        is_variadic=False,
        probe={"ids": probe},
    )


def _has_token_types(backend: TorchBackend) -> bool:
    with contextlib.suppress(Unavailable):  # random ids need no tokeniser
        if not backend.job.config:
            return "token_type_ids" in backend.checkpoint.tokenizer("a", "b")
    return False


def _texts(backend: TorchBackend, length: int, has_types: bool) -> Tensors:
    ids = _row_ids(backend, length)
    # With some padding, or the export may take the way on which the mask is left out.
    example = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    example["attention_mask"][1, -1] = 0
    if has_types:
        example["token_type_ids"] = torch.zeros_like(ids)
    return example


def _recordings(backend: TorchBackend, is_probe: bool) -> Tensors:
    arrays, _ = media_inputs.seeded(backend.checkpoint, 2, is_probe)
    example = {name: torch.from_numpy(array) for name, array in arrays.items()}
    if is_probe and backend.checkpoint.has_lengths:
        example = {name: tensor[:, : tensor.shape[1] * 2 // 3] for name, tensor in example.items()}
    if "attention_mask" in example:
        example["attention_mask"][1, example["attention_mask"].shape[1] // 2 :] = 0
    return example


def _with_head(backend: TorchBackend) -> _Subject:
    checkpoint = backend.checkpoint
    if checkpoint.medium == TEXT:
        has_types = _has_token_types(backend)
        example, other = (_texts(backend, length, has_types) for length in (_SHORT, _PROBED))
    else:
        example, other = _recordings(backend, False), _recordings(backend, True)
    module = _ExportedWithHead(backend.model, checkpoint.head, [*example])
    outputs = module(*example.values())
    free = {0: "batch", 1: "length"} if checkpoint.has_lengths else {0: "batch"}
    axes = dict.fromkeys(example, free)
    for name, tensor in outputs.items():
        is_sequence = checkpoint.head.kind.is_per_token
        is_sequence |= checkpoint.has_lengths and tensor.ndim > 2
        axes[name] = {0: "batch", 1: "steps"} if is_sequence else {0: "batch"}
    padded_row = {name: tensor[1:].contiguous() for name, tensor in other.items()}
    return _Subject(module, example, [*outputs], axes, probe=padded_row)
