"""Unpickling containers and NumPy arrays, and nothing else.

An allow-list of NumPy's own constructors is not enough: given a forged dtype, they turn bytes into pointers.
So each allowed name maps to a stand-in that checks.
"""

import io
import math
import pickle
import re
from collections.abc import Callable, Iterable
from typing import IO, Any

import numpy as np

from ..base import Source
from ..errors import MalformedError


def is_pickle(source: Source) -> bool:
    # Protocols 0 and 1 have no signature.
    has_signature = source.first_bytes(2) in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
    return has_signature or (source.path.is_file() and source.path.suffix in (".pkl", ".pickle"))


class _Dtype:
    def __init__(self, code: object, *_: object) -> None:
        if not (isinstance(code, str) and re.fullmatch(r"[biufSUO]\d{1,6}", code)):
            raise MalformedError("the pickle holds an array of records, dates or complex numbers.")
        self.code, self.byte_order = code, "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.byte_order = state[1] if state[1] in ("<", ">") else "="

    def checked(self) -> np.dtype:
        return np.dtype(object if self.code[0] == "O" else self.byte_order + self.code)


class _Array(np.ndarray):
    def __setstate__(self, state: Any) -> None:
        shape, stand_in, is_fortran, data = state[-4:]
        dtype = _Dtype.checked(stand_in)
        if len(data) != math.prod(map(int, shape)) * (1 if dtype.hasobject else dtype.itemsize):
            raise MalformedError("the pickle holds an array whose data does not fill its shape.")
        super().__setstate__((1, shape, dtype, is_fortran, data))


def _empty_array(*_: object) -> np.ndarray:
    return _Array(0)


def _from_buffer(data: Any, dtype: _Dtype, shape: Any, order: Any, axes: Any = None) -> np.ndarray:
    data = data.encode("latin-1") if isinstance(data, str) else data  # as Python 2 wrote bytes
    if not isinstance(data, bytes | bytearray):
        raise MalformedError("the pickle holds an array whose data is not bytes.")
    values = np.frombuffer(data, _Dtype.checked(dtype))
    return values.reshape(shape).transpose(axes) if order == "K" else values.reshape(shape, order=order)


def _scalar(dtype: _Dtype, data: Any) -> Any:
    return _from_buffer(data, dtype, (), "C")[()]


def _ordered_dict(pairs: Any = ()) -> dict[Any, Any]:
    _check_keys(key for key, _ in pairs)
    return dict(pairs)


class _Deque(list[Any]):
    def __init__(self, items: Any = (), maxlen: object = None) -> None:
        super().__init__(items)


class _Step(tuple[Any, ...]):
    """This stands in for a named tuple, whose class is never imported."""

    __slots__ = ()

    def __new__(cls, *values: Any) -> "_Step":
        return super().__new__(cls, values)


def _check_keys(keys: Iterable[object]) -> None:
    # Hashing a forged tuple can overflow the stack or take for ever.
    if any(isinstance(key, tuple) for key in keys):
        raise MalformedError("the pickle uses a tuple as a key.")


_STAND_INS: dict[str, Callable[..., Any]] = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _empty_array,
    "numpy.core.multiarray._reconstruct": _empty_array,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "collections.OrderedDict": _ordered_dict,
    "collections.defaultdict": lambda factory=None: {},
    "collections.deque": _Deque,
    # A defaultdict names its factory, which is never called.
    **{
        f"{module}.{name}": lambda: None
        for module in ("builtins", "__builtin__")
        for name in ("list", "dict")
    },
    "_codecs.encode": lambda text, _: str.encode(text, "latin-1"),  # bytes, before protocol 3
    "__builtin__.bytes": lambda: b"",
}


def numpy_stand_ins() -> list[Any]:
    """List what lets `torch.load` build NumPy's arrays through the same checks."""
    named = [(stand_in, name) for name, stand_in in _STAND_INS.items() if name.startswith("numpy")]
    return [_Array, *named, *((stand_in, name.replace(".core.", "._core.")) for stand_in, name in named)]


def _checking_keys(opcode: bytes, keys_on_stack: slice) -> dict[int, Callable[[Any], None]]:
    def load(unpickler: Any) -> None:
        _check_keys(unpickler.stack[keys_on_stack])
        pickle._Unpickler.dispatch[opcode[0]](unpickler)

    return {opcode[0]: load}


def _load_bytearray(unpickler: Any) -> None:
    """Reads first, where the standard loader allocates whatever size is claimed."""
    unpickler.append(bytearray(unpickler.read(int.from_bytes(unpickler.read(8), "little"))))


class _Unpickler(pickle._Unpickler):
    """The Python implementation, because the C one lets a few bytes claim gigabytes for its memo."""

    dispatch = {
        **pickle._Unpickler.dispatch,
        **_checking_keys(pickle.SETITEM, slice(-2, -1)),
        **_checking_keys(pickle.SETITEMS, slice(None, None, 2)),
        **_checking_keys(pickle.DICT, slice(None, None, 2)),
        **_checking_keys(pickle.ADDITEMS, slice(None)),
        **_checking_keys(pickle.FROZENSET, slice(None)),
        pickle.BYTEARRAY8[0]: _load_bytearray,
    }

    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module}.{name}"
        if stand_in := _STAND_INS.get(full_name.replace("numpy._core.", "numpy.core.")):
            return stand_in
        if name in ("Transition", "Experience"):
            return _Step
        raise MalformedError(
            f"the pickle names {full_name[:80]!r}. Only lists, dicts, numbers and NumPy arrays are read, "
            "as anything else could run code; none was run."
        )


def load(file: IO[bytes]) -> Any:
    try:
        return _Unpickler(file, encoding="latin-1").load()
    except (EOFError, IndexError, KeyError, pickle.UnpicklingError):
        raise MalformedError("the pickle is damaged or cut short.") from None


def loads(data: bytes) -> Any:
    return load(io.BytesIO(data))
