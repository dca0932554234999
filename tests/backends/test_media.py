"""Images, speech and generation on tiny checkpoints: their answers, and sweeps from end to end."""

import json
import re
import shutil

import numpy as np
import probe
import pytest
import shared
import soundfile
import tiny_media
from PIL import Image
from scipy.signal import resample_poly
from tiny_media import COUNT, KINDS, NEW_TOKENS, job

from duelbench.data.rows import Row
from duelbench.measure.checks import agreement, outputs
from duelbench.portable.speech import words_of

PLAIN = {"torch": "eager", "tf": "graph", "ort": "graph", "openvino": "graph", "torch4": "eager"}
ENGINES, EXPORTED = ("ort", "openvino"), ("resnet", "ctc")
ROWS = [Row(number, (), None, 0) for number in range(COUNT)]


@pytest.fixture(scope="module")
def made():
    return tiny_media.home(), tiny_media.expected()


def _save_in_other_ways(other):
    home = tiny_media.home()
    image = Image.open(home / "images/00.png")
    turned = Image.Exif()
    turned[0x0112] = 6  # as a phone that is held upright writes it
    image.save(other / "0.png")
    image.rotate(90, expand=True).save(other / "1.png", exif=turned)
    image.convert("RGBA").save(other / "2.png")
    image.convert("CMYK").save(other / "3.tiff")
    (other / "cut.png").write_bytes((other / "0.png").read_bytes()[:200])
    tune, rate = soundfile.read(home / "clips/00.wav")
    soundfile.write(other / "0.wav", tune, rate)
    soundfile.write(other / "1.flac", np.stack([tune * 1.5, tune / 2], axis=1), rate)
    soundfile.write(other / "2.wav", resample_poly(tune, 3, 1), 3 * rate, "FLOAT")
    soundfile.write(other / "3.wav", np.tile(tune, 4), rate)


@pytest.fixture(scope="module")
def found(made):
    (home, _), answers = made, {}
    led = {"led_by": probe.ok(probe.run("torch", job(home, "gpt2")))["whole_answers"]}
    other = shared.folder("other media", _save_in_other_ways)

    def others(name, *files, **fields):
        return job(home, name, batches=[1], folder=other, rows=[[f] for f in files], **fields)

    for framework, mode in PLAIN.items():
        names = EXPORTED if framework in ENGINES else KINDS
        jobs = {(name, "plain"): job(home, name, mode) for name in names}
        if framework not in ENGINES:
            jobs["gpt2", "led"] = job(home, "gpt2", mode, [4], "sorted", data=led)
            jobs["resnet", "forward"] = job(home, "resnet", mode, [4], task="forward")
            jobs["whisper", "seeded"] = job(home, "whisper", mode, [2], rows=[])
        if framework in ENGINES:
            jobs |= {(n, "int8"): job(home, n, mode, [4], dtype="int8_static") for n in names}
        if framework in ("torch", "tf"):
            for name in ("resnet", "ctc"):
                jobs[name, "damaged"] = job(home, name, mode, [1], weights="random")
        if framework != "torch4":
            jobs["whisper", "forward"] = job(home, "whisper", mode, [2], rows=[], task="forward")
        if framework == "tf":
            jobs |= {(n, "compiled"): job(home, n, "xla", [4]) for n in ("vit", "whisper")}
            jobs["ctc", "compiled"] = job(home, "ctc", "xla", [1])
        if framework == "torch":
            jobs |= {(n, "compiled"): job(home, n, "torchscript") for n in ("vit", "ctc")}
            jobs["gpt2", "compiled"] = job(home, "gpt2", "compile", [4])
            jobs["whisper", "damaged"] = job(home, "whisper", batches=[1], weights="random")
            jobs["gpt2", "damaged"] = job(home, "gpt2", batches=[1], weights="random", data=led)
            jobs["resnet", "damaged forward"] = job(
                home, "resnet", weights="random", task="forward"
            )
            images = ("0.png", "1.png", "2.png", "3.tiff")
            jobs["vit", "other"] = others("vit", *images, task="forward")
            jobs["vit", "cut"] = others("vit", *images, "cut.png")
            jobs["whisper", "other"] = others(
                "whisper", "0.wav", "1.flac", "2.wav", "3.wav", task="forward"
            )
            jobs["vit", "texts"] = job(home, "vit", data={"medium": "text"})
            jobs["whisper", "predict"] = job(home, "whisper", task="predict")
            jobs["whisper", "sorted"] = job(home, "whisper", padding="sorted")
            jobs["ctc", "generate"] = job(home, "ctc", task="generate")
            jobs["vit", "train"] = job(home, "vit", task="train")
        python = probe.TRANSFORMERS_4 if framework == "torch4" else None
        answers[framework] = probe.lazily(framework.removesuffix("4"), jobs, python=python)
    return probe.flattened(answers)


def spelled(shape):
    if shape["head"] != "speech":
        return shape["answers"]
    return [words_of(ids, shape["classes"]) for ids in shape["answers"]]


def agreement_of(ours, theirs):
    return agreement.agreement_of(
        ours["head"], ROWS, ours["whole_answers"], theirs["whole_answers"], ours["classes"]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("framework", "name"), [(f, n) for f in PLAIN for n in (EXPORTED if f in ENGINES else KINDS)]
)
def test_every_framework_answers_as_transformers_own_code_does(made, found, framework, name):
    probe.ok(shapes := found[framework, name, "plain"])
    expected = made[1][name]
    assert len({json.dumps(answer) for answer in expected}) > 2
    assert all(spelled(shape) == expected for shape in shapes)
    for shape, reference in zip(shapes, found["torch", name, "plain"], strict=True):
        assert shape["answers"] == reference["answers"]
        assert outputs.output_error(shape["outputs"], reference["outputs"]) < 1e-4
        calls = 2 * shape["timed_batches"]
        assert len(shape["latency_ms"]) == calls
        assert len(shape["first_token_ms"]) == calls * (name in ("gpt2", "t5"))


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPORTED)
@pytest.mark.parametrize("framework", ENGINES)
def test_calibration_takes_images_and_clips_and_their_convolutions(found, framework, name):
    facts = probe.ok(found[framework, name, "int8"])["facts"]
    assert re.search(r"Conv\w* in int8", facts["engine_precision"])
    assert float(facts["int8_share"]) > 0.7 and facts["onnx_exporter"] == "dynamo"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("framework", "name", "shapes"),
    [("tf", "vit", "fixed"), ("tf", "whisper", "fixed"), ("torch", "vit", "fixed"),
     ("torch", "ctc", "dynamic"), ("torch", "gpt2", "dynamic")],
)  # fmt: skip
def test_a_compiler_answers_alike_and_says_which_shapes_it_takes(
    made, found, framework, name, shapes
):
    compiled = probe.ok(found[framework, name, "compiled"])
    assert spelled(compiled) == made[1][name] and compiled["facts"]["shapes"] == shapes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("framework", "name", "case"),
    [("tf", "resnet", "damaged"), ("tf", "ctc", "damaged"), ("tf", "resnet", "forward"),
     ("tf", "whisper", "forward"), ("ort", "whisper", "forward"), ("tf", "whisper", "seeded"),
     ("torch4", "whisper", "seeded"), ("torch4", "resnet", "forward"),
     ("openvino", "whisper", "forward")],
)  # fmt: skip
def test_random_weights_seeded_inputs_and_forward_are_alike_everywhere(
    found, framework, name, case
):
    ours, theirs = (probe.ok(found[one, name, case]) for one in (framework, "torch"))
    assert outputs.output_error(ours["outputs"], theirs["outputs"]) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet", "ctc", "whisper", "gpt2"])
def test_a_damaged_model_agrees_badly_and_a_sound_one_well(found, name):
    reference = found["torch", name, "plain"][0]
    sound = probe.ok(found["tf", name, "led" if name == "gpt2" else "plain"])
    bad = agreement_of(probe.ok(found["torch", name, "damaged"]), reference)
    assert agreement_of(sound, reference)["agreement"] == 1
    assert 0 <= bad["agreement_low"] <= bad["agreement"] <= bad["agreement_high"] < 0.9


@pytest.mark.slow
def test_without_a_head_the_hidden_states_are_compared(found):
    reference = probe.ok(found["torch", "resnet", "forward"])
    assert agreement_of(found["tf", "resnet", "forward"][0], reference)["agreement"] > 0.9999
    assert (
        agreement_of(found["torch", "resnet", "damaged forward"][0], reference)["agreement"] < 0.9
    )


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["torch", "torch4", "tf"])
def test_a_generator_is_led_along_the_references_text(made, found, framework):
    led = probe.ok(found[framework, "gpt2", "led"])
    assert led["answers"] == made[1]["gpt2"]
    assert agreement_of(led, found["torch", "gpt2", "plain"][0])["kl_divergence_high"] < 1e-5


@pytest.mark.slow
def test_some_transcripts_end_before_their_limit(found):
    lengths = {len(tokens) for tokens in found["torch", "whisper", "plain"][1]["answers"]}
    assert min(lengths) < max(lengths) == NEW_TOKENS


@pytest.mark.slow
def test_files_as_people_save_them_give_the_clean_files_answers(found):
    clean, *others = probe.ok(found["torch", "vit", "other"])["answers"]
    assert others == [clean] * 3
    clips = probe.ok(found["torch", "whisper", "other"])
    clean, stereo, faster, longer = np.array(clips["answers"])
    apart = np.linalg.norm([stereo - clean, faster - clean, longer - clean], axis=1)
    assert apart[0] < apart[2] / 10 and apart[1] < apart[2] / 10
    assert clips["readings"]["cut_rows"] == 1
    assert clips["readings"]["timed_audio_s"] == pytest.approx(3 * 0.4 + 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "status", "words"),
    [("torch vit cut", "unavailable", "cut.png cannot be read"),
     ("torch vit texts", "unsupported", "takes images, and data holds text"),
     ("torch vit train", "unsupported", "task=train is not built for vit"),
     ("torch whisper predict", "unsupported", "use task=generate"),
     ("torch whisper sorted", "unsupported", "leave out padding=sorted"),
     ("torch ctc generate", "unsupported", "cannot generate"),
     ("tf ctc compiled", "unsupported", "add padding=max_length")],
)  # fmt: skip
def test_what_cannot_run_says_why(found, key, status, words):
    (answer,) = found[tuple(key.split())]
    assert answer["status"] == status and words in answer["reason"], answer


@pytest.mark.slow
@pytest.mark.charts
def test_a_folder_of_images_is_raced_with_its_labels_and_rerun(here, made):
    home, expected = made
    for number, label in enumerate(expected["vit"]):
        folder = here.folder / "my photos" / str((label + (number < 3)) % 5)
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(home / "images" / f"{number:02}.png", folder)
    done = here(
        f"checkpoint={home}/vit", "task=predict", "data=my photos", "labels=folder", "batch=2,3",
        "across=batch", "seq_len=16,32", "measure.samples=30",
    )  # fmt: skip
    assert "Dropped seq_len=16,32" in done.text and "Read 12 images" in done.text
    assert " x 16" not in done.out and "tokens/s" not in done.out
    for run in (run.data for run in here.runs()):
        assert run.metrics["accuracy"] == 0.75 and run.metrics["items_per_s"] > 0
        assert not {"seq_len", "tokens_per_s"} & {*run.params, *run.metrics}
    assert "tokens/s" not in (here.sweeps()[0] / "report.html").read_text()
    assert "batch 2" in here("report", here.sweeps()[0], "--max-latency", "1ms").out

    again = ("rerun", here.runs()[0].info.run_id)
    here(*again, "dtype=bf16")
    assert here.runs()[-1].data.metrics["agreement_rows"] == COUNT
    next(folder.iterdir()).rename(folder / "renamed.png")
    assert "has changed" in here(*again, code=2).err


@pytest.mark.slow
def test_speech_has_a_real_time_factor_and_warns_of_cut_transcripts(here, made):
    clips = made[0] / "clips"
    done = here(
        f"checkpoint={made[0]}/whisper", "task=generate", f"data={clips}", "batch=4",
        f"new_tokens={NEW_TOKENS}", "measure.samples=6",
    )  # fmt: skip
    (run,) = (run.data.metrics for run in here.runs())
    seconds = sum(soundfile.info(file).duration for file in clips.iterdir())
    assert run["real_time_factor"] == pytest.approx(3 * run["latency_mean_ms"] / 1000 / seconds)
    assert run["padding_share"] == pytest.approx(1 - seconds / COUNT)
    assert "transcripts early" in done.text and "tokens_per_s" not in run


@pytest.mark.slow
def test_without_data_a_clip_is_seeded_and_has_no_length_to_sweep(here, made):
    done = here(f"checkpoint={made[0]}/ctc", "batch=2", "seq_len=8,16", "measure.samples=3")
    (run,) = (run.data.metrics for run in here.runs())
    assert "Dropped seq_len=8,16" in done.text and "seeded clips of 5 s" in done.text
    assert run["real_time_factor"] == pytest.approx(run["latency_mean_ms"] / 1000 / 10)


@pytest.mark.slow
def test_generation_on_texts_counts_new_tokens_and_compares_each_position(here, made):
    here.folder.joinpath("a.txt").write_text("\n".join(text for (text,) in tiny_media.PROMPTS))
    here(
        f"checkpoint={made[0]}/gpt2", "task=generate", "data=a.txt", "batch=4", "seq_len=48",
        "new_tokens=4", "padding=sorted", "replica=0,1", "measure.samples=6",
    )  # fmt: skip
    run = here.runs()[1].data.metrics
    assert run["tokens_per_s"] == pytest.approx(4 * run["items_per_s"])
    assert run["agreement"] == 1 > run["agreement_low"] and run["first_token_ms"] > 0
