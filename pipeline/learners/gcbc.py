"""Goal-conditioned behaviour cloning (Ghosh et al. 2021): each action was right for where it led."""

from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from ..engine.data import Scalers
from ..engine.data.goals import GoalSpace, WithGoals
from ..engine.nets.networks import GoalNetwork
from ..engine.objective import Noise, Phase
from ..policy.actors import Actor
from .base import Problem
from .goal_base import GoalConfig, GoalLearner, GoalSettings


class GCBC(GoalLearner):
    actor_kind = "goal-mlp"

    def __init__(self, config: GoalConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        self.settings = GoalSettings(hidden=config.hidden, goal_columns=self.goals.columns)
        streams = problem.pack.streams("actor")
        self.actor = self.group(GoalNetwork(streams, self.goals, config.hidden, problem.actions.size))

    def phases(self) -> list[Phase]:
        return [Phase("actor", [self.actor], self.actor_loss)]

    def actor_loss(self, batch: WithGoals, noise: Noise) -> Tensor:
        outputs = self.actor(batch.observations, batch.goals[0].values)
        return self.problem.actions.cloning_loss(outputs, batch.actions).mean(1)


class GoalActor(Actor):
    network_type: ClassVar[Any] = GoalNetwork

    def __init__(self, settings: dict[str, Any], scalers: Scalers) -> None:
        shape = GoalSettings.model_validate(settings)
        self.goals = GoalSpace(scalers.observations.layout, shape.goal_columns)
        self._actions = scalers.actions
        streams = [np.random.default_rng(0)]
        self.network = self.network_type(streams, self.goals, shape.hidden, scalers.actions.size)

    def aim(self, memory: Any, goals: Tensor) -> Tensor:
        return goals

    def step(self, features: Tensor, rewards: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        return self._actions.choose(self.network.forward(features[None], memory[None])[0]), memory
