"""The project's one config, as `params.yaml` holds it."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, JsonValue, NonNegativeInt, PositiveInt, StringConstraints, model_validator

from .collect.config import CollectConfig
from .continual.config import ContinualConfig
from .core.errors import ConfigError, suggest
from .core.secrets import holds_password
from .core.settings import Settings, read_yaml
from .learners.config import TrainConfig
from .runner.ray import Placement
from .stages.chains import TransformEntry, check_sources, root_of
from .stages.import_ import FilesConfig
from .stages.unattended_config import MaintenanceConfig, NightlyOptions

CONFIG_FILE = "params.yaml"

# Safe as a folder, a shell word and a part of a DVC params key, which a dot would split.
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")]
ModelName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")]
Fields = dict[str, JsonValue]


class TrainingSection(Settings):
    tasks: list[Name] = Field(min_length=1)  # in the order of learning
    seeds: list[NonNegativeInt] = Field([0], min_length=1)
    learner: str = "td3bc"
    steps: PositiveInt  # updates per task
    settings: Fields = {}
    score_episodes: PositiveInt = 10  # per cell of the score matrix

    @model_validator(mode="after")
    def _check(self) -> Self:
        for field, values in (("tasks", self.tasks), ("seeds", self.seeds)):
            if len(set(values)) < len(values):
                raise ValueError(f"{field} names one twice: {values}")
        return self


class EvaluationSection(Settings):
    episodes: PositiveInt = 10
    seed: PositiveInt = 1  # 0 gives the episodes of the score matrix


class RegistrySection(Settings):
    model: ModelName


class ProjectConfig(Placement):
    """All that the file may hold. The pipeline and the nightly job each ask a little more of it."""

    collect: dict[Name, CollectConfig] = {}
    imports: dict[Name, FilesConfig] = {}
    transforms: dict[Name, TransformEntry] = {}  # datasets made from those above, or from each other
    training: TrainingSection
    methods: dict[Name, Fields] = {}  # each adds to `training`, or overrides it
    evaluation: EvaluationSection = EvaluationSection()
    registry: RegistrySection
    compare: Fields | None = None  # read by `replaylake compare` alone
    flywheel: Fields | None = None  # read by `replaylake flywheel` alone
    nightly: NightlyOptions = NightlyOptions()
    maintenance: MaintenanceConfig = MaintenanceConfig()

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_sources(self.transforms, [*self.collect, *self.imports])
        datasets = [*self.collect, *self.imports, *self.transforms]
        for names in (datasets, list(self.methods)):
            if len({name.lower() for name in names}) < len(names):
                raise ValueError(f"each name is a folder, so these must differ in more than case: {names}")
        for task in self.training.tasks:
            if task not in datasets:
                raise ValueError(f"training.tasks: unknown dataset {task!r}. {suggest(task, datasets)}")
        return self

    @property
    def envs(self) -> set[str]:
        """The env ids that the user named, which may therefore be imported."""
        configs: list[CollectConfig | FilesConfig] = [*self.collect.values(), *self.imports.values()]
        return {config.env for config in configs if config.env}

    def learner_config(self) -> TrainConfig:
        """For one task, with no continual method."""
        return TrainConfig.parse(
            self.training.model_dump(include={"learner", "steps", "settings"}), "training"
        )

    def method_config(self, name: str) -> ContinualConfig:
        fields = self.training.model_dump(include={"learner", "steps"}) | self.methods[name]
        if isinstance(own := fields.get("settings", {}), dict):
            fields["settings"] = self.training.settings | own
        return ContinualConfig.parse(fields, f"methods.{name}")


class PipelineConfig(ProjectConfig):
    methods: dict[Name, Fields] = Field(min_length=1)


class NightlyConfig(ProjectConfig):
    @model_validator(mode="after")
    def _check_nightly(self) -> Self:
        for name in self.nightly_methods:
            if name not in self.methods:
                raise ValueError(f"nightly.methods: unknown method {name!r}. {suggest(name, self.methods)}")
        if not self.nightly_methods and (len(self.training.tasks) > 1 or self.nightly.update == "continual"):
            raise ValueError(
                "learning tasks in turn needs a method, such as `methods: {oer: {strategy: oer}}`"
            )
        datasets = {name.lower() for name in (*self.collect, *self.imports, *self.transforms)}
        sides = ("train", "test", "recent") if self.nightly.window else ("train", "test")
        for name in (f"{task}-{side}" for task in self.logged_tasks for side in sides):
            if name.lower() in datasets:
                raise ValueError(
                    f"the nightly job splits a task into {name!r}, so name that dataset otherwise"
                )
        return self

    @property
    def logged_tasks(self) -> list[str]:
        """The tasks, with a transform's result replaced by the dataset that its chain starts from."""
        return list(dict.fromkeys(root_of(self.transforms, task) for task in self.training.tasks))

    @property
    def nightly_methods(self) -> list[str]:
        chosen = self.nightly.methods
        return list(dict.fromkeys(self.methods if chosen is None else chosen))


def read_config(path: Path) -> PipelineConfig:
    return PipelineConfig.parse(read_values(path), path.name)


def read_nightly_config(path: Path) -> NightlyConfig:
    return NightlyConfig.parse(read_values(path), path.name)


def read_maintenance_config(path: Path) -> MaintenanceConfig:
    """Its section alone, so that a mistake elsewhere in the file does not let the disk fill."""
    values = read_values(path)
    section = values.get("maintenance") if isinstance(values, dict) else values
    return MaintenanceConfig.parse(section or {}, f"{path.name}, maintenance")


def read_values(path: Path) -> Any:
    if not path.exists():
        raise ConfigError(f"There is no {path}. `replaylake init .` writes a {CONFIG_FILE} to start from.")
    values = read_yaml(path)
    if holds_password(repr(values)):
        raise ConfigError(
            f"{path.name} has a password in a URI. A config is recorded with every run, so give credentials "
            "in the environment."
        )
    return values
