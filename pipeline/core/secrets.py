"""Credentials come from the environment, and stay out of all that is shown or stored."""

import os
import re
from urllib.parse import unquote

_ADDRESSES = (
    "MLFLOW_TRACKING_URI",
    "MLFLOW_REGISTRY_URI",
    "PREFECT_API_URL",
    "RAY_ADDRESS",
    "REPLAYLAKE_LAKE",
)
_SECRETS = (
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "MLFLOW_TRACKING_PASSWORD",
    "MLFLOW_TRACKING_TOKEN",
    "PREFECT_API_AUTH_STRING",
    "PREFECT_API_KEY",
    "RAY_AUTH_TOKEN",
)
_SHORTEST = 8  # a shorter secret could be any word of a message

_LOGIN = re.compile(r"(?P<scheme>[\w+.-]+://)(?P<user>[^/:\s]*):(?P<password>.+)@(?P<place>[^@]*)")
_IN_URI = re.compile(r"(://[^/:\s]*:)[^/\s]+(?=@)")
_IN_QUERY = re.compile(r"([?&;](?:password|passwd|pwd|token|secret)=)[^&;\s'\"]+", re.IGNORECASE)


def redact(text: str) -> str:
    """Return `text` without the password of any URI, and without the environment's secrets."""
    for name in _ADDRESSES:  # these are known whole, so an unescaped / or space hides nothing
        if login := _LOGIN.fullmatch(os.environ.get(name, "")):
            text = text.replace(f":{login['password']}@", ":***@")
    for name in _SECRETS:
        if len(secret := os.environ.get(name, "")) >= _SHORTEST:
            text = text.replace(secret, "***")
    return _IN_QUERY.sub(r"\1***", _IN_URI.sub(r"\1***", text))


def holds_password(text: str) -> bool:
    return _IN_URI.search(text) is not None


def take_login(variable: str) -> tuple[str, str] | None:
    """Take the user and password out of the HTTP address in an environment variable, and return them.

    Client libraries repeat their address in errors and logs, so they must get the login another way.
    """
    login = _LOGIN.fullmatch(os.environ.get(variable, ""))
    if login is None or login["scheme"] not in ("http://", "https://"):
        return None
    os.environ[variable] = login["scheme"] + login["place"]
    return unquote(login["user"]), unquote(login["password"])
