"""What must be neither printed nor stored: passwords in addresses, and secret variables."""

import re
from typing import Any

HIDDEN = "***"
#: At the end of one of a name's words, so HF_TOKEN is secret and TOKENIZERS_PARALLELISM is not.
_SECRET_NAME = re.compile(
    r"(TOKEN|SECRETS?|PASS(WORD|WD|PHRASE)|CREDENTIALS?|KEYS?|AUTH|_PASS|_PWD)(?![A-Z])",
    re.IGNORECASE,
)
_VARIABLE = re.compile(r"(?:^[+~]*|\.)env(?:_set)?(?:\.(.+))?$", re.IGNORECASE)


def without_password(text: str) -> str:
    return re.sub(r"(://[^/:@\s]*:)[^/\s]*@", rf"\1{HIDDEN}@", text)


def is_secret(name: str, value: str) -> bool:
    """Of an environment variable. ``***`` stands for whatever the environment has."""
    return bool(_SECRET_NAME.search(name)) or value == HIDDEN or without_password(value) != value


def shown(argument: str) -> str:
    """One word of a command line, as it may be printed and stored."""
    key, equals, value = argument.partition("=")
    # In env={A:1,B:2}, the names stand in the value.
    if equals and (variable := _VARIABLE.search(key)) and is_secret(variable[1] or value, value):
        return f"{key}={HIDDEN}"
    return without_password(argument)


def scrubbed(node: Any, path: str = "") -> Any:
    """A config, likewise."""
    if isinstance(node, dict):
        return {name: scrubbed(item, f"{path}.{name}") for name, item in node.items()}
    if isinstance(node, list):
        return [scrubbed(item) for item in node]
    line = f"{path}={node}"
    return node if shown(line) == line else shown(line).removeprefix(f"{path}=")
