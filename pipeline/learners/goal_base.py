"""What goal-conditioned learners share, including HIQL's goal values (Park et al. 2023).

They need no rewards, because any later state of an episode serves as a goal.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from ..core.errors import DataError
from ..core.schema import Schema
from ..core.settings import Settings
from ..core.transitions import Transitions
from ..engine.config import EngineConfig
from ..engine.data import TrainingData
from ..engine.data.goals import GoalMix, Goals, GoalSampler, GoalSpace
from ..engine.groups import Group, Target, cosine_decay
from ..engine.layout import Layout
from ..engine.losses import advantage_weights, expectile_loss
from ..engine.nets.networks import GoalNetwork, SubgoalNetwork
from ..engine.objective import Sampler
from ..engine.pack import Pack
from .base import Fraction, LearnerConfig, LearnerNeeds, OwnActorLearner, Problem

OUTPUT_SCALE = 10.0  # values count steps, and a network starts out near 1 in size


class GoalConfig(LearnerConfig):
    hidden: tuple[PositiveInt, ...] = Field((256, 256), min_length=1)  # the width of each hidden layer
    learning_rate: Fraction = 1e-3  # the optimiser's step size
    goal_coordinates: tuple[int | str, ...] | None = None  # by default `achieved_goal`, or else everything
    goal_horizon: float | None = Field(None, gt=1)  # the mean steps to a goal; by default any later is alike

    @property
    def widest_layer(self) -> int:
        return max(self.hidden)

    @property
    def later_goals(self) -> GoalMix:
        return GoalMix(discount=self.goal_horizon and 1 - 1 / self.goal_horizon)


class GoalValueConfig(GoalConfig):
    random_goals: float = Field(
        0.5, ge=0, le=1, description="The share of the policy's training goals that come from any episode."
    )
    discount: float = Field(0.99, gt=0, lt=1, description="What a reward one step later counts for.")
    expectile: float = Field(0.7, ge=0.5, lt=1, description="Higher values favour better actions.")
    target_rate: Fraction = Field(0.02, description="How fast target networks follow, per update.")
    inverse_temperature: NonNegativeFloat = Field(3.0, description="Higher values weigh good actions more.")

    @property
    def actor_goals(self) -> GoalMix:
        return replace(self.later_goals, random=self.random_goals)


class GoalSettings(Settings):
    hidden: tuple[PositiveInt, ...]
    goal_columns: tuple[int, ...] | None  # of the features; None for all


class GoalLearner(OwnActorLearner):
    Config: ClassVar[type[LearnerConfig]] = GoalConfig
    needs = LearnerNeeds(discrete_actions_allowed=True)

    def __init__(self, config: Any, problem: Problem) -> None:
        super().__init__(config, problem)
        self.goals = GoalSpace.named(problem.layout, config.goal_coordinates)

    @classmethod
    def check_schema(cls, config: Any, schema: Schema, name: str) -> None:
        GoalSpace.named(Layout.of(schema.observation_space), config.goal_coordinates)

    def group(self, network: nn.Module) -> Group:
        decay = cosine_decay(self.problem.steps)
        return Group(network, self.problem.pack, self.config.learning_rate, schedule=decay)

    def goal_mixes(self) -> list[GoalMix]:
        return [self.config.later_goals]

    def sampler(self, data: TrainingData, engine: EngineConfig) -> Sampler:
        return GoalSampler(super().sampler(data, engine), data, self.goals, *self.goal_mixes())

    def usable_rows(self, data: Transitions) -> np.ndarray:
        if not (rows := data.rows_with_successor()).any():
            raise DataError(f"No step of {data.name!r} has a later observation that could be its goal.")
        return rows


def value_goals(discount: float) -> GoalMix:
    """Return the mix of goals that a value learns from."""
    return GoalMix(current=0.2, random=0.3, discount=discount)


def goal_value_bound(discount: float) -> float:
    return max(1 / (1 - discount), 2 * OUTPUT_SCALE)  # an untrained value is no sign of divergence


class GoalValue(Group):
    """Minus the discounted number of jumps of `jump` steps to a goal. List its `target` in the phase."""

    def __init__(
        self, pack: Pack, goals: GoalSpace, hidden: Sequence[int], learning_rate: float, *,
        discount: float, expectile: float, target_rate: float, jump: int = 1,
    ) -> None:  # fmt: skip
        network = GoalNetwork(pack.streams(f"goal value {jump}"), goals, hidden, 1, layer_norm=True)
        super().__init__(network, pack, learning_rate)
        self.target = Target(self, target_rate)
        self.mix, self.bound = value_goals(discount), goal_value_bound(discount)
        self.discount, self.expectile, self.jump = discount, expectile, jump

    def of(self, observations: Tensor, goals: Tensor) -> Tensor:
        """Return the values `[S, B]` of observations for goals."""
        return OUTPUT_SCALE * self(observations, goals).squeeze(-1)

    def loss(self, observations: Tensor, goals: Goals) -> Tensor:
        """Return the expectile loss. A jump costs 1 and is discounted once, however long it is."""
        with torch.no_grad():
            landed = goals.source.data.observations(goals.on_the_way(self.jump))
            beyond = (OUTPUT_SCALE * self.target(landed, goals.values).squeeze(-1)).clamp_(max=0)
            target = self.discount * beyond * (goals.steps_away > self.jump) - (goals.steps_away > 0).float()
        return expectile_loss(target - self.of(observations, goals.values), self.expectile)

    @torch.no_grad()
    def gain(self, observations: Tensor, later: Tensor, goals: Tensor) -> Tensor:
        """Return how much nearer to the goals the `later` observations are."""
        return self.of(later, goals) - self.of(observations, goals)

    def state(self) -> dict[str, Tensor]:
        return super().state() | {"target": self.target.weights}


def subgoal_loss(
    network: SubgoalNetwork, value: GoalValue, observations: Tensor, goals: Goals, steps: int,
    inverse_temperature: float,
) -> Tensor:  # fmt: skip
    """Predict what was reached `steps` on, the more so the nearer that was to the goal."""
    later = goals.source.data.observations(goals.on_the_way(steps))
    weights = advantage_weights(value.gain(observations, later, goals.values), inverse_temperature)
    errors = network.forward(observations, goals.values) - goals.source.space.of(later)
    return weighted_mean(errors.square().mean(-1), weights)


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (weights * values).sum(1) / weights.sum(1).clamp(min=1e-8)


def check_subgoals(goals: GoalSpace, user: str, name: str) -> None:
    if goals.columns is None and goals.layout.images:
        raise DataError(
            f"{user} predicts subgoals, which cannot be the images of {name!r}. "
            "Name the numbers that make a goal in goal_coordinates, or use gcbc or cfgrl."
        )
