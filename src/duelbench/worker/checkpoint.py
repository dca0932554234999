"""What a model is and which class builds it, through transformers but without a framework.

A backend asks a ``Checkpoint`` all that it needs to know of its model. The files in ``models/`` do
the work behind that.
"""

import contextlib
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import transformers

from duelbench.catalog import heads
from duelbench.catalog.media import AUDIO, KEYS_OF_ANY_LENGTH, TEXT
from duelbench.catalog.tasks import TaskHead
from duelbench.core import max_length
from duelbench.core.inputs import Inputs
from duelbench.protocol.job import Job
from duelbench.worker.backend import Architecture, Unavailable, Unsupported
from duelbench.worker.models import decoding, loaded_weights, tokenisers
from duelbench.worker.models.head_detection import head_of
from duelbench.worker.models.heads import Head
from duelbench.worker.models.model_classes import ModelClasses
from duelbench.worker.models.model_config import quantization_of, read_config
from duelbench.worker.models.model_files import ModelFiles

#: Whisper's transcript opens with the start mark, the language, the task and "no timestamps".
_TRANSCRIPT_OPENING_TOKENS = 4
#: A model without a vocabulary, such as CANINE, reads code points. ASCII has so many.
_CODE_POINTS = 128
#: The arguments by which a model takes images or audio.
_MEDIA_ARGUMENTS = ("pixel_values", "input_values", "input_features", "flattened_patches")


class Checkpoint:
    """A job's model, from a preset, a folder or the Hub. Making one reads no weights."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.files = ModelFiles(str(job.source), job.revision)
        self.config, self.notes = read_config(job, self.files)
        self._model_classes = ModelClasses(self.config, job.trust_remote_code)
        if self.quantization and job.weights == "random":
            raise Unsupported(
                f"{job.model or job.source} is quantised ({self.quantization}), and random weights "
                "would be plain floats; use weights=pretrained, or the unquantised model"
            )
        if self.finds_last_token_by_pad_id:
            self._ensure_pad_id()

    def _ensure_pad_id(self) -> None:
        """Give the config a pad id if it has none.

        Without one, a decoder's classifier refuses batches, and reads a single row's very last
        token.
        """
        text_config = self.config.get_text_config()
        if getattr(text_config, "pad_token_id", None) is not None:
            return
        with contextlib.suppress(Unavailable):  # random ids need no tokeniser
            pad_id = 0 if self.job.config else tokenisers.id_that_ends_no_text(self.tokenizer)
            self.config.pad_token_id = pad_id
            text_config.pad_token_id = pad_id

    # What the model is

    @property
    def model_type(self) -> str:
        return str(self.config.model_type)

    @property
    def kind(self) -> str:
        """One of "encoder", "decoder" and "encoder-decoder"."""
        return self._model_classes.kind

    @property
    def is_one_half(self) -> bool:
        """Whether it was saved as only the encoder or only the decoder of its architecture."""
        return self._model_classes.is_one_half

    @property
    def medium(self) -> str:
        return self._model_classes.medium

    @property
    def has_lengths(self) -> bool:
        """Whether rows differ in length, as texts and waveforms do."""
        return self.medium == TEXT or any(hasattr(self.config, key) for key in KEYS_OF_ANY_LENGTH)

    @property
    def quantization(self) -> str | None:
        """The method by which its makers quantised it, or None if they did not."""
        return quantization_of(self.config)

    def refuse_quantized(self, framework: str) -> None:
        """Raise ``Unsupported`` if it is quantised. A framework that would undo that calls this."""
        if self.quantization:
            raise Unsupported(
                f"{self.job.source} is quantised ({self.quantization}), which {framework} would "
                "not keep; use framework=torch, or the unquantised model"
            )

    def architecture(self) -> Architecture:
        text_config = self.config.get_text_config()
        vocab_size = getattr(text_config, "vocab_size", None)
        if self.model_type == "whisper":
            longest = text_config.max_target_positions - _TRANSCRIPT_OPENING_TOKENS
        elif self.medium == TEXT:
            longest = max_length.longest(text_config.to_dict())
        else:
            longest = None
        return Architecture(
            vocab_size=vocab_size if isinstance(vocab_size, int) else _CODE_POINTS,
            width=getattr(text_config, "hidden_size", None) or 1,
            longest=longest,
            pad_id=getattr(text_config, "pad_token_id", None),
            kind=self.kind,
            medium=self.medium,
        )

    def facts(self) -> dict[str, str]:
        """Return the tags that describe the model."""
        facts = {"version.transformers": transformers.__version__, "model_type": self.model_type}
        if self.job.task_kind.predicts:
            facts["head"] = self.head.kind.name
        if self.quantization:
            facts["quantization"] = self.quantization
        return facts | self.files.facts

    # Its head, and the class that builds it

    @cached_property
    def head(self) -> Head:
        """What turns the outputs of the job's task into answers."""
        task = self.job.task_kind
        if task.generates:
            return Head(heads.SPEECH if self.medium == AUDIO else heads.GENERATION)
        if not task.predicts:
            return Head(heads.NO_HEAD)
        files = None if self.job.config else self.files
        head = head_of(self.config, self._model_classes.saved_class, self.medium, files)
        if head.pools_prompt:
            return head
        prompt = head.prompt_for(self.job.prompt)
        if not prompt:
            return head
        return replace(head, unpooled_tokens=tokenisers.prompt_tokens(self.tokenizer, prompt))

    @property
    def classes(self) -> list[str]:
        """The names of the classes that its head tells apart, in the order of their numbers."""
        names = self.config.id2label or {}
        return [str(names[number]) for number in sorted(names, key=int)]

    @property
    def head_suffix(self) -> str:
        """The ending of the auto class that the task needs. Empty for a model without a head."""
        task_head = self.job.task_kind.head
        if task_head is TaskHead.CHECKPOINT:
            return self.head.suffix
        if task_head is TaskHead.LANGUAGE_MODEL:
            return self._model_classes.language_model_suffix
        return ""

    def model_class(self, prefix: str, framework: str) -> Any:
        """Return the class that builds the model for the job's task.

        ``prefix`` is "TF" for TensorFlow. ``framework`` names the framework in a refusal.
        """
        self._model_classes.refuse_if_lacking(self.job.task_kind)
        return self._model_classes.find(prefix, self.head_suffix, framework)

    # Its weights

    def weight_files(self) -> list[Path]:
        return self.files.weights()

    def notes_on(self, missing: Iterable[str], unused: Iterable[str]) -> list[str]:
        """Return notes on the weights that loading missed or left unused.

        Raise ``Unavailable`` rather than leave a layer random that the task reads.
        """
        head_kind = self.head.kind if self.job.task_kind.predicts else None
        return loaded_weights.notes_on(self.job, head_kind, missing, unused)

    # What it is given

    @cached_property
    def tokenizer(self) -> Any:
        """Its tokeniser. Few workers ask for it, since it would add to their memory."""
        return tokenisers.load_tokenizer(self.job, self.files)

    @property
    def _classifies_texts(self) -> bool:
        is_classifier = self._model_classes.saved_class.endswith("ForSequenceClassification")
        return self.job.task_kind.predicts and is_classifier and self.medium == TEXT

    @property
    def finds_last_token_by_pad_id(self) -> bool:
        """Whether it reads the last token that is not the pad id, as decoders' classifiers do."""
        return self._classifies_texts and self.kind == "decoder"

    @property
    def pads_on_the_left(self) -> bool:
        """Whether padding goes before a row, because the row's last position matters.

        A decoder goes on from there, and XLNet's classifier reads it. Any other row is padded on
        the right, where a token's position is the same in any batch.
        """
        if self._classifies_texts:
            return getattr(self.config, "summary_type", None) == "last"
        return self.job.task_kind.generates and self.kind == "decoder"

    @property
    def takes_bare_ids(self) -> bool:
        """Whether, without data, one batch of token ids is all that its task needs."""
        return not self.job.task_kind.predicts and self.medium == TEXT

    def needs_batches(self, inputs: Inputs) -> bool:
        """Return whether these inputs are more than one batch of bare token ids."""
        return inputs.is_data or not self.takes_bare_ids

    def inputs(self, ids: Any) -> dict[str, Any]:
        """Return the model's arguments for token ids. An encoder-decoder gets them on each side."""
        if self.kind == "encoder-decoder":
            return {"input_ids": ids, "decoder_input_ids": ids}
        return {"input_ids": ids}

    def trial(self, inputs: Inputs) -> dict[str, Any]:
        """Return the arguments for a first call, on one row."""
        row = inputs.first_row
        return self.inputs(row["input_ids"]) if "input_ids" in row else row

    def explain_first_call(self, error: Exception, call: Callable[..., Any]) -> Exception:
        """Return ``Unsupported`` if a text model failed for want of images or audio, or the error.

        A model may take images and do without, so only its failure tells that it needs them.
        """
        parameters = inspect.signature(call).parameters
        media_arguments = [name for name in _MEDIA_ARGUMENTS if name in parameters]
        may_lack_an_argument = isinstance(error, ValueError | TypeError | AttributeError)
        if self.medium == TEXT and media_arguments and may_lack_an_argument:
            return Unsupported(f"{self.model_type} needs {media_arguments[0]} as well as token ids")
        return error

    # Generation

    @cached_property
    def decoding_settings(self) -> Mapping[str, Any]:
        """What its makers saved about how it writes. Only the end tokens are used."""
        return decoding.saved_settings(self.config, None if self.job.config else self.files)

    @property
    def end_tokens(self) -> list[int]:
        return decoding.end_tokens_in(self.decoding_settings)

    def greedy(self, new_tokens: int) -> Any:
        """Return a config for decoding without the checkpoint's beams, penalties or early end."""
        return transformers.GenerationConfig(
            max_new_tokens=new_tokens,
            do_sample=False,
            num_beams=1,
            use_cache=True,
            pad_token_id=getattr(self.config, "pad_token_id", None) or 0,
            decoder_start_token_id=getattr(self.config, "decoder_start_token_id", None) or 0,
        )


def is_computed(layer: object) -> bool:
    """Return whether a layer's weights follow from a formula.

    A checkpoint may leave those out, as Marian's do.
    """
    return "Sinusoidal" in type(layer).__name__


def tensors_of(output: Any, tensor_type: type) -> dict[str, Any]:
    """Return every tensor in a model's output, so that no graph prunes work that another does."""
    tensors = {}
    for name, value in output.items():
        if isinstance(value, tensor_type):
            tensors[name] = value
        elif name == "mems":  # Transformer-XL's recurrence, which cannot be switched off
            tensors.update({f"mems_{index}": part for index, part in enumerate(value)})
    return tensors
