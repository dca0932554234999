"""Addresses in MLflow's UI that show one sweep."""

import json
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, urlencode

from duelbench.store.runs import is_cell, of_sweep

#: More make the comparison page slow and unreadable.
_MOST_COMPARED = 50


def links_to(base: str, sweep_id: str, runs: Sequence[Any]) -> dict[str, str]:
    def link(path: str, **query: str) -> str:
        # Without the workflow type, the UI opens on an empty page about GenAI.
        encoded = urlencode(query | {"workflowType": "machine_learning"}, quote_via=quote)
        return f"{base.rstrip('/')}/#/{path}?{encoded}"

    experiment = runs[0].info.experiment_id
    cells = sorted(filter(is_cell, runs), key=lambda run: int(run.data.tags["position"]))
    finished = [run.info.run_id for run in cells if run.data.tags["status"] == "ok"]
    links = {}
    if summary := next((run for run in runs if run.data.tags.get("kind") == "summary"), None):
        artifacts = f"experiments/{experiment}/runs/{summary.info.run_id}/artifacts"
        links["Report"] = link(f"{artifacts}/report.html")
    links["Runs"] = link(f"experiments/{experiment}/runs", searchFilter=of_sweep(sweep_id))
    if len(finished) > 1:
        name = "Compare" + (
            f" the first {_MOST_COMPARED}" if len(finished) > _MOST_COMPARED else ""
        )
        compared = json.dumps(finished[:_MOST_COMPARED], separators=(",", ":"))
        links[name] = link("compare-runs", runs=compared, experiments=json.dumps([experiment]))
    return links
