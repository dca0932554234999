"""Real checkpoints' handed-over scripts, against the code that their users run today.

    python benchmarks/real_answers.py SENTENCES PHOTOS CLIPS [--framework ort] [--only NAME ...]

SENTENCES is a text file with at least 1,000 English sentences, one a line. PHOTOS and CLIPS are
folders of at least eight files each, with photographs and with English speech.

Each checkpoint is raced on default settings at batch 1 and 8. Both runs are exported, and their
predict.py answers every row. The makers' code answers them here, one at a time, and shares
nothing with duelbench's own check.
"""

import argparse
import importlib.util
import itertools
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from harness import RUN, cells_in, timed, workspace

from duelbench.data.folders import listing_of

os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "USE_TF": "0", "TRANSFORMERS_VERBOSITY": "error"}
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

#: A text, a pair, or the path of a file.
Row = Any
Answer = dict[str, Any]
TOLERANCE, TEXT_ROWS, PASSAGES, QUERIES = 1e-3, 24, 200, 50
#: Of the longest text, which passes every model's limit.
MOST_SENTENCES = 40


def pipeline(task: str, checkpoint: str) -> Any:
    import transformers

    return transformers.pipeline(task, checkpoint, device="cpu")


def text_classifier(checkpoint: str) -> Callable[[Row], Answer]:
    classify = pipeline("text-classification", checkpoint)
    return lambda text: classify(text, truncation=True)[0]


def image_classifier(checkpoint: str) -> Callable[[Row], Answer]:
    classify = pipeline("image-classification", checkpoint)
    return lambda path: classify(path)[0]


def reranker(checkpoint: str) -> Callable[[Row], Answer]:
    from sentence_transformers import CrossEncoder

    model = CrossEncoder(checkpoint, device="cpu")
    return lambda pair: {"score": float(model.predict([pair])[0])}


def embedder(checkpoint: str) -> Callable[[Row], Answer]:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(checkpoint, device="cpu")
    return lambda text: {"embedding": model.encode(text).tolist()}


def tagger(checkpoint: str) -> Callable[[Row], Answer]:
    tag = pipeline("token-classification", checkpoint)

    def answer(text: str) -> Answer:
        found = tag(text, aggregation_strategy="simple")
        spans = [(one["entity_group"], one["start"], one["end"]) for one in found]
        return {"spans": spans, "scores": [one["score"] for one in found]}

    return answer


def reader(checkpoint: str) -> Callable[[Row], Answer]:
    ask = pipeline("question-answering", checkpoint)

    def answer(pair: Row) -> Answer:
        found = ask(question=pair[0], context=pair[1])
        return {"text": found.pop("answer"), **found}

    return answer


def filler(checkpoint: str) -> Callable[[Row], Answer]:
    fill, cut = pipeline("fill-mask", checkpoint), {"tokenizer_kwargs": {"truncation": True}}
    return lambda text: {"words": [fill(text, **cut)[0]["token_str"]]}


def listener(checkpoint: str) -> Callable[[Row], Answer]:
    """The pipeline would call ffmpeg to read a file."""
    import soundfile
    from scipy.signal import resample_poly

    listen = pipeline("automatic-speech-recognition", checkpoint)

    def answer(path: str) -> Answer:
        clip, rate = soundfile.read(path, dtype="float32")
        return {"text": " ".join(listen(resample_poly(clip, 16_000, rate))["text"].split())}

    return answer


class Case(NamedTuple):
    checkpoint: str
    makers: Callable[[str], Callable[[Row], Answer]]
    rows: str  # which of ``rows_from``'s


CASES = {
    "classifier": Case(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english", text_classifier, "texts"
    ),
    "reranker": Case("cross-encoder/ms-marco-MiniLM-L6-v2", reranker, "pairs"),
    "embedder": Case("sentence-transformers/all-MiniLM-L6-v2", embedder, "texts"),
    "search": Case("intfloat/e5-small-v2", embedder, "passages"),
    "tagger": Case("dslim/bert-base-NER", tagger, "capitalised"),
    "questions": Case("distilbert/distilbert-base-cased-distilled-squad", reader, "pairs"),
    "masked": Case("distilbert/distilbert-base-uncased", filler, "masked"),
    "images": Case("microsoft/resnet-50", image_classifier, "photos"),
    "timm": Case("timm/resnet18.a1_in1k", image_classifier, "photos"),
    "speech": Case("facebook/wav2vec2-base-960h", listener, "clips"),
}


def rows_from(sentences: list[str], photos: Path, clips: Path) -> dict[str, list[Row]]:
    endless = itertools.cycle(sentences)

    def joined(count: int) -> str:
        return " . ".join(itertools.islice(endless, count))

    def passage(words: int) -> str:
        return " ".join(joined(MOST_SENTENCES).split()[:words])

    counts = np.random.default_rng(0).permutation(np.linspace(1, MOST_SENTENCES, TEXT_ROWS))
    texts = [joined(round(count)) for count in counts]
    return {
        "texts": texts,
        "capitalised": [text.title() for text in texts],
        "masked": [f"the [MASK] is {text}" for text in texts],
        "pairs": [("what is the film about ?", text) for text in texts],
        "passages": [f"passage: {passage(180 + number * 7 % 150)}" for number in range(PASSAGES)],
        "queries": [f"query: {one}" for one in sentences[:: len(sentences) // QUERIES][:QUERIES]],
        "photos": [str(photos / name) for name in listing_of(photos).files],
        "clips": [str(clips / name) for name in listing_of(clips).files],
    }


def is_same(ours: Answer, theirs: Answer) -> bool:
    entities = ours.get("entities", [])
    ours = ours | {"spans": [(one["label"], one["start"], one["end"]) for one in entities]}
    ours["scores"] = [one["score"] for one in entities]
    numbers = {"score", "scores", "embedding"} & theirs.keys()
    return all(ours[name] == theirs[name] for name in theirs.keys() - numbers) and all(
        np.allclose(ours[name], theirs[name], rtol=0, atol=TOLERANCE) for name in numbers
    )


def predicted(folder: Path, rows: list[Row]) -> list[Answer]:
    lines = (row if isinstance(row, str) else "\t".join(row) for row in rows)
    (file := folder.with_suffix(".txt")).write_text("\n".join(lines))
    _, printed = timed([sys.executable, folder / "predict.py", file], folder)
    return [json.loads(line) for line in printed.splitlines()]


def exported(case: Case, rows: list[Row], framework: str, place: Path) -> Iterator[Path | str]:
    """Yield the folder for each batch size, or why there is none."""
    from mlflow import MlflowClient

    data = [f"data={Path(rows[0]).parent}"] if case.rows in ("photos", "clips") else []
    if not data:
        records = ({"a": r} if isinstance(r, str) else {"a": r[0], "b": r[1]} for r in rows)
        (place / "rows.jsonl").write_text("\n".join(map(json.dumps, records)))
        data = ["data=rows.jsonl", "columns=[a,b]" if case.rows == "pairs" else "columns=a"]
    keys = [f"checkpoint={case.checkpoint}", "task=predict", f"framework={framework}", "batch=1,8"]
    quickly = ["measure.samples=1", "measure.warmup=0", "time_rows=8", "judge_rows=8"]
    command = [*RUN, *keys, *data, *quickly, "hydra.sweep.dir=sweep"]
    subprocess.run(command, cwd=place, capture_output=True)  # a mismatch makes it exit with 1
    client = MlflowClient(f"sqlite:///{place}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("duelbench").experiment_id])
    run_ids = {run.data.tags.get("cell_id"): run.info.run_id for run in runs}
    for result in (cell.result for cell in cells_in(place / "sweep")):
        if result.status == "ok":
            timed([*RUN, "export", run_ids[result.cell_id], f"batch{result.batch}"], place)
        yield place / f"batch{result.batch}" if result.status == "ok" else result.reason


def same_ten_best(ours: list[Answer], theirs: list[Answer]) -> int:
    """Count the queries whose ten best passages are the same, in the same order."""

    def best(answers: list[Answer]) -> Any:
        vectors = np.array([one["embedding"] for one in answers])
        return np.argsort(-vectors[PASSAGES:] @ vectors[:PASSAGES].T)[:, :10]

    return int((best(ours) == best(theirs)).all(axis=1).sum())


def failures_of(case: Case, every_row: dict[str, list[Row]], framework: str) -> int:
    rows, failures = every_row[case.rows], 0
    asked = [*rows, *every_row["queries"]] if case.rows == "passages" else rows
    expected = list(map(case.makers(case.checkpoint), asked))
    print(case.checkpoint, flush=True)
    with workspace() as place:
        for batch, folder in zip((1, 8), exported(case, rows, framework, place), strict=True):
            if isinstance(folder, str):
                print(f"  batch {batch}: refused: {folder}", flush=True)
                failures += 1
                continue
            answers = predicted(folder, asked)
            same = sum(is_same(*both) for both in zip(answers, expected, strict=True))
            print(f"  batch {batch}: {same} of {len(asked)} answers are the makers'", flush=True)
            failures += same < len(asked)
            if case.rows == "passages":
                kept = same_ten_best(answers, expected)
                print(f"  batch {batch}: the same ten best for {kept} of {QUERIES} queries")
                failures += kept < QUERIES
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("sentences", "photos", "clips"):
        parser.add_argument(name, type=lambda path: Path(path).resolve())
    parser.add_argument("--framework", default="ort", choices=["torch", "ort", "openvino"])
    parser.add_argument("--only", nargs="+", default=list(CASES), choices=list(CASES))
    options = parser.parse_args()
    sentences = options.sentences.read_text("utf-8-sig").splitlines()
    rows, failures = rows_from(sentences, options.photos, options.clips), 0
    for name in options.only:
        if name == "timm" and not importlib.util.find_spec("timm"):
            print("timm is not installed, so its checkpoint is left out.")
            continue
        failures += failures_of(CASES[name], rows, options.framework)
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())
