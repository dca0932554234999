"""A checkpoint's head is told from its files, by the declarations alone."""

import json
from types import SimpleNamespace

import pytest

from duelbench.catalog import heads
from duelbench.catalog.heads import HEADS, Comparison, HeadKind, SavedAs
from duelbench.catalog.media import AUDIO, IMAGES, TEXT
from duelbench.protocol.failures import Unsupported
from duelbench.worker.models.head_detection import head_of
from duelbench.worker.models.model_files import ModelFiles

MULTI = {"problem_type": "multi_label_classification"}
REGRESSION = {"problem_type": "regression"}
SEQUENCE, IMAGE, CLIP = (f"For{what}Classification" for what in ("Sequence", "Image", "Audio"))


@pytest.fixture
def detect(tmp_path):
    def head(saved_class, medium=TEXT, **settings):
        config = SimpleNamespace(**{"model_type": "bert", "num_labels": 2, **settings})
        return head_of(config, saved_class, medium, ModelFiles(str(tmp_path), None))

    return head


def save_as_embedder(folder):
    modules = [{"type": "models.Transformer", "path": ""}, {"type": "models.Pooling", "path": "1"}]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1").mkdir()
    (folder / "1/config.json").write_text(json.dumps({"pooling_mode_mean_tokens": True}))


@pytest.mark.parametrize(
    ("ending", "medium", "settings", "kind", "suffix", "activation"),
    [
        (SEQUENCE, TEXT, {}, heads.CLASSIFIER, SEQUENCE, "none"),
        (SEQUENCE, AUDIO, {}, heads.CLASSIFIER, CLIP, "none"),
        (IMAGE, IMAGES, REGRESSION, heads.CLASSIFIER, IMAGE, "none"),
        (SEQUENCE, TEXT, MULTI, heads.MULTI_LABEL, SEQUENCE, "none"),
        (SEQUENCE, TEXT, MULTI | {"num_labels": 1}, heads.SCORER, SEQUENCE, "sigmoid"),
        (SEQUENCE, TEXT, REGRESSION | {"num_labels": 1}, heads.SCORER, SEQUENCE, "none"),
        (IMAGE, IMAGES, REGRESSION | {"num_labels": 1}, heads.SCORER, IMAGE, "sigmoid"),
        ("ForCTC", AUDIO, {"num_labels": 1}, heads.SPEECH, "ForCTC", "none"),
    ],
)
def test_class_and_config_tell_the_head(detect, ending, medium, settings, kind, suffix, activation):
    head = detect(f"Some{ending}", medium, **settings)
    assert (head.kind, head.suffix, head.activation) == (kind, suffix, activation)


@pytest.mark.parametrize(
    "kind",
    [kind for kind in HEADS.values() if kind.saved_as and kind.saved_as.class_endings],
    ids=lambda kind: kind.name,
)
def test_no_head_is_hidden_by_an_earlier_one(detect, kind):
    way = kind.saved_as
    assert detect(f"Some{way.class_endings[0]}", way.medium or TEXT, **way.config).kind is kind


def test_an_embedders_file_counts_for_more_than_any_class_but_a_classifiers(detect, tmp_path):
    save_as_embedder(tmp_path)
    for saved_class in ("BertModel", "BertForMaskedLM", "BertForTokenClassification", ""):
        head = detect(saved_class)
        assert (head.kind, head.suffix, head.poolings) == (heads.EMBEDDER, "", ("mean",))
    assert detect(f"Bert{SEQUENCE}", num_labels=1).kind is heads.SCORER


@pytest.mark.parametrize(
    ("saved_class", "settings", "words"),
    [
        ("BertForMultipleChoice", {}, f"saved as {SEQUENCE}, {IMAGE}, {CLIP}, ForTokenClass"),
        ("", {}, "no head of a model without architectures"),
        ("WhisperModel", {"model_type": "whisper"}, "use task=generate"),
        (f"Bert{SEQUENCE}", REGRESSION, "a regression on one value, not 2"),
    ],
)
def test_any_other_checkpoint_is_refused_with_the_reason(detect, saved_class, settings, words):
    with pytest.raises(Unsupported, match=words):
        detect(saved_class, **settings)


def test_a_declaration_is_all_that_it_takes_to_find_and_build_a_head(detect, monkeypatch):
    way = SavedAs(class_endings=("ForXVector",), auto_endings={AUDIO: "ForAudioXVector"})
    kind = HeadKind(name="voice", saved_as=way, comparison=Comparison.COSINE, measure="likeness")
    monkeypatch.setitem(HEADS, kind.name, kind)
    head = detect("WavLMForXVector", AUDIO)
    assert (head.kind, head.suffix) == (kind, "ForAudioXVector")
