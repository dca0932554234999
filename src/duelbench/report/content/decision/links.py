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


@dataclass(frozen=True, kw_only=True)
class Links:
    """The addresses in one race's page. Those that it cannot lead to are empty.

    The page's script adapts them to where the page is opened.
    """

    #: How the page's own path ends while it lies in its sweep's folder.
    own_path: str = ""
    #: The deciding race's page, relative to that folder.
    decision: str = ""
    #: The folder that was handed over, relative to that folder.
    output: str = ""
    #: The id of the deciding race's sweep, by which ``duelbench ui`` serves its page.
    deciding_sweep: str = ""
    #: The logged model's page in MLflow.
    model: str = ""
    #: The store has no server, so the link to the model needs ``duelbench ui``.
    is_store_local: bool = False


def script_command(output: str) -> str:
    """Return the command that runs the script in a handed-over folder."""
    return shlex.join(["python", str(PurePath(output, "predict.py")), "FILE"])


def links_of(decision: Decision, results: Sequence[Result]) -> Links:
    """Return the links for the page of these results, which are of one of the decision's races."""
    model = decision.model_link or ""
    is_store_local = model.startswith("#/")
    if is_store_local:
        model = _USUAL_UI + model
    # A stored decision could be anybody's, so nothing but a web address becomes a link.
    if not model.startswith(("http://", "https://")):
        model = ""

    sweeps = {result.sweep for result in results}
    this_race = next((race for race in decision.races if race.sweep in sweeps), None)
    if not this_race:
        return Links(model=model, is_store_local=is_store_local)
    deciding_race = decision.races[-1]
    return Links(
        own_path=quote(f"/{PurePath(this_race.folder).name}/report.html", errors="replace"),
        decision=_link_to(f"{deciding_race.folder}/report.html", this_race.folder),
        output=_link_to(decision.output, this_race.folder) if decision.output else "",
        deciding_sweep=deciding_race.sweep,
        model=model,
        is_store_local=is_store_local,
    )


def _link_to(path: str, page_folder: str) -> str:
    """Return the address of ``path`` for a page in that folder, if it can be told."""
    if os.path.isabs(path) == os.path.isabs(page_folder):
        return quote(os.fsencode(os.path.relpath(path, page_folder)))
    return PurePath(path).as_uri() if os.path.isabs(path) else ""
