"""Time and peak memory of a sweep on inputs that are far too large.

python benchmarks/large_inputs.py [line] [image] [photos] [rows] [KEY=VALUE...]

The peak is that of the sweep's largest process. A sweep that takes over ten minutes is ended.
"""

import multiprocessing
import os
import random
import subprocess
import sys
import threading
import time
from pathlib import Path

from harness import ROOT, RUN, workspace

TEXT_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
IMAGE_MODEL = "microsoft/resnet-50"
QUICK = ("task=predict", "measure.samples=1", "measure.warmup=0", "time_rows=4")
PATIENCE_S = 600


def line(path: Path) -> None:
    """One line of 300 MB."""
    with path.open("w") as file:
        file.writelines(["text\n", *["word " * 200_000] * 300])


def _images(folder: Path, count: int, size: tuple[int, int]) -> None:
    from PIL import Image

    folder.mkdir()
    picture = Image.radial_gradient("L").convert("RGB").resize(size)
    for number in range(count):
        picture.save(folder / f"{number}.jpg")


def image(path: Path) -> None:
    """One image of 169 megapixels."""
    _images(path, 1, (13_000, 13_000))


def photos(path: Path) -> None:
    """Four photos of 64 megapixels, in one batch."""
    _images(path, 4, (9248, 6936))


def rows(path: Path) -> None:
    """100 rows of 900,000 characters."""
    words = (ROOT / "src/duelbench/data/sample.csv").read_text().split()
    chance = random.Random(0)
    with path.open("w") as file:
        for _ in range(100):
            print(" ".join(chance.choices(words, k=250_000))[:900_000], file=file)


CASES = {
    line: ("line.csv", f"checkpoint={TEXT_MODEL}"),
    image: ("image", f"checkpoint={IMAGE_MODEL}"),
    photos: ("photos", f"checkpoint={IMAGE_MODEL}", "batch=4"),
    rows: ("rows.txt", f"checkpoint={TEXT_MODEL}"),
}


def swept(place: Path, keys: list[str]) -> str:
    started = time.perf_counter()
    with (place / "log").open("w") as log:
        process = subprocess.Popen([*RUN, *keys], cwd=place, stdout=log, stderr=log)
    (timer := threading.Timer(PATIENCE_S, process.terminate)).start()
    _, status, usage = os.wait4(process.pid, 0)
    timer.cancel()
    code, seconds = os.waitstatus_to_exitcode(status), time.perf_counter() - started
    said = f"\n  {(place / 'log').read_text().splitlines()[-1]}" if code else ""
    return f"exit {code} after {seconds:.0f} s, peak {usage.ru_maxrss * 1024 / 1e6:,.0f} MB{said}"


def main() -> None:
    keys = [word for word in sys.argv[1:] if "=" in word]
    wanted = set(sys.argv[1:]) - set(keys)
    for write, (name, *own_keys) in CASES.items():
        if wanted and write.__name__ not in wanted:
            continue
        with workspace() as place:
            # In a process of its own, since a child's peak starts at its parent's.
            (writer := multiprocessing.Process(target=write, args=[place / name])).start()
            writer.join()
            found = swept(place, [f"data={name}", *own_keys, *QUICK, *keys])
            print(write.__doc__, found, flush=True)


if __name__ == "__main__":
    main()
