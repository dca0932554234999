"""Run the manual: every ``sh`` and ``python`` block, after writing the files that it shows."""

import re
import shlex
from pathlib import Path

import pytest
from place import ROOT

from duelbench.frameworks import BUILT_IN
from duelbench.keys import KEYS

PAGES = sorted((ROOT / "docs").glob("*.md"))
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```sh" in p.read_text()], ids=lambda p: p.name
)
def test_the_examples_run(here, page):
    for language, code in BLOCK.findall(page.read_text()):
        if shown := re.match(r"# (mine/\S+)\n", code):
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


def test_every_key_is_in_the_manual():
    text = (ROOT / "docs/configuration.md").read_text()
    keys = [key for key in KEYS if not key.startswith(("framework.", "model."))]
    keys += [f"options.{name}" for backend in BUILT_IN.values() for name in backend.options]
    assert [key for key in keys if f"`{key.removesuffix('.name')}" not in text] == []


@pytest.mark.parametrize("page", [ROOT / "README.md", *PAGES], ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
