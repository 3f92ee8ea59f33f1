"""The config of an import."""

from pathlib import Path
from typing import Self

from pydantic import Field, JsonValue, PositiveInt, field_validator, model_validator

from ..core.settings import Settings
from . import readers


class FilesConfig(Settings):
    """What to read, and how."""

    paths: tuple[str, ...] = Field(min_length=1)  # files, folders, globs, d4rl:NAME or minari:ID
    format: str | None = None  # the reader to use; by default it is detected
    spec: Path | None = None  # a file that says what the columns or arrays mean
    env: str | None = None  # the simulator that the data came from
    env_args: dict[str, JsonValue] = {}  # keyword arguments for the env
    time_limit: PositiveInt | None = None  # the steps after which an episode timed out
    normalised_actions: bool = False  # actions are in [-1, 1], and are mapped to the env's range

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
