"""Checking the arguments of a public function against its annotations."""

import inspect
import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from datetime import timedelta
from functools import cache, wraps
from numbers import Integral, Real
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin

from .errors import ConfigError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_WORDS: dict[Any, str] = {
    NoneType: "None",
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a path",
    os.PathLike: "a path",
    type: "a class",
    timedelta: "a datetime.timedelta",
    Callable: "a function",
    Mapping: "a dict",
    dict: "a dict",
}
_LISTS = (Iterable, Sequence, list, tuple)


def checked(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Raise ConfigError, naming the argument, when a call does not fit the annotations.

    NumPy's scalars count as numbers, and a float such as 1e4 is passed on as the whole number that it is.
    Any iterable counts as a list, except text and dicts.
    """
    signature = inspect.signature(function)

    @cache
    def hint_of(name: str) -> Any:
        parameter = signature.parameters[name]
        is_plain = parameter.annotation is not parameter.empty and parameter.kind != parameter.VAR_KEYWORD
        hint: Any = parameter.annotation if is_plain else Any
        return Iterable[hint] if parameter.kind == parameter.VAR_POSITIONAL else hint

    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        bound = signature.bind(*arguments, **keywords)
        for name, value in bound.arguments.items():
            if _fits(value, hint_of(name)):
                continue
            if isinstance(value, float) and value.is_integer() and _fits(int(value), hint_of(name)):
                bound.arguments[name] = int(value)
            else:
                where = function.__qualname__.removesuffix(".__init__")
                raise ConfigError(f"{where}: {name} must be {_words(hint_of(name))}, got {value!r:.80}.")
        return function(*bound.args, **bound.kwargs)

    return call


def _fits(value: Any, hint: Any) -> bool:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        return any(_fits(value, part) for part in parts)
    if kind is Literal:
        return isinstance(value, str | int) and value in parts
    if kind in _LISTS:
        if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
            return False
        if hasattr(value, "__array__"):
            return getattr(value, "ndim", 1) > 0 and _fits(list(value), hint)
        if not isinstance(value, list | tuple | set):  # looking inside might use it up
            return kind is Iterable or hasattr(value, "__len__")
        if kind is tuple and parts and parts[-1] is not ...:
            return len(value) == len(parts) and all(map(_fits, value, parts))
        return not parts or all(_fits(item, parts[0]) for item in value)
    if kind is bool:
        return isinstance(value, Hashable) and value in (True, False)
    if kind in (int, float):
        return isinstance(value, Integral if kind is int else Real) and not isinstance(value, bool)
    if kind is Any or not isinstance(kind, type):  # such as an annotation in quotes
        return True
    return isinstance(value, os.PathLike if kind is Path else Mapping if kind is dict else kind)


def _words(hint: Any) -> str:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType, Literal):
        return " or ".join(map(repr if kind is Literal else _words, parts))
    if kind in _LISTS:
        count = f" of {len(parts)}" if kind is tuple and parts and parts[-1] is not ... else ""
        return f"a list{count} (each {_words(parts[0])})" if parts else "a list"
    name = getattr(kind, "__name__", None) or getattr(kind, "__forward_arg__", str(kind))
    return _WORDS.get(kind) or f"{'an' if name[0] in 'AEIOU' else 'a'} {name}"
