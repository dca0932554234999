"""Every task, declared once.

A task says what one timed call is, what it takes, and how two setups' outputs are compared. Code
elsewhere asks a ``Task`` for one of these properties, and never tests for a task's name. To run a
new task, a backend lists it in ``frameworks.py``, and gives it a program.
"""

import enum
from dataclasses import dataclass


class TaskHead(enum.Enum):
    """What stands on top of the model's body in a call."""

    NONE = enum.auto()
    #: The head that the checkpoint was saved with. Its kinds are declared in ``heads.py``.
    CHECKPOINT = enum.auto()
    #: The head that predicts tokens, whichever head the checkpoint was saved with.
    LANGUAGE_MODEL = enum.auto()


class OutputCheck(enum.Enum):
    """What of a call is compared with the reference's, before it is timed."""

    TENSORS = enum.auto()
    LOSS_AND_GRADIENTS = enum.auto()
    TOKENS = enum.auto()


@dataclass(frozen=True, eq=False, kw_only=True)
class Task:
    name: str  # the value of the key ``task``
    head: TaskHead
    check: OutputCheck = OutputCheck.TENSORS
    aliases: tuple[str, ...] = ()  # other names that a command may use
    #: A call writes ``new_tokens`` tokens, one at a time, and its first token is timed too.
    generates: bool = False
    #: A call computes gradients, and changes the weights.
    trains: bool = False
    #: It can run on the user's rows, and not only on random ids.
    takes_data: bool = True
    #: ``autograd=true`` applies to it. Other tasks decide for themselves whether to record.
    takes_autograd: bool = False

    @property
    def predicts(self) -> bool:
        """Whether each row gets the answer that the checkpoint's users get.

        Only such answers can be compared with true labels.
        """
        return self.head is TaskHead.CHECKPOINT

    @property
    def gives_answers(self) -> bool:
        """Whether it gives what users get from the makers' code, and so can be handed over."""
        return self.predicts or self.generates

    @property
    def is_one_pass(self) -> bool:
        """Whether a call is one pass through the model, as ``instances`` and ``rate`` need."""
        return not (self.generates or self.trains)

    @property
    def takes_texts(self) -> bool:
        """Whether a model of text can run on the user's rows. Without a head it has no answers."""
        return self.takes_data and self.head is not TaskHead.NONE

    @property
    def is_default(self) -> bool:
        """Whether a command gets it without asking, so that names and titles leave it out."""
        return self is DEFAULT_TASK


#: One pass through the model without its head.
FORWARD = Task(
    name="forward",
    head=TaskHead.NONE,
    takes_autograd=True,
)
#: One pass through the model with the checkpoint's own head.
PREDICT = Task(
    name="predict",
    head=TaskHead.CHECKPOINT,
)
#: One step of AdamW on the language model's loss.
TRAIN = Task(
    name="train",
    head=TaskHead.LANGUAGE_MODEL,
    check=OutputCheck.LOSS_AND_GRADIENTS,
    aliases=("training",),
    trains=True,
    takes_data=False,
)
#: Greedy generation of ``new_tokens`` tokens.
GENERATE = Task(
    name="generate",
    head=TaskHead.LANGUAGE_MODEL,
    check=OutputCheck.TOKENS,
    aliases=("generation",),
    generates=True,
)

DEFAULT_TASK = FORWARD
#: By their names, in the order in which the help and the manual list them.
TASKS = {task.name: task for task in (FORWARD, PREDICT, TRAIN, GENERATE)}
