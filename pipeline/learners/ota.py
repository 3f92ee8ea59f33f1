"""Option-aware temporally abstracted values (Ahn et al. 2025), on HIQL's two levels.

Far from the goal, one-step values differ by less than their noise. So subgoals are judged by a value that
counts jumps of several steps, and only actions by the one-step value.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from ..core.schema import Schema
from ..core.transitions import Transitions
from ..engine.data.goals import GoalMix, GoalSpace, WithGoals
from ..engine.layout import Layout
from ..engine.losses import advantage_weights
from ..engine.nets.networks import GoalNetwork, SubgoalNetwork
from ..engine.objective import Noise, Phase
from .base import Fraction, Problem
from .gcbc import GoalActor
from .goal_base import (
    GoalConfig,
    GoalLearner,
    GoalSettings,
    GoalValue,
    check_subgoals,
    subgoal_loss,
    weighted_mean,
)


class OTAConfig(GoalConfig):
    option_steps: PositiveInt = 5  # in one jump of the high level's value; 1 gives HIQL
    subgoal_steps: PositiveInt = 10  # how many steps ahead a subgoal lies
    random_goals: float = Field(0.5, ge=0, le=1)  # the share of the high level's goals from other episodes
    discount: float = Field(0.99, gt=0, lt=1)  # what a reward one step later counts for
    expectile: float = Field(0.7, ge=0.5, lt=1)  # higher values favour better actions
    target_rate: Fraction = 0.02  # how fast target networks follow, per update
    inverse_temperature: NonNegativeFloat = 3.0  # higher values weigh good actions more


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


class OTA(GoalLearner):
    Config = OTAConfig
    actor_kind = "subgoals"

    def __init__(self, config: OTAConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        self.settings = GoalSettings(hidden=config.hidden, goal_columns=self.goals.columns)
        self.levels = HierarchicalNetwork(
            problem.pack.streams("actor"), self.goals, config.hidden, problem.actions.size
        )
        self.actor = self.group(self.levels)
        value = partial(
            GoalValue, problem.pack, self.goals, config.hidden, config.learning_rate,
            discount=config.discount, expectile=config.expectile, target_rate=config.target_rate,
        )  # fmt: skip
        self.low_value = value()
        self.high_value = value(jump=config.option_steps) if config.option_steps > 1 else None
        self._values = [self.low_value, *filter(None, [self.high_value])]

    @classmethod
    def check_schema(cls, config: OTAConfig, schema: Schema, name: str) -> None:
        goals = GoalSpace.named(Layout.of(schema.observation_space), config.goal_coordinates)
        check_subgoals(goals, "ota", name)

    def goal_mixes(self) -> list[GoalMix]:
        return [self.low_value.mix, replace(self.config.later_goals, random=self.config.random_goals)]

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
