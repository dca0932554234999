"""The errors by which a worker says why a cell cannot run."""


class Unsupported(Exception):
    """A known limit of the library: no such model class, or a listed and tested gap."""


class NoPipeline(Unsupported):
    """This version of transformers has no pipeline for the model's head."""


class Unavailable(Exception):
    """A device, package, compiler or checkpoint is missing. The message names the cure."""


class OwnError(RuntimeError):
    """An error in the user's own code. The message is the whole reason, with any traceback."""


def first_line_of(error: BaseException) -> str:
    """Return the first line of an error's message, to quote in a reason."""
    return str(error).strip().partition("\n")[0]
