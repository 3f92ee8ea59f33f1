"""The config of one continual run. Importing this does not import torch; checking it does."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from pydantic import model_validator

from ..catalogue import FLOW_STRATEGIES, LEARNERS, PROCEDURES, STRATEGIES
from ..core.errors import ConfigError, DataError
from ..core.resolve import resolve_subclass
from ..core.schema import Schema
from ..core.settings import Settings
from ..learners.config import TrainConfig
from ..policy.config import ChainConfig
from .settings import ContinualSettings, TaskInferenceConfig

if TYPE_CHECKING:
    from ..learners.base import Learner
    from ..policy.folder import PolicySpec, TaskSpec
    from .selectors.base import Selector
    from .strategies.base import Strategy

# A key that starts so speaks of a memory, which makes oer the default strategy.
_OF_A_MEMORY = ("selector", "replay_", "retrieval", "dynamics_", "chain", "uncertainty_")


class ContinualConfig(ContinualSettings):
    """The settings of a continual run, with the classes that they name and the checks made before it."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, given: Any) -> Any:
        """The defaults that depend on what else is given."""
        if not isinstance(given, dict):
            return given
        if isinstance(given.get("strategy"), str):
            with suppress(ConfigError):  # a name that does not resolve is refused when the config is checked
                return _for_strategy(given, _strategy_named(given["strategy"]))
        if given.get("learner") == "flow":
            return {"strategy": "replay"} | given
        settings = given.get("settings")
        keys = [*given, *(settings if isinstance(settings, dict) else ())]
        return (
            {"strategy": "oer"} | given if any(str(key).startswith(_OF_A_MEMORY) for key in keys) else given
        )

    @property
    def strategy_class(self) -> "type[Strategy]":
        return _strategy_named(self.strategy, self.learner)

    @property
    def learner_class(self) -> "type[Learner]":
        return self.strategy_class.learner_class or super().learner_class

    @property
    def selector_class(self) -> "type[Selector]":
        from .selectors.base import selector_named

        return selector_named(self.selector)

    @property
    def selects(self) -> bool:
        return "selector" in self.memory_fields

    @property
    def needs_simulator(self) -> bool:
        return self.selects and self.selector_class.needs_simulator

    @property
    def memory_fields(self) -> set[str]:
        return self.strategy_class.memory_fields()

    def part_kinds(self) -> list[type[Settings]]:
        selector = self.selector_class
        selecting = [selector.Config] if self.selects else []
        return [*super().part_kinds(), TaskInferenceConfig, self.strategy_class.Config, *selecting]

    def check_tasks(self, tasks: Mapping[str, Schema], start: "PolicySpec | None" = None) -> None:
        """Refuse, before any training, tasks that cannot be learned into one policy."""
        from ..policy.folder import TaskSpec

        if not tasks:
            raise ConfigError("A continual run needs at least one task.")
        self.strategy_class.check(self, tasks)
        if start:
            self._check_start(start)
        known = {task.name: task for task in start.tasks} if start else {}
        for name, schema in tasks.items():
            self.check(schema, name)
            if self.selects:
                self.selector_class.check(schema, name, self)
            task = TaskSpec(name=name, dataset=schema)
            if how := known.setdefault(name, task).spaces_differ(task):
                raise DataError(f"The task {name!r} and its new data differ in {how}. Give it another name.")
        self._check_spaces(list(known.values()))

    def _check_spaces(self, tasks: "list[TaskSpec]") -> None:
        from ..engine.layout import Layout

        infers = self.part(TaskInferenceConfig).infer_task
        with_images = [task.name for task in tasks if Layout.of(task.dataset.observation_space).images]
        if infers and with_images:
            raise ConfigError(f"infer_task needs observations without images, unlike {with_images[0]!r}.")
        if infers and self.chain.declared:
            raise ConfigError(f"infer_task does not work with the setting {next(iter(self.chain.declared))}.")
        if infers and self.strategy_class.reads_history:
            raise ConfigError(f"infer_task needs a policy that reads no history, unlike {self.strategy}'s.")
        for task in tasks[1:]:
            how = tasks[0].spaces_differ(task)
            if how and (infers or not self.strategy_class.takes_differing_spaces):
                raise DataError(
                    f"The tasks {tasks[0].name!r} and {task.name!r} differ in {how}. "
                    f"{'infer_task' if infers else self.strategy} needs the same spaces for all tasks; "
                    "graft, oer, joint, separate, mhdt and losse can give each its own layers."
                )
            if how and self.encoders.image_encoder:
                raise DataError(f"image_encoder needs the same spaces, but {task.name!r} differs in {how}.")
            if how and with_images and not self.strategy_class.takes_differing_images:
                raise DataError(
                    f"{self.strategy} cannot mix the images of {with_images[0]!r} with other spaces. "
                    "graft and separate can."
                )

    def _check_start(self, start: "PolicySpec") -> None:
        from ..learners.cameras import require_same_image_encoder

        require_same_image_encoder(self.encoders, start)
        if start.strategy is None:
            raise ConfigError(
                "Only a policy that `continual` made can take more tasks, not one from `train`."
            )
        if start.strategy != self.strategy:
            raise ConfigError(f"This policy was made by the strategy {start.strategy}, not {self.strategy}.")
        if start.settings.get("infer_task", False) != self.part(TaskInferenceConfig).infer_task:
            raise ConfigError("infer_task needs a model of every task, so it is set at the first for good.")
        if key := self.chain.network_differs(start.chain or ChainConfig()):
            raise ConfigError(f"This policy's weights rest on its setting {key}, which cannot change.")
        if (
            self.chain.limits.familiar_margin is not None
            and len(start.tasks) > 1
            and not all(task.ranges and task.ranges.familiar for task in start.tasks)
        ):
            raise ConfigError(
                "limits.familiar_margin needs every task's readings, so set it from the first task."
            )
        for key in self.strategy_class.fixed_settings:
            if (old := start.settings.get(key)) != (new := self.recorded_settings()[key]):
                raise ConfigError(f"This policy has {key}={old}, which cannot change to {new}.")

    @classmethod
    def following(cls, start: "PolicySpec", given: Mapping[str, Any]) -> Self:
        """Return the config of the run that made `start`, changed by what is `given`."""
        inherited = start.model_dump(
            include={"learner", "strategy", "selector", "replay_rows"}, exclude_none=True
        )
        for key, name in inherited.items():
            if ":" in str(name) and key not in given:  # a file never says what to import
                raise ConfigError(f"This policy's {key} is the plug-in {name}. Name it again to use it.")
        config = cls.parse(inherited | dict(given), "continual")
        known = {key for kind in config.part_kinds() for key in kind.model_fields}
        settings = {key: value for key, value in start.settings.items() if key in known}
        return config.model_copy(update={"settings": settings | config.settings})


def training_config(fields: Mapping[str, Any], task_count: int, where: str) -> TrainConfig:
    """Parse a method. It is a plain learner if it has one task and names no strategy, selector or memory."""
    given = {key: value for key, value in fields.items() if (key, value) != ("strategy", None)}
    is_plain = task_count == 1 and not given.keys() & {"strategy", "selector", "replay_rows"}
    return (TrainConfig if is_plain else ContinualConfig).parse(given, where)


def _strategy_named(name: str, learner: str | None = None) -> "type[Strategy]":
    from .strategies.base import Strategy

    return resolve_subclass(name, STRATEGIES | FLOW_STRATEGIES if learner == "flow" else STRATEGIES, Strategy)


def _for_strategy(given: dict[str, Any], strategy: "type[Strategy]") -> dict[str, Any]:
    """Methods share a learner and its settings in `params.yaml`, so one that has its own sets both aside."""
    from ..learners.base import Learner

    if strategy.learner_class is None:
        return {"learner": strategy.default_learner} | given if strategy.default_learner else given
    own, named = strategy.default_learner or given["strategy"], given.get("learner")
    if isinstance(named, str) and named != own and isinstance(settings := given.get("settings"), dict):
        read = strategy.learner_class.Config.model_fields | strategy.Config.model_fields
        unread = (
            resolve_subclass(named, LEARNERS | PROCEDURES, Learner).Config.model_fields.keys() - read.keys()
        )
        given = given | {"settings": {key: value for key, value in settings.items() if key not in unread}}
    return given | {"learner": own}
