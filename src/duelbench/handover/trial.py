"""The few rows on which a handed-over script has to answer as the measured setup does."""

import contextlib
import itertools
import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from duelbench.data import rows
from duelbench.errors import BadInput
from duelbench.keys import Workload
from duelbench.media import IMAGES, TEXT
from duelbench.worker.replies import Surveyed

_TEXTS, _FILES, _RATE = 24, 6, 16_000


@dataclass(frozen=True)
class Trial:
    workload: Workload  # whose data are these rows
    lines: Path  # the same rows, as the script reads them


def trial_for(workload: Workload, medium: str, survey: Surveyed, folder: Path) -> Trial:
    """The workload's own rows, or made-up ones where it has none, or has them no longer."""
    count = max(_TEXTS if medium == TEXT else _FILES, workload.batch + 1)
    own = _own_rows(workload, count)
    if medium == TEXT:
        data, columns, lines = _texts(own, survey, count, folder)
    else:
        sources = [Path(str(workload.data), name) for (name,) in own]
        data, columns = folder / "files", ()
        lines = _files(sources, medium, count, data)
    (file := folder / "lines.txt").write_text("".join(f"{line}\n" for line in lines), "utf-8")
    whole = replace(
        workload, time_rows=None, judge_rows=None, skip_rows=0, labels=None, header=True
    )
    digest = rows.digest_of(str(data))
    return Trial(replace(whole, data=str(data), data_digest=digest, columns=columns), file)


def _own_rows(workload: Workload, count: int) -> list[tuple[str, ...]]:
    """From the shortest to the longest, in no order."""
    with contextlib.suppress(BadInput):
        if workload.data:
            by_size = sorted(rows.rows_of(workload).chosen, key=lambda row: row.size)
            places = np.linspace(0, len(by_size) - 1, count).round().astype(int)
            return [by_size[place].inputs for place in np.random.default_rng(0).permutation(places)]
    return []


def _texts(
    own: list[tuple[str, ...]], survey: Surveyed, count: int, folder: Path
) -> tuple[Path, tuple[str, ...], list[str]]:
    if not own:
        sample = Workload(data=rows.SAMPLE, data_digest=rows.digest_of(rows.SAMPLE))
        question = ("What is it about?",) * (survey["head"] == "question answering")
        own = [(*question, *row) for row in _own_rows(sample, count)]
    # Rows of one length would let an engine fix its shapes, and fail on any other.
    cleaned = [[" ".join(text.split()) for text in row] for row in (*own, ("a",) * len(own[0]))]
    if mask := survey["mask"]:
        cleaned = [[f"{mask} {first}", *rest] for first, *rest in cleaned]
    columns = ("first", "second")[: len(own[0])]
    records = (json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in cleaned)
    (data := folder / "rows.jsonl").write_text("".join(records))
    return data, columns, ["\t".join(row) for row in cleaned]


def _files(own: list[Path], medium: str, count: int, folder: Path) -> list[str]:
    import soundfile
    from PIL import Image

    folder.mkdir()
    names, chance = (
        (folder / f"{number:05}" for number in itertools.count()),
        np.random.default_rng(0),
    )
    for source in own:
        shutil.copyfile(source, next(names).with_suffix(source.suffix))
    for _ in range(1 if own else count):
        if medium == IMAGES:
            blotches = Image.fromarray(chance.integers(0, 256, (3, 3, 3), np.uint8))
            blotches.resize((256, 240)).save(next(names).with_suffix(".png"))
        else:
            noise = chance.normal(0, 0.1, chance.integers(_RATE // 4, _RATE // 2))
            soundfile.write(next(names).with_suffix(".wav"), noise, _RATE)
    return sorted(map(str, folder.iterdir()))
