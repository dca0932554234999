"""A user's own PyTorch module."""

import functools
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from duelbench.core.inputs import Inputs, without_asides
from duelbench.protocol.job import Job
from duelbench.worker.backend import Array, Outputs, Program, Unsupported
from duelbench.worker.backends.pytorch import compiling, int8, watching
from duelbench.worker.backends.pytorch.runtime import TorchRuntime, array_of
from duelbench.worker.batched import Batch
from duelbench.worker.graphs import precision
from duelbench.worker.process.serve import is_unexplained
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

#: Unlike ``to``, these leave a complex buffer as it is.
_CASTS = {torch.float32: "float", torch.float16: "half", torch.bfloat16: "bfloat16"}
_ABOUT_DTYPES = re.compile(r"dtype|scalar ?type|Half|BFloat16|c10::|Int8Tensor", re.IGNORECASE)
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
        self.model, self.signature = model, signature
        self.training = False

    def forward(self, *tensors: torch.Tensor) -> Tensors:
        by_name = dict(zip(self.signature.names, tensors, strict=True))
        positional, named = self.signature.arguments_of(by_name)
        return outputs_in(self.model(*positional, **named))


class _Unwatchable(Unsupported):
    """The model runs, but not while its operators are watched."""


class TorchModuleBackend(TorchRuntime, ModuleBackend):
    can_fork = True
    #: Of the shape that was observed last. See ``watching.Work``.
    _skips_padding = False

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.code = Code(job)
        self.dtype = torch.float32 if job.precision.is_lossy else getattr(torch, job.dtype)
        self._facts: dict[str, str] = {}

    def load(self) -> None:
        job = self.job
        with self.untimed():
            build = self.code.function(str(job.module))
        if not isinstance(model := self.code.built(build), torch.nn.Module):
            raise wrong_kind(job, model)
        with self.untimed():
            self._facts = self.code.facts() | {"weights_digest": weights_digest(_weights(model))}
            self.notes = self._notes_on(model)
            self._undo_global_changes()
        self.model = getattr(model, _CASTS[self.dtype])().to(self.device)
        self.model.eval()  # an override of ``train`` may return nothing
        if job.dtype == "int8":
            facts, advice = int8.quantize(self.model, job)
            self._facts, self.notes = self._facts | facts, self.notes + advice

    def _notes_on(self, model: Any) -> list[str]:
        notes, name = [], self.job.module
        floats = {one.dtype for one in model.parameters() if one.is_floating_point()}
        if others := sorted(map(_name_of, floats - {torch.float32, self.dtype})):
            notes.append(_CONVERTED.format(name, " and ".join(others), _name_of(self.dtype)))
        return notes

    def _undo_global_changes(self) -> None:
        """The code may have set for itself what the keys are to decide."""
        if (threads := torch.get_num_threads()) != self.job.threads:
            self.notes.append(
                f"the code of {self.job.module} set {threads} threads, which was overridden by "
                f"threads={self.job.threads}; write threads={threads} to keep it"
            )
        self.apply_keys()

    def tensors_of(self, batch: Batch) -> Tensors:
        """Copies, since a model may write into its inputs."""
        arrays = without_asides(batch).items()
        tensors = {name: torch.tensor(array, device=self.device) for name, array in arrays}
        return {n: t.to(self.dtype) if t.is_floating_point() else t for n, t in tensors.items()}

    def observe(self, inputs: Inputs) -> dict[str, str]:
        job, tensors = self.job, self.tensors_of(batch := inputs.batches[0])
        with in_its_dtype(job, _ABOUT_DTYPES):
            returned = self._call(batch, tensors)
        self.code.borrowing.check()
        check_has_outputs(job, outputs_in(returned), returned)
        products, notes = [], self.code.borrowing.notes
        try:
            work = self._work_on(batch)
            products, self._skips_padding = work.products, work.skips_padding
        except _Unwatchable as limit:
            if job.dtype != "float32":
                raise Unsupported(f"{limit}, so nothing shows that {job.dtype} runs") from limit
            notes.append(f"{limit}, so it has no compute_dtype")
        seen, facts = precision.dtypes_of(products), precision.facts_of(products, job)
        precision.check_has_int8(facts, job)
        if seen and job.precision.float_dtype not in (*seen, "float32"):
            raise Unsupported(f"no {job.dtype}: {_OTHER_PRECISION.format(job.module, seen[0])}")
        notes += precision.notes_on(facts, job)
        if job.mode == "eager" and _compiles_itself(self.model):
            notes.append(_COMPILED.format(job.module))
        if any(tensor._version for tensor in tensors.values()):
            notes.append(_IN_PLACE.format(job.module))
        if job.dtype == "float32" and (others := [one for one in seen if one != job.dtype]):
            notes.append(_OTHER_PRECISION.format(job.module, " and ".join(others)))
        self.notes = list(dict.fromkeys([*self.notes, *notes]))
        return {name: value for name, value in facts.items() if value}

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
            if not isinstance(self.explain(error), MemoryError):
                self._call(batch, self.tensors_of(batch))  # raises if the fault is the code's
                cause = str(error).strip().partition("\n")[0]
                what = f"duelbench cannot watch the operators of {self.job.module} ({cause})"
                raise _Unwatchable(what) from error
            raise

    def prepare_inputs(self, inputs: Inputs) -> Program:
        try:
            return _Call(self, inputs)
        except Exception as error:
            if self.job.mode != "torchscript" or not is_unexplained(error, self):
                raise
            if "PYTORCH_JIT" in (cause := str(error).strip().partition("\n")[0]):
                raise
            raise Unsupported(f"TorchScript cannot trace {self.job.module}: {cause}") from error

    def reconsider(self, timed: Inputs, checked: Inputs, error: Exception | None) -> bool:
        if error is None and self.job.mode != "eager":
            self.refuse_if_padding_shows(checked, f"accelerator={self.job.accelerator}")
        if self.job.mode == "torchscript":
            self.refuse_if_it_branches(timed, checked, "TorchScript's trace")
        return False

    def refuse_if_it_branches(self, timed: Inputs, checked: Inputs, what: str) -> None:
        one, other = (self._work_on(inputs.batches[0]) for inputs in (timed, checked))
        if one.steps != other.steps or one.numbers != other.numbers:
            raise Unsupported(
                f"{what} of {self.job.module} holds for one input only, since its Python reads "
                "the values of tensors; use framework=torch with accelerator=compile or none"
            )

    def refuse_if_padding_shows(self, inputs: Inputs, what: str) -> None:
        """Eager PyTorch skips padded positions and returns zeros there. A graph computes them."""
        if not self._skips_padding:
            return
        batch, was_enabled = inputs.batches[0], torch.backends.mha.get_fastpath_enabled()
        skipped = outputs_in(self._call(batch, self.tensors_of(batch)))
        torch.backends.mha.set_fastpath_enabled(False)
        try:
            computed = outputs_in(self._call(batch, self.tensors_of(batch)))
        finally:
            torch.backends.mha.set_fastpath_enabled(was_enabled)
        rounding = 1e-4 if self.dtype == torch.float32 else 1e-1
        for name in skipped:
            ours, theirs = (
                real(one[name]).float().nan_to_num(0, 0, 0) for one in (skipped, computed)
            )
            if ours.shape != theirs.shape or (ours - theirs).norm() > rounding * ours.norm():
                raise Unsupported(
                    f"{name} of {self.job.module} depends on padded positions, which "
                    f"nn.TransformerEncoder sets to zero in eager PyTorch but not with {what}; "
                    "mask them, or give the encoder enable_nested_tensor=False"
                )

    def facts(self) -> dict[str, str]:
        return super().facts() | self._facts

    def release(self) -> None:
        self.code.borrowing.check()  # a timed call may have been the first to load a library
        super().release()

    def explain(self, error: Exception) -> Exception:
        known = super().explain(error)
        return self.code.blamed(error) if known is error and self.job.mode == "eager" else known


class _Call(ModuleProgram):
    def __init__(self, backend: TorchModuleBackend, inputs: Inputs) -> None:
        self._backend, job = backend, backend.job
        self._function = compiling.compiled(backend.model, job)
        if job.mode == "torchscript":
            example = backend.tensors_of(inputs.batches[0])
            flat = Flat(backend.model, Signature(inputs.batches[0]))
            self._function = compiling.traced(flat, tuple(example.values()), job)
            self.compile_calls = 2  # the first call profiles, the second optimises
        super().__init__(job, inputs)

    def place(self, batch: Batch) -> Callable[[], Arguments]:
        """Return what gives each call its arguments."""
        tensors, signature = self._backend.tensors_of(batch), Signature(batch)
        if signature.has_containers and not self._is_traced:
            return functools.partial(signature.arguments_of, tensors)
        arguments = (
            ([*tensors.values()], {}) if self._is_traced else signature.arguments_of(tensors)
        )
        return lambda: arguments

    @property
    def _is_traced(self) -> bool:
        return self._backend.job.mode == "torchscript"

    def run(self, placed: Any) -> Any:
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
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _compiles_itself(model: Any) -> bool:
    has_graphs = "torch._dynamo" in sys.modules and compiling.counters()["stats"]["unique_graphs"]
    return bool(has_graphs) or is_scripted(model)


def is_scripted(model: Any) -> bool:
    return any(isinstance(part, torch.jit.ScriptModule) for part in model.modules())


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _weights(model: Any) -> Iterator[Array]:
    """As the code made them, before any dtype is applied."""
    tensors = [one for one in tree_leaves(dict(model.state_dict())) if torch.is_tensor(one)]
    if any(map(torch.nn.parameter.is_lazy, tensors)):
        raise Unsupported("its lazy layers have no weights yet; call it once in its function")
    for tensor in tensors:
        plain = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
        yield array_of(real(plain))
