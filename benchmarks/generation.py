"""Small language models: ONNX Runtime against PyTorch, GenAI by hand and llama.cpp, and ``tune``.

    python benchmarks/generation.py sst2-test.tsv [--model NAME] [--part NAME] [--keep FOLDER]

Each line of the file begins with a sentence, up to a tab. They are joined into chats of 128 tokens.
``speed`` needs llama.cpp's programs on the PATH, as from conda-forge, and ``pip install gguf``.
``tune`` runs from an empty cache, and then races and judges every kind of blocks beside its pick.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from by_hand import llama_cpp
from engines import judged, slowdown, with_interval
from harness import ROOT, RUN, Measured, cells_in, options_for, sweep, timed, workspace

from duelbench.catalog.decoders import BLOCK_SIZES
from duelbench.measure.host import machine
from duelbench.portable.generation import fitting_message

MODELS = {size: f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M")}
PROMPT_TOKENS, NEW_TOKENS = 128, 64
ROWS, JUDGED_ROWS = 200, 24
#: By the builder's precision: the setup of duelbench's that does the same.
TWINS = {"fp32": "ort-graph", "int8": "ort-graph-int8_blocks", "int4": "ort-graph-int4_blocks"}
ROUNDS_WITH_LLAMA_CPP = 3
MOST_SLOWDOWN, LEAST_SPEEDUP, MOST_KL, AIMED_SHARE_OF_BANDWIDTH = 1.05, 5, 0.01, 0.7
MOST_TUNE_S, LEAST_SHARE_OF_THE_BEST = 300, 0.95


def downloaded(model: str) -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(model, allow_patterns=["*.json", "*.txt", "model.safetensors"]))


def write_prompts(sentences_file: Path, model: str, file: Path) -> None:
    """Write messages that have the prompt's length with the chat template around them."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    sentences = [line.split("\t")[0] for line in sentences_file.read_text().splitlines()]
    step = len(sentences) // ROWS
    messages = (
        "Sum up these film reviews: " + " / ".join((sentences * 2)[start : start + 3 * step])
        for start in range(0, ROWS * step, step)
    )
    file.write_text("\n".join(fitting_message(tokenizer, one, PROMPT_TOKENS) for one in messages))


def keys_for(model: str, prompts: Path) -> list[str]:
    chat = ["task=generate", "chat=true", f"new_tokens={NEW_TOKENS}"]
    return [f"checkpoint={model}", f"data={prompts}", *chat]


def raced(place: Path, *keys: str, judged_rows: int, samples: int) -> dict[str, Measured]:
    """Race on one prompt, print each setup's figures, and return the cells by their labels."""
    sizes = [f"judge_rows={judged_rows}", "time_rows=1", f"measure.samples={samples}"]
    cells = cells_in(sweep(place, *keys, *sizes, "measure.warmup=1"))
    for result in (cell.result for cell in cells):
        text = f"first token {result.timed.first_token_ms:.0f} ms"
        text += f", then {result.later_tokens_per_s:.1f}/s, {result.timed.latency_median_ms:.0f} ms"
        text += f", KL {result.kl_divergence:.4f} (to {result.kl_divergence_high or 0:.4f})"
        text += f", agreement {result.agreement:.1%}, {result.model_size_mb or 0:.0f} MB"
        print(f"       {result.setup}: {text}", flush=True)
    return {cell.result.setup: cell for cell in cells}


def bandwidth_gb_per_s() -> float:
    """Return the best rate at which all cores together read a gigabyte."""
    numbers = np.ones(2**27, np.int64)
    cores = machine.usable_cores()
    rates = []
    with ThreadPoolExecutor(cores) as threads:
        for _ in range(10):
            started_s = time.perf_counter()
            list(threads.map(np.bitwise_or.reduce, np.array_split(numbers, cores)))
            rates.append(numbers.nbytes / (time.perf_counter() - started_s) / 1e9)
    return max(rates)


def gb_read_for_a_token(cell: Measured, checkpoint: Path) -> float:
    """Return the size of the graph less its embedding, of which a token reads only one row."""
    config = json.loads((checkpoint / "config.json").read_text())
    embedding_mb = config["vocab_size"] * config["hidden_size"] * 4 / 1e6
    return (cell.result.model_size_mb - embedding_mb) / 1000


def speed(place: Path, model: str, prompts: Path) -> list[bool]:
    os.environ["GRAPHS_MADE_BY_HAND"] = tempfile.mkdtemp(dir=place)
    checkpoint, keys = downloaded(model), keys_for(model, prompts)
    grid = ["framework=torch,ort,genai", "dtype=float32,int8_blocks,int4_blocks"]
    grid += [f"options.precision={','.join(TWINS)}", f"--config-dir={ROOT / 'benchmarks/by_hand'}"]
    bandwidth_before = bandwidth_gb_per_s()
    cells = raced(place, *keys, *grid, judged_rows=JUDGED_ROWS, samples=12)
    verdicts = []
    for precision, label in TWINS.items():
        ratio = slowdown(cells[label], cells[f"genai-made-precision.{precision}"])
        text = f"{label} takes {with_interval(ratio)} of GenAI's time"
        verdicts.append(judged(ratio.value <= MOST_SLOWDOWN, text))

    int8 = cells[TWINS["int8"]].result
    gain = int8.later_tokens_per_s / cells["torch-eager"].result.later_tokens_per_s
    text = f"int8_blocks writes {gain:.1f}x as fast as PyTorch, at a KL of {int8.kl_divergence:.4f}"
    verdicts.append(judged(gain >= LEAST_SPEEDUP and int8.kl_divergence_high <= MOST_KL, text))

    bandwidth = max(bandwidth_before, bandwidth_gb_per_s())  # other machines on the host share it
    for precision, label in TWINS.items():
        cell = cells[label]
        share = gb_read_for_a_token(cell, checkpoint) * cell.result.later_tokens_per_s / bandwidth
        text = f"{label} reads its weights at {share:.0%} of {bandwidth:.0f} GB/s"
        if precision == "int8":
            verdicts.append(judged(share >= AIMED_SHARE_OF_BANDWIDTH, text))
        else:
            print(f"       {text}")
    return verdicts + against_llama_cpp(place, checkpoint, keys)


def against_llama_cpp(place: Path, checkpoint: Path, keys: list[str]) -> list[bool]:
    """It has a clock of its own, so whole runs of the two take turns."""
    file = Path(tempfile.mkdtemp(dir=place), "model.gguf")
    llama_cpp.write_q8_0(checkpoint, file)
    ours, theirs = [], []
    for _ in range(ROUNDS_WITH_LLAMA_CPP):
        cores = machine.usable_cores()
        theirs.append(llama_cpp.first_token_ms_and_rate(file, PROMPT_TOKENS, NEW_TOKENS, cores))
        on_ids = [key for key in keys if not key.startswith(("data", "chat"))]
        on_ids += [f"seq_len={PROMPT_TOKENS}", "framework=ort", "dtype=int8_blocks"]
        (cell,) = cells_in(sweep(place, *on_ids, "measure.samples=6", "measure.warmup=1"))
        ours.append((cell.result.timed.first_token_ms, cell.result.later_tokens_per_s))
    (first_ms, rate), (their_first_ms, their_rate) = (
        map(statistics.median, zip(*rounds, strict=True)) for rounds in (ours, theirs)
    )
    return [
        judged(rate > their_rate, f"{rate:.0f} tokens/s, and llama.cpp's q8_0 {their_rate:.0f}"),
        judged(
            first_ms < their_first_ms, f"first token {first_ms:.0f} ms, and {their_first_ms:.0f}"
        ),
    ]


def tune(place: Path, model: str, prompts: Path) -> list[bool]:
    folder = Path(tempfile.mkdtemp(dir=place))
    keys = [*keys_for(model, prompts), f"cache_dir={folder / 'cache'}"]
    took_s, printed = timed([*RUN, "tune", *keys, f"--output={folder / 'deploy'}"], place)
    (folder / "printed.txt").write_text(printed)
    decision = json.loads((folder / "deploy/decision.json").read_text())
    text = f"tune took {took_s:.0f} s, and picked {decision['in_words']}"
    verdicts = [judged(took_s <= MOST_TUNE_S, f"{text}, at {decision['speedup']:.1f}x")]
    (plain_4,) = (one for one in decision["others"] if one["setup"] == TWINS["int4"])
    verdicts.append(judged(plain_4["rejected"], f"plain 4 bits: {plain_4['why']}"))

    grid = ["framework=ort", "dtype=int8_blocks,int4_blocks"]
    grid.append(f"options.block_size={','.join(BLOCK_SIZES)}")
    cells = raced(place, *keys, *grid, judged_rows=2 * JUDGED_ROWS, samples=20)
    grid = ["framework=ort", "dtype=int8_blocks,int4_blocks", "options.keep_int8=25,50,75"]
    mixed = raced(place, *keys, *grid, judged_rows=JUDGED_ROWS // 2, samples=10)
    has_no_better_mix = all(
        cell.result.kl_divergence > MOST_KL for label, cell in mixed.items() if "int4" in label
    )
    verdicts.append(judged(has_no_better_mix, "no mix of 4 and 8 bits meets the limit"))
    fitting = [cell for cell in cells.values() if cell.result.kl_divergence <= MOST_KL]
    best = min(fitting, key=lambda cell: cell.result.timed.latency_median_ms)
    pick = cells.get(decision["setup"])
    share = slowdown(best, pick).value if pick else 0
    text = f"the pick has {share:.2f} of the speed of the best that fits, {best.result.setup}"
    return [*verdicts, judged(pick in fitting and share >= LEAST_SHARE_OF_THE_BEST, text)]


def main() -> int:
    parts = {"speed": speed, "tune": tune}
    options = options_for(__doc__, MODELS, parts)
    print(machine.facts()["hardware.cpu"])
    verdicts = []
    with workspace(options.keep) as place:
        for size in options.model or MODELS:
            prompts = place / "prompts.txt"
            write_prompts(options.file, MODELS[size], prompts)
            for name in options.part or parts:
                if name == "speed" or size == "135M":
                    print(f"{size}, {name}", flush=True)
                    verdicts += parts[name](place, MODELS[size], prompts)
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
