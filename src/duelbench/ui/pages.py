"""What ``duelbench ui`` adds to MLflow's server. This runs in the server's process."""

import json
import os
import threading
from pathlib import Path
from typing import Any
from urllib.parse import quote

import flask

from duelbench.core.keys import Tracking
from duelbench.errors import DuelbenchError
from duelbench.store.mlflow import columns, experiment
from duelbench.store.mlflow.connection import talking_to
from duelbench.store.mlflow.runs import Reader
from duelbench.store.sources import read_sweep
from duelbench.ui.server import REPORT, STORE_VARIABLE

_ONE_AT_A_TIME = threading.Lock()  # Matplotlib's settings are global, and so are MLflow's


def create_app() -> Any:
    from mlflow.server import app as pages
    from mlflow.server.fastapi_app import app

    pages.add_url_rule(REPORT.format("<sweep_id>"), view_func=_report)
    pages.add_url_rule("/duelbench/<sweep_id>/links/<experiment_id>", view_func=_links)
    pages.before_request(_start_page)
    return app


def _report(sweep_id: str) -> flask.Response:
    """Drawn from the results, since a stored page could be anybody's, or from an older release."""
    from duelbench.report.render.page import page_of

    try:
        with _ONE_AT_A_TIME:
            source = read_sweep(sweep_id, Tracking(os.environ[STORE_VARIABLE]))
            return flask.Response(page_of(source.results, None, source.gaps, source.decision).html)
    except DuelbenchError as error:
        return flask.Response(f"Error: {error}", 404, mimetype="text/plain")


def _links(sweep_id: str, experiment_id: str) -> flask.Response:
    """Return the titles and links that stand above a sweep's table."""
    try:
        with _ONE_AT_A_TIME, talking_to(uri := os.environ[STORE_VARIABLE]):
            tags = Reader(uri).client.get_experiment(experiment_id).tags
    except DuelbenchError as error:
        return flask.Response(f"Error: {error}", 404, mimetype="text/plain")
    links = experiment.saved_links(experiment_id, tags, sweep_id)
    return flask.jsonify([*links.items(), ("Report", REPORT.format(quote(sweep_id)))])


def _start_page() -> flask.Response | None:
    """MLflow's, with the preferences that it keeps in the browser and that no link can set."""
    if flask.request.path != "/":
        return None
    page = Path(flask.current_app.static_folder or "", "index.html").read_text("utf-8")
    script = Path(__file__).with_name("start.js").read_text("utf-8")
    arguments = json.dumps([columns.of_any_sweep(), experiment.HEADING])
    call = f"<script>{{\n{script}\nprepare(...{arguments});\n}}</script>"
    return flask.Response(page.replace("</head>", f"{call}</head>", 1))
