"""Goal-conditioned implicit Q-learning, as in OGBench (Park et al. 2025): IQL where each step costs 1."""

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from ..core.transitions import Transitions
from ..engine.data.goals import GoalMix, WithGoals
from ..engine.groups import Group, Target
from ..engine.losses import advantage_weights, expectile_loss, normalised, squared_td_loss
from ..engine.nets.networks import GoalNetwork
from ..engine.objective import Noise, Phase
from .base import Problem
from .gcbc import GCBC
from .goal_base import OUTPUT_SCALE, GoalValueConfig, goal_value_bound, value_goals, weighted_mean

_CRITICS = 2


class GCIQLConfig(GoalValueConfig):
    expectile: float = Field(0.9, ge=0.5, lt=1, description="Higher values favour better actions.")
    cloning_weight: NonNegativeFloat = Field(
        0.1,
        description="How near a continuous action stays to the logged one. Discrete actions are weighted by "
        "inverse_temperature instead.",
    )


class GCIQL(GCBC):
    Config = GCIQLConfig

    def __init__(self, config: GCIQLConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        pack, size = problem.pack, problem.actions.size
        value = GoalNetwork(pack.streams("value"), self.goals, config.hidden, 1, layer_norm=True)
        twins = [member for stream in pack.streams("critic") for member in stream.spawn(_CRITICS)]
        critic = GoalNetwork(twins, self.goals, config.hidden, 1, extra_inputs=size, layer_norm=True)
        self.value, self.critic = (Group(each, pack, config.learning_rate) for each in (value, critic))
        self.critic_target = Target(self.critic, config.target_rate)

    def goal_mixes(self) -> list[GoalMix]:
        return [value_goals(self.config.discount), self.config.actor_goals]

    def phases(self) -> list[Phase]:
        return [
            Phase("value", [self.value, self.critic], self.value_loss, targets=[self.critic_target]),
            Phase("actor", [self.actor], self.actor_loss),
        ]

    def v(self, observations: Tensor, goals: Tensor) -> Tensor:
        return OUTPUT_SCALE * self.value(observations, goals).squeeze(-1)

    def q(self, critic: Group | Target, observations: Tensor, goals: Tensor, actions: Tensor) -> Tensor:
        """Return both critics' values, `[S, 2, B]`."""
        inputs = (
            each[:, None].expand(-1, _CRITICS, -1, -1).flatten(0, 1)
            for each in (observations, goals, actions)
        )
        return OUTPUT_SCALE * critic(*inputs).view(len(observations), _CRITICS, -1)

    def value_loss(self, batch: WithGoals, noise: Noise) -> Tensor:
        observations, goals, away = batch.observations, batch.goals[0].values, batch.goals[0].steps_away
        with torch.no_grad():
            logged = self.q(self.critic_target, observations, goals, batch.actions).amin(1)
            beyond = self.v(batch.next_observations, goals).clamp_(max=0)
            target = self.config.discount * beyond * (away > 1) - (away > 0).float()
        errors = self.q(self.critic, observations, goals, batch.actions) - target[:, None]
        return expectile_loss(logged - self.v(observations, goals), self.config.expectile) + squared_td_loss(
            errors
        )

    def actor_loss(self, batch: WithGoals, noise: Noise) -> Tensor:
        observations, goals, actions = batch.observations, batch.goals[1].values, self.problem.actions
        outputs = self.actor(observations, goals)
        cloning = actions.cloning_loss(outputs, batch.actions)
        if self.problem.discrete:
            logged = self.q(self.critic, observations, goals, batch.actions).amin(1)
            weights = advantage_weights(logged - self.v(observations, goals), self.config.inverse_temperature)
            return weighted_mean(cloning, weights)
        values = self.q(self.critic, observations, goals, actions.choose(outputs)).amin(1)
        return self.config.cloning_weight * cloning.mean(1) - normalised(values)

    def value_bound(self, data: Transitions) -> float:
        return goal_value_bound(self.config.discount)

    def diagnostics(self, batch: WithGoals) -> dict[str, Tensor]:
        return {"q": self.v(batch.observations, batch.goals[0].values).mean(1)}
