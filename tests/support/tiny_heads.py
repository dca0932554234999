"""Write a tiny checkpoint of each kind, and what its makers' own code answers for some rows.

Run as a script, so that the tests' process imports no framework.
"""

import json
import random
import sys
from pathlib import Path

import probe
import shared
import warm

WORDS = [a + b for a in "bdfgk" for b in ("a", "e", "i", "o", "u", "an", "en", "in")]
_chance = random.Random(0)
TEXTS = [" ".join(_chance.choices(WORDS, k=_chance.randint(2, 12))) for _ in range(30)]
SINGLE = [[text] for text in TEXTS]
PAIRS = [[" ".join(a.split()[:3]), b] for a, b in zip(TEXTS, TEXTS[::-1], strict=True)]
MASKED = [[f"{text} [MASK] ba"] for text in TEXTS]
TAGS = ["O", "B-A", "I-A", "B-B", "I-B"]
#: Each checkpoint's class, config and rows.
KINDS = {
    "classifier": ("ForSequenceClassification", {"id2label": {0: "no", 1: "yes"}}, SINGLE),
    "nli": ("ForSequenceClassification", {"num_labels": 3}, PAIRS),
    "multi": (
        "ForSequenceClassification",
        {"num_labels": 4, "problem_type": "multi_label_classification"},
        SINGLE,
    ),
    "reranker": ("ForSequenceClassification", {"num_labels": 1}, PAIRS),
    "entities": ("ForTokenClassification", {"id2label": dict(enumerate(TAGS))}, SINGLE),
    "qa": ("ForQuestionAnswering", {}, PAIRS),
    "masked": ("ForMaskedLM", {}, MASKED),
    "embedder": ("Model", {}, SINGLE),
}
BATCHINGS = [(4, 24, "longest"), (1, 24, "longest"), (4, 24, "sorted"), (4, 24, "max_length")]


def home():
    """The checkpoints' folder, which no test may change."""
    return shared.folder("heads", _write)


def _write(folder):
    warm.with_transformers(__file__, folder)
    # transformers 5 has no pipeline for questions. The GPU tests ask none, and so do without 4.
    warm.with_transformers(__file__, folder, "qa", python=probe.TRANSFORMERS_4)


def expected():
    """The makers' answers, by the checkpoint's name."""
    return json.loads((home() / "expected.json").read_text())


def job(home, name, mode="eager", shapes=BATCHINGS, **fields):
    fields = {"weights": "pretrained", "rows": KINDS[name][2]} | fields
    return probe.job(None, mode, shapes, source=str(home / name), task="predict", **fields)


def job_for_int8(home, mode, dtype="float32", options=None, padding="longest", **fields):
    """Its last batch is short, and it has threads for two of OpenVINO's streams."""
    how = {"dtype": dtype, "options": options or {}, "threads": 2}
    return job(home, "nli", mode, [(7, 24, padding)], **how, **fields)


def _embeddings(folder):
    from sentence_transformers import SentenceTransformer, models

    modes = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
    layers = [models.Pooling(32, pooling_mode=modes), models.Dense(6 * 32, 16), models.Normalize()]
    model = SentenceTransformer(modules=[models.Transformer(folder), *layers], device="cpu")
    model.save(folder + "-saved")
    Path(folder).rename(folder + "-plain")
    Path(folder + "-saved").rename(folder)
    return model.encode(TEXTS).tolist()


def _answers(name, folder, rows):
    """Tokens count from the [CLS] at 0, and each word is one token."""
    from transformers import pipeline

    def words_before(text, place):
        return text[:place].count(" ")

    if name == "embedder":
        return _embeddings(folder)
    if name == "masked":
        fill = pipeline("fill-mask", folder, device="cpu")
        return [[fill(text)[0]["token"]] for (text,) in rows]
    if name == "entities":
        tag = pipeline("token-classification", folder, aggregation_strategy="simple", device="cpu")
        return [
            [
                [
                    *(1 + words_before(text, one[end]) for end in ("start", "end")),
                    one["entity_group"],
                ]
                for one in tag(text)
            ]
            for (text,) in rows
        ]
    if name == "qa":
        ask = pipeline("question-answering", folder, device="cpu")
        found = (ask(question=question, context=context) for question, context in rows)
        return [[one["start"], one["end"]] for one in found]
    classify = pipeline("text-classification", folder, top_k=None, device="cpu")
    given = [dict(zip(("text", "text_pair"), row, strict=False)) for row in rows]
    number = {label: n for n, label in classify.model.config.id2label.items()}
    if name == "reranker":
        return [row[0]["score"] for row in classify(given, function_to_apply="none")]
    if name == "multi":
        return [sorted(number[a["label"]] for a in r if a["score"] > 0.5) for r in classify(given)]
    return [number[row[0]["label"]] for row in classify(given)]


def _main(home):
    import torch
    import transformers

    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    (home / "vocab.txt").write_text("\n".join(vocabulary))
    tokenizer = transformers.BertTokenizerFast.from_pretrained(home)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 48, "vocab_size": len(vocabulary), "initializer_range": 0.4}
    answers = {}
    for name, (suffix, config, rows) in KINDS.items():
        torch.manual_seed(1)
        model = getattr(transformers, f"Bert{suffix}")(transformers.BertConfig(**sizes, **config))
        if name == "classifier":  # so that it gives both labels
            logits = model.eval()(**tokenizer(TEXTS, padding=True, return_tensors="pt")).logits
            model.classifier.bias.data -= logits.mean(dim=0).detach()
        for part in (model, tokenizer):
            part.save_pretrained(home / name)
        if name != "qa":
            answers[name] = _answers(name, str(home / name), rows)
    (home / "expected.json").write_text(json.dumps(answers))


def _add_answers(home, name):
    import transformers

    if "question-answering" not in transformers.pipelines.get_supported_tasks():
        return
    file = home / "expected.json"
    answers = {name: _answers(name, str(home / name), KINDS[name][2])}
    file.write_text(json.dumps(json.loads(file.read_text()) | answers))


if __name__ == "__main__":
    home_folder, *names = sys.argv[1:]
    (_add_answers if names else _main)(Path(home_folder), *names)
