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
from duelbench.worker.models.versions import refuse_unknown_type

#: The model type under which transformers runs a checkpoint of timm's.
TIMM = "timm_wrapper"
#: These settings change only what a call returns or keeps, and every setup has to return the same.
_SWITCHED_OFF = (
    "torchscript",
    "output_hidden_states",
    "output_attentions",
    "output_router_logits",
    # XLNet's names for its cache
    "use_mems_eval",
    "use_mems_train",
)
#: The modules of transformers that read the config of any model, besides that model's own.
_SHARED_MODULES = ("configuration_utils", "modeling_rope_utils", "masking_utils", "cache_utils")


def read_config(job: Job, files: ModelFiles) -> tuple[Any, list[str]]:
    """Return the job's config, and notes on the settings of a preset that can have no effect."""
    if job.weights == "random" and "model_type" in job.config:
        refuse_unknown_type(job.config["model_type"], job)
        config = transformers.AutoConfig.for_model(**copy.deepcopy(job.config))
        notes = [
            f"model.config.{name} is no setting of transformers' {config.model_type}, so it "
            "changed nothing"
            for name in _unread_settings(job.config, config)
        ]
    else:
        config = _from_checkpoint(job, files)
        notes = []
    for part in _parts_of(config):
        part.use_cache = job.task_kind.generates
        part.return_dict = True
        for name in _SWITCHED_OFF:
            if getattr(part, name, False):
                setattr(part, name, False)
    return config, notes


def quantization_of(config: Any) -> str | None:
    """Return the method by which a model's makers quantised it, or None if they did not."""
    quantized = [part for part in _parts_of(config) if getattr(part, "quantization_config", None)]
    if not quantized:
        return None
    settings = quantized[0].quantization_config
    if not isinstance(settings, dict):
        settings = vars(settings)
    method = settings.get("quant_method") or f"{settings.get('bits', 'few')} bits"
    return str(getattr(method, "value", method))  # it may be an enum's member


def _parts_of(config: Any) -> Iterator[Any]:
    """Yield the config and all that are nested in it, such as ``text_config``."""
    yield config
    for value in vars(config).values():
        if isinstance(value, transformers.PretrainedConfig):
            yield from _parts_of(value)


def _unread_settings(settings: Mapping[str, Any], config: Any, prefix: str = "") -> Iterator[str]:
    """Yield the names of a preset's settings that transformers never reads.

    A config takes any name, but only one that the library's code spells out can be read.
    """
    declared = {*inspect.signature(type(config).__init__).parameters, *config.attribute_map}
    for name, value in settings.items():
        part = getattr(config, name, None)
        if isinstance(value, dict) and isinstance(part, transformers.PretrainedConfig):
            yield from _unread_settings(value, part, f"{prefix}{name}.")
        elif name in declared or name == "model_type":
            continue
        elif name.endswith("_config") and name != "quantization_config":
            raise Unsupported(f"{config.model_type} has no {name}; remove model.config.{name}")
        elif not _is_read_in_sources(name, config):
            yield prefix + name


def _is_read_in_sources(name: str, config: Any) -> bool:
    """Return whether the code of this model spells a setting out, as an attribute or in quotes."""
    model_folder = Path(inspect.getfile(type(config))).parent
    library_folder = Path(transformers.__file__).parent
    shared_files = [library_folder / f"{module}.py" for module in _SHARED_MODULES]
    files = [*model_folder.glob("*.py"), *shared_files]
    as_attribute = rf"(?<!`)(config|self)\.{re.escape(name)}\b"  # but not in a docstring's ticks
    in_quotes = rf"""["']{re.escape(name)}["']"""
    reading = re.compile(f"{as_attribute}|{in_quotes}")
    return any(reading.search(file.read_text("utf-8")) for file in files if file.exists())


def _from_checkpoint(job: Job, files: ModelFiles) -> Any:
    path = files.config()
    try:
        saved = dict(json.loads(path.read_text("utf-8")))
    except (ValueError, TypeError) as error:
        raise Unavailable(f"config.json of {job.source} is no JSON; restore it ({error})") from None
    _refuse_unloadable(saved, job)
    config = transformers.AutoConfig.from_pretrained(
        str(job.source), revision=files.revision, trust_remote_code=job.trust_remote_code
    )
    # An attention implementation of the form "org/name" is a kernel that is fetched and run.
    if "/" in str(config._attn_implementation) and not job.trust_remote_code:
        raise Unavailable(f"{job.source} names a remote kernel; set trust_remote_code=true")
    return config


def _refuse_unloadable(saved: Mapping[str, Any], job: Job) -> None:
    """Raise with the cause and the cure if transformers cannot load this config.json."""
    is_timm = "pretrained_cfg" in saved
    if is_timm and not importlib.util.find_spec("timm"):
        raise Unavailable(f"{job.source} is a model of timm; run: pip install timm")
    model_type = saved.get("model_type", TIMM if is_timm else None)
    has_own_code = "AutoConfig" in saved.get("auto_map", {})
    if has_own_code and job.trust_remote_code:
        return
    if has_own_code and model_type not in transformers.CONFIG_MAPPING:
        raise Unavailable(
            f"{job.source} needs code of its own; read it, then set trust_remote_code=true"
        )
    if not model_type:
        raise Unavailable(
            f"config.json of {job.source} has no model_type; name a model that was saved "
            "with transformers"
        )
    refuse_unknown_type(model_type, job)
