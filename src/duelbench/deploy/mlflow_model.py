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
from duelbench.store.mlflow.links import Links

#: What a hand-over wrote beside its programs. Whatever the user has put into the folder since stays
#: out of the store.
_HANDED_OVER = ("model", "README.md", "requirements.txt")
#: The metrics of its run that the model gets too.
_FIGURES = (
    "speedup", "speedup_low", "speedup_high", "latency_median_ms", "latency_p95_ms", "items_per_s",
    "agreement", "agreement_low", "neighbour_overlap", "accuracy", "peak_memory_mb",
    "peak_device_memory_mb", "model_size_mb", "kl_divergence", "first_token_ms", "next_token_ms",
)  # fmt: skip


class Interface(NamedTuple):
    """What a served model takes and gives."""

    medium: str
    takes_pairs: bool
    needs_pairs: bool
    options: Mapping[str, str | int]  # each with its default
    prints: Mapping[str, Any]  # each field of an answer, with its type


class Serving(NamedTuple):
    """What it takes to serve a model."""

    folder: Path
    interface: Interface
    loader: str  # the source of the module that serves it
    requirements: Sequence[str]
    programs: Sequence[str]  # the names of their files


class Profile(NamedTuple):
    """What MLflow shows of a model, beside its figures."""

    name: str
    description: Sequence[str]  # paragraphs of plain text
    params: Mapping[str, str]


class Logged(NamedTuple):
    """Where a logged model is."""

    uri: str
    link: str  # to its page; from the ``#`` on, unless the store is a server


def log_model(
    client: MlflowClient, uri: str, run_id: str, serving: Serving, profile: Profile
) -> Logged:
    """Log the folder as a model that came from this run, which is the one that measured it."""
    with talking_to(uri), tempfile.TemporaryDirectory() as scratch:
        from mlflow.entities import LoggedModelOutput

        run = client.get_run(run_id)
        model_id = _create_model(client, run, profile)
        client.log_model_artifacts(model_id, _save(serving, run_id, model_id, Path(scratch)))
        _add_figures(client, run, model_id)
        client.finalize_logged_model(model_id, "READY")
        client.log_outputs(run_id, [LoggedModelOutput(model_id, step=0)])
    page = Links(run.info.experiment_id).to_model(model_id)
    return Logged(uri=f"models:/{model_id}", link=_server_of(uri) + page)


def _create_model(client: MlflowClient, run: Any, profile: Profile) -> str:
    """Create a model without files, and return its id."""
    tags = {"mlflow.note.content": "\n\n".join(map(as_text, profile.description))}
    tags |= {name: run.data.tags[name] for name in ("sweep", ID_TAG) if name in run.data.tags}
    model = client.create_logged_model(
        run.info.experiment_id,
        profile.name,
        source_run_id=run.info.run_id,
        tags=tags,
        params=dict(profile.params),
    )
    return str(model.model_id)


def _save(serving: Serving, run_id: str, model_id: str, scratch: Path) -> str:
    """Write the model in MLflow's own layout, and return where."""
    import mlflow.pyfunc
    from mlflow.models import Model

    # The module gets a name of its own, since one program may load several models.
    loader = scratch / f"serve_{model_id.replace('-', '_')}.py"
    loader.write_text(serving.loader)
    handed_over = scratch / "deploy"
    handed_over.mkdir()
    for name in (*_HANDED_OVER, *serving.programs):
        (handed_over / name).symlink_to(serving.folder / name)
    model_path = str(scratch / "model")
    with warnings.catch_warnings():
        # MLflow would run an example in this process, which imports no framework.
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        mlflow.pyfunc.save_model(
            model_path,
            loader_module=loader.stem,
            data_path=str(handed_over),
            code_paths=[str(loader)],
            signature=_signature_of(serving.interface),
            pip_requirements=[*serving.requirements, "pandas"],
            mlflow_model=Model(run_id=run_id, model_id=model_id),
        )
    return model_path


def _signature_of(interface: Interface) -> Any:
    from mlflow.models import ModelSignature
    from mlflow.types.schema import ColSpec, DataType, ParamSchema, ParamSpec, Schema

    if interface.medium == TEXT:
        inputs = [ColSpec(DataType.string, "text")]
    else:
        inputs = [ColSpec(DataType.binary, "file")]
    if interface.takes_pairs:
        inputs.append(ColSpec(DataType.string, "text_pair", required=interface.needs_pairs))
    outputs = [ColSpec(_mlflow_type(hint), name) for name, hint in interface.prints.items()]
    params = [
        ParamSpec(name, _mlflow_type(type(default)), default)
        for name, default in interface.options.items()
    ]
    return ModelSignature(Schema(inputs), Schema(outputs), ParamSchema(params) if params else None)


def _mlflow_type(hint: Any) -> Any:
    """Return MLflow's type for one of Python's."""
    from mlflow.types.schema import AnyType, Array, DataType

    if get_origin(hint) is list:
        return Array(_mlflow_type(get_args(hint)[0]))
    scalars = {
        str: DataType.string,
        float: DataType.double,
        int: DataType.long,
        bool: DataType.boolean,
    }
    return scalars.get(hint, AnyType())


def _add_figures(client: MlflowClient, run: Any, model_id: str) -> None:
    """Give the model its run's main metrics.

    A model's metrics are logged through its run. They keep their times, so the run gains no point.
    """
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
    host = address.netloc.rpartition("@")[2]
    return f"{address.scheme}://{host}{address.path.rstrip('/')}/"
