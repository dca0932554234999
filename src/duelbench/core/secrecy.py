"""What must be neither printed nor stored: passwords in addresses, and secret variables."""

import re
from typing import Any, NamedTuple

#: Stands in place of a secret.
HIDDEN = "***"
#: Must end one of a name's words, so HF_TOKEN is secret and TOKENIZERS_PARALLELISM is not.
_SECRET_NAME = re.compile(
    r"(TOKEN|SECRETS?|PASS(WORD|WD|PHRASE)|CREDENTIALS?|KEYS?|AUTH|_PASS|_PWD)(?![A-Z])",
    re.IGNORECASE,
)
#: A secret in an address's query, such as ``?password=...``. The group is all before its value.
_SECRET_QUERY = re.compile(
    r"([?&;][\w.-]*(?:pass(?!file)|pwd|secret|token|odbc_connect)\w*=)(?!\*\*\*)[^&]+",
    re.IGNORECASE,
)
#: What stands between two ``://``, if the second is part of a password and begins no new address.
_ENDS_WITHIN_PASSWORD = re.compile(
    r"""
    [^/:\[]*:                   # a user
    (?!\d+[/,;?\s])             # and not a host with its port,
    ([^@]* | .*@([\w+.-]|://)*) # then no @, or nothing after it that could end a host
    """,
    re.VERBOSE | re.DOTALL,
)
#: A key that sets variables: ``env`` or Hydra's ``env_set``, with or without a variable's name.
_KEY_OF_VARIABLES = re.compile(r"(?:^[+~]*|\.)env(?:_set)?(?:\.(?P<name>.+))?$", re.IGNORECASE)


class Credentials(NamedTuple):
    """The parts of ``user:password@location``."""

    user: str
    password: str
    location: str


def credentials_in(address: str) -> Credentials | None:
    """Split what follows an address's ``://``, or return None if it has no password.

    The password ends at the last ``@``, though SQLAlchemy alone would allow none within it.
    """
    before, at, location = address.rpartition("@")
    if not at:
        return None
    from sqlalchemy import exc, make_url  # slow to import, and not in a worker's environment

    try:
        url = make_url(f"any://{before.replace('@', '%40')}@host")
    except (exc.ArgumentError, ValueError):
        return None
    if url.password is None:
        return None
    return Credentials(url.username or "", url.password, location)


def without_password(value: str) -> str:
    """Hide the passwords in one value.

    An address in it runs to the value's end or to the next address, spaces and all.
    """
    start, *pieces = value.split("://")
    addresses: list[str] = []
    for piece in pieces:
        if addresses and _ENDS_WITHIN_PASSWORD.fullmatch(addresses[-1]):
            addresses[-1] += f"://{piece}"
        else:
            addresses.append(piece)
    return "://".join([start, *map(_with_secrets_hidden, addresses)])


def _with_secrets_hidden(address: str) -> str:
    """Hide the password and the query's secrets, in what follows an address's ``://``."""
    address = _SECRET_QUERY.sub(rf"\1{HIDDEN}", address)
    credentials = credentials_in(address)
    if credentials is None:
        return address
    user_as_written = address.partition(":")[0]
    return f"{user_as_written}:{HIDDEN}@{credentials.location}"


def without_passwords(text: str) -> str:
    """Hide the passwords in a message or a log, where an address ends at white space."""
    return re.sub(r"://\S+", lambda address: without_password(address[0]), text)


def is_secret(name: str, value: str) -> bool:
    """Return whether an environment variable is a secret, by its name or by its value.

    The value ``***`` stands for whatever the environment has, and so is one too.
    """
    return bool(_SECRET_NAME.search(name)) or value == HIDDEN or without_password(value) != value


def shown(argument: str) -> str:
    """Return one word of a command line as it may be printed and stored."""
    key, equals, value = argument.partition("=")
    variable = _KEY_OF_VARIABLES.search(key)
    if equals and variable:
        names = variable["name"] or value  # In env={A:1,B:2}, the names stand in the value.
        if is_secret(names, value):
            return f"{key}={HIDDEN}"
    if key.endswith("sweeper.params") and "env" in value and is_secret(value, value):
        return f"{key}={HIDDEN}"
    if key.lower().endswith("tracking_uri") and "://" not in value:
        # An address whose scheme was mistyped is no less secret.
        return key + equals + _with_secrets_hidden(value)
    return without_password(argument)


def scrubbed(node: Any, path: str = "") -> Any:
    """Return a config as it may be printed and stored. ``path`` is the node's dotted key."""
    if isinstance(node, dict):
        return {name: scrubbed(item, f"{path}.{name}") for name, item in node.items()}
    if isinstance(node, list):
        return [scrubbed(item) for item in node]
    argument = f"{path}={node}"
    safe_argument = shown(argument)
    return node if safe_argument == argument else safe_argument.removeprefix(f"{path}=")
