"""duelbench's float32 accuracy against that of a plain transformers loop. They must be equal.

    python benchmarks/label_accuracy.py sst2-test.tsv

The file has no header. Each line is a sentence, a tab, and 0 or 1.
"""

import contextlib
import os
import sys
import tempfile
from pathlib import Path

import duelbench

CHECKPOINT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def plain_loop(file: Path) -> tuple[int, int]:
    """How many rows it gets right, and how many there are."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(CHECKPOINT)
    model = AutoModelForSequenceClassification.from_pretrained(CHECKPOINT)
    rows = [line.split("\t") for line in file.read_text("utf-8").splitlines()]
    with torch.no_grad():
        found = [int(model(**tokenizer(t, return_tensors="pt")).logits.argmax()) for t, _ in rows]
    return sum(ours == int(label) for ours, (_, label) in zip(found, rows, strict=True)), len(rows)


def main(file: Path) -> int:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        cells = duelbench.run(
            f"checkpoint={CHECKPOINT}", "task=predict", f"data={file}", "header=false", "labels=2",
            "framework=torch,tf,ort", "batch=16", "padding=sorted", "measure.samples=1",
            "measure.warmup=0",
        )  # fmt: skip
    right, rows = plain_loop(file)
    print(f"The plain loop gets {right} of {rows} right: {right / rows:.6f}")
    print(cells[["setup", "accuracy", "agreement", "agreement_low", "agreement_rows"]])
    return 0 if (cells.accuracy == right / rows).all() else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
