"""How often ``duelbench gate`` passes a harmless commit and fails a slower one, and how soon.

python benchmarks/gate.py unchanged
python benchmarks/gate.py slower

Each invocation gets a fresh clone, as in CI, and so also creates its MLflow store. The pull
request is a real commit. It adds a comment, or runs two of the eight layers twice at one of the
four shapes, which is another one from invocation to invocation.
"""

import argparse
import itertools
import statistics
import subprocess
import time
from collections import Counter
from pathlib import Path

from harness import RUN, cells_in, share, workspace

from duelbench.gate.regression import Change, between_twins

BATCHES, LENGTHS = (1, 2), (64, 80)
SHAPES = list(itertools.product(BATCHES, LENGTHS))
NET = """\
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(1000, 256)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True) for _ in range(8)
        )

    def forward(self, ids):
        x = self.embed(ids)
        for layer in self.layers:
            x = layer(x)
        {change}
        return x


def build():
    return Net()


def example(batch, seq_len):
    return (torch.randint(1000, (batch, seq_len)),)
"""
CHANGES = {
    "unchanged": "# Only this comment is new.",
    "slower": "if ids.shape == {shape}: self.layers[1](self.layers[0](x))",
}


def git(folder: Path, *arguments: object) -> None:
    who = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com"]
    subprocess.run(["git", *who, *map(str, arguments)], cwd=folder, check=True, capture_output=True)


def pull_request(place: Path, change: str) -> Path:
    """A clone that has it checked out."""
    (origin := place / "origin").mkdir(parents=True)
    git(origin, "init", "--initial-branch=main")
    for branch, line in (("main", ""), ("feature", change)):
        git(origin, "checkout", "-B", branch)
        (origin / "net.py").write_text(NET.format(change=line))
        git(origin, "add", "net.py")
        git(origin, "commit", "--message", branch)
    git(place, "clone", origin, "clone")
    return place / "clone"


def invoke(clone: Path) -> tuple[int, float, list[Change]]:
    grid = f"batch={','.join(map(str, BATCHES))}", f"seq_len={','.join(map(str, LENGTHS))}"
    command = [*RUN, "gate", "origin/main", "module=net:build", "inputs=net:example", *grid]
    command += ["hydra.sweep.dir=sweep", "--fail-slower-than", "10%"]
    started = time.perf_counter()
    done = subprocess.run(command, cwd=clone, capture_output=True, text=True)
    wall_s = time.perf_counter() - started
    changes = between_twins([cell.result for cell in cells_in(clone / "sweep")])
    if len(changes) != len(SHAPES) or not all(change.slowdown for change in changes):
        raise SystemExit(f"the gate did not time every cell:\n{done.stdout}{done.stderr}")
    return done.returncode, wall_s, changes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("change", choices=CHANGES)
    parser.add_argument("--invocations", type=int, default=20)
    parser.add_argument("--keep", type=Path, help="a folder to leave the clones in")
    options = parser.parse_args()
    codes, walls_s, medians_ms, planted, gaps = Counter(), [], [], [], []
    with workspace(options.keep) as place:
        for number, shape in zip(range(1, options.invocations + 1), itertools.cycle(SHAPES)):
            line = CHANGES[options.change].format(shape=shape)
            code, wall_s, changes = invoke(pull_request(place / str(number), line))
            codes[code] += 1
            walls_s.append(wall_s)
            medians_ms += [change.old.timed.latency_median_ms for change in changes]
            planted += [c.slowdown.value for c in changes if (c.new.batch, c.new.seq_len) == shape]
            gaps += [abs(new / old - 1) for old, new in (change.peaks_mb for change in changes)]
            ratios = ("{:.2f} ({:.2f} to {:.2f})".format(*change.slowdown) for change in changes)
            print(f"{number:2}: exit {code} in {wall_s:.1f} s;", ", ".join(ratios), flush=True)
    print(*(f"exit {code}: {share(codes[code], codes.total())}" for code in (0, 1, 3)), sep="; ")
    print(f"wall time: median {statistics.median(walls_s):.1f} s, longest {max(walls_s):.1f} s")
    lowest, middle = min(medians_ms), statistics.median(medians_ms)
    print(f"the old side's cells: median {middle:.1f} ms, {lowest:.1f} to {max(medians_ms):.1f} ms")
    if options.change == "slower":
        print(f"the slowed cell took {statistics.median(planted):.3f} times as long (median)")
    else:
        print(f"peaks of memory: {statistics.median(gaps):.1%} apart, at most {max(gaps):.1%}")


if __name__ == "__main__":
    main()
