"""Turning a file's bytes into text, in the encodings that spreadsheets and loggers write."""

import re
from itertools import islice
from pathlib import Path
from typing import Any

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_BLOCK_BYTES = 1 << 16


def encoding_of(path: Path, blocks: int | None = None) -> str:
    """Return a file's encoding. A large file is sampled: its start, and blocks that are not plain ASCII."""
    import chardet  # most imports read no text

    with path.open("rb") as file:
        lines = islice(iter(lambda: file.read(_BLOCK_BYTES) + file.readline(_BLOCK_BYTES), b""), blocks)
        sample = b"".join([next(lines, b""), *islice((block for block in lines if not block.isascii()), 30)])
    found = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=ENCODINGS, compat_names=False)
    return found["encoding"] or "utf-8"


def without_comments(json_text: str) -> str:
    """Blank the comment lines and code fences that people leave around JSON."""
    return re.sub(r"(?m)^[ \t]*(//|#|```).*", "", json_text)


def as_columns(value: Any) -> Any:
    """Undo pandas' default JSON, in which each column is an object with the rows' numbers as its keys."""
    columns = list(value.values()) if isinstance(value, dict) else []
    if len(columns) > 1 and all(
        isinstance(each, dict) and each.keys() == columns[0].keys() for each in columns
    ):
        return (
            {name: [*cells.values()] for name, cells in value.items()}
            if all(map(str.isdigit, columns[0]))
            else value
        )
    return value


def read_text(path: Path) -> str:
    return path.read_text(encoding_of(path))


def start_of(path: Path, characters: int = _BLOCK_BYTES) -> str:
    """Return the start of a file, decoded well enough to tell what it is."""
    with path.open(encoding=encoding_of(path, blocks=1), errors="replace", newline="") as file:
        return file.read(characters)
