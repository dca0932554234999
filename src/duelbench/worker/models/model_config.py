"""A model's config as transformers holds it, from a preset or a checkpoint."""

import copy
import importlib.util
import inspect
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import transformers

from duelbench.protocol.job import Job
from duelbench.worker.backend import Unavailable, Unsupported
from duelbench.worker.models.model_files import ModelFiles

#: The model type under which transformers runs a checkpoint of timm's.
TIMM = "timm_wrapper"
#: These change only what a call returns or keeps, and every setup has to return the same.
_SWITCHED_OFF = (
    *("torchscript", "output_hidden_states", "output_attentions", "output_router_logits"),
    *("use_mems_eval", "use_mems_train"),  # XLNet's names for its cache
)


def read_config(job: Job, files: ModelFiles) -> tuple[Any, list[str]]:
    """Also notes on the settings of a preset that can have no effect."""
    notes = []
    if job.weights == "random" and "model_type" in job.config:
        _check_known(job.config["model_type"])
        config = transformers.AutoConfig.for_model(**copy.deepcopy(job.config))
        notes = [
            f"model.config.{name} is no setting of transformers' {config.model_type}, so it "
            "changed nothing"
            for name in _unknown(job.config, config)
        ]
    else:
        config = _from_checkpoint(job, files)
    for part in parts_of(config):
        part.use_cache, part.return_dict = job.task == "generate", True
        for name in _SWITCHED_OFF:
            if getattr(part, name, False):
                setattr(part, name, False)
    return config, notes


def parts_of(config: Any) -> Iterator[Any]:
    """The config, and those nested in it, such as ``text_config``."""
    yield config
    for value in vars(config).values():
        if isinstance(value, transformers.PretrainedConfig):
            yield from parts_of(value)


def _unknown(settings: Mapping[str, Any], config: Any, prefix: str = "") -> Iterator[str]:
    """A config takes any name. Only one that the library's code spells out can be read."""
    declared = {*inspect.signature(type(config).__init__).parameters, *config.attribute_map}
    for name, value in settings.items():
        part = getattr(config, name, None)
        if isinstance(value, dict) and isinstance(part, transformers.PretrainedConfig):
            yield from _unknown(value, part, f"{prefix}{name}.")
        elif name.endswith("_config") and name not in {*declared, "quantization_config"}:
            raise Unsupported(f"{config.model_type} has no {name}; remove model.config.{name}")
        elif name not in declared and name != "model_type" and not _is_read(name, config):
            yield prefix + name


def _is_read(name: str, config: Any) -> bool:
    own = Path(inspect.getfile(type(config))).parent
    shared = ("configuration_utils", "modeling_rope_utils", "masking_utils", "cache_utils")
    files = [*own.glob("*.py"), *(Path(transformers.__file__).with_name(f"{n}.py") for n in shared)]
    reading = re.compile(rf"""(?<!`)(config|self)\.{re.escape(name)}\b|["']{re.escape(name)}["']""")
    return any(reading.search(file.read_text("utf-8")) for file in files if file.exists())


def _from_checkpoint(job: Job, files: ModelFiles) -> Any:
    path = files.config()
    try:
        raw = dict(json.loads(path.read_text("utf-8")))
    except (ValueError, TypeError) as error:
        raise Unavailable(f"config.json of {job.source} is no JSON; restore it ({error})") from None
    if "pretrained_cfg" in raw:
        raw.setdefault("model_type", TIMM)
        if not importlib.util.find_spec("timm"):
            raise Unavailable(f"{job.source} is a model of timm; run: pip install timm")
    is_remote = "AutoConfig" in raw.get("auto_map", {})
    if not (is_remote and job.trust_remote_code):
        if is_remote and raw.get("model_type") not in transformers.CONFIG_MAPPING:
            raise Unavailable(
                f"{job.source} needs code of its own; read it, then set trust_remote_code=true"
            )
        if not raw.get("model_type"):
            raise Unavailable(
                f"config.json of {job.source} has no model_type; name a model that was saved "
                "with transformers"
            )
        _check_known(raw["model_type"])
    config = transformers.AutoConfig.from_pretrained(
        str(job.source), revision=files.revision, trust_remote_code=job.trust_remote_code
    )
    # An attention implementation of the form "org/name" is a kernel that is fetched and run.
    if "/" in str(config._attn_implementation) and not job.trust_remote_code:
        raise Unavailable(f"{job.source} names a remote kernel; set trust_remote_code=true")
    return config


def _check_known(model_type: str) -> None:
    if model_type not in transformers.CONFIG_MAPPING:
        raise Unsupported(f"transformers {transformers.__version__} has no {model_type} model")
