"""What the strategies for Decision Transformers share. Each task keeps its own target, scale and context."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from pydantic import Field
from torch import nn

from ...core.errors import ConfigError, DataError
from ...core.schema import Schema
from ...core.settings import Settings
from ...engine.data import Scalers
from ...engine.data.scalers import Actions
from ...learners.dt.actor import TransformerActor
from ...learners.dt.learner import DecisionTransformer, DTConfig
from ...learners.dt.network import DecisionNetwork, TransformerSettings
from ...learners.training import build_learner
from ...policy.folder import ActorSpec
from ..base import starting_transformer
from ..context import TaskContext
from ..settings import ContinualSettings
from .base import Strategy

_SHARED = ("backbone", "width", "layers", "attention_heads", "state_size", "forecasts")


class HeadedSettings(Settings):
    tasks: tuple[TransformerSettings, ...] = Field(min_length=1)


class TaskTransformers(nn.Module, ABC):
    def __init__(self, tasks: Sequence[TransformerSettings]) -> None:
        super().__init__()
        self.tasks = tuple(tasks)

    @abstractmethod
    def network_of(self, task: int) -> DecisionNetwork:
        """Return the plain Decision Transformer that acts for one task."""


class TransformerStrategy(Strategy):
    """The learner chooses the backbone: attention with dt and modt, state space with mamba."""

    default_learner = "dt"
    reads_history = True

    @classmethod
    def check(cls, config: ContinualSettings, tasks: Mapping[str, Schema]) -> None:
        learner, settings = config.learner_class, config.learner_config
        if not issubclass(learner, DecisionTransformer) or learner.actor_kind != "transformer":
            raise ConfigError(
                f"{config.strategy} needs the learner dt, mamba or modt, not {config.learner}. "
                "Only those read each action straight off a causal backbone, given a return to go."
            )
        if isinstance(settings, DTConfig) and settings.network_options().get("regions"):
            raise ConfigError(
                f"{config.strategy} keeps earlier tasks' actions but not their regions. "
                "Use modt without trust_region."
            )


def transformer_learner(earlier: TaskTransformers | None, context: TaskContext) -> DecisionTransformer:
    """Build a task's learner. It starts from what was learned of the task, or from a base, with its scale."""
    start = starting_transformer(context.base) if context.base else None
    shape = start.shape if start else None
    if earlier and context.index < len(earlier.tasks):
        start, shape = earlier.network_of(context.index), earlier.tasks[context.index]
    learner = _build(context, ActorSpec(kind="transformer", settings=shape.model_dump()) if shape else None)
    if fixed := earlier.tasks[0] if earlier else shape:
        for size in _SHARED:
            if (old := getattr(fixed, size)) != (new := getattr(learner.settings, size)):
                raise ConfigError(
                    f"This policy's transformer has {size}={old}, which cannot change to {new}."
                )
    if start:
        learner.model.take_weights(start.state_dict())
        learner.reset_targets()
    return learner


def _build(context: TaskContext, start: ActorSpec | None) -> DecisionTransformer:
    learner = build_learner(context.config, context.data, context.pack, start)
    assert isinstance(learner, DecisionTransformer)
    return learner


class _TaskTransformerActor(TransformerActor):
    network: TaskTransformers
    takes_every_task = True

    def __init__(self, settings: HeadedSettings, scalers: Sequence[Scalers]) -> None:
        if len(settings.tasks) != len(scalers):
            raise DataError(f"This policy has {len(scalers)} tasks, and its network {len(settings.tasks)}.")
        self._scalers = scalers

    def network_of(self, task: int) -> DecisionNetwork:
        return self.network.network_of(task)

    def settings_of(self, task: int) -> TransformerSettings:
        return self.network.tasks[task]

    def actions_of(self, task: int) -> Actions:
        return self._scalers[task].actions
