"""A handed-over folder as an MLflow model, which ``mlflow models serve`` serves."""

import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_origin
from urllib.parse import urlsplit

from duelbench.catalog.media import TEXT
from duelbench.core.decision import ID_TAG
from duelbench.core.secrecy import without_password
from duelbench.store.mlflow.connection import MlflowClient, talking_to
from duelbench.store.mlflow.descriptions import as_text
from duelbench.store.mlflow.outcomes import model_page

_HANDED_OVER = ("model", "predict.py", "README.md", "requirements.txt")
#: The metrics of its run that the model gets too.
_FIGURES = (
    "speedup", "speedup_low", "speedup_high", "latency_median_ms", "latency_p95_ms", "items_per_s",
    "agreement", "agreement_low", "neighbour_overlap", "accuracy", "peak_memory_mb",
    "peak_device_memory_mb", "model_size_mb",
)  # fmt: skip


class Interface(NamedTuple):
    """What a served model takes and gives."""

    medium: str
    takes_pairs: bool
    needs_pairs: bool
    options: Mapping[str, str]  # each with its default
    prints: Mapping[str, Any]  # each field of an answer, with its type


class Serving(NamedTuple):
    """What it takes to serve a model."""

    folder: Path
    interface: Interface
    loader: str  # the source of the module that serves it
    requirements: Sequence[str]


class Profile(NamedTuple):
    """What MLflow shows of a model, beside its figures."""

    name: str
    description: Sequence[str]  # paragraphs of plain text
    params: Mapping[str, str]


class Logged(NamedTuple):
    uri: str
    link: str  # to its page; from the ``#`` on, unless the store is a server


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
    client: MlflowClient, uri: str, run_id: str, serving: Serving, profile: Profile
) -> Logged:
    """``run_id`` is the run that measured it."""
    with talking_to(uri), tempfile.TemporaryDirectory() as scratch:
        from mlflow.entities import LoggedModelOutput

        run = client.get_run(run_id)
        experiment_id, tags = run.info.experiment_id, run.data.tags
        model_id = client.create_logged_model(
            experiment_id,
            profile.name,
            source_run_id=run_id,
            tags={
                "mlflow.note.content": "\n\n".join(map(as_text, profile.description)),
                **{name: tags[name] for name in ("sweep", ID_TAG) if name in tags},
            },
            params=dict(profile.params),
        ).model_id
        client.log_model_artifacts(model_id, _saved(serving, run_id, model_id, Path(scratch)))
        _add_figures(client, run, model_id)
        client.finalize_logged_model(model_id, "READY")
        client.log_outputs(run_id, [LoggedModelOutput(model_id, 0)])
    return Logged(f"models:/{model_id}", _server_of(uri) + model_page(experiment_id, model_id))


def _saved(serving: Serving, run_id: str, model_id: str, scratch: Path) -> str:
    """Write the model in MLflow's own layout, and return where."""
    import mlflow.pyfunc
    from mlflow.models import Model

    # A name of its own, since one program may load several models.
    module = scratch / f"serve_{model_id.replace('-', '_')}.py"
    module.write_text(serving.loader)
    # Whatever the user has put into the folder meanwhile stays out of the store.
    (ours := scratch / "deploy").mkdir()
    for name in _HANDED_OVER:
        (ours / name).symlink_to(serving.folder / name)
    with warnings.catch_warnings():
        # It would run an example in this process, which imports no framework.
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        mlflow.pyfunc.save_model(
            saved := str(scratch / "model"),
            loader_module=module.stem,
            data_path=str(ours),
            code_paths=[str(module)],
            signature=_signature(serving.interface),
            pip_requirements=[*serving.requirements, "pandas"],
            mlflow_model=Model(run_id=run_id, model_id=model_id),
        )
    return saved


def _add_figures(client: MlflowClient, run: Any, model_id: str) -> None:
    """A model's metrics are logged through its run. With the same times, the run gains no point."""
    from mlflow.entities import Metric

    metrics = [
        Metric(name, logged.value, logged.timestamp, logged.step, model_id=model_id)
        for name in _FIGURES
        if name in run.data.metrics
        for logged in client.get_metric_history(run.info.run_id, name)
    ]
    client.log_batch(run.info.run_id, metrics)


def _server_of(uri: str) -> str:
    """Return the address of the store's own UI, without credentials. A database has none."""
    address = urlsplit(without_password(uri))
    if address.scheme not in ("http", "https"):
        return ""
    return f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path.rstrip('/')}/"
