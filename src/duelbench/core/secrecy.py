"""What must be neither printed nor stored: passwords in addresses, and secret variables."""

import re
from typing import Any

HIDDEN = "***"
#: At the end of one of a name's words, so HF_TOKEN is secret and TOKENIZERS_PARALLELISM is not.
_SECRET_NAME = re.compile(
    r"(TOKEN|SECRETS?|PASS(WORD|WD|PHRASE)|CREDENTIALS?|KEYS?|AUTH|_PASS|_PWD)(?![A-Z])",
    re.IGNORECASE,
)
_SECRET_QUERY = re.compile(
    r"([?&;][\w.-]*(?:pass(?!file)|pwd|secret|token|odbc_connect)\w*=)(?!\*\*\*)[^&]+",
    re.IGNORECASE,
)
_VARIABLE = re.compile(r"(?:^[+~]*|\.)env(?:_set)?(?:\.(.+))?$", re.IGNORECASE)


def credentials_in(address: str) -> tuple[str, str, str] | None:
    """The user, the password and the rest, of what follows ``://``.

    They end at the last ``@``, which SQLAlchemy alone would not allow in a password.
    """
    before, at, place = address.rpartition("@")
    if not at:
        return None
    from sqlalchemy import exc, make_url  # slow to import, and not in a worker's environment

    try:
        url = make_url(f"any://{before.replace('@', '%40')}@host")
    except (exc.ArgumentError, ValueError):
        return None
    return None if url.password is None else (url.username or "", url.password, place)


def without_password(value: str) -> str:
    """Of one value, in which an address runs to the end or to the next, spaces and all."""
    start, *addresses = value.split("://")
    for address in addresses:
        address = _SECRET_QUERY.sub(rf"\1{HIDDEN}", address)
        if found := credentials_in(address):
            address = f"{address.partition(':')[0]}:{HIDDEN}@{found[2]}"
        start += f"://{address}"
    return start


def without_passwords(text: str) -> str:
    """Of a message or a log."""
    return re.sub(r"://\S+", lambda address: without_password(address[0]), text)


def is_secret(name: str, value: str) -> bool:
    """Of an environment variable. ``***`` stands for whatever the environment has."""
    return bool(_SECRET_NAME.search(name)) or value == HIDDEN or without_password(value) != value


def shown(argument: str) -> str:
    """One word of a command line, as it may be printed and stored."""
    key, equals, value = argument.partition("=")
    # In env={A:1,B:2}, the names stand in the value.
    if equals and (variable := _VARIABLE.search(key)) and is_secret(variable[1] or value, value):
        return f"{key}={HIDDEN}"
    if key.endswith("sweeper.params") and "env" in value and is_secret(value, value):
        return f"{key}={HIDDEN}"
    if key.lower().endswith("tracking_uri") and "://" not in value:  # mistyped, and no less secret
        return key + equals + without_password(f"://{value}").removeprefix("://")
    return without_password(argument)


def scrubbed(node: Any, path: str = "") -> Any:
    """A config, likewise."""
    if isinstance(node, dict):
        return {name: scrubbed(item, f"{path}.{name}") for name, item in node.items()}
    if isinstance(node, list):
        return [scrubbed(item) for item in node]
    line = f"{path}={node}"
    return node if shown(line) == line else shown(line).removeprefix(f"{path}=")
