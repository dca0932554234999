"""Every key of the config with its parser, and the way between keys and frozen values."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, fields
from typing import Any

from duelbench.cells import Cell, Framework, Measure, Model, Settings, Setup, Tracking, Workload
from duelbench.config import values as v
from duelbench.errors import BadInput, nearest

#: A config with dotted keys and parsed values.
Flat = dict[str, Any]

ALIASES = {
    "pytorch": "torch", "pt": "torch", "tensorflow": "tf", "onnxruntime": "ort", "onnx": "ort",
    "gpu": "cuda", "torch.compile": "compile", "fp32": "float32", "bf16": "bfloat16",
    "fp16": "float16", "half": "float16", "training": "train", "generation": "generate",
}  # fmt: skip

KEYS: dict[str, v.Parser] = {
    "framework.name": v.word,
    "framework._target_": v.text,
    "framework.modes": v.mapping,
    "framework.has_autograd": v.flag,
    "framework.path": v.optional(v.text),
    "framework.install": v.optional(v.text),
    "accelerator.name": v.word,
    "device.name": v.one_of("cpu", "cuda", aliases=ALIASES),
    "device.index": v.whole(0),
    "model.name": v.text,
    "model.source": v.optional(v.text),
    "model.config": v.mapping,
    "checkpoint": v.optional(v.text),
    "revision": v.optional(v.text),
    "trust_remote_code": v.flag,
    "weights": v.optional(v.one_of("random", "pretrained")),
    "seed": v.whole(0),
    "task": v.one_of("forward", "train", "generate", aliases=ALIASES),
    "batch": v.whole(1),
    "seq_len": v.whole(1),
    "new_tokens": v.optional(v.whole(1)),
    "dtype": v.one_of("float32", "bfloat16", "float16", aliases=ALIASES),
    "threads": v.optional(v.whole(1, most=4096)),
    "python": v.optional(v.text),
    "interpreters": v.mapping,
    "replica": v.whole(0),
    "autograd": v.flag,
    "baseline": v.anything,
    "memory_limit": v.optional(v.size),
    "lock_dir": v.text,
    "fail_fast": v.flag,
    "measure.samples": v.optional(v.whole(1)),
    "measure.warmup": v.optional(v.whole(0)),
    "measure.max_seconds": v.seconds,
    "measure.precision": v.fraction,
    "measure.processes": v.whole(1),
    "measure.margin": v.fraction,
    "measure.timeout": v.seconds,
    "measure.isolate": v.flag,
    "mlflow.tracking_uri": v.optional(v.text),
    "mlflow.experiment": v.optional(v.text),
}
#: Keys that take any name below them.
OPEN = ("model.config", "framework.modes", "interpreters", "baseline")
_SWEEP_WIDE = ("measure", "mlflow", "memory_limit", "baseline", "lock_dir", "fail_fast")
_SECTIONS = {key.partition(".")[0] for key in KEYS if "." in key}
_OPTIONAL: Flat = {
    "framework.has_autograd": False,
    "framework.path": None,
    "framework.install": None,
    "device.index": 0,
    "model.source": None,
    "model.config": {},
}


def is_sweep_wide(key: str) -> bool:
    return key.partition(".")[0] in _SWEEP_WIDE


def open_parent(key: str) -> str | None:
    return next((parent for parent in OPEN if key.startswith(parent + ".")), None)


def check_key(key: str, shown: str, groups: tuple[str, ...] = ()) -> None:
    if key not in KEYS and not open_parent(key):
        known = [name for name in KEYS if not name.startswith("framework.")]
        raise BadInput(f"{shown}: there is no key {key}. {nearest(key, [*known, *groups])}")


def parse(key: str, value: Any) -> Any:
    shown = f"{key}={'null' if value is None else value}"
    check_key(key, shown)
    try:
        return KEYS.get(key, v.anything)(value)
    except ValueError as error:
        raise BadInput(f"{shown} is not valid. {error}") from None


def flatten(tree: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if key not in _SECTIONS:
            yield str(key), value
        elif isinstance(value, dict):
            yield from ((f"{key}.{name}", item) for name, item in value.items())
        else:
            raise BadInput(
                f"{key}: {value} cannot stand in a preset. To choose an option, write "
                f"`- override /{key}: {value}` under `defaults:`; to sweep, put "
                f"`{key}: {value}` under hydra.sweeper.params."
            )


def parse_tree(tree: Mapping[str, Any]) -> Flat:
    return _OPTIONAL | {key: parse(key, value) for key, value in flatten(tree)}


def assign(flat: Flat, key: str, value: Any) -> None:
    """Set one parsed value; mappings are copied, because cells share them."""
    if parent := open_parent(key):
        below = flat.get(parent)
        below = below if isinstance(below, dict) else {}
        flat[parent] = below | {key.removeprefix(parent + "."): value}
    else:
        flat[key] = value


def cell_of(flat: Flat, interpreter: int = 0) -> Cell | None:
    """None where the framework has no such accelerator."""
    try:
        setup = _setup(flat, interpreter)
        return Cell(_workload(flat), setup) if setup else None
    except KeyError as error:
        raise BadInput(
            f"the config lacks {error.args[0]}. Add it to the preset; "
            "docs/configuration.md shows one of each kind."
        ) from None


def _workload(flat: Flat) -> Workload:
    checkpoint = flat["checkpoint"]
    weights = flat["weights"] or ("pretrained" if checkpoint else "random")
    # A preset's config describes its random weights; real ones bring their own.
    config = {} if checkpoint or weights == "pretrained" else flat["model.config"]
    model = Model(
        name=checkpoint or flat["model.name"],
        source=flat["model.source"],
        revision=None if config else flat["revision"],
        config_json=json.dumps(config, sort_keys=True),
        is_checkpoint=bool(checkpoint),
        trust_remote_code=flat["trust_remote_code"],
    )
    if not config and not model.source:
        raise BadInput(
            f"model={model.name} has no checkpoint for weights={weights} to come from. "
            "Use weights=random with a preset that has a config, or name a checkpoint=."
        )
    if config and "model_type" not in config:
        raise BadInput(f"model={model.name}: its config lacks model_type, such as bert. Add it.")
    task = flat["task"]
    new_tokens = flat["new_tokens"] if task == "generate" else None
    if task == "generate" and new_tokens is None:
        raise BadInput("task=generate needs a length. Add new_tokens=32, for example.")
    return Workload(model, weights, flat["seed"], task, flat["batch"], flat["seq_len"], new_tokens)


def _setup(flat: Flat, interpreter: int) -> Setup | None:
    framework = Framework(
        name=flat["framework.name"],
        target=flat["framework._target_"],
        modes=tuple(
            (accelerator, parse("accelerator.name", mode))
            for accelerator, mode in flat["framework.modes"].items()
        ),
        has_autograd=flat["framework.has_autograd"],
        path=flat["framework.path"],
        install=flat["framework.install"],
    )
    mode = framework.mode_of(flat["accelerator.name"])
    if mode is None:
        return None
    return Setup(
        framework=framework,
        accelerator=flat["accelerator.name"],
        mode=mode,
        device=flat["device.name"],
        device_index=flat["device.index"] if flat["device.name"] == "cuda" else 0,
        dtype=flat["dtype"],
        threads=flat["threads"],
        autograd=flat["autograd"] and framework.has_autograd and flat["task"] == "forward",
        python=flat["python"],
        interpreter=interpreter,
        replica=flat["replica"],
    )


def settings_of(flat: Flat) -> Settings:
    measure = Measure(**{field.name: flat[f"measure.{field.name}"] for field in fields(Measure)})
    return Settings(
        measure,
        flat["memory_limit"],
        flat.get("lock_dir", Settings.lock_dir),
        flat.get("fail_fast", False),
    )


def tracking_of(flat: Flat) -> Tracking:
    return Tracking(flat.get("mlflow.tracking_uri"), flat.get("mlflow.experiment"))


def tree_of(cell: Cell, settings: Settings) -> dict[str, Any]:
    """A cell's resolved config, which ``parse_tree`` reads back without any preset."""
    workload, model, setup = cell.workload, cell.workload.model, cell.setup
    return {
        "framework": {
            "name": setup.framework.name,
            "_target_": setup.framework.target,
            "modes": dict(setup.framework.modes),
            "has_autograd": setup.framework.has_autograd,
            "path": setup.framework.path,
            "install": setup.framework.install,
        },
        "accelerator": {"name": setup.accelerator},
        "device": {"name": setup.device, "index": setup.device_index},
        "model": {
            "name": model.name,
            "source": model.source,
            "config": json.loads(model.config_json),
        },
        "checkpoint": model.name if model.is_checkpoint else None,
        "revision": model.revision,
        "trust_remote_code": model.trust_remote_code,
        "weights": workload.weights,
        "seed": workload.seed,
        "task": workload.task,
        "batch": workload.batch,
        "seq_len": workload.seq_len,
        "new_tokens": workload.new_tokens,
        "dtype": setup.dtype,
        "threads": setup.threads,
        "python": setup.python,
        "replica": setup.replica,
        "autograd": setup.autograd,
        "memory_limit": settings.memory_limit,
        "measure": asdict(settings.measure),
    }
