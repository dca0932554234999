"""A sweep says what its workers are doing, and where its runs are."""

import os
import pty
import re
import sys

import pytest
from place import scripted

from duelbench.measure.activities import Narration
from duelbench.sweep.launchers.order import Order


@pytest.mark.slow
def test_a_log_names_the_slow_setup_and_each_cells_run_id(here, monkeypatch):
    monkeypatch.setattr(Narration, "EVERY_S", 0.3)
    done = here(*scripted("accelerator=none,xla", "batch=2", prepare_ms_xla=1500))
    assert re.search(r"\n  script 2x8, scripted-xla: .*compiling, 1 s\n", done.err)
    listed = re.findall(r"^([0-9a-f]{32})  2 x 8 (\S+)$", done.out, re.MULTILINE)
    assert listed == [(run.info.run_id, run.data.tags["setup"]) for run in here.runs()]
    for again in (["resume"], ["report", "--filter", "tags.status = 'ok'"]):
        assert f"{listed[1][0]}  2 x 8 scripted-xla" in here(*again).out


@pytest.mark.slow
def test_what_a_job_is_doing_reaches_the_submitters_log(here, monkeypatch):
    plain = Order.command

    def with_short_silences(order, **how):
        *_, path, where = plain(order, **how)
        program = (
            "from duelbench.sweep.launchers import node; node.Narration.EVERY_S = 0.3; "
            f"node.main({path!r}, {where!r})"
        )
        return [sys.executable, "-c", program]

    monkeypatch.setattr(Order, "command", with_short_silences)
    done = here(*scripted("hydra/launcher=joblib", load_ms=1500))
    assert re.search(r"  Job 0: scripted-eager: fetching and loading the model, \d+ s", done.err)


@pytest.mark.slow
def test_a_terminal_gets_a_bar_with_the_time_left_and_a_line_for_the_slow_setup(here):
    ours, theirs = pty.openpty()
    sweep = scripted("batch=1,2", load_ms=2200)
    process = here.start(*sweep, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError):
        while True:
            shown += os.read(ours, 4096)
    assert process.wait() == 0
    assert "━" in shown.decode() and " left" in shown.decode() and "[1/2]" not in shown.decode()
    assert re.search(r"scripted-eager: fetching and loading the model, \d+ s", shown.decode())
