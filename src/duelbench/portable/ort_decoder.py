"""Generate with a decoder's graph in ONNX Runtime, one token at a time."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from onnxruntime import OrtValue

from duelbench.portable.rows import Array

#: An input that begins so is a part of the KV cache. The other name is that part as an output.
PAST = "past_key_values"
PRESENT = "present"


class Continuation:
    """A batch of prompts that the model has read, and that up to ``steps`` tokens may follow.

    The KV cache is allocated once, and the graph writes into it in place.
    """

    def __init__(self, session: Any, prompts: Mapping[str, Array], steps: int) -> None:
        self._session = session
        self._binding = session.io_binding()
        self._input_names = {graph_input.name for graph_input in session.get_inputs()}
        is_token = prompts["attention_mask"].astype(bool)
        self._lengths = is_token.sum(axis=1)
        rows, longest = len(is_token), int(self._lengths.max())
        self._allocate(rows, longest + steps)

        # The graph wants padding behind a prompt, whichever side it came on.
        ids = np.zeros((rows, longest), np.int64)
        ids[np.arange(longest) < self._lengths[:, None]] = prompts["input_ids"][is_token]
        self._run(ids, np.tile(np.arange(longest), (rows, 1)))
        if self._lengths.min() < longest:
            # It scores only the last position, which is padding in the shorter rows. So every
            # row's own last token is given once more, into the same place of the cache.
            self._run_on_last(ids[np.arange(rows), self._lengths - 1])

    @property
    def scores(self) -> Array:
        """The logits of each row's next token. The next step overwrites them."""
        return self._logits[:, -1]

    def append(self, tokens: Array) -> None:
        """Add one token to each row."""
        self._lengths += 1
        self._run_on_last(tokens)

    def _allocate(self, rows: int, positions: int) -> None:
        self._cache = []  # the binding does not keep its buffers alive
        for graph_input in self._session.get_inputs():
            if graph_input.name.startswith(PAST):
                _, heads, _, head_size = graph_input.shape
                zeros = np.zeros((rows, heads, positions, head_size), np.float32)
                part = OrtValue.ortvalue_from_numpy(zeros)
                self._binding.bind_ortvalue_input(graph_input.name, part)
                self._binding.bind_ortvalue_output(graph_input.name.replace(PAST, PRESENT), part)
                self._cache.append(part)
        logits = next(output for output in self._session.get_outputs() if output.name == "logits")
        self._logits = np.empty((rows, *logits.shape[1:]), np.float32)
        self._binding.bind_ortvalue_output("logits", OrtValue.ortvalue_from_numpy(self._logits))

    def _run_on_last(self, tokens: Array) -> None:
        self._run(tokens[:, None], self._lengths[:, None] - 1)

    def _run(self, ids: Array, positions: Array) -> None:
        mask = np.arange(self._lengths.max()) < self._lengths[:, None]
        arrays = {"input_ids": ids, "attention_mask": mask, "position_ids": positions}
        feed = {name: arrays[name].astype(np.int64) for name in arrays.keys() & self._input_names}
        for name, array in feed.items():
            self._binding.bind_cpu_input(name, array)
        self._session.run_with_iobinding(self._binding)


def greedy_steps(session: Any, prompts: Mapping[str, Array], steps: int) -> Iterator[Array]:
    """Yield each row's likeliest next token, so many times. No end token stops it."""
    continuation = Continuation(session, prompts, steps)
    for step in range(1, steps + 1):
        tokens = continuation.scores.argmax(axis=-1)
        yield tokens
        if step < steps:
            continuation.append(tokens)
