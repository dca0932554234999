"""The manual's GitHub job, step by step in bash, with a ``gh`` that keeps its comments."""

import json
import os
import re
import shlex
import subprocess
from glob import glob
from pathlib import Path

import pytest
import yaml
from own_code import Repository, with_forward
from place import ROOT, RUN

PAGES = ("docs/regressions.md", "docs/reference/regressions.md")
MANUAL = "".join((ROOT / page).read_text() for page in PAGES)
WORKFLOW, HISTORY = map(yaml.safe_load, re.findall(r"^```yaml\n(.*?)^```", MANUAL, re.M | re.S))
PROGRAMS = f"""
pip() {{ return $PIP_CODE; }}
gh() {{ [ "$1 $2 $3 $4" = "pr comment 7 --body-file" ] && cp "$5" comment.md; }}
duelbench() {{ {shlex.join(RUN)} "$@"; }}
"""


def value_of(expression, context):
    """Evaluate as much of GitHub's expressions as the job uses. What an event lacks is empty."""
    python = re.sub(r"github\.[\w.]+", lambda name: repr(context.get(name[0], "")), expression)
    python = re.sub(r"!(?!=)", " not ", python).replace("&&", " and ").replace("||", " or ")
    functions = {"cancelled": lambda: False, "hashFiles": lambda names: "".join(glob(names))}
    return eval(python.strip(), functions)


def run_job(event, base_ref="", before="", pip_code=0):
    """Return the exit code of each step that ran, by its name. An action is only noted."""
    context = {"github.event_name": event, "github.event.before": before}
    context["github.event.number"] = 7 if event == "pull_request" else ""
    assert event in WORKFLOW[True]  # as YAML reads the key "on"

    def filled(text):
        return re.sub(r"\$\{\{(.*?)\}\}", lambda one: str(value_of(one[1], context)), text)

    codes = {}
    variables = os.environ | {"GITHUB_BASE_REF": base_ref, "GITHUB_STEP_SUMMARY": "summary.md"}
    for step in (*WORKFLOW["jobs"]["gate"]["steps"], *HISTORY):
        is_due = filled(step["if"]) == "True" if "if" in step else not any(codes.values())
        if is_due and "name" in step:
            own = {name: filled(value) for name, value in step.get("env", {}).items()}
            script = f"PIP_CODE={pip_code}\n{PROGRAMS}\n{filled(step.get('run', ''))}"
            done = subprocess.run(["bash", "-ec", script], env=variables | own)
            codes[step["name"]] = done.returncode
    return codes


@pytest.mark.slow
def test_a_push_is_raced_against_what_it_replaced_and_charted_without_a_comment(here):
    repository = Repository(here.folder)
    before = repository.commit({"net.py": with_forward("import time", "time.sleep(0.02)")})
    repository.commit({"net.py": with_forward("import time", "time.sleep(0.1)")})
    repository.commit({"README": "pushed together with the slowdown"})
    codes = run_job("push", before=before)
    assert codes == {"Install": 0, "Race": 1, "Summarise": 0, "Figures": 0, "Chart": 0}
    assert Path("summary.md").read_text().startswith("**Failed")
    assert len(json.loads(Path(HISTORY[1]["with"]["output-file-path"]).read_text())) == 4


@pytest.mark.slow
def test_a_pull_request_is_told_why_nothing_was_compared_and_gets_no_empty_comment(here):
    Repository(here.folder).commit({"net.py": ""})
    assert run_job("pull_request", "main", pip_code=1) == {
        "Install": 1,
        "Summarise": 0,
        "Comment": 0,
    }
    assert not Path("comment.md").exists()
    codes = run_job("pull_request", "main")
    assert codes == {"Install": 0, "Race": 2, "Summarise": 0, "Comment": 0}
    comment = Path("comment.md").read_text()
    assert comment.startswith("**Nothing was compared.**") and "no commit origin/main" in comment
