"""The requests that a worker answers, in the order they come: import, open, load, each shape."""

import gc
import importlib
import os
import platform
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from duelbench.core.abilities import backend_of, refusal_of
from duelbench.core.inputs import InputFiles, Inputs
from duelbench.core.secrecy import HIDDEN
from duelbench.protocol import packing, telemetry
from duelbench.protocol.job import Job
from duelbench.protocol.replies import (
    Answered,
    Encoded,
    Finished,
    Handed,
    Imported,
    Loaded,
    MakersAnswered,
    Opened,
    Prepared,
    Reconsidered,
    Surveyed,
    Timed,
)
from duelbench.worker.backend import Backend, Program, Unavailable, Unsupported
from duelbench.worker.batched import Batch, Batched, joined
from duelbench.worker.process import cores, disks, forking, memory
from duelbench.worker.process.serve import is_unexplained


class Session:
    #: That of the latest request that named one.
    job: Job | None = None
    backend: Backend
    program: Program
    _facts: dict[str, str]
    _inputs: tuple[Inputs, Inputs]
    _examples: Any = None
    _compilations = 0
    _peak_is_own = False

    def _take_on(self, fields: dict[str, Any]) -> Job:
        """Remember the job, and keep the libraries that it will import from calling home."""
        job = self.job = Job(**fields)
        os.environ.update(telemetry.switches(but=job.env))
        return job

    def encode(
        self, job: dict[str, Any], batching: list[Any], given: dict[str, Any], stem: str
    ) -> Encoded:
        """Batch the user's rows into the files at ``stem``. That process loads no model.

        The rows come in the request, so that their text is never in a temporary file.
        """
        asked = self._take_on(job)
        from duelbench.worker.inputs.encoding import Batching, encode

        return encode(asked, Batching(*batching), given, InputFiles.at(stem))

    def ask_makers(self, job: dict[str, Any], questions: list[Any]) -> MakersAnswered:
        """Answer rows with the outside code that users run. That process does nothing else."""
        asked = self._take_on(job)
        with memory.collecting_seldom():
            from duelbench.worker.models.makers import answers_of

            return answers_of(asked, questions)

    def example(self, job: dict[str, Any], shape: list[Any], files: list[str]) -> Encoded:
        """Call a module's ``inputs``. This process, too, loads no model."""
        asked = self._take_on(job)
        from duelbench.worker.usercode.examples import Examples

        examples: Examples = self._examples or Examples(asked)
        self._examples = examples
        return examples.save(asked, shape[0], shape[1], files)

    def survey(self, job: dict[str, Any], packages: list[str]) -> Surveyed:
        asked = self._take_on(job)
        from duelbench.worker.models.survey import survey

        return survey(asked, packages)

    def import_backend(self, **fields: Any) -> Imported:
        job = self._take_on(fields)
        with memory.collecting_seldom():
            return {"can_fork": forking.is_safe(_backend_class(job), job)}

    def import_model(self, **fields: Any) -> Imported:
        """Asked of a parent once a child has loaded the model, to spare later ones the imports."""
        job = self._take_on(fields)
        _backend_class(job).import_model(job)
        return self.import_backend(**fields)

    def open(self, **fields: Any) -> Opened:
        """Start the framework and read the model's config."""
        kind = _backend_class(job := self._take_on(fields))
        # In two steps, so that it is there to explain an error in its own constructor.
        self.backend = kind.__new__(kind)
        self.backend.job = job
        kind.__init__(self.backend, job)
        found = self.backend.architecture()
        return Opened(
            vocab_size=found.vocab_size,
            width=found.width,
            longest=found.longest,
            pad_id=found.pad_id,
            medium=found.medium,
        )

    def load(self, calibration: str | None = None) -> Loaded:
        backend = self.backend
        backend.calibration = Inputs.load(calibration) if calibration else None
        backend.fetch()
        gc.freeze()  # or a collection over the libraries' million objects may fall into load_s
        started = perf_counter()
        backend.load()
        backend.synchronize()
        build_s = perf_counter() - started
        load_s = build_s - backend.untimed_s if backend.is_loaded else None
        versions = {"version.python": platform.python_version(), "version.numpy": np.__version__}
        facts = self._facts = versions | backend.facts()
        memory.trim()
        gc.freeze()  # and those between shapes skip the model's too
        peak = memory.peak_bytes()
        memory.reset_peak()
        return {"load_s": load_s, "build_s": build_s, "facts": facts, "peak_bytes": peak}

    def prepare(self, timed: str, checked: str) -> Prepared:
        """Trace or compile for the inputs in one file, and read the outputs for the other's."""
        self._inputs = Inputs.load(timed), Inputs.load(checked)
        return self._prepare()

    def reconsider(self) -> Reconsidered:
        """The driver has found the outputs wrong. The backend may know why, or do better."""
        return {"prepared": self._prepare(is_retry=True) if self._tries_again(None) else None}

    def _tries_again(self, error: Exception | None) -> bool:
        if tries_again := self.backend.reconsider(*self._inputs, error):
            vars(self).pop("program", None)
        return tries_again

    def _prepare(self, is_retry: bool = False) -> Prepared:
        try:
            return self._prepare_once(*self._inputs)
        except Exception as error:
            # Asked after a retry too, since the backend may know the cause by then.
            tries_again = is_unexplained(error, self.backend) and self._tries_again(error)
            if is_retry or not tries_again:
                raise
        return self._prepare(is_retry=True)

    def _prepare_once(self, timed: Inputs, checked: Inputs) -> Prepared:
        observed = self.backend.observe(timed)
        started = perf_counter()
        program = self.program = _program_for(self.backend, timed)
        prepare_s = perf_counter() - started
        if program.changes_weights:
            outputs = packing.pack(program.outputs_for(checked))
        prepare_s += sum(self._time(program.call) for _ in range(program.compile_calls)) / 1000
        calls = program.compile_calls * len(_calls_of(program))
        facts = observed | program.facts() | {"prepare_calls": str(calls)}
        _check_applied(self.backend.job, self._facts | facts)
        for first_token in _first_tokens_of(program) * program.compile_calls:
            first_token()
        if not program.changes_weights:
            outputs = packing.pack(program.outputs_for(checked))
        preparing_peak = memory.peak_bytes()
        self._settle()
        return {
            "prepare_s": prepare_s,
            "model_bytes": self.backend.model_bytes(),
            "outputs": outputs,
            "facts": facts,
            "notes": self.backend.notes,
            "peak_bytes": preparing_peak,
        }

    def _settle(self) -> None:
        """What compiles or is allocated from here on belongs to the timing."""
        self._compilations = self.program.compilations()
        memory.trim()
        self._peak_is_own = memory.reset_peak()
        self.backend.reset_device_peak()

    def answer(self, file: str, start: int, stop: int, given: list[Any] | None = None) -> Answered:
        """The answers for some of the batches in a file. Comes before any turn."""
        if not isinstance(program := self.program, Batched):
            raise Unsupported(f"{type(program).__name__} gives no answers, which data needs")
        return self._gathered(
            Inputs.load(file, slice(start, stop)),
            lambda batch, answered: program.answers(batch, given and given[answered:]),
        )

    def _gathered(
        self, inputs: Inputs, answers_for: Callable[[Batch, int], Sequence[Any] | None]
    ) -> Answered:
        """``answers_for`` takes a batch, and how many rows were answered before it."""
        answers: list[Any] = []
        for batch in inputs.batches:
            if (found := answers_for(batch, len(answers))) is None:
                return {"answers": None}
            answers += found
        self._settle()
        return {"answers": answers}

    def answer_together(self, file: str, most_tokens: int) -> Answered:
        """The same for a whole file of single texts, sooner. Only eager floats answer alike so."""
        assert isinstance(self.program, Batched)
        answers: dict[int, Any] = {}
        for places, batch in joined(Inputs.load(file).batches, most_tokens):
            if (found := self.program.answers(batch, None)) is None:
                return {"answers": None}
            answers.update(zip(places, found, strict=True))
        return {"answers": [answers[place] for place in sorted(answers)]}

    def printed(self, file: str, labels: list[str]) -> Answered:
        """The answers for a whole file, as a handed-over script would print them."""
        from duelbench.worker.predicting import Predicting

        if not isinstance(program := self.program, Predicting):
            raise Unsupported(f"{type(program).__name__} is no Predicting, which data needs")
        return self._gathered(Inputs.load(file), lambda batch, _: program.printed(batch, labels))

    def hand_over(self, folder: str) -> Handed:
        from duelbench.worker.process.hand_over import hand_over

        with disks.naming_a_full_one(self.backend.job, output=Path(folder)):
            return hand_over(self.backend, self.program, Path(folder))

    def turn(self, calls: int, lead_in: int = 0, core: int | None = None) -> Timed:
        """Time ``calls`` calls, after ``lead_in`` that only warm the caches. Begin on ``core``.

        On the user's data each is a pass, and every batch in it has a time of its own.
        """
        program, parts = self.program, _calls_of(self.program)
        # A move lands on the core of a helper thread, which costs the next call about 6 ms.
        if lead_in or len(parts) > 1 or self.backend.job.threads == 1:
            cores.move_to(core)
        if len(parts) > 1:  # a pass may be too long for a lead-in, and its first call still short
            self._time(parts[-1])
        for _ in range(lead_in):
            self._time(program.call)
        timed = [self._clock(part) for _ in range(calls) for part in parts]
        first_token_ms = [self._time(first) for first in _first_tokens_of(program) * calls]
        return {
            "started_s": [started_s for started_s, _ in timed],
            "latency_ms": [latency_ms for _, latency_ms in timed],
            "first_token_ms": first_token_ms,
            "core": cores.current(),
        }

    def finish(self) -> Finished:
        """Read the shape's peaks, then let go of it."""
        if self.program.compilations() != self._compilations:
            raise RuntimeError("the model was traced or compiled again while it was being timed")
        peak = memory.peak_bytes() if self._peak_is_own else None
        device_peak = self.backend.device_peak_bytes()
        reusable = not self.program.changes_weights and self.backend.is_as_loaded()
        files = {name: str(path) for name, path in self.program.files().items()}
        del self.program
        self.backend.release()
        memory.trim()
        memory.reset_peak()
        return {
            "peak_bytes": peak,
            "device_peak_bytes": device_peak,
            "reusable": reusable,
            "resting_bytes": memory.resident_bytes(),
            "files": files,
        }

    def _time(self, call: Callable[[], object]) -> float:
        return self._clock(call)[1]

    def _clock(self, call: Callable[[], object]) -> tuple[float, float]:
        """Return when the call began, in seconds, and how many milliseconds it took."""
        synchronize = self.backend.synchronize
        started = perf_counter()
        call()
        synchronize()
        return started, round((perf_counter() - started) * 1000, 6)


def _calls_of(program: Program) -> Sequence[Callable[[], object]]:
    """Those that are timed apart."""
    return program.batch_calls if isinstance(program, Batched) else [program.call]


def _first_tokens_of(program: Program) -> list[Callable[[], object]]:
    if isinstance(program, Batched):
        return [*program.first_token_calls]
    return [program.first_token] if program.first_token else []


def _check_applied(job: Job, facts: dict[str, str]) -> None:
    if job.precision.is_lossy and not float(facts.get("int8_share", 0)) > 0:
        told = facts.get("engine_precision") or "the backend has no tag int8_share above 0"
        raise RuntimeError(f"dtype={job.dtype}, but no matrix product ran in int8 ({told})")
    for name, value in job.options.items():
        if (told := facts.get(name, "missing")).lower() != value:
            raise RuntimeError(f"options.{name}={value}, but the backend's tag {name} is {told}")
    for name, value in job.env.items():
        if value not in (HIDDEN, os.environ.get(name)):
            raise RuntimeError(
                f"env.{name} was overwritten by the backend or a library; leave it out"
            )


def _program_for(backend: Backend, inputs: Inputs) -> Program:
    """A subclass that overrides ``prepare`` alone must not be bypassed by its parent."""
    if backend.job.task == "predict" and not backend.can_predict:
        raise Unsupported(f"{type(backend).__name__} does not run task=predict")
    for owner in type(backend).__mro__:
        if "prepare_inputs" in vars(owner):
            return backend.prepare_inputs(inputs)
        if "prepare" in vars(owner):
            if backend.job.task == "predict":
                raise Unsupported(f"{owner.__name__} has no prepare_inputs for task=predict")
            break
    return Backend.prepare_inputs(backend, inputs)


def _backend_class(job: Job) -> type[Backend]:
    if refusal := refusal_of(job):
        raise Unsupported(refusal)
    if job.backend_path and job.backend_path not in sys.path:
        sys.path.append(job.backend_path)
    if not (backend := backend_of(job, job)):
        raise Unsupported(f"{job.backend} runs no module; use framework=torch, or tf for Keras")
    module, _, name = backend.rpartition(".")
    found = getattr(importlib.import_module(module), name, None)
    if not (isinstance(found, type) and issubclass(found, Backend)):
        raise Unavailable(f"{job.backend} is no Backend class; correct the framework's _target_")
    return found
