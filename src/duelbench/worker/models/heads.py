"""Which head a checkpoint has, and the settings that its makers saved with it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from duelbench.catalog.heads import HeadKind
from duelbench.worker.backend import Unsupported


@dataclass(frozen=True)
class Step:
    """A layer after the pooling: a dense one, or without weights, normalisation."""

    #: Holds ``linear.weight``, and perhaps ``linear.bias``.
    weights: Path | None = None
    activation: str = "Identity"


@dataclass(frozen=True)
class Head:
    kind: HeadKind
    suffix: str = ""  # of transformers' auto class
    activation: str = "none"  # which makes a scorer's score of its logit
    # The rest is only of a model that sentence-transformers saved.
    is_cross_encoder: bool = False
    token_limit: int | None = None
    lowers: bool = False
    prompts: Mapping[str, str] = field(default_factory=dict)
    default_prompt: str = ""
    pools_prompt: bool = True
    #: How many leading tokens the pooling leaves out, where it leaves out the prompt.
    unpooled_tokens: int = 0
    poolings: tuple[str, ...] = ()
    steps: tuple[Step, ...] = ()
    dimensions: int | None = None  # to which an embedding is cut at the very end

    @property
    def outputs(self) -> tuple[str, ...]:
        """A model without a head need not have them all."""
        return self.kind.outputs

    def prompt_for(self, asked: str | None) -> str:
        """Return the text that goes before each row, given the value of the key ``prompt``."""
        if asked is None:
            return self.default_prompt
        if asked in self.prompts:
            return self.prompts[asked]
        if asked.isascii() and asked.isidentifier():  # which would run into the row's first word
            names = f"It has {', '.join(self.prompts)}" if self.prompts else "It has none"
            raise Unsupported(
                f"the checkpoint has no prompt named {asked}. {names}. To give a text, end it "
                f"with a space or a colon, in quotes: \"prompt='{asked}: '\""
            )
        return asked
