"""What the strategies that learn a world model and plan in it share: their actor, and their baseline."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import JsonValue, PositiveFloat, PositiveInt
from torch import Tensor

from ...core.errors import ConfigError, DataError, suggest
from ...core.schema import Schema
from ...engine.data import Scalers, TrainingData
from ...engine.data.batches import Batch
from ...engine.groups import Group, cosine_decay
from ...engine.layout import Layout
from ...engine.nets.world_models import (
    WORLD_MODELS,
    HeadedModel,
    HeadedShape,
    OutcomeUnits,
    PredictOutcomes,
    WorldModel,
)
from ...engine.objective import Noise, Phase
from ...learners.base import Learner, LearnerConfig, LearnerNeeds
from ...learners.training import problem_of
from ...policy import Policy
from ...policy.actors import refuse_target
from ...policy.folder import ActorSpec
from ...policy.planner import ActorThatPlans, Plan, Planner, PlannerSettings, PlanScorer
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


class PlanningSettings(PlannerSettings):
    model: str
    shape: dict[str, JsonValue]


class PlanningMemory(NamedTuple):
    planner: Planner
    score: PlanScorer
    plan: Plan


class PlanningActor(ActorThatPlans):
    network: WorldModel
    takes_every_task = True

    def __init__(self, settings: dict[str, Any], scalers: Sequence[Scalers]) -> None:
        self.settings, self._scalers = PlanningSettings.model_validate(settings), scalers
        if (kind := WORLD_MODELS.get(name := self.settings.model)) is None:
            raise ConfigError(f"Unknown kind of world model {name!r}. {suggest(name, WORLD_MODELS)}")
        shape = kind.Shape.model_validate(self.settings.shape)
        self.network = kind(shape, scalers, np.random.default_rng(0))

    def initial_memory(self, batch: int, task: int, target: float | None) -> PlanningMemory:
        refuse_target(target)
        planner = Planner(self.settings, self._scalers[task].actions)
        return PlanningMemory(
            planner, partial(_expected_return, self.network.simulator(task)), planner.blank(batch)
        )

    def step(
        self, features: Tensor, rewards: Tensor, memory: PlanningMemory
    ) -> tuple[Tensor, PlanningMemory]:
        actions, plan = memory.planner.step(memory.score, features, memory.plan)
        return actions, memory._replace(plan=plan)


def planning_spec(model: WorldModel, planner: PlannerSettings) -> ActorSpec:
    """Describe the actor that plans in `model` with these settings."""
    settings = PlanningSettings(
        model=model.kind, shape=model.shape.model_dump(mode="json"), **planner.for_planner()
    )
    return ActorSpec(kind="planning", settings=settings.model_dump(mode="json"))


def _expected_return(simulate: Callable[..., Sequence[Tensor]], starts: Tensor, tried: Tensor) -> Tensor:
    """A reward counts by the probability that the episode has lasted until then."""
    observations = starts.repeat_interleave(tried.shape[2], 0)
    total, alive = torch.zeros(len(observations)), torch.ones(len(observations))
    for actions in tried.flatten(1, 2):
        observations, rewards, ends = simulate(observations, actions)
        total, alive = total.addcmul(alive, rewards), alive.addcmul(alive, ends, value=-1)
    return total.view(len(starts), -1)
