"""The plain script that a person would write: one process, one framework, a loop per shape.

python benchmarks/bare.py FRAMEWORK PLAN, where PLAN is JSON: a list of [config, shapes], and a
shape is [batch, seq_len, warm-up calls, timed calls]. Prints the medians in ms. Where
shapes is null they are read from standard input, and each line is answered with its median. It
uses none of duelbench's code.
"""

import functools
import json
import os
import statistics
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


def main(framework: str, plan: str) -> None:
    os.environ["USE_TORCH" if framework == "tf" else "USE_TF"] = "0"
    from transformers import AutoConfig

    medians = []
    for settings, shapes in json.loads(plan):
        config = AutoConfig.for_model(**settings, use_cache=False)
        caller = functools.cache({"torch": with_torch, "tf": with_tf}[framework](config))
        for batch, seq_len, warmup, samples in shapes or map(json.loads, sys.stdin):
            call, latencies = caller(batch, seq_len), []
            for _ in range(warmup + samples):
                started = time.perf_counter()
                call()
                latencies.append((time.perf_counter() - started) * 1000)
            medians.append(statistics.median(latencies[warmup:]))
            print(medians[-1], flush=True)
    print(json.dumps(medians))


if __name__ == "__main__":
    main(*sys.argv[1:])
