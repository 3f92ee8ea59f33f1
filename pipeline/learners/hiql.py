"""Hierarchical implicit Q-learning (Park et al. 2023).

One goal value judges two policies: a high level that names a subgoal, and a low level that heads for it.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from ..core.schema import Schema
from ..core.transitions import Transitions
from ..engine.data.goals import GoalMix, GoalSpace, WithGoals
from ..engine.layout import Layout
from ..engine.losses import advantage_weights
from ..engine.nets.networks import GoalNetwork, SubgoalNetwork
from ..engine.objective import Noise, Phase
from .base import LearnerConfig, Problem
from .gcbc import GoalActor
from .goal_base import (
    GoalLearner,
    GoalSettings,
    GoalValue,
    GoalValueConfig,
    check_subgoals,
    subgoal_loss,
    weighted_mean,
)


class HIQLConfig(GoalValueConfig):
    subgoal_steps: PositiveInt = Field(10, description="How many steps ahead a subgoal lies.")


class HierarchicalNetwork(nn.Module):
    """The high level names a subgoal on the way to the goal, and the low level heads for that."""

    def __init__(
        self, streams: Sequence[np.random.Generator], goals: GoalSpace, hidden: Sequence[int], outputs: int
    ) -> None:
        super().__init__()
        self.members = len(streams)
        self.high = SubgoalNetwork(streams, goals, hidden)
        self.low = GoalNetwork(streams, goals, hidden, outputs)

    def forward(self, observations: Tensor, goals: Tensor) -> Tensor:
        return self.low.forward(observations, self.high.forward(observations, goals))


class HIQL(GoalLearner):
    Config: ClassVar[type[LearnerConfig]] = HIQLConfig
    actor_kind = "subgoals"

    def __init__(self, config: HIQLConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        self.settings = GoalSettings(hidden=config.hidden, goal_columns=self.goals.columns)
        self.levels = HierarchicalNetwork(
            problem.pack.streams("actor"), self.goals, config.hidden, problem.actions.size
        )
        self.actor = self.group(self.levels)
        self.low_value = self.goal_value()
        self._values = [self.low_value]  # the last one judges subgoals

    @classmethod
    def check_schema(cls, config: HIQLConfig, schema: Schema, name: str) -> None:
        goals = GoalSpace.named(Layout.of(schema.observation_space), config.goal_coordinates)
        check_subgoals(goals, cls.__name__.lower(), name)

    def goal_value(self, jump: int = 1) -> GoalValue:
        config = self.config
        return GoalValue(
            self.problem.pack, self.goals, config.hidden, config.learning_rate,
            discount=config.discount, expectile=config.expectile, target_rate=config.target_rate, jump=jump,
        )  # fmt: skip

    def goal_mixes(self) -> list[GoalMix]:
        return [self.low_value.mix, self.config.actor_goals]

    def phases(self) -> list[Phase]:
        return [
            Phase("value", self._values, self.value_loss, targets=[value.target for value in self._values]),
            Phase("actor", [self.actor], self.actor_loss),
        ]

    def value_loss(self, batch: WithGoals, noise: Noise) -> Tensor:
        first, *others = (value.loss(batch.observations, batch.goals[0]) for value in self._values)
        return sum(others, first)

    def actor_loss(self, batch: WithGoals, noise: Noise) -> Tensor:
        observations, goals = batch.observations, batch.goals[1]
        steps, sharpness = self.config.subgoal_steps, self.config.inverse_temperature
        high = subgoal_loss(self.levels.high, self._values[-1], observations, goals, steps, sharpness)
        subgoals = goals.subgoals(steps)
        gain = self.low_value.gain(observations, batch.next_observations, subgoals)
        low = self.problem.actions.cloning_loss(
            self.levels.low.forward(observations, subgoals), batch.actions
        )
        return high + weighted_mean(low, advantage_weights(gain, sharpness))

    def value_bound(self, data: Transitions) -> float:
        return self.low_value.bound

    def diagnostics(self, batch: WithGoals) -> dict[str, Tensor]:
        return {"q": self.low_value.of(batch.observations, batch.goals[0].values).mean(1)}


class SubgoalActor(GoalActor):
    network_type = HierarchicalNetwork
