"""Which head a checkpoint has, and the settings that its makers saved with it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from duelbench.catalog.heads import HeadKind
from duelbench.worker.backend import Unsupported


@dataclass(frozen=True)
class Step:
    """A layer after the pooling: a dense one, or without weights, normalisation."""

    #: The file that holds ``linear.weight``, and perhaps ``linear.bias``.
    weights: Path | None = None
    activation: str = "Identity"


@dataclass(frozen=True)
class Head:
    """One checkpoint's head."""

    kind: HeadKind
    suffix: str = ""  # what follows "AutoModel" in the name of the class that builds it
    activation: str = "none"  # turns a scorer's logit into its score

    # Only sentence-transformers saves the remaining settings.

    is_cross_encoder: bool = False
    token_limit: int | None = None
    lowers: bool = False  # texts are put in lower case before they are tokenised
    prompts: Mapping[str, str] = field(default_factory=dict)  # each text, by its name
    default_prompt: str = ""
    pools_prompt: bool = True
    #: How many leading tokens the pooling leaves out, where it leaves out the prompt.
    unpooled_tokens: int = 0
    poolings: tuple[str, ...] = ()
    steps: tuple[Step, ...] = ()
    dimensions: int | None = None  # an embedding is cut to so many at the very end

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the outputs to read. A model without a head need not have them all."""
        return self.kind.outputs

    @property
    def is_from_sentence_transformers(self) -> bool:
        """Whether that library saved it, and so is what its users run."""
        return bool(self.poolings) or self.is_cross_encoder

    def prompt_for(self, prompt: str | None) -> str:
        """Return the text that goes before each row, given the value of the key ``prompt``."""
        if prompt is None:
            return self.default_prompt
        if prompt in self.prompts:
            return self.prompts[prompt]
        # One bare word is a mistyped name: as a text, it would run into the row's first word.
        if prompt.isascii() and prompt.isidentifier():
            names = f"It has {', '.join(self.prompts)}" if self.prompts else "It has none"
            raise Unsupported(
                f"the checkpoint has no prompt named {prompt}. {names}. To give a text, end it "
                f"with a space or a colon, in quotes: \"prompt='{prompt}: '\""
            )
        return prompt
