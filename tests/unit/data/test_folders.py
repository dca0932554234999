"""Folders of images or audio as people keep them, and the seq_len that such inputs lack."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

from duelbench.config.planning import plan_sweep
from duelbench.data import drawing, folders, source
from duelbench.errors import BadInput

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


def image(name, mode="RGB"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.new(mode, (4, 4)).save(name)


def clip(name, seconds):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(name, np.zeros(round(seconds * 8000)), 8000)


def planned(*keys, data="in"):
    return plan_sweep(["checkpoint=org/name", "task=predict", f"data={data}", *keys])


@pytest.mark.slow
def test_what_systems_leave_in_a_folder_changes_nothing(here):
    for name in ("in/dogs/é 1.JPG", "in/cats/b.png"):
        image(name)
    clean = planned("labels=folder").plan.cells[0]
    image("in/.thumbnails/a.png")
    for name in ("in/.DS_Store", "in/cats/._b.png", "in/Thumbs.db", "in/c.HEIC"):
        Path(name).write_text("no image")
    shutil.move("in", "moved")
    again = planned("labels=folder", data="moved")
    assert again.plan.cells[0].id == clean.id
    assert "Skipped 2 other files: .db, .heic." in again.notes
    found = drawing.rows_of(again.plan.cells[0].workload).chosen
    assert [(*row.inputs, row.label) for row in found] == [
        ("cats/b.png", "cats"),
        ("dogs/é 1.JPG", "dogs"),
    ]


def test_the_digest_covers_each_files_content_and_name(here):
    image("in/a/1.png")
    digests = [source.digest_of("in")]
    image("in/a/1.png", "L")
    digests.append(source.digest_of("in"))
    os.rename("in/a", "in/b")
    assert len({*digests, source.digest_of("in")}) == 3


@pytest.mark.parametrize(
    ("spoil", "keys", "words"),
    [
        (lambda: os.rename("in/a.png", "in/a.txt"), "", "no images or audio"),
        (lambda: clip("in/b.wav", 1), "", "both images (a.png) and audio (b.wav)"),
        (lambda: Path("in/b.jpg").write_text("<html>"), "", "b.jpg cannot be read"),
        (lambda: image("in/b.png", "I;16"), "", "b.png has over 8 bits"),
        (lambda: os.symlink("gone.png", "in/b.png"), "", "b.png is not a file"),
        (lambda: os.symlink(".", "in/loop"), "", "loop links to a folder above"),
        (lambda: os.truncate("in/a.png", folders.LARGEST_BYTES + 1), "", "10 GB"),
        (lambda: None, "columns=1", "no columns"),
        (lambda: None, "header=false", "no header"),
        (lambda: None, "encoding=cp1252", "no encoding"),
        (lambda: Path("in/b.jpg").write_text(POINTER), "", "b.jpg is a Git LFS pointer"),
        (lambda: os.rename("in/a.png", "b") or Path("in/b.wav").write_text(POINTER), "", "LFS"),
        (lambda: None, "labels=name", "labels=folder"),
        (lambda: None, "padding=sorted", "does not apply to images"),
        (lambda: None, "batch=2", "more than the 1 rows"),
    ],
)
def test_a_folder_that_is_unclear_is_refused_with_the_cause(here, spoil, keys, words):
    image("in/a.png")
    spoil()
    with pytest.raises(BadInput) as refusal:
        planned(*keys.split())
    assert words in str(refusal.value)


@pytest.mark.parametrize("seconds", [0, folders.LONGEST_CLIP_S + 1])
def test_a_clip_past_the_limits_is_refused(here, seconds):
    clip("in/a.wav", seconds)
    with pytest.raises(BadInput, match=f"a.wav lasts {seconds} s"):
        planned()


@pytest.mark.slow
def test_a_large_folder_is_sampled_by_the_seed(here):
    image("in/0.png")
    for number in range(1, 600):
        os.link("in/0.png", f"in/{number}.png")
    one, other = (drawing.rows_of(planned(f"seed={n}").plan.cells[0].workload) for n in (0, 1))
    assert (one.total, len(one.chosen)) == (600, 500) and one.chosen != other.chosen


def _write_config(folder, **config):
    Path(folder).mkdir(parents=True)
    Path(folder, "config.json").write_text(json.dumps(config))


@pytest.mark.slow
def test_lengths_are_swept_only_for_the_models_that_take_text(here):
    _write_config("sees", model_type="vit", num_channels=3)
    _write_config("hears", model_type="whisper", num_mel_bins=80, vocab_size=9)
    _write_config("reads", model_type="layoutlmv3", num_channels=3, vocab_size=9)
    found = plan_sweep(["checkpoint=sees,hears,reads", "seq_len=8,16"])
    assert [cell.workload.shape for cell in found.plan.cells] == ["batch1", "batch1", "1x8", "1x16"]
    assert found.notes == [
        "Dropped seq_len=8,16 for sees, as it does not apply to images.",
        "Dropped seq_len=8,16 for hears, as it does not apply to audio.",
    ]
    assert plan_sweep(["checkpoint=sees"]).notes == []
    with pytest.raises(BadInput, match="not valid for text"):
        plan_sweep(["checkpoint=reads", "seq_len=null"])


@pytest.mark.slow
def test_a_hub_checkpoint_is_looked_up_where_its_worker_will_look(here):
    repository = here.folder / "cache/models--org--name"
    _write_config(repository / "snapshots" / ("a" * 40), model_type="vit", num_channels=3)
    keys = ["checkpoint=org/name", f"revision={'a' * 40}", "env.HF_HUB_OFFLINE=1"]
    lengths = [
        plan_sweep([*keys, f"env.HF_HUB_CACHE={here.folder / cache}"])
        .plan.cells[0]
        .workload.seq_len
        for cache in ("cache", "empty")
    ]
    assert lengths == [None, 128]
