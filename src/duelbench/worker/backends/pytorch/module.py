"""A user's own PyTorch module."""

import functools
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from duelbench.catalog.precisions import FLOAT32
from duelbench.core.inputs import Inputs, without_asides
from duelbench.protocol.job import Job
from duelbench.worker.backend import Array, Outputs, Program, Unsupported
from duelbench.worker.backends.pytorch import compiling, watching
from duelbench.worker.backends.pytorch.runtime import TorchRuntime, array_of
from duelbench.worker.batched import Batch
from duelbench.worker.graphs import precision
from duelbench.worker.process.errors import is_unexplained
from duelbench.worker.usercode.arguments import Arguments, Signature
from duelbench.worker.usercode.backend import (
    ModuleBackend,
    ModuleProgram,
    check_has_outputs,
    in_its_dtype,
    wrong_kind,
)
from duelbench.worker.usercode.code import Code, weights_digest
from duelbench.worker.usercode.outputs import tensors_in

Tensors = dict[str, torch.Tensor]

#: A module's methods that convert its floats. Unlike ``to``, they leave a complex buffer as it is.
_CAST_METHODS = {torch.float32: "float", torch.float16: "half", torch.bfloat16: "bfloat16"}
_ABOUT_DTYPES = re.compile(r"dtype|scalar ?type|Half|BFloat16|c10::|Int8Tensor", re.IGNORECASE)
#: The relative difference between two calls that rounding can explain.
_ROUNDING_IN_FLOAT32 = 1e-4
_ROUNDING_IN_16_BITS = 1e-1

_CONVERTED = "{} returns weights in {}, which were converted to {}"
_COMPILED = "the code of {} compiles or scripts the model itself, so not all of it ran eagerly"
_IN_PLACE = "{} writes into its inputs, so each timed call gets what the last one left"
_OTHER_PRECISION = "the code of {} multiplies in {} by itself"


def outputs_in(returned: Any) -> Tensors:
    return tensors_in(returned, torch.is_tensor)


class Flat(torch.nn.Module):
    """Tensors in the signature's order in, tensors out: what tracers and exporters take."""

    def __init__(self, model: Any, signature: Signature) -> None:
        super().__init__()
        self.model = model
        self.signature = signature
        self.training = False

    def forward(self, *tensors: torch.Tensor) -> Tensors:
        by_name = dict(zip(self.signature.names, tensors, strict=True))
        positional, named = self.signature.arguments_of(by_name)
        return outputs_in(self.model(*positional, **named))


class _Unwatchable(Unsupported):
    """The model runs, but not while its operators are watched."""


class TorchModuleBackend(TorchRuntime, ModuleBackend):
    can_fork = True
    #: Whether the model skipped padded positions at the last shape. See ``watching.Work``.
    _skips_padding = False

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.code = Code(job)
        self.dtype = getattr(torch, job.precision.float_dtype)
        self._code_facts: dict[str, str] = {}

    def load(self) -> None:
        with self.untimed():
            build = self.code.function(str(self.job.module))
        model = self.code.built(build)
        if not isinstance(model, torch.nn.Module):
            raise wrong_kind(self.job, model)
        with self.untimed():
            self._code_facts = self.code.facts() | {
                "weights_digest": weights_digest(_weights_of(model))
            }
            self.notes = self._notes_on_dtypes_of(model)
            self._undo_global_changes()
        cast = getattr(model, _CAST_METHODS[self.dtype])
        self.model = cast().to(self.device)
        self.model.eval()  # on a line of its own: an override of ``train`` may return nothing
        self.quantize()

    def _notes_on_dtypes_of(self, model: Any) -> list[str]:
        floats = {weight.dtype for weight in model.parameters() if weight.is_floating_point()}
        converted = sorted(map(watching.name_of, floats - {torch.float32, self.dtype}))
        if not converted:
            return []
        target = watching.name_of(self.dtype)
        return [_CONVERTED.format(self.job.module, " and ".join(converted), target)]

    def _undo_global_changes(self) -> None:
        """Apply the keys again, since the user's code may have changed what they are to decide."""
        threads = torch.get_num_threads()
        if threads != self.job.threads:
            self.notes.append(
                f"the code of {self.job.module} set {threads} threads, which was overridden by "
                f"threads={self.job.threads}; write threads={threads} to keep it"
            )
        self.apply_keys()

    def tensors_of(self, batch: Batch) -> Tensors:
        """Return copies of the batch's arrays on the device. A model may write into its inputs."""
        tensors = {}
        for name, array in without_asides(batch).items():
            tensor = torch.tensor(array, device=self.device)
            tensors[name] = tensor.to(self.dtype) if tensor.is_floating_point() else tensor
        return tensors

    def observe(self, inputs: Inputs) -> dict[str, str]:
        job = self.job
        batch = inputs.batches[0]
        tensors = self.tensors_of(batch)
        with in_its_dtype(job, _ABOUT_DTYPES):
            returned = self._call(batch, tensors)
        self.code.borrowing.check()
        check_has_outputs(job, outputs_in(returned), returned)

        notes = list(self.code.borrowing.notes)
        try:
            work = self._work_on(batch)
            products = work.products
            self._skips_padding = work.skips_padding
        except _Unwatchable as limit:
            if not job.precision.is_full:
                raise Unsupported(f"{limit}, so nothing shows that {job.dtype} runs") from limit
            products = []
            notes.append(f"{limit}, so it has no compute_dtype")
        dtypes = precision.dtypes_of(products)
        facts = precision.facts_of(products, job)
        precision.check_has_int8(facts, job)
        self._refuse_if_it_ignores_the_dtype(dtypes)
        notes += precision.notes_on(facts, job)
        notes += self._notes_on_call(tensors, dtypes)
        self.notes = list(dict.fromkeys([*self.notes, *notes]))
        return {name: value for name, value in facts.items() if value}

    def _refuse_if_it_ignores_the_dtype(self, dtypes: list[str]) -> None:
        """Refuse 16 bits if the model multiplies, but only in other dtypes."""
        job = self.job
        float_dtype = job.precision.float_dtype
        if dtypes and float_dtype not in dtypes and float_dtype != FLOAT32.float_dtype:
            raise Unsupported(f"no {job.dtype}: {_OTHER_PRECISION.format(job.module, dtypes[0])}")

    def _notes_on_call(self, tensors: Tensors, dtypes: list[str]) -> list[str]:
        """Return notes on a call that was given these tensors, and multiplied in these dtypes."""
        job = self.job
        notes = []
        if job.mode == "eager" and _compiles_itself(self.model):
            notes.append(_COMPILED.format(job.module))
        if any(tensor._version for tensor in tensors.values()):  # which counts writes in place
            notes.append(_IN_PLACE.format(job.module))
        other_dtypes = [dtype for dtype in dtypes if dtype != job.dtype]
        if job.precision.is_full and other_dtypes:
            notes.append(_OTHER_PRECISION.format(job.module, " and ".join(other_dtypes)))
        return notes

    def _call(self, batch: Batch, tensors: Tensors) -> Any:
        """Call the model as its user would, with these tensors in place of the batch's arrays."""
        with self.code.running():
            positional, named = Signature(batch).arguments_of(tensors)
            return self.model(*positional, **named)

    def _work_on(self, batch: Batch) -> watching.Work:
        positional, named = Signature(batch).arguments_of(self.tensors_of(batch))
        try:
            return watching.work_of(functools.partial(self.model, *positional), named)
        except Exception as error:
            if isinstance(self.explain(error), MemoryError):
                raise
            self._call(batch, self.tensors_of(batch))  # raises if the fault is the code's
            raise _Unwatchable(
                f"duelbench cannot watch the operators of {self.job.module} ({_first_line(error)})"
            ) from error

    def prepare_inputs(self, inputs: Inputs) -> Program:
        try:
            return _Call(self, inputs)
        except Exception as error:
            was_tracing = self.job.mode == "torchscript" and compiling.can_trace()
            if not was_tracing or not is_unexplained(error, self):
                raise
            raise Unsupported(
                f"TorchScript cannot trace {self.job.module}: {_first_line(error)}"
            ) from error

    def reconsider(self, timed: Inputs, checked: Inputs, error: Exception | None) -> bool:
        if error is None and self.job.mode != "eager":
            self.refuse_if_padding_shows(checked, f"accelerator={self.job.accelerator}")
        if self.job.mode == "torchscript":
            self.refuse_if_it_branches(timed, checked, "TorchScript's trace")
        return False

    def refuse_if_it_branches(self, timed: Inputs, checked: Inputs, what: str) -> None:
        """Refuse a graph of a model whose Python takes another way for other values.

        ``what`` names the graph in the message.
        """
        on_timed = self._work_on(timed.batches[0])
        on_checked = self._work_on(checked.batches[0])
        if on_timed.steps != on_checked.steps or on_timed.numbers != on_checked.numbers:
            raise Unsupported(
                f"{what} of {self.job.module} holds for one input only, since its Python reads "
                "the values of tensors; use framework=torch with accelerator=compile or none"
            )

    def refuse_if_padding_shows(self, inputs: Inputs, what: str) -> None:
        """Refuse a graph of a model whose outputs depend on padded positions.

        Eager PyTorch skips those and returns zeros there, but a graph computes them. ``what``
        names the graph in the message.
        """
        if not self._skips_padding:
            return
        batch = inputs.batches[0]
        was_enabled = torch.backends.mha.get_fastpath_enabled()
        with_skipping = outputs_in(self._call(batch, self.tensors_of(batch)))
        torch.backends.mha.set_fastpath_enabled(False)
        try:
            without_skipping = outputs_in(self._call(batch, self.tensors_of(batch)))
        finally:
            torch.backends.mha.set_fastpath_enabled(was_enabled)
        rounding = _ROUNDING_IN_FLOAT32 if self.dtype == torch.float32 else _ROUNDING_IN_16_BITS
        for name in with_skipping:
            if _differ(with_skipping[name], without_skipping[name], rounding):
                raise Unsupported(
                    f"{name} of {self.job.module} depends on padded positions, which "
                    f"nn.TransformerEncoder sets to zero in eager PyTorch but not with {what}; "
                    "mask them, or give the encoder enable_nested_tensor=False"
                )

    def facts(self) -> dict[str, str]:
        return super().facts() | self._code_facts

    def release(self) -> None:
        self.code.borrowing.check()  # a timed call may have been the first to load a library
        super().release()

    def explain(self, error: Exception) -> Exception:
        explained = super().explain(error)
        if explained is error and self.job.mode == "eager":
            return self.code.blamed(error)
        return explained


class _Call(ModuleProgram):
    def __init__(self, backend: TorchModuleBackend, inputs: Inputs) -> None:
        job = backend.job
        self._backend = backend
        self._is_traced = job.mode == "torchscript"
        if self._is_traced:
            example = backend.tensors_of(inputs.batches[0])
            flat = Flat(backend.model, Signature(inputs.batches[0]))
            self._function = compiling.traced(flat, tuple(example.values()), job)
            self.compile_calls = compiling.CALLS_OF_A_NEW_TRACE
        else:
            self._function = compiling.compiled(backend.model, job)
        super().__init__(job, inputs)

    def place(self, batch: Batch) -> Callable[[], Arguments]:
        """Return a function that gives each call its arguments, in new containers if it has any."""
        tensors = self._backend.tensors_of(batch)
        signature = Signature(batch)
        arguments: Arguments
        if self._is_traced:
            arguments = (list(tensors.values()), {})
        elif signature.has_containers:
            return functools.partial(signature.arguments_of, tensors)
        else:
            arguments = signature.arguments_of(tensors)
        return lambda: arguments

    def run(self, placed: Callable[[], Arguments]) -> Any:
        positional, named = placed()
        return self._function(*positional, **named)

    def read(self, returned: Any) -> Outputs:
        tensors = returned if self._is_traced else outputs_in(returned)
        return {name: array_of(real(tensor)) for name, tensor in tensors.items()}

    def compilations(self) -> int:
        return compiling.count(self.job)

    def facts(self) -> dict[str, str]:
        return super().facts() | compiling.facts(self.job, self._function)


def real(tensor: torch.Tensor) -> torch.Tensor:
    """Return a complex tensor as pairs of real numbers, and any other as it is."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def is_scripted(model: Any) -> bool:
    """Return whether any part of the model is TorchScript already."""
    return any(isinstance(part, torch.jit.ScriptModule) for part in model.modules())


def _compiles_itself(model: Any) -> bool:
    if "torch._dynamo" in sys.modules and compiling.counters()["stats"]["unique_graphs"]:
        return True
    return is_scripted(model)


def _differ(first: torch.Tensor, second: torch.Tensor, rounding: float) -> bool:
    """Return whether two tensors differ by more than rounding. What is not finite counts as 0."""
    first = real(first).float().nan_to_num(0, 0, 0)
    second = real(second).float().nan_to_num(0, 0, 0)
    return bool(first.shape != second.shape or (first - second).norm() > rounding * first.norm())


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _weights_of(model: Any) -> Iterator[Array]:
    """Yield the model's weights as its code made them, before any dtype is applied."""
    tensors = [leaf for leaf in tree_leaves(dict(model.state_dict())) if torch.is_tensor(leaf)]
    if any(map(torch.nn.parameter.is_lazy, tensors)):
        raise Unsupported("its lazy layers have no weights yet; call it once in its function")
    for tensor in tensors:
        plain = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
        yield array_of(real(plain))
