"""Where a decision's page leads: the handed-over folder, the logged model and the deciding race."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from urllib.parse import quote

from duelbench.core.decision import Decision
from duelbench.core.results import Result

#: Where ``duelbench ui`` serves a store that has no server, unless that port is taken.
_USUAL_UI = "http://127.0.0.1:5000/"


@dataclass(frozen=True)
class Places:
    """What the page cannot lead to is empty. Its script adapts the links to where it is opened."""

    #: How the page's own path ends while it lies in its sweep's folder.
    own_path: str = ""
    # These two are relative to that folder.
    decision: str = ""
    output: str = ""
    deciding_sweep: str = ""
    model: str = ""
    is_store_local: bool = False


def script_command(output: str) -> str:
    return shlex.join(["python", str(PurePath(output, "predict.py")), "FILE"])


def places_of(decision: Decision, results: Sequence[Result]) -> Places:
    link = decision.model_link or ""
    is_local = link.startswith("#/")
    address = _USUAL_UI + link if is_local else link
    # A stored decision could be anybody's, so nothing but a web address becomes a link.
    model = address if address.startswith(("http://", "https://")) else ""
    sweeps = {result.sweep for result in results}
    own = next((race for race in decision.races if race.sweep in sweeps), None)
    if not own:
        return Places(model=model, is_store_local=is_local)
    last = decision.races[-1]
    return Places(
        own_path=quote(f"/{PurePath(own.folder).name}/report.html", errors="replace"),
        decision=_link_to(f"{last.folder}/report.html", own.folder),
        output=_link_to(decision.output, own.folder) if decision.output else "",
        deciding_sweep=last.sweep,
        model=model,
        is_store_local=is_local,
    )


def _link_to(path: str, start: str) -> str:
    """Return the address of ``path`` for a page in the folder ``start``, if that can be told."""
    if os.path.isabs(path) == os.path.isabs(start):
        return quote(os.fsencode(os.path.relpath(path, start)))
    return PurePath(path).as_uri() if os.path.isabs(path) else ""
