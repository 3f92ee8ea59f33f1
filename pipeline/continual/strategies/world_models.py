"""What the strategies that learn a world model and plan in it share, and their baseline."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from ...core.errors import DataError
from ...core.schema import Schema
from ...engine.data import TrainingData
from ...engine.features import Layout
from ...engine.groups import Group, cosine_decay
from ...engine.nets.world_models import HeadedModel, HeadedShape, OutcomeUnits, PredictOutcomes, WorldModel
from ...engine.objective import Noise, Phase
from ...engine.transition_sampler import Batch
from ...learners.base import Learner, LearnerConfig, LearnerNeeds
from ...learners.training import problem_of
from ...policy import Policy
from ...policy.folder import ActorSpec
from ...policy.planner import PlannerSettings, planning_spec
from ..context import TaskContext
from ..settings import ContinualSettings
from ..state import ContinualState
from .base import Strategy, policy_of

_ROWS_PER_CHUNK = 1024


class LoggedOutcomes:
    """A task's steps as a model's inputs and outcomes. Rewards stay raw, so that an end is worth 0."""

    def __init__(self, context: TaskContext) -> None:
        transitions = context.data.transitions
        self.data: TrainingData = context.data
        self.usable = transitions.complete_rows()
        if not self.usable.any():
            raise DataError(f"No step of {transitions.name!r} terminated or has its next observation.")
        # A last step whose next observation is unknown stays where it is.
        next_rows, unknown = (
            transitions.next_rows(),
            transitions.last_rows[~transitions.has_final_observation],
        )
        next_rows[unknown] = unknown
        results = np.column_stack([transitions.logged_rewards(), transitions.terminal_rows()])
        self._next_rows, self._results = map(self.data.tensor, (next_rows, results.astype(np.float32)))

    def at(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        before, after = self.data.observations(rows), self.data.observations(self._next_rows[rows])
        inputs = torch.cat([before, self.data.actions(rows)], 1)
        return inputs, torch.cat([after - before, self._results[rows]], 1)

    def chunks(self) -> Iterator[tuple[Tensor, Tensor]]:
        return map(self.at, self.data.tensor(np.flatnonzero(self.usable)).split(_ROWS_PER_CHUNK))

    def widen_limits(self, units: OutcomeUnits) -> None:
        size = self.data.layout.vector_size
        for inputs, outcomes in self.chunks():
            outcomes[:, :size] += inputs[:, :size]
            units.lowest = units.lowest.minimum(outcomes.amin(0))
            units.highest = units.highest.maximum(outcomes.amax(0))

    def moments(self) -> tuple[Tensor, Tensor]:
        """Return the mean and standard deviation of the outcomes."""
        count = int(self.usable.sum())
        mean = torch.stack([outcomes.double().sum(0) for _, outcomes in self.chunks()]).sum(0) / count
        squares = torch.stack([(outcomes - mean).square().sum(0) for _, outcomes in self.chunks()])
        return mean.float(), (squares.sum(0) / count).sqrt().float()


class WorldModelConfig(LearnerConfig, PlannerSettings):
    batch_size: PositiveInt = 128
    learning_rate: PositiveFloat = 3e-3


class WorldModelLearner(Learner):
    """Regression of one task's outcomes, each in units of its own standard deviation."""

    Config = WorldModelConfig
    needs = LearnerNeeds(
        rewards=True, discrete_actions_allowed=True, seeds_can_share_a_pack=False, isolated_steps_allowed=True
    )

    def __init__(self, model: Any, context: TaskContext) -> None:
        super().__init__(
            context.config.learner_config, problem_of(context.config, context.data, context.pack)
        )
        self.model, self.task, self.logged = model, context.index, LoggedOutcomes(context)
        self.actor = Group(
            model, context.pack, self.config.learning_rate, schedule=cosine_decay(context.config.steps)
        )
        self._units = units = model.units[self.task]
        units.mean, units.deviation = self.logged.moments()
        self.logged.widen_limits(units)

    def usable_rows(self, data: Any) -> np.ndarray:
        return self.logged.usable

    def phases(self) -> list[Phase]:
        return [Phase("model", [self.actor], self.model_loss)]

    def model_loss(self, batch: Batch, noise: Noise) -> Tensor:
        return self.error(self.model.predictor(self.task), batch)

    def error(self, predict: PredictOutcomes, batch: Batch) -> Tensor:
        inputs, outcomes = self.logged.at(batch.rows[0])
        wanted = (outcomes - self._units.mean) / self._units.deviation.clamp(min=1e-12)
        return (predict(inputs) - wanted).square().mean()[None]

    def diagnostics(self, batch: Batch) -> dict[str, Tensor]:
        return {"model_error": self.error(self.model.predictor(self.task), batch)}


class WorldModelStrategy(Strategy):
    Model: ClassVar[type[WorldModel]]
    learner_class = WorldModelLearner
    default_learner = "world-model"
    reads_history = True

    @classmethod
    def check(cls, config: ContinualSettings, tasks: Mapping[str, Schema]) -> None:
        for name, schema in tasks.items():
            if Layout.of(schema.observation_space).images:
                raise DataError(f"{config.strategy} cannot predict images, which {name!r} holds. Use graft.")
            if schema.reward_dtype is None:
                raise DataError(f"{name!r} has no rewards, which {config.strategy} plans for.")

    def grown_model(self, state: ContinualState, context: TaskContext) -> Any:
        """Return the model so far, with room for this task."""
        config, stream = context.config, context.pack.streams("world model")[0]
        model = self.Model(config.part(self.Model.Shape), context.scalers, stream)
        model.to(context.pack.device).requires_grad_(False)
        if state.network:
            model.take_over(state.network)
        return model

    def actor_spec(self, network: Any, context: TaskContext) -> ActorSpec:
        return planning_spec(network, context.config.part(PlannerSettings))

    def learner_policy(self, context: TaskContext, position: int) -> Policy | None:
        assert isinstance(context.learner, WorldModelLearner)
        return policy_of(self, ContinualState(context.learner.model), context, position, None, None, None)


class FinetuneModel(WorldModelStrategy):
    Config, Model = HeadedShape, HeadedModel
    fixed_settings = tuple(HeadedShape.model_fields)

    def learn_task(self, state: ContinualState, context: TaskContext) -> ContinualState:
        model = self.grown_model(state, context)
        context.train(WorldModelLearner(model, context))
        return ContinualState(model)
