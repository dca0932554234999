"""A handed-over folder as an MLflow model, which ``mlflow models serve`` serves."""

import os
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_origin

from duelbench.media import TEXT
from duelbench.store.connection import MlflowClient, talking_to


class Interface(NamedTuple):
    """What a served model takes and gives."""

    medium: str
    takes_pairs: bool
    needs_pairs: bool
    options: Mapping[str, str]  # each with its default
    prints: Mapping[str, Any]  # each field of an answer, with its type


def _signature(interface: Interface) -> Any:
    from mlflow.models import ModelSignature
    from mlflow.types.schema import (
        AnyType,
        Array,
        ColSpec,
        DataType,
        ParamSchema,
        ParamSpec,
        Schema,
    )

    def type_of(hint: Any) -> Any:
        if get_origin(hint) is list:
            return Array(type_of(*get_args(hint)))
        plain = {str: DataType.string, float: DataType.double, int: DataType.long}
        return plain.get(hint, AnyType())

    is_text = interface.medium == TEXT
    inputs = [ColSpec(DataType.string, "text") if is_text else ColSpec(DataType.binary, "file")]
    if interface.takes_pairs:
        inputs.append(ColSpec(DataType.string, "text_pair", required=interface.needs_pairs))
    outputs = [ColSpec(type_of(hint), name) for name, hint in interface.prints.items()]
    params = [ParamSpec(name, DataType.string, usual) for name, usual in interface.options.items()]
    return ModelSignature(Schema(inputs), Schema(outputs), ParamSchema(params) if params else None)


def log_model(
    client: MlflowClient,
    uri: str,
    run_id: str,
    folder: Path,
    interface: Interface,
    loader: str,
    requirements: Sequence[str],
) -> str:
    """Returns its URI. ``loader`` is the source of the module that serves it."""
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
        # A name of its own, since one program may load several models.
        (module := Path(scratch, f"serve_{logged.model_id.replace('-', '_')}.py")).write_text(
            loader
        )
        mlflow.pyfunc.save_model(
            saved := os.path.join(scratch, "model"),
            loader_module=module.stem,
            data_path=str(folder),
            code_paths=[str(module)],
            signature=_signature(interface),
            pip_requirements=[*requirements, "pandas"],
            mlflow_model=Model(run_id=run_id, model_id=logged.model_id),
        )
        client.log_model_artifacts(logged.model_id, saved)
        client.finalize_logged_model(logged.model_id, "READY")
        client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, 0)])
    return f"models:/{logged.model_id}"
