"""Hand a measured cell over, and run its ``predict.py``."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import shared
import tiny_odd

from duelbench.config.planning import plan_sweep
from duelbench.deploy.handing import hand_over
from duelbench.measure.measuring import Observer, measure, open_pool
from duelbench.stats.analysis import results_of

QUICK = ["task=predict", "measure.samples=1", "measure.warmup=0", "threads=1"]


class Run:
    """One measured cell, which can be handed over."""

    def __init__(self, *keys):
        with tempfile.TemporaryDirectory() as locks:
            self.plan = plan_sweep([*dict.fromkeys([*keys, *QUICK]), f"lock_dir={locks}"]).plan
            (race,) = measure(self.plan.cells, self.plan.settings)
        (self.result,) = results_of(race, self.plan.settings)
        assert self.result.status == "ok", self.result.reason

    def hand_over(self, folder):
        with open_pool(self.plan.settings, Observer(), None) as pool:
            return hand_over(self.plan.cells[0], self.result, pool, folder, []).folder


def handed_over(name, rows, *more):
    def fill(folder):
        Run(*tiny_odd.keys(name, rows), *more).hand_over(folder / "out")

    return shared.folder(shared.name_for("script", name, more), fill) / "out"


def command(folder, lines, *options, **variables):
    with tempfile.TemporaryDirectory() as place:
        (file := Path(place, "lines.txt")).write_text("\n".join(lines))
        words = [sys.executable, folder / "predict.py", file, *options]
        return subprocess.run(words, capture_output=True, text=True, env=os.environ | variables)


def imported(folder, code, **variables):
    """What this code returns in a program that has imported the script as ``predict``."""
    program = f"import json, os, predict\ndef main():\n {code}\nprint(json.dumps(main()))"
    words = [sys.executable, "-B", "-c", program, "predict.py"]
    environment = {"USE_TF": "0", "USE_TORCH": "0"} | os.environ | variables
    return json.loads(subprocess.check_output(words, cwd=folder, env=environment))


def expected(name):
    return json.loads((tiny_odd.home() / "expected.json").read_text())[name]
