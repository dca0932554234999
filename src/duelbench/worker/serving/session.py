"""The requests that a worker answers, in the order they come: import, open, load, each shape.

Each public method of ``Session`` is one request, and ``protocol/replies.py`` has their replies.
"""

import gc
import os
import platform
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from duelbench.core.inputs import InputFiles, Inputs
from duelbench.protocol import packing, telemetry
from duelbench.protocol.job import Job
from duelbench.protocol.replies import (
    Answered,
    Arithmetic,
    Done,
    Encoded,
    Finished,
    Handed,
    Imported,
    Loaded,
    MakersAnswered,
    Opened,
    Peak,
    Prepared,
    Profiled,
    Reconsidered,
    Requested,
    Served,
    Surveyed,
    Timed,
)
from duelbench.worker.backend import Backend, Program, Unsupported
from duelbench.worker.backends.hiding import import_transformers
from duelbench.worker.process import cores, disks, memory
from duelbench.worker.process.errors import is_unexplained
from duelbench.worker.serving import answering, forking, proofs, timing
from duelbench.worker.serving.choosing import backend_class_of
from duelbench.worker.serving.requests import Requests
from duelbench.worker.serving.rounds import Rounds


class Session:
    #: The job of the latest request that named one.
    job: Job | None = None
    backend: Backend
    program: Program
    _loaded_facts: dict[str, str]
    _timed_inputs: Inputs
    _checked_inputs: Inputs
    _examples: Any = None
    _requests: Requests | None = None
    _at_end_of_timing: Finished | None = None
    _rounds: Rounds
    _leftovers: memory.Leftovers
    _compilations_before_timing = 0
    #: Whether the peak of memory could be restarted, so that it is the timing's own.
    _peak_was_reset = False

    def _take_on(self, fields: dict[str, Any]) -> Job:
        """Remember the job, and keep the libraries that it will import from calling home."""
        self.job = Job(**fields)
        os.environ.update(telemetry.switches(but=self.job.env))
        return self.job

    # Requests to a process that loads no backend. Each imports only what it needs.

    def encode(
        self, job: dict[str, Any], batching: list[Any], given: dict[str, Any], stem: str
    ) -> Encoded:
        """Batch the user's rows into the files at ``stem``.

        The rows come in the request, so that their text is never in a temporary file.
        """
        taken_job = self._take_on(job)
        import_transformers()
        from duelbench.worker.inputs.encoding import Batching, encode

        return encode(taken_job, Batching(*batching), given, InputFiles.at(stem))

    def ask_makers(
        self, job: dict[str, Any], questions: list[Any], new_tokens: int | None = None
    ) -> MakersAnswered:
        """Answer rows with the outside code that users run. That process does nothing else."""
        taken_job = self._take_on(job)
        with memory.collecting_seldom():
            from duelbench.worker.serving.makers import answers_of

            return answers_of(taken_job, questions, new_tokens)

    def example(self, job: dict[str, Any], shape: list[Any], files: list[str]) -> Encoded:
        """Call a module's ``inputs``, and save what it returns in the files."""
        taken_job = self._take_on(job)
        from duelbench.worker.usercode.examples import Examples

        examples: Examples = self._examples or Examples(taken_job)
        self._examples = examples
        batch, seq_len = shape
        return examples.save(taken_job, batch, seq_len, files)

    def survey(self, job: dict[str, Any], packages: list[str]) -> Surveyed:
        """Say which head the checkpoint has, and which of the packages are missing."""
        taken_job = self._take_on(job)
        import_transformers()
        from duelbench.worker.serving.survey import survey

        return survey(taken_job, packages)

    # Requests for one model.

    def import_backend(self, **fields: Any) -> Imported:
        """Import the backend, and say whether fresh workers may be forked from this process."""
        job = self._take_on(fields)
        if job.cores:  # before any library counts its cores, or takes memory from a node
            cores.hold_to(job.cores)
        with memory.collecting_seldom():
            return {"can_fork": forking.is_safe(backend_class_of(job), job)}

    def import_model(self, **fields: Any) -> Imported:
        """Import what the model needs, to spare later children that.

        A parent is asked for it once one of its children has loaded the model.
        """
        job = self._take_on(fields)
        backend_class_of(job).import_model(job)
        return self.import_backend(**fields)

    def open(self, **fields: Any) -> Opened:
        """Start the framework and read the model's config."""
        job = self._take_on(fields)
        backend_class = backend_class_of(job)
        # In two steps, so that the backend is there to explain an error in its own constructor.
        self.backend = backend_class.__new__(backend_class)
        self.backend.job = job
        backend_class.__init__(self.backend, job)
        architecture = self.backend.architecture()
        return Opened(
            vocab_size=architecture.vocab_size,
            width=architecture.width,
            longest=architecture.longest,
            pad_id=architecture.pad_id,
            medium=architecture.medium,
            kind=architecture.kind,
        )

    def load(self, calibration: str | None = None) -> Loaded:
        """Fetch and build the model. ``calibration`` is the file of the rows to calibrate on."""
        backend = self.backend
        backend.calibration = Inputs.load(calibration) if calibration else None
        backend.fetch()
        gc.freeze()  # or a collection over the libraries' million objects may fall into load_s
        started_s = perf_counter()
        backend.load()
        backend.synchronize()
        build_s = perf_counter() - started_s
        load_s = build_s - backend.untimed_s if backend.is_loaded else None
        versions = {"version.python": platform.python_version(), "version.numpy": np.__version__}
        self._loaded_facts = versions | backend.facts()
        memory.trim()
        gc.freeze()  # so that the collections between shapes skip the model's objects too
        peak_bytes = memory.peak_bytes()
        memory.reset_peak()
        return {
            "load_s": load_s,
            "build_s": build_s,
            "facts": self._loaded_facts,
            "peak_bytes": peak_bytes,
        }

    # Requests for one shape.

    def prepare(self, timed: str, checked: str) -> Prepared:
        """Trace or compile for the inputs in one file, and read the outputs for the other's."""
        self._timed_inputs = Inputs.load(timed)
        self._checked_inputs = Inputs.load(checked)
        return self._prepare()

    def reconsider(self) -> Reconsidered:
        """Tell the backend that the outputs were wrong. It may know why, or do better."""
        if self._backend_tries_again(None):
            return {"prepared": self._prepare(is_retry=True)}
        return {"prepared": None}

    def _backend_tries_again(self, error: Exception | None) -> bool:
        tries_again = self.backend.reconsider(self._timed_inputs, self._checked_inputs, error)
        if tries_again and hasattr(self, "program"):
            del self.program  # so that its memory is free for the next
        return tries_again

    def _prepare(self, is_retry: bool = False) -> Prepared:
        """Prepare the program, and after an unexplained error let the backend try once more."""
        try:
            return self._prepare_once()
        except Exception as error:
            # Asked after a retry too, since the backend may know the cause by then.
            tries_again = is_unexplained(error, self.backend) and self._backend_tries_again(error)
            if is_retry or not tries_again:
                raise
        return self._prepare(is_retry=True)

    def _prepare_once(self) -> Prepared:
        backend = self.backend
        observed_facts = backend.observe(self._timed_inputs)
        if backend.job.task_kind.predicts and not backend.can_predict:
            raise Unsupported(f"{type(backend).__name__} does not run task={backend.job.task}")
        started_s = perf_counter()
        program = self.program = backend.prepare_inputs(self._timed_inputs)
        prepare_s = perf_counter() - started_s
        prepare_calls = program.compile_calls * len(program.timed_calls())

        if program.changes_weights:  # so that they are still the reference's when it is checked
            outputs = packing.pack(program.outputs_for(self._checked_inputs))
        for _ in range(program.compile_calls):
            prepare_s += timing.latency_ms(program.call, backend) / 1000
        facts = observed_facts | program.facts() | {"prepare_calls": str(prepare_calls)}
        proofs.check_applied(backend.job, self._loaded_facts | facts)
        for _ in range(program.compile_calls):
            for first_token in program.first_token_calls():
                first_token()
        if not program.changes_weights:
            outputs = packing.pack(program.outputs_for(self._checked_inputs))

        preparing_peak_bytes = memory.peak_bytes()
        self._start_counting()
        return {
            "prepare_s": prepare_s,
            "model_bytes": backend.model_bytes(),
            "outputs": outputs,
            "facts": facts,
            "notes": backend.notes,
            "peak_bytes": preparing_peak_bytes,
        }

    def _start_counting(self) -> None:
        """Count what compiles or is allocated from here on as a part of the timing."""
        self._compilations_before_timing = self.program.compilations()
        memory.trim()
        self._peak_was_reset = memory.reset_peak()
        self.backend.reset_device_peak()

    def answer(self, file: str, start: int, stop: int, given: list[Any] | None = None) -> Answered:
        """Answer the rows of some of the batches in a file. It comes before any turn."""
        inputs = Inputs.load(file, slice(start, stop))
        answers = answering.answers_of(self.program, inputs, given)
        self._start_counting()
        return {"answers": answers}

    def answer_together(self, file: str, most_tokens: int) -> Answered:
        """Answer a whole file of single texts, in batches of at most so many tokens."""
        inputs = Inputs.load(file)
        return {"answers": answering.answers_in_joined_batches(self.program, inputs, most_tokens)}

    def printed(self, file: str, labels: list[str]) -> Answered:
        """Answer the rows of a whole file as a handed-over script would print them."""
        answers = answering.printed_by(self.program, Inputs.load(file), labels)
        self._start_counting()
        return {"answers": answers}

    def hand_over(self, folder: str) -> Handed:
        """Write the prepared model's files into a new folder."""
        from duelbench.worker.hand_over import hand_over

        with disks.naming_a_full_one(self.backend.job, output=Path(folder)):
            return hand_over(self.backend, self.program, Path(folder))

    def turn(
        self, calls: int, lead_in: int = 0, core: int | None = None, start_at_s: float = 0
    ) -> Timed:
        """Time ``calls`` calls, after ``lead_in`` that only warm the caches. Begin on ``core``.

        On the user's data each is a pass, and every batch in it has a time of its own. Several
        instances begin together, when ``time.perf_counter`` reads ``start_at_s``.
        """
        timing.sleep_until(start_at_s)
        return timing.turn(self.program, self.backend, calls, lead_in, core)

    def take_requests(self, arrivals_s: list[float], given: dict[str, Any] | None) -> Requested:
        """Get ready for requests that arrive at these times.

        ``given`` is what ``RowRequests`` takes. Without it, each is a call on the made-up inputs.
        """
        readings = {}
        if given is None:
            call, backend = self.program.call, self.backend
            self._requests = Requests(arrivals_s, lambda _request: timing.clock(call, backend))
        else:
            import_transformers()
            from duelbench.worker.serving.row_requests import RowRequests

            on_rows = RowRequests(self.backend.job, self.program, self._timed_inputs, given)
            readings = on_rows.readings()
            on_rows.warm_up()
            self._requests = Requests(arrivals_s, on_rows.answer)
        self._start_counting()
        return {"readings": readings}

    def rehearse(self, number: int) -> Done:
        """Answer one request untimed, which warms the caches after a pause."""
        assert self._requests
        self._requests.answer(number)
        return {}

    def serve(self, **schedule: Any) -> Served:
        """Answer some of the requests as they arrive. See ``Requests.serve``."""
        assert self._requests
        return self._requests.serve(**schedule)

    def end_timing(self) -> Finished:
        """Read the shape's peaks and files, so that nothing that comes after can change them."""
        if self.program.compilations() != self._compilations_before_timing:
            raise RuntimeError("the model was traced or compiled again while it was being timed")
        if self.backend.job.cores:
            cores.check_held_to(self.backend.job.cores)
        is_reusable = not self.program.changes_weights and self.backend.is_as_loaded()
        self._at_end_of_timing = {
            "peak_bytes": memory.peak_bytes() if self._peak_was_reset else None,
            "mapped_bytes": memory.mapped_bytes(),
            "device_peak_bytes": self.backend.device_peak_bytes(),
            # The preprocessing of requests would stay in the next shape's memory.
            "reusable": is_reusable and not self._requests,
            "resting_bytes": None,
            "files": {name: str(path) for name, path in self.program.files().items()},
        }
        return self._at_end_of_timing

    def finish(self) -> Finished:
        """Read the shape's peaks unless that has been done, then let go of it."""
        reply = self._at_end_of_timing or self.end_timing()
        self._at_end_of_timing = self._requests = None
        del self.program
        self.backend.release()
        memory.trim()
        memory.reset_peak()
        reply["resting_bytes"] = memory.resident_bytes()
        return reply

    # Requests for a profile. The first three come between ``end_timing`` and ``finish``.

    def start_profile(self, batches: int, call_ms: float) -> Done:
        """Get ready to profile so many of the timed batches, each of which took ``call_ms``."""
        self._leftovers = memory.Leftovers()
        self._rounds = Rounds(self.backend, self.program, self._timed_inputs, batches, call_ms)
        return {}

    def profile_a_round(self) -> Done:
        self._rounds.take_one()
        return {}

    def end_profile(self) -> Profiled:
        """Return the profile. A worker in which it has left memory takes on no other shape."""
        assert self._at_end_of_timing
        reply = self._rounds.finish()
        del self._rounds
        if self._leftovers.would_show():
            self._at_end_of_timing["reusable"] = False
        return reply

    def count(self, timed: str, batches: int) -> Arithmetic:
        """Count the arithmetic of the batches that a profile covers. Only plain PyTorch does."""
        from duelbench.worker.backends.pytorch.arithmetic import count

        return count(self.backend, Inputs.load(timed), batches)

    def peak_gflops(self, of: str, threads: int) -> Peak:
        """Measure the machine's peak for matrix products of a dtype."""
        from duelbench.worker.backends.pytorch import peaks

        return {"value": peaks.peak_gflops(of, threads)}

    def bandwidth(self, of: int, threads: int) -> Peak:
        """Measure how fast the machine reads weights of so many bytes."""
        from duelbench.worker.backends.pytorch import peaks

        return {"value": peaks.bandwidth_gb_per_s(of, threads)}
