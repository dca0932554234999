"""What a model is and which class builds it, through transformers but without a framework."""

import contextlib
import importlib
import inspect
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import transformers

from duelbench.catalog import heads
from duelbench.catalog.media import AUDIO, MAIN_INPUTS, OF_ANY_LENGTH, TEXT, medium_of
from duelbench.core import max_length
from duelbench.core.inputs import Inputs
from duelbench.protocol.job import Job
from duelbench.worker.backend import Architecture, Unavailable, Unsupported
from duelbench.worker.models import tokenisers
from duelbench.worker.models.head_detection import head_of
from duelbench.worker.models.heads import Head
from duelbench.worker.models.model_config import TIMM, parts_of, read_config
from duelbench.worker.models.model_files import ModelFiles

#: Under ``from ... import``, transformers hides this module where PyTorch is switched off.
modeling_auto = importlib.import_module("transformers.models.auto.modeling_auto")
_HEADS = {"encoder": "MaskedLM", "decoder": "CausalLM", "encoder-decoder": "Seq2SeqLM"}
#: Many checkpoints lack the pooler, since their head does not use it.
_MAY_BE_MISSING = re.compile(r"(^|\.)pooler\.")
#: wav2vec 2.0 puts this in the place of masked frames, in training only.
_UNREAD = re.compile(r"masked_spec_embed$")
#: The start mark, the language, the task and "no timestamps".
_OPENING_OF_A_TRANSCRIPT = 4
#: Constants that old checkpoints stored beside the weights.
_NOT_A_HEAD = re.compile(
    r"\.attn\.(masked_)?bias$|position_ids$|inv_freq$|embed_tokens\.weight$|num_batches_tracked$"
)
#: A model without a vocabulary, such as CANINE, reads code points. These are ASCII's.
_CODE_POINTS = 128
_OTHER_MEDIA = ("pixel_values", "input_values", "input_features", "flattened_patches")


class Checkpoint:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.files = ModelFiles(str(job.source), job.revision)
        self.config, self.notes = read_config(job, self.files)
        #: The class that the checkpoint was saved from.
        self.saved_as = str(next(iter(self.config.architectures or ()), ""))
        if self.model_type == TIMM:  # whose config names no class
            self.saved_as = "TimmWrapperForImageClassification" if self.config.num_labels else ""
        if self.quantization and job.weights == "random":
            raise Unsupported(
                f"{job.model or job.source} is quantised ({self.quantization}), and random weights "
                "would be plain floats; use weights=pretrained, or the unquantised model"
            )
        text_config = self.config.get_text_config()
        if self.finds_last_token_by_pad_id and getattr(text_config, "pad_token_id", None) is None:
            # Without one, it refuses batches, and reads a single row's very last token.
            with contextlib.suppress(Unavailable):  # random ids need no tokeniser
                pad_id = 0 if job.config else tokenisers.id_that_ends_no_text(self.tokenizer)
                self.config.pad_token_id = text_config.pad_token_id = pad_id

    @cached_property
    def tokenizer(self) -> Any:
        """Few workers ask for it, since it would add to their memory."""
        return tokenisers.load_tokenizer(self.job, self.files)

    @property
    def model_type(self) -> str:
        return str(self.config.model_type)

    @property
    def quantization(self) -> str | None:
        found = (getattr(part, "quantization_config", None) for part in parts_of(self.config))
        if not (settings := next(filter(None, found), None)):
            return None
        settings = settings if isinstance(settings, dict) else vars(settings)
        method = settings.get("quant_method") or f"{settings.get('bits', 'few')} bits"
        return str(getattr(method, "value", method))

    def refuse_quantized(self, framework: str) -> None:
        if self.quantization:
            raise Unsupported(
                f"{self.job.source} is quantised ({self.quantization}), which {framework} would "
                "not keep; use framework=torch, or the unquantised model"
            )

    @property
    def is_one_half(self) -> bool:
        """Whether it was saved as only the encoder or only the decoder of its architecture."""
        has_two = self.model_type in modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES
        halves = ("EncoderModel", "ForTokenClassification", "ForCausalLM")
        return has_two and self.saved_as.endswith(halves)

    @property
    def kind(self) -> str:
        if self.is_one_half:
            return "decoder" if self.saved_as.endswith("ForCausalLM") else "encoder"
        if self.saved_as.endswith("ForAudioClassification"):  # Whisper's has no decoder
            return "encoder"
        if getattr(self.config, "is_encoder_decoder", False):
            return "encoder-decoder"
        if getattr(self.config, "is_decoder", False):
            return "decoder"
        if self.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES:
            return "encoder"
        is_causal = self.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        return "decoder" if is_causal or self._is_remote("AutoModelForCausalLM") else "encoder"

    @cached_property
    def medium(self) -> str:
        return medium_of(self.config.to_dict()) or TEXT

    @property
    def has_lengths(self) -> bool:
        """Whether rows differ in length, as texts and waveforms do."""
        return self.medium == TEXT or any(hasattr(self.config, name) for name in OF_ANY_LENGTH)

    @property
    def _classifies_texts(self) -> bool:
        is_classifier = self.saved_as.endswith("ForSequenceClassification")
        return self.job.task == "predict" and is_classifier and self.medium == TEXT

    @property
    def finds_last_token_by_pad_id(self) -> bool:
        """A decoder's classifier reads the last token that is not the config's pad id."""
        return self._classifies_texts and self.kind == "decoder"

    @property
    def pads_on_the_left(self) -> bool:
        """A decoder goes on from a row's last position, and XLNet's classifier reads it.

        Any other row is padded on the right, where a token's position is the same in any batch.
        """
        if self._classifies_texts:
            return getattr(self.config, "summary_type", None) == "last"
        return self.job.task == "generate" and self.kind == "decoder"

    @property
    def takes_bare_ids(self) -> bool:
        """Whether, without data, one batch of token ids is all that its task needs."""
        return self.job.task != "predict" and self.medium == TEXT

    def needs_batches(self, inputs: Inputs) -> bool:
        """Whether there is more to do than to run the released tasks on one batch of ids."""
        return inputs.is_data or not self.takes_bare_ids

    @cached_property
    def head(self) -> Head:
        if self.job.task == "generate":
            return Head(heads.SPEECH if self.medium == AUDIO else heads.GENERATION)
        if self.job.task != "predict":
            return Head(heads.NO_HEAD)
        files = None if self.job.config else self.files
        head = head_of(self.config, self.saved_as, self.medium, files)
        if not head.pools_prompt and (prompt := head.prompt_for(self.job.prompt)):
            return replace(head, unpooled_tokens=tokenisers.prompt_tokens(self.tokenizer, prompt))
        return head

    @property
    def head_suffix(self) -> str:
        """Of the auto class that the task needs. Empty for the model without a head."""
        if self.job.task == "predict":
            return self.head.suffix
        if self.job.task == "generate" and self.medium == AUDIO:
            return "ForSpeechSeq2Seq"
        return "" if self.job.task == "forward" else "For" + _HEADS[self.kind]

    @property
    def classes(self) -> list[str]:
        names = self.config.id2label or {}
        return [str(names[number]) for number in sorted(names, key=int)]

    def architecture(self) -> Architecture:
        text = self.config.get_text_config()
        vocab_size = getattr(text, "vocab_size", None)
        longest = max_length.longest(text.to_dict()) if self.medium == TEXT else None
        if self.model_type == "whisper":
            longest = text.max_target_positions - _OPENING_OF_A_TRANSCRIPT
        return Architecture(
            vocab_size=vocab_size if isinstance(vocab_size, int) else _CODE_POINTS,
            width=getattr(text, "hidden_size", None) or 1,
            longest=longest,
            pad_id=getattr(text, "pad_token_id", None),
            kind=self.kind,
            medium=self.medium,
        )

    def model_class(self, prefix: str, framework: str) -> Any:
        """What builds the model for the job's task; ``prefix`` is "TF" for TensorFlow.

        That is an auto class, unless the checkpoint names a model that none would build.
        """
        if self.job.task == "generate" and self.kind == "encoder":
            raise Unsupported(f"{self.model_type} is an encoder, and cannot generate")
        lacking = ("train",) if self.model_type == "whisper" else ("train", "generate")
        if self.medium != TEXT and self.job.task in lacking:
            raise Unsupported(f"task={self.job.task} is not built for {self.model_type}")
        head = self.head_suffix
        auto = getattr(transformers, name := f"{prefix}AutoModel{head}", None)
        if self._is_remote(name):
            return auto
        if auto is None or (not head and self._is_saved_as_other_model):  # no TFAutoModelForCTC
            name = prefix + self.saved_as
            built = auto = getattr(transformers, name, None)
        else:
            built = auto._model_mapping.get(type(self.config), None)
        if built is None:
            raise Unsupported(
                f"transformers {transformers.__version__} has no {framework} class "
                f"for {self.model_type} ({name})"
            )
        if MAIN_INPUTS.get(takes := getattr(built, "main_input_name", "input_ids")) != self.medium:
            raise Unsupported(f"{self.model_type} takes {takes}, which duelbench cannot give it")
        return auto

    @cached_property  # found while fetching, so that reading sources is no part of load_s
    def _is_saved_as_other_model(self) -> bool:
        """Such as T5EncoderModel or DPRContextEncoder, which are no head on AutoModel's class."""
        name = self.saved_as
        if self.is_one_half:
            return True
        auto_names = (
            str(names.get(self.model_type))
            for title, names in vars(modeling_auto).items()
            if title.endswith("_MAPPING_NAMES")
        )
        if re.search("For|Head", name) or any(name in names for names in auto_names):
            return False
        # From the source, as TensorFlow's worker cannot import PyTorch's classes.
        files = Path(inspect.getfile(type(self.config))).parent.glob("modeling_*.py")
        return any(f"\nclass {name}(" in file.read_text("utf-8") for file in files)

    def explain_first_call(self, error: Exception, call: Callable[..., Any]) -> Exception:
        """A model may take images and do without, so only its failure tells that it needs them."""
        media = [name for name in _OTHER_MEDIA if name in inspect.signature(call).parameters]
        if (
            self.medium == TEXT
            and media
            and isinstance(error, ValueError | TypeError | AttributeError)
        ):
            return Unsupported(f"{self.model_type} needs {media[0]} as well as token ids")
        return error

    def _is_remote(self, auto_class: str) -> bool:
        return self.job.trust_remote_code and auto_class in getattr(self.config, "auto_map", {})

    def inputs(self, ids: Any) -> dict[str, Any]:
        """An encoder-decoder gets the same ids on both sides."""
        both = {"decoder_input_ids": ids} if self.kind == "encoder-decoder" else {}
        return {"input_ids": ids, **both}

    def trial(self, inputs: Inputs) -> dict[str, Any]:
        """The arguments for a first call, on one row."""
        row = inputs.first_row
        return self.inputs(row["input_ids"]) if "input_ids" in row else row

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

    def weight_files(self) -> list[Path]:
        return self.files.weights()

    def notes_on(self, missing: Iterable[str], unused: Iterable[str]) -> list[str]:
        """What to tell the user of loaded weights. Raises rather than leave a layer random."""
        missing = sorted(name for name in missing if not _UNREAD.search(name))
        if needed := [name for name in missing if not _MAY_BE_MISSING.search(name)]:
            raise Unavailable(
                f"{self.job.source} lacks {len(needed)} weights that task={self.job.task} needs, "
                f"such as {needed[0]}; use a checkpoint that has them, or weights=random"
            )
        if self.job.task == "predict":
            # A classifier reads the pooler; a checkpoint may hold one that its head does not use.
            if missing and self.head.kind is not heads.EMBEDDER and not self.head.kind.is_per_token:
                raise Unavailable(f"{self.job.source} lacks {missing[0]}, which its head needs")
            return []
        notes = [f"{self.job.source} has no pooler, so it got seeded weights"] if missing else []
        dropped = {_layer_of(name) for name in unused if not _NOT_A_HEAD.search(name)}
        if dropped:
            notes.append(f"{self.job.source}: head dropped ({', '.join(sorted(dropped))})")
        return notes

    def facts(self) -> dict[str, str]:
        facts = {"version.transformers": transformers.__version__, "model_type": self.model_type}
        quantized = {"quantization": self.quantization} if self.quantization else {}
        head = {"head": self.head.kind.name} if self.job.task == "predict" else {}
        return facts | head | quantized | self.files.facts


def is_computed(layer: object) -> bool:
    """Its weights follow from a formula, so a checkpoint may leave them out, as Marian's do."""
    return "Sinusoidal" in type(layer).__name__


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
