"""The last step of ``tune``: log the handed-over folder as an MLflow model that says what it is."""

import re
from dataclasses import replace
from pathlib import PurePath

from duelbench.core.decision import Decision
from duelbench.deploy.handing import Handover
from duelbench.errors import StoreError
from duelbench.report.content import recommendation
from duelbench.sweep.starting import Opening


def with_logged_model(decision: Decision, handover: Handover, opening: Opening) -> Decision:
    """A store that is down costs the model in MLflow, and not the folder."""
    from duelbench.deploy.mlflow_model import Interface, Profile, Serving, log_model

    pick, script = decision.pick, handover.script
    assert pick
    interface = Interface(
        script.medium, script.takes_pairs, script.needs_pairs, script.options, script.kind.prints
    )
    serving = Serving(handover.folder, interface, script.loader(), script.requirements)
    params = {"model": decision.model, "setup": pick.setup, "threads": pick.threads}
    params |= {"batch": pick.batch, "padding": pick.padding or "longest"}
    profile = Profile(
        name=_name_for(decision.model, pick.setup),
        description=[
            f"What duelbench tune picked for {decision.model}.",
            *recommendation.sentences(decision),
        ],
        params={name: str(value) for name, value in params.items()},
    )
    try:
        if not pick.run_id:
            raise StoreError("its run is not in the store.")
        logged = log_model(opening.open_store().client, opening.uri, pick.run_id, serving, profile)
    except StoreError as error:
        return replace(decision, notes=(*decision.notes, f"The model was not logged: {error}"))
    return replace(decision, model_uri=logged.uri, model_name=profile.name, model_link=logged.link)


def _name_for(model: str, setup: str) -> str:
    """MLflow refuses dots, slashes, colons and quotes in a model's name."""
    return re.sub(r"[^\w-]+", "-", f"{PurePath(model).name[:100]}-{setup[:100]}").strip("-")
