"""Write a classifier with seeded weights, for gpu_check.py, which can download none.

python benchmarks/gpu_classifier.py FOLDER CONFIG_AS_JSON FILE_OF_TEXTS
"""

import json
import re
import sys
from pathlib import Path

import torch
import transformers

SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def write(folder: Path, settings: dict[str, object], texts: list[str]) -> None:
    words = sorted(set(re.findall(r"\w+", " ".join(texts).lower())))
    folder.mkdir()
    (folder / "vocab.txt").write_text("\n".join([*SPECIAL_TOKENS, *words]), "utf-8")
    tokenizer = transformers.BertTokenizerFast.from_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**settings, vocab_size=len(tokenizer))
    model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    # Left as drawn, it would give every text one label, and any setup would agree with it.
    with torch.no_grad():
        logits = model(**tokenizer(texts, padding=True, return_tensors="pt")).logits
        model.classifier.weight /= logits.std()
        model.classifier.bias -= logits.mean(dim=0) / logits.std()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


if __name__ == "__main__":
    target, config_as_json, file = sys.argv[1:]
    write(Path(target), json.loads(config_as_json), Path(file).read_text("utf-8").splitlines())
