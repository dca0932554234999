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

#: Matplotlib's settings are global, and so are MLflow's.
_ONE_AT_A_TIME = threading.Lock()


def create_app() -> Any:
    """Return MLflow's own app, with our pages added to the Flask app inside it."""
    from mlflow.server import app as flask_app
    from mlflow.server.fastapi_app import app

    flask_app.add_url_rule(REPORT.format("<sweep_id>"), view_func=_report)
    flask_app.add_url_rule("/duelbench/<sweep_id>/links/<experiment_id>", view_func=_links)
    flask_app.before_request(_start_page)
    return app


def _report(sweep_id: str) -> flask.Response:
    """Return the sweep's report, drawn anew from its results.

    A stored page could be anybody's, or from an older release.
    """
    from duelbench.report.render.page import page_of

    try:
        with _ONE_AT_A_TIME:
            source = read_sweep(sweep_id, Tracking(os.environ[STORE_VARIABLE]))
            page = page_of(source.results, None, source.gaps, source.decision)
    except DuelbenchError as error:
        return _not_found(error)
    return flask.Response(page.html)


def _links(sweep_id: str, experiment_id: str) -> flask.Response:
    """Return the titles and links that stand above a sweep's table."""
    uri = os.environ[STORE_VARIABLE]
    try:
        with _ONE_AT_A_TIME, talking_to(uri):
            tags = Reader(uri).client.get_experiment(experiment_id).tags
    except DuelbenchError as error:
        return _not_found(error)
    links = experiment.saved_links(experiment_id, tags, sweep_id)
    return flask.jsonify([*links.items(), ("Report", REPORT.format(quote(sweep_id)))])


def _not_found(error: DuelbenchError) -> flask.Response:
    return flask.Response(f"Error: {error}", 404, mimetype="text/plain")


def _start_page() -> flask.Response | None:
    """Return MLflow's start page with ``start.js`` in it, or None for a request of anything else.

    That script sets the preferences that MLflow keeps in the browser, and that no link can set.
    """
    if flask.request.path != "/":
        return None
    page = Path(flask.current_app.static_folder or "", "index.html").read_text("utf-8")
    script = Path(__file__).with_name("start.js").read_text("utf-8")
    arguments = json.dumps([columns.of_any_sweep(), experiment.HEADING])
    call = f"<script>{{\n{script}\nprepare(...{arguments});\n}}</script>"
    return flask.Response(page.replace("</head>", f"{call}</head>", 1))
