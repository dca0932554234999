"""The plain script that a person would write: one process, one framework, a loop per shape.

python benchmarks/bare.py FRAMEWORK PLAN [ONNX_FILE]

PLAN is JSON: a list of [config, shapes], and a shape is [batch, seq_len, warm-up calls, timed
calls]. Where shapes is null they are read from standard input. For each it prints a line with the
calls' ms. It uses none of duelbench's code.
"""

import functools
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

Caller = Callable[[int, int], Callable[[], object]]


def with_torch(config: Any) -> Caller:
    import torch
    from transformers import AutoModel

    torch.set_grad_enabled(False)
    model = AutoModel.from_config(config).eval()

    def caller(batch: int, seq_len: int) -> Callable[[], object]:
        ids = torch.randint(5, config.vocab_size, (batch, seq_len))
        return lambda: model(input_ids=ids)

    return caller


def with_tf(config: Any) -> Caller:
    import tensorflow as tf
    from transformers import TFAutoModel

    model = TFAutoModel.from_config(config)

    def caller(batch: int, seq_len: int) -> Callable[[], object]:
        ids = tf.random.uniform((batch, seq_len), 5, config.vocab_size, tf.int32)
        function = tf.function(lambda ids: model(input_ids=ids, training=False))
        return lambda: function(ids)

    return caller


def with_ort(config: Any) -> Caller:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import numpy as np
    import onnxruntime

    session = onnxruntime.InferenceSession(sys.argv[3])

    def caller(batch: int, seq_len: int) -> Callable[[], object]:
        ids = np.random.default_rng().integers(5, config.vocab_size, (batch, seq_len))
        return lambda: session.run(None, {"ids": ids})

    return caller


def main(framework: str, plan: str) -> None:
    os.environ.update(USE_TORCH=str(int(framework == "torch")), USE_TF=str(int(framework == "tf")))
    from transformers import AutoConfig

    builders = {"torch": with_torch, "tf": with_tf, "ort": with_ort}
    for settings, shapes in json.loads(plan):
        config = AutoConfig.for_model(**settings, use_cache=False)
        caller = functools.cache(builders[framework](config))
        for batch, seq_len, warmup, samples in shapes or map(json.loads, sys.stdin):
            call = caller(batch, seq_len)
            latencies_ms = []
            for _ in range(warmup + samples):
                started = time.perf_counter()
                call()
                latencies_ms.append((time.perf_counter() - started) * 1000)
            print(json.dumps(latencies_ms[warmup:]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:3])
