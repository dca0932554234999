"""Addresses in MLflow's UI, from the ``#`` on."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote, urlencode

from duelbench.store.mlflow.runs import of_sweep
from duelbench.store.mlflow.views import CHART, key_of

#: More runs make the comparison page slow and unreadable.
MOST_COMPARED = 50


def _link(path: str, **query: str) -> str:
    # Without the workflow type, the UI opens on an empty page about GenAI.
    query["workflowType"] = "machine_learning"
    return f"#/{path}?{urlencode(query, quote_via=quote)}"


@dataclass(frozen=True)
class Links:
    """The links within one experiment."""

    experiment_id: str

    @property
    def _runs(self) -> str:
        return f"experiments/{self.experiment_id}/runs"

    def to_view(self, sweep_id: str, name: str) -> str:
        """Return the link to one of a sweep's saved views.

        It can have no filter of its own, since MLflow would then leave the view unused.
        """
        mode = {"compareRunsMode": "CHART"} if name == CHART else {}
        return _link(self._runs, viewStateShareKey=key_of(sweep_id, name), **mode)

    def to_sweep(self, sweep_id: str) -> str:
        """Return the link to a sweep's runs through a plain search, which needs no view."""
        return _link(self._runs, searchFilter=of_sweep(sweep_id))

    def to_report(self, summary_run_id: str) -> str:
        return _link(f"{self._runs}/{summary_run_id}/artifacts/report.html")

    def to_model(self, model_id: str) -> str:
        return _link(f"experiments/{self.experiment_id}/models/{model_id}")

    def to_comparison(self, run_ids: Sequence[str]) -> str:
        runs = json.dumps(run_ids[:MOST_COMPARED], separators=(",", ":"))
        return _link("compare-runs", runs=runs, experiments=json.dumps([self.experiment_id]))
