"""Short names for content, for cache keys and episode origins."""

import hashlib
import inspect
from typing import Any

from ..core.code import code_digest, plug_in_digest


def digest(*parts: str | bytes) -> str:
    """Hash the parts to 16 characters. Stored origins hold these, so the method must not change."""
    encoded = (part.encode() if isinstance(part, str) else part for part in parts)
    return hashlib.sha256(b"\0".join(encoded)).hexdigest()[:16]


def source_of(code: Any) -> str:
    """Return the text of a class or function, or "" where it has none."""
    try:
        return inspect.getsource(code)
    except (OSError, TypeError):
        return ""


def user_code(*subjects: object) -> str:
    """Return the digest of code behind `subjects`, or "" if all of it is built in."""
    return plug_in_digest(*subjects) and code_digest(*subjects)
