"""A handed-over folder as an MLflow model, which ``mlflow models serve`` serves."""

import os
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from duelbench.media import TEXT
from duelbench.store.connection import MlflowClient, talking_to


def _signature(head: str, medium: str) -> Any:
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, Array, ColSpec, DataType, Schema

    text, number, whole = DataType.string, DataType.double, DataType.long
    outputs: dict[str, Any] = {
        "classifier": {"label": text, "score": number},
        "multi-label classifier": {"labels": Array(text), "scores": Array(number)},
        "scorer": {"score": number},
        "embedder": {"embedding": Array(number)},
        "masked words": {"words": Array(text), "token_ids": Array(whole)},
        "token classifier": {"entities": Array(AnyType())},
        "question answering": {"text": text, "start": whole, "end": whole, "tokens": Array(whole)},
        "speech": {"text": text},
    }[head]
    inputs = [ColSpec(text, "text") if medium == TEXT else ColSpec(DataType.binary, "file")]
    if medium == TEXT and head != "embedder":
        inputs.append(ColSpec(text, "text_pair", required=head == "question answering"))
    return ModelSignature(Schema(inputs), Schema([ColSpec(t, n) for n, t in outputs.items()]))


def log_model(
    client: MlflowClient,
    uri: str,
    run_id: str,
    folder: Path,
    kind: tuple[str, str],
    loader: str,
    requirements: Sequence[str],
) -> str:
    """Returns its URI. ``kind`` is the head and the medium, and ``loader`` a module's source."""
    # Or the lock file of the project that we stand in would replace the model's requirements.
    os.environ.setdefault("MLFLOW_UV_AUTO_DETECT", "false")
    with talking_to(uri), tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        # It would run an example in this process, which imports no framework.
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        import mlflow.pyfunc
        from mlflow.entities import LoggedModelOutput
        from mlflow.models import Model

        experiment_id = client.get_run(run_id).info.experiment_id
        logged = client.create_logged_model(experiment_id, "model", source_run_id=run_id)
        (module := Path(scratch, f"serve_{kind[1]}.py")).write_text(loader)
        mlflow.pyfunc.save_model(
            saved := os.path.join(scratch, "model"),
            loader_module=module.stem,
            data_path=str(folder),
            code_paths=[str(module)],
            signature=_signature(*kind),
            pip_requirements=[*requirements, "pandas"],
            mlflow_model=Model(run_id=run_id, model_id=logged.model_id),
        )
        client.log_model_artifacts(logged.model_id, saved)
        client.finalize_logged_model(logged.model_id, "READY")
        client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, 0)])
    return f"models:/{logged.model_id}"
