"""Which of transformers' classes a model was saved from, and which one builds it."""

import importlib
import inspect
import re
from functools import cached_property
from pathlib import Path
from typing import Any

import transformers

from duelbench.catalog.media import AUDIO, MAIN_INPUTS, TEXT, medium_of
from duelbench.catalog.tasks import Task, TaskHead
from duelbench.worker.backend import Unsupported
from duelbench.worker.models.model_config import TIMM

#: Under ``from ... import``, transformers hides this module where PyTorch is switched off.
modeling_auto = importlib.import_module("transformers.models.auto.modeling_auto")

#: The ending of the auto class with the head that predicts tokens, for each kind of text model.
_LANGUAGE_MODEL_SUFFIXES = {
    "encoder": "ForMaskedLM",
    "decoder": "ForCausalLM",
    "encoder-decoder": "ForSeq2SeqLM",
}
#: A class that ends so holds only the encoder or only the decoder of an encoder-decoder.
_ENDINGS_OF_ONE_HALF = ("EncoderModel", "ForTokenClassification", "ForCausalLM")


class ModelClasses:
    """What transformers' classes say of the model with this config. No framework is imported."""

    def __init__(self, config: Any, trusts_remote_code: bool) -> None:
        self._config = config
        self._trusts_remote_code = trusts_remote_code
        self._model_type = str(config.model_type)
        #: The name of the class that the checkpoint was saved from. Empty if it names none.
        self.saved_class = _saved_class_in(config)

    @cached_property
    def medium(self) -> str:
        return medium_of(self._config.to_dict()) or TEXT

    @property
    def is_one_half(self) -> bool:
        """Whether it was saved as only the encoder or only the decoder of its architecture."""
        encoder_decoders = modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES
        has_two_halves = self._model_type in encoder_decoders
        return has_two_halves and self.saved_class.endswith(_ENDINGS_OF_ONE_HALF)

    @property
    def kind(self) -> str:
        """One of "encoder", "decoder" and "encoder-decoder"."""
        if self.is_one_half:
            return "decoder" if self.saved_class.endswith("ForCausalLM") else "encoder"
        if self.saved_class.endswith("ForAudioClassification"):  # Whisper's has no decoder
            return "encoder"
        if getattr(self._config, "is_encoder_decoder", False):
            return "encoder-decoder"
        if getattr(self._config, "is_decoder", False):
            return "decoder"
        if self._model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES:
            return "encoder"
        is_causal = self._model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        return "decoder" if is_causal or self._is_remote("AutoModelForCausalLM") else "encoder"

    @property
    def language_model_suffix(self) -> str:
        """The ending of the auto class that gives it the head which predicts tokens."""
        if self.medium == AUDIO:
            return "ForSpeechSeq2Seq"
        return _LANGUAGE_MODEL_SUFFIXES[self.kind]

    def refuse_if_lacking(self, task: Task) -> None:
        """Raise ``Unsupported`` if no framework can run this task on such a model."""
        if task.generates and self.kind == "encoder":
            raise Unsupported(f"{self._model_type} is an encoder, and cannot generate")
        # The only language model of images or audio that is built is Whisper's, to transcribe.
        transcribes = task.generates and self._model_type == "whisper"
        if task.head is TaskHead.LANGUAGE_MODEL and self.medium != TEXT and not transcribes:
            raise Unsupported(f"task={task.name} is not built for {self._model_type}")

    def find(self, prefix: str, head_suffix: str, framework: str) -> Any:
        """Return the class that builds the model with this head, in the framework of ``prefix``.

        That is an auto class, unless the checkpoint names a model that none would build.
        """
        name = f"{prefix}AutoModel{head_suffix}"
        builder = getattr(transformers, name, None)
        if self._is_remote(name):
            return builder
        # An auto class may be missing: there is no TFAutoModelForCTC.
        if builder is None or (not head_suffix and self._is_saved_as_other_model):
            name = prefix + self.saved_class
            builder = getattr(transformers, name, None)
            built_class = builder
        else:
            built_class = builder._model_mapping.get(type(self._config), None)
        if built_class is None:
            raise Unsupported(
                f"transformers {transformers.__version__} has no {framework} class "
                f"for {self._model_type} ({name})"
            )
        main_input = getattr(built_class, "main_input_name", "input_ids")
        if MAIN_INPUTS.get(main_input) != self.medium:
            raise Unsupported(
                f"{self._model_type} takes {main_input}, which duelbench cannot give it"
            )
        return builder

    @cached_property
    def _is_saved_as_other_model(self) -> bool:
        """Whether its class is another model than ``AutoModel``'s, and not that one with a head.

        T5EncoderModel and DPRContextEncoder are such classes. The answer is found while fetching
        and then kept, so that reading transformers' sources is no part of ``load_s``.
        """
        if self.is_one_half:
            return True
        names_a_head = re.search("For|Head", self.saved_class)
        if names_a_head or self._is_built_by_an_auto_class():
            return False
        # The sources are searched, since TensorFlow's worker cannot import PyTorch's classes.
        folder = Path(inspect.getfile(type(self._config))).parent
        definition = f"\nclass {self.saved_class}("
        return any(definition in file.read_text("utf-8") for file in folder.glob("modeling_*.py"))

    def _is_built_by_an_auto_class(self) -> bool:
        tables = [
            table for name, table in vars(modeling_auto).items() if name.endswith("_MAPPING_NAMES")
        ]
        # A table holds one class's name for a model type, or a tuple of them.
        return any(self.saved_class in str(table.get(self._model_type)) for table in tables)

    def _is_remote(self, auto_class: str) -> bool:
        """Return whether the checkpoint brings trusted code of its own for this auto class."""
        return self._trusts_remote_code and auto_class in getattr(self._config, "auto_map", {})


def _saved_class_in(config: Any) -> str:
    if config.model_type == TIMM:  # whose config names no class
        return "TimmWrapperForImageClassification" if config.num_labels else ""
    return str(next(iter(config.architectures or ()), ""))
