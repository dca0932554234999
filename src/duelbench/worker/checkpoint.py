"""A model's config and weight files, through transformers but without a framework."""

import json
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import transformers
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    MODEL_FOR_MASKED_LM_MAPPING_NAMES,
)
from transformers.utils import cached_file

from duelbench import positions
from duelbench.worker.backend import Architecture, Unavailable, Unsupported
from duelbench.worker.job import Job, boot_command

#: The outputs that are checked against the reference.
COMPARED = ("last_hidden_state", "pooler_output", "encoder_last_hidden_state")
_HEADS = {"encoder": "MaskedLM", "decoder": "CausalLM", "encoder-decoder": "Seq2SeqLM"}
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
#: Many checkpoints lack the pooler, since their head does not use it.
_MAY_BE_MISSING = re.compile(r"(^|\.)pooler\.")
#: Constants that old checkpoints stored beside the weights.
_NOT_A_HEAD = re.compile(r"\.attn\.(masked_)?bias$|position_ids$|inv_freq$|embed_tokens\.weight$")


class Checkpoint:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.config = _read_config(job)
        self.config.use_cache = job.task == "generate"
        self.config.return_dict = True
        self.config.output_hidden_states = self.config.output_attentions = False
        if self.model_type == "xlnet":  # its name for the cache
            self.config.use_mems_eval = self.config.use_mems_train = False

    @property
    def model_type(self) -> str:
        return str(self.config.model_type)

    @property
    def kind(self) -> str:
        if getattr(self.config, "is_encoder_decoder", False):
            return "encoder-decoder"
        if getattr(self.config, "is_decoder", False):
            return "decoder"
        if self.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES:
            return "encoder"
        is_causal = self.model_type in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        return "decoder" if is_causal or self._is_remote("AutoModelForCausalLM") else "encoder"

    def architecture(self) -> Architecture:
        text = self.config.get_text_config()
        vocab_size = getattr(text, "vocab_size", None)
        if not isinstance(vocab_size, int):
            raise Unsupported(f"{self.model_type} is not a text model: it has no vocabulary")
        return Architecture(
            vocab_size=vocab_size,
            width=getattr(text, "hidden_size", None) or 1,
            longest=positions.longest(text.to_dict()),
            pad_id=getattr(text, "pad_token_id", None),
            kind=self.kind,
        )

    def auto_class(self, prefix: str, framework: str) -> Any:
        """The auto class for the job's task; ``prefix`` is "TF" for TensorFlow."""
        if self.job.task == "generate" and self.kind == "encoder":
            raise Unsupported(f"{self.model_type} is an encoder, and cannot generate")
        head = "" if self.job.task == "forward" else "For" + _HEADS[self.kind]
        name = f"{prefix}AutoModel{head}"
        auto = getattr(transformers, name)
        if not self._is_remote(name) and type(self.config) not in auto._model_mapping:
            raise Unsupported(
                f"transformers {transformers.__version__} has no {framework} class "
                f"for {self.model_type} ({name})"
            )
        return auto

    def check_usable(self, model: Any, parameters: Iterable[str]) -> None:
        """Refuse a built model whose call, with these ``parameters``, cannot do the task."""
        if model.main_input_name != "input_ids":
            raise Unsupported(f"{self.model_type} takes {model.main_input_name}, not token ids")
        if "pixel_values" in parameters and self.kind == "encoder":
            raise Unsupported(f"{self.model_type} takes images as well as token ids")
        takes_cache = "past_key_values" in parameters or "cache" in parameters  # renamed in 5.x
        if self.job.task == "generate" and not takes_cache:
            raise Unsupported(f"{self.model_type} has no KV cache to generate with")

    def _is_remote(self, auto_class: str) -> bool:
        return self.job.trust_remote_code and auto_class in getattr(self.config, "auto_map", {})

    def inputs(self, ids: Any) -> dict[str, Any]:
        """An encoder-decoder gets the same ids on both sides."""
        both = {"decoder_input_ids": ids} if self.kind == "encoder-decoder" else {}
        return {"input_ids": ids, **both}

    def greedy(self, new_tokens: int) -> Any:
        """Decoding without the checkpoint's own beams, penalties or early end."""
        return transformers.GenerationConfig(
            max_new_tokens=new_tokens,
            do_sample=False,
            num_beams=1,
            use_cache=True,
            pad_token_id=getattr(self.config, "pad_token_id", None) or 0,
            decoder_start_token_id=getattr(self.config, "decoder_start_token_id", None) or 0,
        )

    def steps_in(self, length: int, prompt_length: int, new_tokens: int | None) -> int:
        """How many tokens a generated sequence of this length holds; it must be ``new_tokens``."""
        steps = length - (1 if self.kind == "encoder-decoder" else prompt_length)
        if steps != new_tokens:
            raise RuntimeError(f"{steps} tokens were generated instead of {new_tokens}")
        return steps

    def replays(self, prompts: Any, sequences: Any) -> Iterator[dict[str, Any]]:
        """Inputs that give each generated step's logits again; row by row, as logits are large."""
        for row in range(prompts.shape[0]):
            fed = sequences[row : row + 1, :-1]
            if self.kind == "encoder-decoder":
                yield {"input_ids": prompts[row : row + 1], "decoder_input_ids": fed}
            else:
                yield {"input_ids": fed}

    def weight_files(self) -> list[Path]:
        """Download the PyTorch-format weights, as safetensors if there are any."""
        for name in _WEIGHT_FILES:
            if single := self._file(name):
                return [single]
            if index := self._file(name + ".index.json"):
                shards = sorted(set(json.loads(index.read_text())["weight_map"].values()))
                files = [self._file(shard) for shard in shards]
                if None in files:
                    lost = shards[files.index(None)]
                    raise Unavailable(f"{self.job.source} lacks {lost}; download it again")
                return [file for file in files if file]
        raise Unavailable(
            f"{self.job.source} has no {' or '.join(_WEIGHT_FILES)} that could be read; "
            "check the folder or the connection, or use weights=random"
        )

    def _file(self, name: str) -> Path | None:
        try:
            found = cached_file(str(self.job.source), name, revision=self.job.revision)
        except OSError as error:
            print(f"{name}: {error}", file=sys.stderr)
            return None
        return Path(found) if found else None

    def notes_on(self, missing: Iterable[str], unused: Iterable[str]) -> list[str]:
        """What to tell the user of loaded weights. Raises rather than leave a layer random."""
        missing = sorted(missing)
        if needed := [name for name in missing if not _MAY_BE_MISSING.search(name)]:
            raise Unavailable(
                f"{self.job.source} lacks {len(needed)} weights that task={self.job.task} needs, "
                f"such as {needed[0]}; use a checkpoint that has them, or weights=random"
            )
        notes = [f"{self.job.source} has no pooler, so it got seeded weights"] if missing else []
        heads = {_layer_of(name) for name in unused if not _NOT_A_HEAD.search(name)}
        if heads:
            notes.append(f"{self.job.source}: head dropped ({', '.join(sorted(heads))})")
        return notes

    def facts(self) -> dict[str, str]:
        commit = getattr(self.config, "_commit_hash", None)
        facts = {"version.transformers": transformers.__version__, "model_type": self.model_type}
        return facts | ({"model_commit": commit} if commit else {})


def tensors_of(output: Any, tensor_type: type) -> dict[str, Any]:
    """Every tensor that a model returned, so that no graph prunes work that another does."""
    tensors = {}
    for name, value in output.items():
        if isinstance(value, tensor_type):
            tensors[name] = value
        elif name == "mems":  # Transformer-XL's recurrence, which cannot be switched off
            tensors.update({f"mems_{index}": part for index, part in enumerate(value)})
    return tensors


def _layer_of(weight_name: str) -> str:
    return ".".join(weight_name.split(".")[:-1][:2]) or weight_name


def _read_config(job: Job) -> Any:
    if job.weights == "random" and "model_type" in job.config:
        settings = dict(job.config)
        model_type = settings.pop("model_type")
        _check_known(model_type)
        return transformers.AutoConfig.for_model(model_type, **settings)
    try:
        raw, _ = transformers.PretrainedConfig.get_config_dict(
            str(job.source), revision=job.revision
        )
    except OSError as error:
        raise Unavailable(
            f"cannot read the checkpoint {job.source}; check its name, the connection and, "
            f"if it is private, HF_TOKEN ({str(error).splitlines()[0]})"
        ) from error
    is_remote = "AutoConfig" in raw.get("auto_map", {})
    if not (is_remote and job.trust_remote_code):
        if is_remote and raw.get("model_type") not in transformers.CONFIG_MAPPING:
            raise Unavailable(
                f"{job.source} needs code of its own; read it, then set trust_remote_code=true"
            )
        _check_known(raw.get("model_type"))
    config = transformers.AutoConfig.from_pretrained(
        str(job.source), revision=job.revision, trust_remote_code=job.trust_remote_code
    )
    # An attention implementation of the form "org/name" is a kernel that is fetched and run.
    if "/" in str(config._attn_implementation) and not job.trust_remote_code:
        raise Unavailable(f"{job.source} names a remote kernel; set trust_remote_code=true")
    return config


def _check_known(model_type: str | None) -> None:
    if model_type not in transformers.CONFIG_MAPPING:
        raise Unsupported(f"transformers {transformers.__version__} has no {model_type} model")


def with_pytorch(function: str, job: Job, *arguments: str) -> None:
    """Convert weights in a process of its own, so that PyTorch never enters this one."""
    module = "duelbench.worker.backends.pytorch.convert"
    command = boot_command(sys.executable, module, "main", function, json.dumps(asdict(job)))
    verdict = Path(job.scratch) / "failure.json"
    verdict.unlink(missing_ok=True)
    code = subprocess.run([*command, *arguments], check=False).returncode
    if verdict.exists():
        failure = json.loads(verdict.read_text())
        kinds = {"oom": MemoryError, "unsupported": Unsupported, "unavailable": Unavailable}
        raise kinds.get(failure["status"], RuntimeError)(failure["reason"])
    if code:
        raise RuntimeError(f"{function} ended with exit code {code}; see the worker's log")
