"""Files of `torch.save`, loaded with `weights_only` so that none runs code."""

import pickle
import re
import warnings
from pathlib import Path
from typing import Any

from ..base import Source
from ..errors import ExpansionLimit, MalformedError, check_depth
from . import archives, pickles

_BEFORE_ZIP = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"  # how PyTorch before 1.6 starts


def is_torch_file(source: Source) -> bool:
    return source.first_bytes(len(_BEFORE_ZIP)) == _BEFORE_ZIP or archives.is_torch(
        archives.zip_names(source)
    )


def load(path: Path) -> Any:
    """Return the file's dicts and lists, with NumPy arrays in place of its tensors."""
    import torch

    def converted(value: Any, depth: int) -> Any:
        check_depth("the file", depth)
        limit.spend(value.nbytes if isinstance(value, torch.Tensor) and not value.is_contiguous() else 8)
        if isinstance(value, torch.Tensor):
            return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
        if isinstance(value, dict):
            return {key: converted(member, depth + 1) for key, member in value.items()}
        if isinstance(value, list | tuple):
            members = [converted(member, depth + 1) for member in value]
            return tuple(members) if isinstance(value, tuple) else members
        return value

    limit, is_zip = ExpansionLimit(path.stat().st_size), archives.zip_names(Source(path, ""))
    try:
        with (
            torch.serialization.safe_globals(pickles.numpy_stand_ins()),
            warnings.catch_warnings(action="ignore"),
        ):
            return converted(torch.load(path, "cpu", weights_only=True, mmap=bool(is_zip)), 0)
    except pickle.UnpicklingError as error:
        named = re.search(r"GLOBAL (\S+)", str(error))
        raise MalformedError(
            f"it holds {f'a {named[1]:.80}' if named else 'more than tensors'}. Only lists, dicts, numbers, "
            "tensors and NumPy arrays are read, as anything else could run code; none was run."
        ) from None
