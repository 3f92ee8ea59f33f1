"""FOWM (Feng et al. 2023): IQL with a world model, and a planner that pays for the critics' disagreement.

A plan is a sequence of corrections to IQL's actor. Far from the data the model may promise anything, but
there the critics disagree, so such plans lose until online episodes have shown what really happens.
"""

from typing import Any

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from ..engine.data import Scalers
from ..engine.data.batches import Batch
from ..engine.groups import Group
from ..engine.layout import Layout
from ..engine.nets.networks import Ensemble, Network
from ..engine.objective import Noise, Phase
from ..policy.actors import refuse_target
from ..policy.folder import ActorSpec, Tensors
from ..policy.planner import ActorThatPlans, Plan, Planner, PlannerSettings
from .base import LearnerNeeds, Problem
from .iql import IQL, IQLConfig

_OBSERVATION_WEIGHT = 20.0  # as in the paper: a step changes an observation little


class CautiousPlanning(PlannerSettings):
    horizon: PositiveInt = 5  # steps in a plan
    hold: PositiveInt = 2  # steps for which a sample keeps to one change of the plan
    uncertainty_penalty: NonNegativeFloat = 1.0  # paid at each step, per standard deviation of the critics
    critics: int = Field(5, ge=2)  # in the ensemble


class FOWMConfig(IQLConfig, CautiousPlanning):
    @property
    def has_plain_actor(self) -> bool:
        return False


class FOWMSettings(CautiousPlanning):
    hidden: tuple[PositiveInt, ...]
    discount: float


class FOWM(IQL):
    Config = FOWMConfig
    needs = LearnerNeeds(
        rewards=True, seeds_can_share_a_pack=False, images_allowed=False, isolated_steps_allowed=True
    )

    def __init__(self, config: FOWMConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        self.settings = FOWMSettings(**config.model_dump(include=set(FOWMSettings.model_fields)))
        pack, size = problem.pack, problem.actions.size
        self.model = Group(
            world_model(pack.streams("model"), problem.layout, self.settings, size),
            pack,
            config.learning_rate,
        )
        # They join the actor's network only now, as each has an optimiser of its own.
        self.actor.network.critic, self.actor.network.model = self.critic.network, self.model.network
        self.actor.network.value = self.value.network  # for further training

    def resume_critics(self, kept: Tensors) -> None:
        """Do nothing: they came with the actor, in the same units as the model's rewards."""

    def twin_critics(self, layer_norm: bool = False) -> Group:
        problem = self.problem
        network = critics(problem.pack.streams("critic"), problem.layout, self.config, problem.actions.size)
        return Group(network, problem.pack, self.config.learning_rate)

    def actor_spec(self) -> ActorSpec:
        return ActorSpec(kind="fowm", settings=self.settings.model_dump(mode="json"))

    def phases(self) -> list[Phase]:
        return [*super().phases(), Phase("model", [self.model], self.model_loss)]

    def model_loss(self, batch: Batch, noise: Noise) -> Tensor:
        """What follows a termination does not count, and may be unknown."""
        after, rewards, continues = outcomes(self.model.network, batch.observations, batch.actions)
        of_observations = (after - batch.next_observations).square().mean(-1) * batch.continues
        of_others = (rewards - batch.rewards).square() + (continues - batch.continues).square()
        return (_OBSERVATION_WEIGHT * of_observations + of_others).mean(1)


def critics(streams: Any, layout: Layout, settings: Any, action_size: int) -> Ensemble:
    return Ensemble(streams, layout, settings.hidden, 1, action_size=action_size, copies=settings.critics)


def world_model(streams: Any, layout: Layout, settings: FOWMSettings, action_size: int) -> Ensemble:
    return Ensemble(
        streams, layout, settings.hidden, layout.vector_size + 2, action_size=action_size, copies=1
    )


def outcomes(model: Any, observations: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the next observations, the scaled rewards, and the chances that the episodes go on."""
    predicted = model.forward(observations, actions)[:, 0]
    return observations + predicted[..., :-2], predicted[..., -2], 1 - predicted[..., -1]


class FOWMActor(ActorThatPlans):
    network: Any
    adjustable = (*ActorThatPlans.adjustable, "uncertainty_penalty")

    def __init__(self, settings: dict[str, Any], scalers: Scalers) -> None:
        self.settings = shape = FOWMSettings.model_validate(settings)
        streams, layout, size = [np.random.default_rng(0)], scalers.observations.layout, scalers.actions.size
        self.network = Network(streams, layout, shape.hidden, size)
        self.network.critic = critics(streams, layout, shape, size)
        self.network.model = world_model(streams, layout, shape, size)
        self.network.value = Network(streams, layout, shape.hidden, 1)
        self._planner = Planner(shape, scalers.actions)

    def initial_memory(self, batch: int, task: int, target: float | None) -> Plan:
        refuse_target(target)
        return self._planner.blank(batch)

    def step(self, features: Tensor, rewards: Tensor, memory: Plan) -> tuple[Tensor, Plan]:
        corrections, plan = self._planner.step(self.worth, features, memory)
        return self._corrected(features[None], corrections)[0], plan

    def worth(self, starts: Tensor, tried: Tensor) -> Tensor:
        """Add up each plan's penalised rewards, and end with the penalised value of the actor's action."""
        settings, network = self.settings, self.network
        observations, total, weight = starts.repeat_interleave(tried.shape[2], 0)[None], 0.0, 1.0
        for corrections in tried.flatten(1, 2):
            actions = self._corrected(observations, corrections)
            doubt = network.critic(observations, actions)[..., 0].std(1)
            observations, rewards, continues = outcomes(network.model, observations, actions)
            total = total + weight * (rewards - settings.uncertainty_penalty * doubt)
            weight = weight * settings.discount * continues.clamp(0, 1)
        values = network.critic(observations, network(observations).tanh())[..., 0]
        last = values.amin(1) - settings.uncertainty_penalty * values.std(1)
        return (total + weight * last).view(len(starts), -1)

    def _corrected(self, observations: Tensor, corrections: Tensor) -> Tensor:
        return (self.network(observations).tanh() + corrections).clamp(-1, 1)
