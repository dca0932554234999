"""A checkpoint's PyTorch model as an ONNX graph."""

import contextlib
import importlib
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
from duelbench.worker.graphs.files import Description
from duelbench.worker.graphs.probe import Probe
from duelbench.worker.inputs import media_inputs
from duelbench.worker.process.errors import is_unexplained

#: An example for a graph of any shape has no size of 1, which an exporter may take for a constant.
_EXAMPLE_ROWS = 2
_EXAMPLE_LENGTH = 7
_PROBE_LENGTH = 11
#: A model that does more steps at this length than at the example's has a loop over its tokens.
_LONGER_LENGTH = 67

Tensors = dict[str, torch.Tensor]


class _Exported(Headless):
    def forward(self, ids: torch.Tensor) -> Tensors:
        """Return the outputs in float32, because NumPy has no bfloat16 to receive them in."""
        return {name: tensor.float() for name, tensor in super().forward(ids).items()}


class _ExportedWithHead(Headed):
    def forward(self, *tensors: torch.Tensor) -> Tensors:
        """Take and return floats in float32, because NumPy has no bfloat16."""
        outputs = super().forward(*(in_dtype_of(self.model, tensor) for tensor in tensors))
        return {name: tensor.float() for name, tensor in outputs.items()}


@dataclass(frozen=True, kw_only=True)
class _Subject(onnx_file.Subject):
    #: Other inputs than the example, on which a later pass checks the graph.
    probe: Tensors


def import_ahead() -> None:
    """Import what the export of any checkpoint needs, for a warm parent. Compute nothing."""
    quirks.import_without_torchao()
    importlib.import_module("transformers.modeling_utils")
    onnx_file.import_exporter()


def to_onnx(job: Job, folder: str, dtype: str, is_traced: bool, shape: str) -> None:
    """Write the graph for the ``shape`` BATCHxLENGTH, or for any, with its probe and description.

    A graph for any shape comes from one small input. Where that cannot speak for others, the
    description says ``only_per_shape``, and there may be no graph.
    """
    backend = TorchBackend(onnx_file.eager_job(job, dtype))
    try:
        _load(backend)
        _export(backend, Path(folder), is_traced, shape)
    except Exception as error:
        raise backend.explain(error)  # noqa: B904


def _load(backend: TorchBackend) -> None:
    config = backend.checkpoint.config
    if hasattr(config, "onnx_export"):
        config.onnx_export = True  # Longformer's. Without it, the graph is a little off.
    backend.fetch()
    backend.load()


def _export(backend: TorchBackend, folder: Path, is_traced: bool, shape: str) -> None:
    checkpoint = backend.checkpoint
    structure_as_loaded = watching.structure_of(backend.model)
    exporter = None
    fits_one_shape = False
    try:
        if checkpoint.takes_bare_ids:
            subject = _subject_on_ids(backend, shape)
        else:
            subject = _subject_with_head(backend)
        if not shape:
            has_loop = checkpoint.medium == TEXT and _has_loop_over_tokens(backend)
            has_changed_itself = watching.structure_of(backend.model) != structure_as_loaded
            fits_one_shape = has_loop or has_changed_itself
        _probe_of(subject).write(folder)
        is_traced = is_traced or fits_one_shape or not subject.axes
        with quirks.exportable_forms():
            exporter = onnx_file.write(backend, subject, folder, is_traced)
    except Exception as error:
        if not is_unexplained(error, backend):
            raise
        traceback.print_exc()
        # Only token ids can go on to a graph for each shape.
        if shape or not checkpoint.takes_bare_ids:
            raise onnx_file.cannot_export(checkpoint.model_type, error) from None
    description = Description(
        facts=onnx_file.inherited_facts(backend) | {"onnx_exporter": exporter or "none"},
        notes=backend.notes,
        has_graph=exporter is not None,
        only_per_shape=fits_one_shape or exporter is None,
    )
    description.write(folder)


def _probe_of(subject: _Subject) -> Probe:
    outputs = subject.module(*subject.probe.values())
    return Probe(
        feed={name: tensor.numpy() for name, tensor in subject.probe.items()},
        outputs={name: array_of(tensor) for name, tensor in outputs.items()},
    )


def _has_loop_over_tokens(backend: TorchBackend) -> bool:
    """Return whether the steps of a call depend on the length of its input.

    The graph of such a model may run at another length, skip part of the work, and be nearly right.
    """

    def arguments(length: int) -> Tensors:
        if backend.job.task_kind.predicts:
            return {"input_ids": _ids_with_end_marks(backend, length)}
        return backend.checkpoint.inputs(_random_ids(backend, _EXAMPLE_ROWS, length))

    short, long = arguments(_EXAMPLE_LENGTH), arguments(_LONGER_LENGTH)
    return watching.depends_on_length(backend.model, short, long)


def _subject_on_ids(backend: TorchBackend, shape: str) -> _Subject:
    """Return the model without a head, for a graph that takes nothing but token ids."""
    checkpoint = backend.checkpoint
    batch, seq_len = map(int, shape.split("x")) if shape else (_EXAMPLE_ROWS, _EXAMPLE_LENGTH)
    ids = _random_ids(backend, batch, seq_len)
    other_ids = _random_ids(backend, batch, seq_len, is_check=True)
    module = _Exported(backend.model, checkpoint).eval()
    try:
        outputs = list(module(ids))
    except Exception as error:
        raise checkpoint.explain_first_call(error, backend.model.forward)  # noqa: B904
    if watching.depends_on_ids(backend.model, checkpoint.inputs(ids), checkpoint.inputs(other_ids)):
        raise Unsupported(
            f"an ONNX export of {checkpoint.model_type} would hold for one input only: "
            f"{watching.FIXED_ROUTING}"
        )
    if shape:
        axes = None
        probe = other_ids
    else:
        axes = {
            name: {0: "batch"} if name == "pooler_output" else {0: "batch", 1: "length"}
            for name in ("ids", *outputs)
        }
        probe = _random_ids(backend, 1, _PROBE_LENGTH)
    return _Subject(module, {"ids": ids}, outputs, axes, is_variadic=False, probe={"ids": probe})


def _subject_with_head(backend: TorchBackend) -> _Subject:
    """Return the model with the task's head, for a graph that takes whole batches."""
    checkpoint = backend.checkpoint
    if checkpoint.medium == TEXT:
        has_token_types = _has_token_types(backend)
        example = _batch_of_texts(backend, _EXAMPLE_LENGTH, has_token_types)
        other_batch = _batch_of_texts(backend, _PROBE_LENGTH, has_token_types)
    else:
        example = _batch_of_media(backend, is_probe=False)
        other_batch = _batch_of_media(backend, is_probe=True)
    module = _ExportedWithHead(backend.model, checkpoint.head, list(example))
    outputs = module(*example.values())
    input_axes = {0: "batch", 1: "length"} if checkpoint.has_lengths else {0: "batch"}
    axes = dict.fromkeys(example, input_axes)
    for name, tensor in outputs.items():
        is_per_step = checkpoint.has_lengths and tensor.ndim > 2
        is_sequence = checkpoint.head.kind.is_per_token or is_per_step
        axes[name] = {0: "batch", 1: "steps"} if is_sequence else {0: "batch"}
    padded_row = {name: tensor[1:].contiguous() for name, tensor in other_batch.items()}
    return _Subject(module, example, list(outputs), axes, probe=padded_row)


def _random_ids(
    backend: TorchBackend, batch: int, seq_len: int, is_check: bool = False
) -> torch.Tensor:
    """Return seeded token ids of this shape, or shorter if the model takes no such length."""
    sizes = backend.architecture()
    length = min(seq_len, sizes.longest or seq_len)
    workload = Workload(batch=batch, seq_len=length, seed=backend.job.seed)
    inputs = random_ids(workload, sizes.vocab_size, sizes.pad_id, is_check)
    return torch.from_numpy(inputs.token_ids)


def _ids_with_end_marks(backend: TorchBackend, length: int) -> torch.Tensor:
    """Return two rows with one end mark each, which is where BART's head reads them."""
    ids = _random_ids(backend, _EXAMPLE_ROWS, length)
    end_mark = getattr(backend.checkpoint.config, "eos_token_id", None)
    if isinstance(end_mark, int):
        ids[ids == end_mark] -= 1
        ids[0, -1] = end_mark
        ids[1, -2] = end_mark  # the last position of this row is padding
    return ids


def _has_token_types(backend: TorchBackend) -> bool:
    if backend.job.config:  # a preset, which has no tokeniser
        return False
    with contextlib.suppress(Unavailable):  # random ids need no tokeniser
        return "token_type_ids" in backend.checkpoint.tokenizer("a", "b")
    return False


def _batch_of_texts(backend: TorchBackend, length: int, has_token_types: bool) -> Tensors:
    """Return two rows. The second is padded, or the export may leave the mask out."""
    ids = _ids_with_end_marks(backend, length)
    batch = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    batch["attention_mask"][1, -1] = 0
    if has_token_types:
        batch["token_type_ids"] = torch.zeros_like(ids)
    return batch


def _batch_of_media(backend: TorchBackend, is_probe: bool) -> Tensors:
    """Return two images or clips. The probe's clips are shorter, and a second clip is padded."""
    arrays, _ = media_inputs.seeded(backend.checkpoint, _EXAMPLE_ROWS, is_probe)
    batch = {name: torch.from_numpy(array) for name, array in arrays.items()}
    if is_probe and backend.checkpoint.has_lengths:
        batch = {name: tensor[:, : tensor.shape[1] * 2 // 3] for name, tensor in batch.items()}
    if "attention_mask" in batch:
        mask = batch["attention_mask"]
        mask[1, mask.shape[1] // 2 :] = 0
    return batch
