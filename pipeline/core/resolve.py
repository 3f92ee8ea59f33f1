"""The one way from a name to a class or function."""

import sys
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from .errors import ConfigError, suggest


def resolve(name: str, built_in: Mapping[str, str], kind: str) -> Any:
    """Import a built-in by its short name, or a user's own as `module:Class`.

    This imports what it is told to, so `name` must come from the user's config or command line.
    A name read from a data file goes through `resolve_built_in`.
    """
    if ":" not in name:
        return resolve_built_in(name, built_in, kind)
    module, _, attribute = name.partition(":")
    try:
        return getattr(import_module(module), attribute)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise ConfigError(f"Cannot load the {kind} {name!r}: {error}.") from error


def name_of(thing: Any, kind: str) -> str:
    """Return the `module:Name` that `resolve` takes for a class or function. A name stays as it is."""
    if isinstance(thing, str):
        return thing
    module, name = getattr(thing, "__module__", ""), getattr(thing, "__qualname__", "")
    if not (name and getattr(sys.modules.get(module), name, None) is thing):
        raise ConfigError(
            f"The {kind} must be a name, or a class or function that is defined at the top level of a module "
            f"or notebook; got {thing!r:.80}."
        )
    return f"{module}:{name}"


def resolve_subclass(name: str, built_in: Mapping[str, str], base: type) -> Any:
    found = resolve(name, built_in, base.__name__.lower())
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ConfigError(f"{name!r} is not a subclass of {base.__module__}.{base.__name__}.")
    return found


def resolve_built_in(name: str, built_in: Mapping[str, str], kind: str) -> Any:
    """Import a built-in by its short name. `built_in` maps names to `module:Class` inside this package."""
    if name not in built_in:
        raise ConfigError(f"Unknown {kind} {name!r}. {suggest(name, built_in)}")
    module, _, attribute = built_in[name].partition(":")
    return getattr(import_module(f"..{module}", __package__), attribute)
