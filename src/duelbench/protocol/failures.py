"""The errors by which a worker says why a cell cannot run."""


class Unsupported(Exception):
    """A known limit of the library: no such model class, or a listed and tested gap."""


class Unavailable(Exception):
    """A device, package, compiler or checkpoint is missing. The message names the cure."""


class OwnError(RuntimeError):
    """Of the user's own code. The message is the whole reason, and may hold a traceback."""
