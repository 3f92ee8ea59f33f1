"""A comparison's config: `params.yaml` with a `compare` section, or a file of its own."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from ...collect.config import CollectConfig
from ...config import Fields, Name, PipelineConfig, read_values
from ...core.settings import Settings
from ...evaluation.config import EstimateConfig
from ...runner.ray import Placement
from ...stages.chains import TransformEntry, check_sources
from ...stages.import_ import FilesConfig

Refs = Annotated[list[str], Field(min_length=1)]


class Scoring(Settings):
    score_episodes: PositiveInt = 10
    scored: Literal["matrix", "final"] = "matrix"
    curve_points: NonNegativeInt = 0


class Defaults(Settings):
    """The `training` section, of which a grid may supply any part."""

    tasks: Refs | None = None
    seeds: list[NonNegativeInt] = Field([0], min_length=1)
    learner: str | None = None
    steps: PositiveInt | None = None
    settings: Fields = {}
    score_episodes: PositiveInt = 10


class CompareSection(Settings):
    sequences: dict[Annotated[str, Field(min_length=1)], Refs] = {}
    grid: list[Fields] = Field([{}], min_length=1)
    exclude: list[Fields] = []
    scored: Literal["matrix", "final"] = "matrix"
    curve_points: NonNegativeInt = 0
    baseline: str | None = None  # by default the first method
    held_out: dict[str, str] = {}  # for a task with no simulator, the dataset to estimate on
    holdout: float = Field(0.2, gt=0, lt=1)  # the share set aside where `held_out` names none
    estimate: EstimateConfig = EstimateConfig()

    @field_validator("grid", "exclude", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return [value] if isinstance(value, dict) else value


class CompareConfig(Placement):
    collect: dict[Name, CollectConfig] = {}
    imports: dict[Name, FilesConfig] = {}
    transforms: dict[Name, TransformEntry] = {}
    training: Defaults = Defaults()
    methods: dict[Name, Fields] = {}
    compare: CompareSection = CompareSection()

    @model_validator(mode="before")
    @classmethod
    def _without_the_pipelines_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        foreign = PipelineConfig.model_fields.keys() - cls.model_fields.keys()
        return {
            key: value
            for key, value in values.items()
            if key not in foreign and (value is not None or key not in cls.model_fields)
        }

    @model_validator(mode="after")
    def _check(self) -> Self:
        if both := sorted(self.collect.keys() & self.imports.keys()):
            raise ValueError(f"the dataset {both[0]!r} is under both collect and imports")
        if both := sorted(self.transforms.keys() & {*self.collect, *self.imports}):
            raise ValueError(f"transforms.{both[0]}: a collected or imported dataset has that name")
        check_sources(self.transforms, [*self.collect, *self.imports])
        return self

    @property
    def envs(self) -> set[str]:
        """The env ids that the user named, which may therefore be imported."""
        configs: list[CollectConfig | FilesConfig] = [*self.collect.values(), *self.imports.values()]
        return {config.env for config in configs if config.env}


def read_comparison(path: Path) -> CompareConfig:
    return CompareConfig.parse(read_values(path), path.name)
