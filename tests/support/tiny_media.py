"""Write tiny models of images, speech and generation, their files, and transformers' own answers.

Run as a script, so that the tests' process imports no framework.
"""

import json
import sys
from pathlib import Path

import numpy as np
import probe
import shared
import warm
from tiny_heads import TEXTS, WORDS

COUNT, NEW_TOKENS = 12, 6
IMAGES = [[f"{number:02}.png"] for number in range(COUNT)]
CLIPS = [[f"{number:02}.wav"] for number in range(COUNT)]
PROMPTS = [[text] for text in TEXTS[:COUNT]]
#: Each checkpoint's task, folder and rows.
KINDS = {
    "vit": ("predict", "images", IMAGES),
    "resnet": ("predict", "images", IMAGES),
    "ctc": ("predict", "clips", CLIPS),
    "whisper": ("generate", "clips", CLIPS),
    "gpt2": ("generate", "", PROMPTS),
    "t5": ("generate", "", PROMPTS),
}
_SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
_SIZES |= {"intermediate_size": 48, "initializer_range": 0.4}


def home():
    """The folder of the checkpoints and their files, which no test may change."""
    return shared.folder("media", _write)


def _write(folder):
    # As most checkpoints on the Hub were. TensorFlow's jobs could not read the tokenisers of 5.
    warm.with_transformers(__file__, folder, python=probe.TRANSFORMERS_4)


def expected():
    """transformers' own answers, by the checkpoint's name."""
    return json.loads((home() / "expected.json").read_text())


def job(home, name, mode="eager", batches=(1, 5), padding="longest", folder=None, **fields):
    task, own, rows = KINDS[name]
    fields = {"weights": "pretrained", "rows": rows, "task": task} | fields
    new_tokens = NEW_TOKENS if fields["task"] == "generate" else None
    shapes = [(batch, None if own else 48, padding, new_tokens) for batch in batches]
    data = {"folder": str(folder or home / own)} | fields.pop("data", {})
    return probe.job(None, mode, shapes, source=str(home / name), data=data, **fields)


def write_files(home):
    """Blotches of colour in several sizes, and tunes of several lengths."""
    from PIL import Image
    from scipy.io import wavfile

    chance = np.random.default_rng(0)
    for name in ("images", "clips"):
        (home / name).mkdir()
    for number, ((image,), (clip,)) in enumerate(zip(IMAGES, CLIPS, strict=True)):
        blotches = Image.fromarray(chance.integers(0, 256, (2, 2, 3), np.uint8))
        blotches.resize((40 + number, 36)).save(home / "images" / image)
        pitches = np.repeat(chance.uniform(100, 3000, 4 + number * 5 % 6), 1600)
        tune = 9000 * np.sin(2 * np.pi * np.cumsum(pitches) / 16000)
        wavfile.write(home / "clips" / clip, 16000, tune.astype(np.int16))


def _sounds(home):
    from scipy.io import wavfile

    return [wavfile.read(home / "clips" / name)[1].astype("f") / 2**15 for (name,) in CLIPS]


def _classifier(home, name, model, processor):
    import torch
    from PIL import Image
    from transformers import pipeline

    paths = [str(home / "images" / file) for (file,) in IMAGES]
    pixels = processor([Image.open(path) for path in paths], return_tensors="pt")
    with torch.no_grad():
        for _ in range(20):  # so that batch normalisation has statistics of its own
            model.train()(**pixels)
        [*model.parameters()][-1].sub_(model.eval()(**pixels).logits.mean(dim=0))
    for part in (model, processor):
        part.save_pretrained(home / name)
    classify = pipeline("image-classification", str(home / name), device="cpu")
    return [int(found[0]["label"].removeprefix("LABEL_")) for found in classify(paths)]


def _vit(home, hub):
    config = hub.ViTConfig(**_SIZES, image_size=32, patch_size=8, num_labels=5)
    return _classifier(
        home, "vit", hub.ViTForImageClassification(config), hub.ViTImageProcessor(size=32)
    )


def _resnet(home, hub):
    config = hub.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], num_labels=5)
    processor = hub.ConvNextImageProcessor(size={"shortest_edge": 24})
    return _classifier(home, "resnet", hub.ResNetForImageClassification(config), processor)


def _transcripts(home, name, **options):
    from transformers import pipeline

    listen = pipeline("automatic-speech-recognition", str(home / name), device="cpu")
    return [listen(sound, **options)["text"].split() for sound in _sounds(home)]


def _ctc(home, hub):
    letters = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ABC"]
    (home / "letters.json").write_text(json.dumps({one: n for n, one in enumerate(letters)}))
    layers = {"conv_dim": (16, 16), "conv_stride": (20, 20), "conv_kernel": (40, 20)}
    layers |= {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
    config = hub.Wav2Vec2Config(**_SIZES, **layers, vocab_size=len(letters))
    model = hub.Wav2Vec2ForCTC(config)
    model.lm_head.bias.data[1:4] = -50
    tokenizer = hub.Wav2Vec2CTCTokenizer(str(home / "letters.json"))
    for part in (model, tokenizer, hub.Wav2Vec2FeatureExtractor()):
        part.save_pretrained(home / "ctc")
    return _transcripts(home, "ctc")


def _byte_pairs(home, name, marks=()):
    """Files for a tokeniser whose words are WORDS, each with a space before it."""
    parts = [*"Ġabdefgiknou", *(f"Ġ{word}" for word in WORDS), "<|endoftext|>", *marks]
    (folder := home / name).mkdir()
    (folder / "vocab.json").write_text(json.dumps({part: n for n, part in enumerate(parts)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    return folder, {part: n for n, part in enumerate(parts)}


def _whisper(home, hub):
    names = ("startoftranscript", "en", "zh", "translate", "transcribe", "notimestamps")
    marks = [f"<|{name}|>" for name in names]
    folder, ids = _byte_pairs(home, "whisper", marks)
    start, en, zh, translate, transcribe, plain = map(ids.get, marks)
    end = ids["<|endoftext|>"]
    special = {f"{n}_token_id": end for n in ("bos", "eos", "pad")}
    special |= {"decoder_start_token_id": start}
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 48}
    sizes = {f"{side}_{n}": v for n, v in sizes.items() for side in ("encoder", "decoder")}
    config = hub.WhisperConfig(
        vocab_size=len(ids), d_model=32, max_source_positions=50, max_target_positions=32,
        init_std=0.4, begin_suppress_tokens=None, **sizes, **special,
    )  # fmt: skip
    model = hub.WhisperForConditionalGeneration(config)
    words = model.proj_out.weight.data
    words[end] = 1.1 * words[ids["Ġku"]]  # so that some transcripts end early
    model.generation_config = hub.GenerationConfig(
        lang_to_id={"<|en|>": en, "<|zh|>": zh}, is_multilingual=True,
        task_to_id={"translate": translate, "transcribe": transcribe},
        forced_decoder_ids=[[1, None], [2, transcribe]], no_timestamps_token_id=plain,
        suppress_tokens=[*range(12), *map(ids.get, marks)], begin_suppress_tokens=[end], **special,
    )  # fmt: skip
    tokenizer = hub.WhisperTokenizer.from_pretrained(folder, additional_special_tokens=marks)
    extractor = hub.WhisperFeatureExtractor(chunk_length=1)
    for part in (model, tokenizer, extractor):
        part.save_pretrained(folder)
    options = {"max_new_tokens": NEW_TOKENS, "num_beams": 1}
    return _transcripts(home, "whisper", generate_kwargs=options)


def _written(home, name, model, tokenizer):
    for part in (model, tokenizer):
        part.save_pretrained(home / name)
    prompts = (tokenizer(text, return_tensors="pt") for (text,) in PROMPTS)
    written = []
    for prompt in prompts:
        start = 1 if model.config.is_encoder_decoder else prompt["input_ids"].shape[1]
        written.append(
            model.eval().generate(**prompt, max_new_tokens=NEW_TOKENS)[0, start:].tolist()
        )
    return written


def _gpt2(home, hub):
    folder, ids = _byte_pairs(home, "gpt2")
    config = hub.GPT2Config(
        vocab_size=len(ids), n_embd=32, n_layer=1, n_head=2, initializer_range=0.4
    )
    config.bos_token_id = config.eos_token_id = len(ids) - 1
    tokenizer = hub.GPT2TokenizerFast.from_pretrained(folder)
    return _written(home, "gpt2", hub.GPT2LMHeadModel(config), tokenizer)


def _t5(home, hub):
    tokenizer = hub.GPT2TokenizerFast.from_pretrained(home / "gpt2")
    config = hub.T5Config(
        vocab_size=len(tokenizer), d_model=32, d_kv=16, d_ff=48, num_layers=1, num_heads=2,
        decoder_start_token_id=0, tie_word_embeddings=False,
    )  # fmt: skip
    return _written(home, "t5", hub.T5ForConditionalGeneration(config), tokenizer)


def _main(home):
    import transformers

    write_files(home)
    answers = {}
    for kind in KINDS:
        transformers.set_seed(1)
        answers[kind] = globals()[f"_{kind}"](home, transformers)
    (home / "expected.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
