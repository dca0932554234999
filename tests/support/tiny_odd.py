"""Write tiny checkpoints whose own settings change their answers, and rows for them.

Run as a script, so that the tests' process imports no framework.
"""

import json
import random
import shutil
import sys
from pathlib import Path

import shared
import warm
from tiny_heads import TAGS, WORDS

_chance = random.Random(2)
#: Up to 150 tokens. Every second word is made of two tokens.
TEXTS = [
    " ".join(_chance.choice(WORDS) + "s" * (place % 2) for place in range(length))
    for length in _chance.sample([*range(2, 22), 40, 70, 90, 100], 24)
]
PAIRS = [(" ".join(WORDS[number : number + 3]), text) for number, text in enumerate(TEXTS)]
LIMIT = 140
PROMPTS = {"query": "ba be ", "document": "ku "}
_SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
_SIZES |= {"intermediate_size": 48, "initializer_range": 0.3}
_VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "##s", *WORDS]
_DECODER = _SIZES | {"vocab_size": len(_VOCABULARY), "num_key_value_heads": 1, "head_dim": 16}


def home():
    """The checkpoints' folder, which no test may change."""
    return shared.folder("odd heads", lambda folder: warm.with_transformers(__file__, folder))


def keys(name, rows="texts"):
    """What a command needs to run this checkpoint on texts, pairs or a folder."""
    columns = ["columns=[a,b]"] if rows == "pairs" else []
    data = home() / f"{rows}.jsonl" if rows in ("texts", "pairs") else rows
    return [f"checkpoint={home() / name}", "task=predict", f"data={data}", *columns]


def _change(file, **values):
    file.write_text(json.dumps(json.loads(file.read_text()) | values))


class _Builder:
    def __init__(self, home):
        import transformers

        self.home, self.hub = home, transformers
        (home / "vocab.txt").write_text("\n".join(_VOCABULARY))

    def tokenizer(self, limit=LIMIT, **options):
        return self.hub.BertTokenizerFast(
            str(self.home / "vocab.txt"), model_max_length=limit, **options
        )

    def decoder_tokenizer(self, **options):
        return self.tokenizer(model_input_names=["input_ids", "attention_mask"], **options)

    def model(self, name, **config):
        self.hub.set_seed(3)
        kind = getattr(self.hub, name)
        return kind(kind.config_class(**config))

    def bert(self, suffix="Model", **config):
        return self.model(f"Bert{suffix}", vocab_size=len(_VOCABULARY), **_SIZES, **config)

    def save(self, name, model, tokenizer=None):
        for part in (model, tokenizer or self.tokenizer()):
            part.save_pretrained(self.home / name)
        return self.home / name

    def embedder(self, name, model=None, tokenizer=None, pooling=(), dense=(), **options):
        from sentence_transformers import SentenceTransformer, models

        body = models.Transformer(str(self.save("body", model or self.bert(), tokenizer)))
        layers = [models.Pooling(32, **dict(pooling)), *(models.Dense(32, n) for n in dense)]
        whole = SentenceTransformer(modules=[body, *layers, models.Normalize()], **options)
        whole.bfloat16().save(str(self.home / name), create_model_card=False)
        return self.home / name


def _classifiers(make):
    sizes = {"vocab_size": len(_VOCABULARY), "num_labels": 3, "pad_token_id": 0}
    xlnet = {"d_model": 32, "n_layer": 1, "n_head": 2, "d_inner": 48, "initializer_range": 0.3}
    make.save("last position", make.model("XLNetForSequenceClassification", **sizes, **xlnet))
    for name, config, pad_token in [
        ("no pad id", {}, "[PAD]"),
        ("pads with its end mark", {}, "[SEP]"),
        ("other pad id", {"pad_token_id": 4}, "[PAD]"),
    ]:
        model = make.model("Qwen3ForSequenceClassification", **_DECODER, **config)
        make.save(name, model, make.decoder_tokenizer(pad_token=pad_token))
    make.save(
        "regression",
        make.bert("ForSequenceClassification", num_labels=1, problem_type="regression"),
    )
    make.save("one logit", make.bert("ForSequenceClassification", num_labels=1))
    distilled = {"dim": 32, "n_layers": 1, "n_heads": 2, "hidden_dim": 48, "initializer_range": 0.3}
    model = make.model("DistilBertForSequenceClassification", **sizes, **distilled)
    make.save("unused token types", model)
    raw = {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}
    make.save("old reranker", make.bert("ForSequenceClassification", num_labels=1, **raw))


def _per_token(make):
    tagger = make.bert("ForTokenClassification", id2label=dict(enumerate([*TAGS, "S-C"])))
    make.save("tagger", tagger)
    shutil.copy(make.home / "vocab.txt", make.save("slow tagger", tagger))
    (make.home / "slow tagger/tokenizer.json").unlink()
    _change(
        make.home / "slow tagger/tokenizer_config.json",
        tokenizer_class="BertJapaneseTokenizer",
        word_tokenizer_type="basic",
    )
    make.save("windows", make.bert("ForQuestionAnswering"), make.tokenizer(limit=48))
    make.save("masked", make.bert("ForMaskedLM"))
    tag = make.hub.pipeline("token-classification", str(make.home / "tagger"), device="cpu")

    def entities(text, strategy):
        return [
            [
                one.get("entity_group") or one["entity"],
                one["start"],
                one["end"],
                float(one["score"]),
            ]
            for one in tag(text, aggregation_strategy=strategy)
        ]

    strategies = ("none", "simple", "first", "max", "average")
    return {strategy: [entities(text, strategy) for text in TEXTS] for strategy in strategies}


def _sentence_models(make):
    import torch
    from safetensors.torch import load_file
    from sentence_transformers import CrossEncoder, SentenceTransformer

    settings = "sentence_bert_config.json"
    _change(make.embedder("short limit") / settings, max_seq_length=16)
    make.embedder("matryoshka", truncate_dim=8, prompts=PROMPTS, default_prompt_name="document")
    unpooled = {"include_prompt": False, "pooling_mode": ["cls", "mean", "weightedmean"]}
    make.embedder("unpooled prompt", pooling=unpooled, prompts=PROMPTS)
    left, last = make.decoder_tokenizer(padding_side="left"), {"pooling_mode": "lasttoken"}
    make.embedder("last token", make.model("Qwen3Model", **_DECODER), left, last, prompts=PROMPTS)
    both_ways = {"use_bidirectional_attention": True, "sliding_window": 8, "pad_token_id": 0}
    both_ways["layer_types"] = ["sliding_attention", "full_attention"]
    gemma = make.model("Gemma3TextModel", **_DECODER, **both_ways)
    make.embedder("both ways", gemma, make.decoder_tokenizer(), dense=[16])
    dense = make.embedder("pickled layer", dense=[16]) / "2_Dense"
    torch.save(load_file(dense / "model.safetensors"), dense / "pytorch_model.bin")
    (dense / "model.safetensors").unlink()
    (make.embedder("setfit") / "model_head.pkl").write_bytes(b"never unpickled")
    # Settings that duelbench does not read.
    _change(
        make.embedder("unread length") / settings, processing_kwargs={"text": {"max_length": 9}}
    )
    _change(make.embedder("unread layer") / settings, config_kwargs={"hidden_act": "relu"})
    _change(make.embedder("too new") / settings, later_setting=True)
    CrossEncoder(str(make.home / "one logit")).save(str(make.home / "reranker"))
    shutil.rmtree(make.home / "body")
    model = SentenceTransformer(str(make.home / "matryoshka"), model_kwargs={"dtype": "float32"})
    return {name: model.float().encode(TEXTS, prompt_name=name).tolist() for name in PROMPTS}


def _media(make):
    hub, sizes = make.hub, _SIZES | {"image_size": 32, "patch_size": 8}
    multi_label = {"num_labels": 4, "problem_type": "multi_label_classification"}
    for name, config in {"one logit image": {"num_labels": 1}, "many labels": multi_label}.items():
        model = make.model("ViTForImageClassification", **sizes, **config)
        make.save(name, model, hub.ViTImageProcessor(size=32))
    layers = {"conv_dim": (16, 16), "conv_stride": (20, 20), "conv_kernel": (40, 20)}
    layers |= {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2, **_SIZES}
    model = make.model("Wav2Vec2ForSequenceClassification", **layers)
    make.save("hears padding", model, hub.Wav2Vec2FeatureExtractor())
    model = make.model("Wav2Vec2ForSequenceClassification", feat_extract_norm="layer", **layers)
    make.save("takes a mask", model, hub.Wav2Vec2FeatureExtractor(return_attention_mask=True))
    frames = {"num_mel_bins": 32, "max_length": 64}
    model = make.model("ASTForAudioClassification", **_SIZES, **frames)
    make.save("spectrogram", model, hub.ASTFeatureExtractor(**frames))
    whisper = {"d_model": 32, "encoder_layers": 1, "encoder_attention_heads": 2, "init_std": 0.3}
    model = make.model("WhisperForAudioClassification", max_source_positions=50, **whisper)
    make.save("whisper", model, hub.WhisperFeatureExtractor(chunk_length=1))
    model = make.model("Wav2Vec2BertForSequenceClassification", **_SIZES)
    make.save("w2v-bert", model, hub.SeamlessM4TFeatureExtractor())


def _main(home):
    records = {"texts": [{"a": a} for a in TEXTS], "pairs": [{"a": a, "b": b} for a, b in PAIRS]}
    for name, rows in records.items():
        (home / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    _classifiers(make := _Builder(home))
    _media(make)
    expected = {"entities": _per_token(make), "embeddings": _sentence_models(make)}
    (home / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
