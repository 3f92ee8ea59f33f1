"""The config of an import."""

from pathlib import Path
from typing import Self

from pydantic import Field, JsonValue, PositiveInt, field_validator, model_validator

from ..core.settings import Settings
from . import readers


class FilesConfig(Settings):
    """What to read, and how."""

    paths: tuple[str, ...] = Field(min_length=1)  # files, folders, globs, d4rl:NAME or minari:ID
    format: str | None = None
    spec: Path | None = None
    env: str | None = None
    env_args: dict[str, JsonValue] = {}
    time_limit: PositiveInt | None = None
    normalised_actions: bool = False

    @field_validator("paths", mode="before")
    @classmethod
    def _one_or_many(cls, paths: object) -> object:
        listed = [paths] if isinstance(paths, str | Path) else paths
        return [str(path) for path in listed] if isinstance(listed, list | tuple) else listed

    @model_validator(mode="after")
    def _check(self) -> Self:
        readers.candidates(self.format)
        if self.env_args and not self.env:
            raise ValueError("env_args needs an env")
        return self


class ImportConfig(FilesConfig):
    into: str
