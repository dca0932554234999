"""Real checkpoints' answers in each framework, against transformers' pipeline. They must be equal.

    python benchmarks/real_answers.py PHOTOS CLIPS

PHOTOS and CLIPS are folders of at least four files each, with photographs and with English speech.
"""

import os
import sys
from pathlib import Path
from typing import Any

from duelbench.data.folders import listing_of
from duelbench.measure.agreement import words_of

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import probe

NEW_TOKENS = 64
CHECKPOINTS = {
    "google/vit-base-patch16-224": "predict",
    "microsoft/resnet-50": "predict",
    "facebook/wav2vec2-base-960h": "predict",
    "openai/whisper-tiny": "generate",
}


def pipelines_answers(checkpoint: str, paths: list[Path], is_speech: bool) -> list[Any]:
    import soundfile
    from scipy.signal import resample_poly
    from transformers import pipeline

    if not is_speech:
        classify = pipeline("image-classification", checkpoint, framework="pt")
        return [classify(str(path))[0]["label"] for path in paths]
    listen = pipeline("automatic-speech-recognition", checkpoint, framework="pt")
    greedy = {"generate_kwargs": {"num_beams": 1}} if "whisper" in checkpoint else {}
    # The pipeline would call ffmpeg to read a file.
    clips = (soundfile.read(path, dtype="float32") for path in paths)
    heard = (listen(resample_poly(clip, 16_000, rate), **greedy) for clip, rate in clips)
    return [one["text"].split() for one in heard]


def main(photos: Path, clips: Path) -> int:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    os.environ.setdefault("PYTHONPATH", "")
    failures = 0
    for number, (checkpoint, task) in enumerate(CHECKPOINTS.items()):
        files = listing_of(folder := clips if (is_speech := number > 1) else photos).files
        expected = pipelines_answers(checkpoint, [folder / name for name in files], is_speech)
        print(f"{checkpoint}: {expected[0]}", flush=True)
        job = probe.job(
            None, "eager", [(1, None, "longest", NEW_TOKENS if task == "generate" else None)],
            source=checkpoint, weights="pretrained", task=task, threads=os.cpu_count(),
            rows=[[name] for name in files], data={"folder": str(folder)},
        )  # fmt: skip
        for framework in ("torch", "tf", "ort")[: 2 if task == "generate" else 3]:
            mode = {"mode": "eager" if framework == "torch" else "graph"}
            found = probe.ok(probe.run(framework, job | mode, is_cold=True))
            names = found["classes"]
            ours = [words_of(one, names) if is_speech else names[one] for one in found["answers"]]
            same = sum(a == b for a, b in zip(ours, expected, strict=True))
            print(f"  {framework}: {same} of {len(files)} the same", flush=True)
            failures += same < len(files)
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main(*(Path(folder).resolve() for folder in sys.argv[1:])))
