"""Every key of params.yaml and every setting, with its default and the comment on its line."""

import inspect
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_json

from replaylake.catalogue import SELECTORS
from replaylake.collect.config import TRAINER_SETTINGS
from replaylake.collect.finetuning.config import OnlineSettings
from replaylake.config import CompareSection, ProjectConfig
from replaylake.continual.config import STRATEGIES
from replaylake.continual.settings import TaskInferenceConfig
from replaylake.core.resolve import resolve_built_in
from replaylake.engine.config import EngineConfig
from replaylake.formats.logs.spec import LogSpec
from replaylake.learners.config import LEARNERS, PROCEDURES, ValidationConfig
from replaylake.learners.encoder_config import EncoderConfig
from replaylake.policy.config import ChainConfig
from replaylake.transforms.config import TRANSFORMS

_COMMENTED_FIELD = re.compile(r"^    (\w+): .*  # (.+)$", re.MULTILINE)


def config_page() -> str:
    blocks = [
        "# Config and settings",
        "This page lists every key of `params.yaml` and of a log's spec. From the section on the engine\n"
        "onwards, it lists the settings, which go under `settings:` or after `--set`. An empty default\n"
        "means that the key is unset.",
        *("## params.yaml", _table(ProjectConfig)),
        *("## The compare section", _table(CompareSection)),
        *("## A log's spec", _table(LogSpec)),
        *("## Engine", _table(EngineConfig)),
        *("## Scores during training", _table(ValidationConfig)),
        *("## Online fine-tuning", _table(OnlineSettings)),
        *("## Inputs and limits", _table(ChainConfig)),
        *("## Encoders", _table(EncoderConfig)),
        *("## Inferring the task", _table(TaskInferenceConfig)),
    ]
    tables = {
        "Learners": LEARNERS | PROCEDURES,
        "Strategies": STRATEGIES,
        "Selectors": SELECTORS,
        "Transforms": TRANSFORMS,
    }
    for title, table in tables.items():
        blocks += _by_name(title, {name: resolve_built_in(name, table, title).Config for name in table})
    return "\n\n".join([*blocks, *_by_name("Behaviours", TRAINER_SETTINGS)])


def _by_name(title: str, models: Mapping[str, type[BaseModel]]) -> Iterator[str]:
    yield f"## {title}"
    for model in dict.fromkeys(models.values()):
        yield f"### {', '.join(name for name, its in models.items() if its is model)}"
        yield _table(model) if model.model_fields else "No settings."


def _table(model: type[BaseModel]) -> str:
    return "\n".join(["| Key | Default | Notes |", "| --- | --- | --- |", *_rows(model, "")])


def _rows(model: type[BaseModel], prefix: str) -> Iterator[str]:
    for name, field in model.model_fields.items():
        key = prefix + (field.alias or name)
        if section := _section(field.annotation):
            yield from _rows(section[0], f"{key}.{section[1]}")
            continue
        choices = ", ".join(f"`{choice}`" for choice in _choices(field.annotation))
        if not (description := field.description or _comments(model).get(name)):
            raise ValueError(f"{model.__name__}.{name} needs a description, or a comment on its line.")
        notes = "; ".join(filter(None, [choices, description]))
        yield f"| `{key}` | {_default(field)} | {notes.replace('|', '&#124;')} |"


def _section(annotation: Any) -> tuple[type[BaseModel], str] | None:
    """The model that a field holds, and the part of the key that the user chooses."""
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        return annotation, ""
    inner = next(filter(None, map(_section, get_args(annotation))), None)
    return (inner[0], f"NAME.{inner[1]}") if inner and get_origin(annotation) is dict else inner


def _choices(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for inner in get_args(annotation) for choice in _choices(inner)]


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    return "" if value is None else f"`{to_json(value).decode().replace(chr(34), '')}`"


@cache
def _comments(model: type[BaseModel]) -> dict[str, str]:
    ours = [kind for kind in reversed(model.__mro__) if kind.__module__.startswith("replaylake.")]
    return {name: text for kind in ours for name, text in _COMMENTED_FIELD.findall(inspect.getsource(kind))}
