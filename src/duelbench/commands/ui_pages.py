"""What ``duelbench ui`` adds to MLflow's server. This runs in the server's process."""

import json
import os
import threading
from pathlib import Path
from typing import Any

import flask

from duelbench.colours import BUILT_IN
from duelbench.commands.ui_server import REPORT, STORE_VARIABLE
from duelbench.errors import DuelbenchError
from duelbench.keys import Tracking
from duelbench.store.sources import read_sweep
from duelbench.store.views import usual_table

_DRAWING = threading.Lock()  # Matplotlib's settings are global


def create_app() -> Any:
    from mlflow.server import app as pages
    from mlflow.server.fastapi_app import app

    pages.add_url_rule(REPORT.format("<sweep_id>"), view_func=_report)
    pages.before_request(_start_page)
    return app


def _report(sweep_id: str) -> flask.Response:
    """Drawn from the results, since a stored page could be anybody's, or from an older release."""
    from duelbench.report.page import page_of

    try:
        with _DRAWING:
            source = read_sweep(sweep_id, Tracking(os.environ[STORE_VARIABLE]))
            return flask.Response(page_of(source.results, None, source.gaps, source.decision).html)
    except DuelbenchError as error:
        return flask.Response(f"Error: {error}", 404, mimetype="text/plain")


def _start_page() -> flask.Response | None:
    """MLflow's, with the preferences that it keeps in the browser and that no link can set."""
    if flask.request.path != "/":
        return None
    page = Path(flask.current_app.static_folder or "", "index.html").read_text("utf-8")
    script = Path(__file__).with_name("ui_start.js").read_text("utf-8")
    call = (
        f"<script>{{\n{script}\nprepare(...{json.dumps([usual_table(), BUILT_IN])});\n}}</script>"
    )
    return flask.Response(page.replace("</head>", f"{call}</head>", 1))
