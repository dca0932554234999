"""Run the manual's ``sh``, ``console`` and ``python`` blocks, with the files that it shows."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from browsing import serving
from place import ROOT

from duelbench import cli
from duelbench.catalog.frameworks import BUILT_IN
from duelbench.commands.tune import wishes_of
from duelbench.core.keys import KEYS

PAGES = sorted((ROOT / "docs").rglob("*.md"))
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if "```sh" in p.read_text()], ids=name_of)
def test_the_examples_run(here, page):
    for language, code in BLOCK.findall(page.read_text()):
        if shown := re.match(r"# (mine/\S+|net\.py)\n", code):
            Path(shown[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(shown[1]).write_text(code)
        elif language == "python":
            exec(code, {})
        elif language == "sh":
            for line in code.splitlines():
                program, *arguments = shlex.split(line)
                assert program == "duelbench"
                assert here(*arguments).text
    assert set(here.statuses()) <= {"ok"}


def shown_commands(name):
    """Each ``console`` block's arguments, and the lines that it shows below them."""
    for language, code in BLOCK.findall((ROOT / "docs" / name).read_text()):
        if language == "console":
            command, *lines = code.splitlines()
            assert command.startswith("$ duelbench ")
            yield shlex.split(command)[2:], lines


@pytest.mark.slow
def test_the_dry_run_prints_what_the_manual_shows(here):
    ((arguments, lines),) = shown_commands("configuration.md")
    done = here(*arguments)
    assert (done.err + done.out).splitlines() == lines


@pytest.mark.slow
def test_the_walk_through_runs_and_prints_the_tables_and_links_that_it_shows(here, monkeypatch):
    """On a tiny model and with few samples, which saves minutes."""
    monkeypatch.setenv("COLUMNS", "100")
    for arguments, lines in shown_commands("walkthrough.md"):
        if arguments == ["ui"]:
            with serving(here) as links:
                shown = {line.partition(": ")[0] for line in lines if ": http" in line}
                assert shown and shown <= set(links)
            continue
        if arguments[0] == "tune":  # test_tune.py runs it, on a model that needs no download
            assert wishes_of(cli.parse(arguments)).minutes == 3
            shown = " ".join(" ".join(lines).split("Deploy")[1].split("Run:")[0].split())
            assert shown in here("report", ROOT / "tests/stored/format-12", "--format=table").text
            continue
        if arguments[0] == "rerun":
            arguments[1:3] = (here.runs()[place].info.run_id for place in (0, 2))
        elif "=" in arguments[0]:
            arguments += ["model=tiny-bert", "measure.samples=6"]
        printed = here(*arguments).text.replace("tiny-bert", "distilbert-base-uncased")
        # Figures and verdicts depend on the machine. What stands above a table's rule does not.
        heads = re.findall(r"^(distilbert\S+: .*?)\n─", "\n".join(lines), re.MULTILINE | re.DOTALL)
        assert heads and [head for head in heads if " ".join(head.split()) not in printed] == []
    assert here.statuses() == ["ok"] * 14
    again = [(run.data.tags["setup"], run.data.params["batch"]) for run in here.runs()[12:]]
    assert again == [("torch-eager", "1"), ("ort-graph", "1")]
    assert all("latency_p95_ms" in run.data.metrics for run in here.runs()[12:])


def test_the_table_of_keys_is_what_make_docs_writes_and_lacks_no_key():
    text = (ROOT / "docs/keys.md").read_text()
    assert text == runpy.run_path(ROOT / "docs/key_table.py")["page"]()
    keys = [key for key in KEYS if not key.startswith(("framework.", "model."))]
    assert [key for key in keys if f"`{key.removesuffix('.name')}" not in text] == []


def test_every_option_is_in_the_manual():
    text = (ROOT / "docs/reference/configuration.md").read_text()
    options = {name for backend in BUILT_IN.values() for name in backend.options}
    assert [name for name in options if f"| `options.{name}` |" not in text] == []


@pytest.mark.parametrize("page", [*sorted(ROOT.glob("*.md")), *PAGES], ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            plain = (re.sub(r"[^\w -]", "", heading.lower()) for heading in headings)
            assert anchor in [heading.replace(" ", "-") for heading in plain]
