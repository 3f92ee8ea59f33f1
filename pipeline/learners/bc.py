"""Behaviour cloning, of all episodes or of the best few, and of single actions or chunks of them."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from pydantic import Field, PositiveInt, SerializerFunctionWrapHandler, model_serializer, model_validator
from torch import Tensor

from ..core.errors import ConfigError
from ..core.transitions import Transitions
from ..engine.config import EngineConfig
from ..engine.data import TrainingData
from ..engine.data.batches import Batch, TransitionSampler
from ..engine.data.chunks import Chunks, ChunkSampler
from ..engine.data.scalers import Actions
from ..engine.data.weighting import rows_of_best_episodes
from ..engine.groups import Group
from ..engine.layout import Layout
from ..engine.nets.networks import Network
from ..engine.objective import Noise, Phase
from ..policy.chunks import (
    MOST_CHUNK,
    ChunkActor,
    ChunkNetwork,
    ChunkSettings,
    check_replanning,
    usual_replanning,
)
from .base import Fraction, Learner, LearnerNeeds, MLPConfig, OwnActorLearner, Problem


class BCConfig(MLPConfig):
    learning_rate: Fraction = 1e-3  # the optimiser's step size
    top_fraction: Fraction = 1.0  # the share of episodes to keep, best return first
    chunk: int = Field(1, ge=1, le=MOST_CHUNK)  # the actions predicted at once
    replan_every: PositiveInt | None = None  # the actions taken from each chunk; by default half

    @property
    def has_plain_actor(self) -> bool:
        return self.chunk == 1

    @model_validator(mode="after")
    def _check_replanning(self) -> Self:
        check_replanning(self.chunk, self.replan_every)
        return self

    @model_serializer(mode="wrap")
    def _without_default_keys(self, dump: SerializerFunctionWrapHandler) -> Any:
        """The settings are part of a policy's fingerprint, which must not change with a release."""
        unused = ("chunk", "replan_every") if self.chunk == 1 else ()
        return {key: value for key, value in dump(self).items() if key not in unused}


class ChunkMLPSettings(ChunkSettings):
    hidden: tuple[PositiveInt, ...] = Field(min_length=1)


class ChunkMLP(ChunkNetwork):
    def __init__(
        self,
        streams: Sequence[np.random.Generator],
        layout: Layout,
        actions: Actions,
        settings: ChunkMLPSettings,
    ) -> None:
        super().__init__()
        self.members, self.settings, self.actions = len(streams), settings, actions
        self.plan_size = settings.chunk * actions.size
        self.network = Network(streams, layout, settings.hidden, self.plan_size)

    def forward(self, observations: Tensor) -> Tensor:
        """Return the outputs for each step, `[S, B, H, A]`."""
        return self.network.forward(observations).unflatten(-1, (self.settings.chunk, -1))

    def plan(self, observations: Tensor, noise: Tensor, task: int) -> Tensor:
        return self.actions.choose(self.forward(observations)).flatten(-2)


class ChunkMLPActor(ChunkActor):
    Network, Settings = ChunkMLP, ChunkMLPSettings


class BC(Learner):
    Config = BCConfig
    needs = LearnerNeeds(discrete_actions_allowed=True, isolated_steps_allowed=True)

    def __init__(self, config: BCConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        self.actor = self.network("actor", problem.actions.size)

    @classmethod
    def build(cls, config: Any, problem: Problem) -> Learner:
        if cls.Config is not BCConfig or config.chunk == 1:  # a plug-in's own `chunk` keeps its meaning
            return cls(config, problem)
        if cls is not BC:
            raise ConfigError(f"{cls.__name__} learns single actions, so it takes no chunk.")
        return _OfChunks(config, problem)

    def usable_rows(self, data: Transitions) -> np.ndarray:
        return _best_rows(data, self.config.top_fraction)

    def phases(self) -> list[Phase]:
        return [Phase("actor", [self.actor], self.actor_loss)]

    def actor_loss(self, batch: Batch, noise: Noise) -> Tensor:
        return self.problem.actions.cloning_loss(self.actor(batch.observations), batch.actions).mean(1)


class _OfChunks(OwnActorLearner):
    actor_kind = "chunk-mlp"

    def __init__(self, config: BCConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        every = config.replan_every or usual_replanning(config.chunk, problem.data)
        self.settings = ChunkMLPSettings(chunk=config.chunk, replan_every=every, hidden=config.hidden)
        network = ChunkMLP(problem.pack.streams("actor"), problem.layout, problem.actions, self.settings)
        self.actor = Group(network, problem.pack, config.learning_rate)

    def usable_rows(self, data: Transitions) -> np.ndarray:
        return _best_rows(data, self.config.top_fraction)

    def sampler(self, data: TrainingData, engine: EngineConfig) -> ChunkSampler:
        steps = super().sampler(data, engine)
        assert isinstance(steps, TransitionSampler)
        return ChunkSampler(steps, self.config.chunk)

    def phases(self) -> list[Phase]:
        return [Phase("actor", [self.actor], self.actor_loss)]

    def actor_loss(self, batch: Chunks, noise: Noise) -> Tensor:
        outputs = self.actor(batch.observations)
        return batch.mean(self.problem.actions.cloning_loss(outputs, batch.actions.reshape(outputs.shape)))


def _best_rows(data: Transitions, fraction: float) -> np.ndarray:
    return np.ones(data.steps, bool) if fraction == 1 else rows_of_best_episodes(data, fraction)
