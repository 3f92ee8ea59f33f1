"""The project's one config, as `params.yaml` holds it. Each workflow reads the sections that it needs."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    ByteSize,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    StringConstraints,
    ValidationInfo,
    WrapValidator,
    field_validator,
    model_validator,
)

from .collect.config import CollectConfig
from .continual.config import ContinualConfig, training_config
from .continual.regimes.config import RegimeConfig
from .core.errors import ConfigError, blaming, suggest
from .core.schema import ReferenceScores
from .core.secrets import holds_password
from .core.settings import Settings, read_yaml
from .core.trust import TrustList
from .evaluation.config import EstimateConfig, GateConfig, Metric
from .evaluation.monitor.config import KPI, MonitorConfig
from .formats.config import FilesConfig
from .formats.logs.spec import Duration
from .learners.config import TrainConfig
from .policy.config import PID, ChainConfig, Limits
from .runner.ray import Placement
from .transforms.config import TransformConfig

CONFIG_FILE = "params.yaml"

# Safe as a folder, a shell word and a part of a DVC params key, which a dot would split.
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")]
ModelName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")]
Unit = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]
Fields = dict[str, JsonValue]
Refs = Annotated[list[str], Field(min_length=1)]
_ZERO = re.compile(r"0+(\.0+)? ?(ms|s|m|min|h|d)?")
# In seconds. Unlike the gaps of a log, it may be none at all.
Wait = Annotated[
    Duration, WrapValidator(lambda value, parse: 0.0 if _ZERO.fullmatch(str(value)) else parse(value))
]
_DAY = 24 * 3600


class TransformEntry(TransformConfig):
    source: str  # a dataset of the same config, listed before this one

    @property
    def inputs(self) -> list[str]:
        """The source, and then any other dataset that the transform reads."""
        return [self.source, *self.side_datasets().values()]


class TrainingSection(Settings):
    tasks: list[str] = Field([], min_length=1)  # in the order of learning
    seeds: list[NonNegativeInt] = Field([0], min_length=1)  # a policy is trained for each
    learner: str = "td3bc"  # a built-in name, or module:Class
    steps: PositiveInt | None = None  # updates per task
    settings: Fields = {}  # any field of the learner or the engine
    score_episodes: PositiveInt = 10  # per cell of the score matrix

    @field_validator("tasks", "seeds")
    @classmethod
    def _check_distinct(cls, values: list[Any], info: ValidationInfo) -> list[Any]:
        if len(set(values)) < len(values):
            raise ValueError(f"{info.field_name} names one twice: {values}")
        return values


class EvaluationSection(Settings):
    episodes: PositiveInt = 10  # for each saved policy and task
    seed: PositiveInt = 1  # 0 gives the episodes of the score matrix
    metric: Metric = Field(
        "return",
        description="What every score measures: the return, `success` at any step, or `final-success` at "
        "an episode's last step.",
    )
    references: dict[str, ReferenceScores] = Field(
        {},
        description="By task, the `random` and `expert` returns that score 0 and 1, in place of the data's.",
    )
    video: bool = Field(False, description="Show an episode of each method on each task in the report.")

    @property
    def measure(self) -> dict[str, Any]:
        """The arguments of `pin_task` that say how a task is scored."""
        return {"metric": self.metric, "references": self.references}


class RegistrySection(Settings):
    model: ModelName  # the name in the registry


class PretrainSection(Settings):
    tasks: Refs  # the datasets of the base, which a method takes with `base: pretrain`
    learner: str = "td3bc"  # bc for demonstrations, a value learner such as iql for mixed data, or dt
    steps: PositiveInt  # updates, over all tasks together
    settings: Fields = {}  # any field of the learner or the engine
    seed: NonNegativeInt = 0  # of the one base that all methods and seeds share
    by_instruction: bool = True  # whether each instruction in a dataset is a task of its own
    registry: RegistrySection | None = None

    @property
    def training(self) -> TrainConfig:
        return TrainConfig(learner=self.learner, steps=self.steps, settings=self.settings)


class Range(Settings):
    low: int | float = Field(description="The lowest value. With two whole numbers, whole numbers are tried.")
    high: int | float = Field(description="The highest value.")
    log: bool = Field(False, description="Whether to draw evenly in the logarithm, as suits a learning rate.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and with log it must be above 0")
        return self


class SearchSection(Settings):
    settings: dict[str, Range | Annotated[list[JsonValue], Field(min_length=1)]] = Field(
        min_length=1, description="For each setting to tune, a range or a list of choices."
    )
    trials: int = Field(20, ge=1, le=10_000, description="How many trials each cell gets.")
    seeds: list[NonNegativeInt] = Field(
        [1000], min_length=1, description="The training seeds of each trial. None may be a reported seed."
    )
    seed: int = Field(0, ge=0, lt=2**32, description="The seed of Optuna's sampler.")


class CompareSection(Settings):
    sequences: dict[Annotated[str, Field(min_length=1)], Refs] = {}  # named lists of datasets
    grid: list[Fields] = Field([{}], min_length=1)  # the axes, whose every combination is a cell
    exclude: list[Fields] = []  # points of the grid to leave out
    search: SearchSection | None = Field(None, description="Settings to tune for each cell, with Optuna.")
    scored: Literal["matrix", "final"] = "matrix"  # after every task, or only after the last
    curve_points: NonNegativeInt = 0  # how often each task's learner is scored as it trains
    baseline: str | None = None  # by default the first method
    held_out: dict[str, str] = {}  # for a task with no simulator, the dataset to estimate on
    holdout: float = Field(0.2, gt=0, lt=1)  # the share set aside where `held_out` names none
    estimate: EstimateConfig = EstimateConfig()

    @field_validator("grid", "exclude", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return [value] if isinstance(value, dict) else value


class Holdout(Settings):
    share: float = Field(0.2, gt=0, lt=1)  # of the episodes, which are held out
    last: Duration | None = None  # in place of the share, such as 14d
    by: Literal["auto", "time", "random"] = "auto"  # by time where every episode has one
    min_episodes: int = Field(10, ge=2)  # a smaller dataset waits for more


class NightlySection(Settings):
    update: Literal["retrain", "warm-start", "continual"] = "retrain"  # how a challenger is trained
    methods: list[str] | None = None  # by default all; with none, the plain learner
    judge: Literal["auto", "logs", "simulator"] = "auto"  # the simulator where every task has one
    window: Duration | None = None  # of logs, older episodes are neither learned nor judged on
    regimes: RegimeConfig | None = Field(
        None,
        description="With `auto`, the logs' regimes are found, and each keeps an expert beyond the window.",
    )
    holdout: Holdout = Holdout()
    gate: GateConfig = GateConfig()
    approval_wait: Wait = 0  # how long a run waits for approval
    min_new_steps: NonNegativeInt = 0  # less new data than this counts as none
    settle: Wait = 5.0  # a file that changed within this time may be half copied
    worse_champion: Literal["alert", "step-down"] = Field(
        "alert", description="Whether one that is worse than the incumbent fails the run, or gives way to it."
    )
    rollout: list[Unit] = Field(
        [], description="Units that alone get a winning challenger, until it is promoted."
    )
    fresh_episodes: bool = False  # collect with a new seed every night

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.holdout.last and self.holdout.by == "random":
            raise ValueError("holdout.last goes by time, so holdout.by cannot be random")
        if self.window and self.holdout.last and self.window <= self.holdout.last:
            raise ValueError("the window includes the holdout, so it must be longer than holdout.last")
        if self.regimes and (self.update != "retrain" or self.judge == "simulator"):
            raise ValueError(
                "regimes retrain each expert and judge it on logs, so leave out update and judge"
            )
        if self.regimes and (self.holdout.last or self.holdout.by != "auto"):
            raise ValueError(
                "regimes hold out a share of each regime, so leave out holdout.last and holdout.by"
            )
        return self


class FlywheelSection(Placement):
    """What it leaves out is taken from the command's flags, or from the rest of the file."""

    data: str | None = None  # the dataset to start from
    model: ModelName | None = None  # the name in the registry
    into: str | None = None  # the dataset that grows; by default MODEL-flywheel
    rounds: PositiveInt = 3  # in all, with those that the model has had
    episodes: PositiveInt = 20  # collected per round
    noise: NonNegativeFloat = 0.2  # added to the champion's actions as it collects
    seed: NonNegativeInt = 0  # of the collections
    learner: str = "td3bc"  # a built-in name, or module:Class
    steps: PositiveInt | None = None  # updates per round
    settings: Fields = {}  # any field of the learner or the engine
    seeds: list[NonNegativeInt] = Field([0], min_length=1)  # of training; the gate picks the best
    warm_start: bool = False  # from the champion's weights
    gate: GateConfig = GateConfig()
    trust: list[str] = []  # a module:Class env that the data names, and that may be imported


class MaintenanceSection(Settings):
    budget: ByteSize = ByteSize(20 * 10**9)  # for caches and unfinished work together
    grace: Wait = 7.0 * _DAY  # how long unused data is kept


class ProjectConfig(Placement):
    """All that the file may hold."""

    trust: TrustList = []
    collect: dict[Name, CollectConfig] = {}
    imports: dict[Name, FilesConfig] = {}
    transforms: dict[Name, TransformEntry] = {}  # datasets made from those above, or from each other
    pretrain: PretrainSection | None = None
    training: TrainingSection = TrainingSection()
    methods: dict[Name, Fields] = {}  # each adds to `training`, or overrides it; with none, the plain learner
    incumbent: PID | Literal["clone"] | None = Field(
        None, description="The controller that wrote the logs: its PID, or `clone` to learn it from them."
    )
    limits: Limits | None = Field(None, description="The limits of every policy that is trained.")
    kpis: dict[str, KPI] = Field({}, description="The figures that `monitor` follows, by name.")
    monitor: MonitorConfig | None = Field(None, description="With this or `kpis`, each night monitors too.")
    evaluation: EvaluationSection = EvaluationSection()
    registry: RegistrySection | None = None
    compare: CompareSection = CompareSection()
    flywheel: FlywheelSection | None = None
    nightly: NightlySection = NightlySection()
    maintenance: MaintenanceSection = MaintenanceSection()

    @model_validator(mode="before")
    @classmethod
    def _without_empty_sections(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return {
            key: value for key, value in values.items() if value is not None or key not in cls.model_fields
        }

    @field_validator("incumbent", mode="before")
    @classmethod
    def _read_incumbent(cls, given: Any) -> Any:
        """Left to the union, a mistake in the PID would also be reported as not being `clone`."""
        if isinstance(given, str) and given != "clone":
            raise ValueError(f"give the PID's gains, or clone, not {given!r}")
        return given if given in (None, "clone") else PID.model_validate(given)

    @model_validator(mode="after")
    def _share_with_training(self) -> Self:
        """`limits` and a declared `incumbent` are settings of training, for every workflow."""
        settings = dict(self.training.settings)
        for key, section in (("limits", self.limits), ("incumbent", self.incumbent)):
            if isinstance(section, Settings):
                values = section.model_dump(mode="json", exclude_defaults=True)
                if settings.setdefault(key, values) != values:
                    raise ValueError(f"{key} is given twice. Remove it from training.settings")
        if settings != self.training.settings:
            self.__dict__["training"] = self.training.model_copy(update={"settings": settings})
        return self

    @model_validator(mode="after")
    def _check(self) -> Self:
        known = [*self.collect, *self.imports]
        for name, entry in self.transforms.items():
            if entry.source not in known:
                hint = "List it first." if entry.source in self.transforms else suggest(entry.source, known)
                raise ValueError(f"transforms.{name}.source: no earlier dataset is {entry.source!r}. {hint}")
            known.append(name)
        if self.pretrain and (unknown := [task for task in self.pretrain.tasks if task not in known]):
            raise ValueError(f"pretrain.tasks: unknown dataset {unknown[0]!r}. {suggest(unknown[0], known)}")
        if self.pretrain and self.registry and self.pretrain.registry == self.registry:
            raise ValueError("pretrain.registry.model needs another name than registry.model")
        for name, scores in self.evaluation.references.items():
            if scores.expert == scores.random:
                raise ValueError(f"evaluation.references.{name}: expert and random must differ")
        for names in (known, list(self.methods)):
            if len({name.lower() for name in names}) < len(names):
                raise ValueError(f"each name is a folder, so these must differ in more than case: {names}")
        return self

    @property
    def datasets(self) -> dict[str, str]:
        """The kind of stage that makes each dataset."""
        sections: dict[str, Mapping[str, Settings]]
        sections = {"collect": self.collect, "import": self.imports, "transform": self.transforms}
        return {name: kind for kind, section in sections.items() for name in section}

    @property
    def envs(self) -> set[str]:
        """The env ids that the user named, which may therefore be imported."""
        configs: list[CollectConfig | FilesConfig] = [*self.collect.values(), *self.imports.values()]
        return {config.env for config in configs if config.env} | set(self.trust)

    def gate_in_simulator(self, gate: GateConfig) -> GateConfig:
        """Return a gate's settings, with the study's metric unless it names its own."""
        inherited = {} if "metric" in gate.model_fields_set else {"metric": self.evaluation.metric}
        return gate.model_copy(update=inherited)

    @property
    def encoders(self) -> list[str]:
        """The encoders that the user named, which a stored policy may therefore import."""
        settings = [self.training.settings, *(method.get("settings") for method in self.methods.values())]
        return [str(each["encoder"]) for each in settings if isinstance(each, dict) and each.get("encoder")]

    @property
    def model(self) -> str:
        """The registered model's name."""
        if self.registry is None:
            raise ConfigError("registry.model is missing. Name the model, as in `registry: {model: plant}`.")
        return self.registry.model

    @property
    def chain(self) -> ChainConfig:
        """The limits and the declared incumbent that all methods share, wherever the file gives them."""
        shared = {
            key: value for key, value in self.training.settings.items() if key in ("limits", "incumbent")
        }
        return ChainConfig.parse(shared, "training.settings")

    def upstream(self, names: Iterable[str]) -> list[str]:
        """Return `names` and all the datasets that they are made from, each after its inputs."""
        found: dict[str, None] = {}
        for name in names:
            earlier = self.upstream(self.transforms[name].inputs) if name in self.transforms else []
            found |= dict.fromkeys([*earlier, name])
        return list(found)

    def root_of(self, name: str) -> str:
        """Return the collected or imported dataset at the start of a chain of transforms."""
        return self.root_of(self.transforms[name].source) if name in self.transforms else name

    def trainings(
        self,
        methods: Collection[str],
        continual: bool = False,
        from_base: Callable[[str, Mapping[str, Any]], Mapping[str, Any]] | None = None,
    ) -> dict[str, TrainConfig]:
        """Return each method's config by name, or with no method the plain learner's.

        With `continual`, even a single task is learned so that the policy can take more. `from_base` fills in
        the fields of a method that names a base.
        """
        tasks, shared = (
            self.training.tasks,
            self.training.model_dump(include={"learner", "steps", "settings"}),
        )
        if not tasks:
            raise ConfigError("training.tasks is missing. List the datasets to learn from.")
        if unknown := [task for task in tasks if task not in self.datasets]:
            hint = suggest(unknown[0], self.datasets)
            raise ConfigError(f"training.tasks: unknown dataset {unknown[0]!r}. {hint}")
        if not methods and (continual or len(tasks) > 1):
            raise ConfigError(
                "Learning tasks in turn needs a method, such as `methods: {oer: {strategy: oer}}`."
            )
        shared = {key: value for key, value in shared.items() if value is not None}
        if not methods:
            return {self.training.learner.rpartition(":")[2]: TrainConfig.parse(shared, "training")}

        def parsed(name: str, own: Mapping[str, Any]) -> TrainConfig:
            fields, where = shared | dict(own), f"methods.{name}"
            if isinstance(fields["settings"], dict):
                fields["settings"] = self.training.settings | fields["settings"]
            if fields.pop("base", None) is not None:
                if "learner" not in {*own, *self.training.model_fields_set}:
                    del fields["learner"]
                with blaming(where):
                    if from_base is None:
                        raise ConfigError("Only `run` and `dvc repro` take a base. Use a method without one.")
                    fields = dict(from_base(name, fields))
                return ContinualConfig.parse(fields, where)
            return (
                ContinualConfig.parse(fields, where)
                if continual
                else training_config(fields, len(tasks), where)
            )

        return {name: parsed(name, self.methods[name]) for name in methods}


def read_config(path: Path, *, skip: Collection[str] = ("compare", "flywheel")) -> ProjectConfig:
    """Read and check a config file. A mistake in a section to `skip` holds up no other workflow."""
    if not path.exists():
        raise ConfigError(f"There is no {path}. `replaylake init .` writes a {CONFIG_FILE} to start from.")
    return parse_config(read_yaml(path), path.name, skip)


def parse_config(values: Any, where: str, skip: Collection[str]) -> ProjectConfig:
    """Check what a config file holds, without the sections to `skip`."""
    if holds_password(repr(values)):
        raise ConfigError(
            f"{where} has a password in a URI. A config is recorded with every run, so give credentials "
            "in the environment."
        )
    if isinstance(values, dict):
        values = {key: value for key, value in values.items() if key not in skip}
    return ProjectConfig.parse(values, where)


def all_but(*sections: str) -> set[str]:
    """Return the names of the other sections, for `read_config` to skip."""
    return ProjectConfig.model_fields.keys() - set(sections)
