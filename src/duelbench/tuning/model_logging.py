"""The last step of ``tune``: log the handed-over folder as an MLflow model that says what it is."""

import re
from dataclasses import replace
from pathlib import PurePath

from duelbench.core.decision import Decision
from duelbench.deploy.handing import Handover
from duelbench.errors import StoreError
from duelbench.report.content.decision import recommendation
from duelbench.sweep.runner import Destination

#: The most characters that the checkpoint and the setup each give to a logged model's name.
_LONGEST_PART_OF_A_NAME = 100


def with_logged_model(decision: Decision, handover: Handover, destination: Destination) -> Decision:
    """Log the folder as a model of the pick's run, and return the decision with its address.

    If the store is down, the decision gets a note instead. The folder is still there.
    """
    from duelbench.deploy.mlflow_model import Interface, Profile, Serving, log_model

    pick = decision.pick
    assert pick, "only a pick is handed over"
    script = handover.script
    interface = Interface(
        script.medium, script.takes_pairs, script.needs_pairs, script.options, script.kind.prints
    )
    serving = Serving(
        handover.folder, interface, script.loader(), script.requirements, list(script.programs())
    )
    profile = Profile(
        name=_name_for(decision.model, pick.setup),
        description=[
            f"What duelbench tune picked for {decision.model}.",
            *recommendation.sentences(decision),
        ],
        params={
            "model": decision.model,
            "setup": pick.setup,
            "threads": str(pick.threads),
            "instances": str(pick.instances),
            "batch": str(pick.batch),
            "padding": pick.padding or "longest",
        },
    )
    if not pick.run_id:
        return _without_a_model(decision, "its run is not in the store.")
    try:
        client = destination.open_store().client
        logged = log_model(client, destination.uri, pick.run_id, serving, profile)
    except StoreError as error:
        return _without_a_model(decision, str(error))
    return replace(decision, model_uri=logged.uri, model_name=profile.name, model_link=logged.link)


def _without_a_model(decision: Decision, reason: str) -> Decision:
    return replace(decision, notes=(*decision.notes, f"The model was not logged: {reason}"))


def _name_for(model: str, setup: str) -> str:
    """Return a name for the logged model. MLflow refuses dots, slashes, colons and quotes in it."""
    parts = [part[:_LONGEST_PART_OF_A_NAME] for part in (PurePath(model).name, setup)]
    return re.sub(r"[^\w-]+", "-", "-".join(parts)).strip("-")
