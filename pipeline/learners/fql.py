"""Flow Q-learning (Park et al. 2025): a one-step actor climbs the critics, and stays near a flow's samples.

With `chunk`, the critics value whole chunks of actions, which is QC-FQL (Li et al. 2025).
"""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from ..core.transitions import Transitions
from ..engine.config import EngineConfig
from ..engine.data import TrainingData
from ..engine.data.chunks import complete_chunks
from ..engine.data.scalers import Actions
from ..engine.groups import Group, Target
from ..engine.layout import Layout
from ..engine.losses import normalised, squared_td_loss
from ..engine.nets.cnn import Encoder
from ..engine.nets.diffusion import Flow
from ..engine.nets.mlp import StackedMLP
from ..engine.nets.networks import Ensemble
from ..engine.objective import Noise, Phase, Sampler
from ..policy.chunks import MOST_CHUNK, ChunkActor, ChunkNetwork, ChunkSettings
from .base import LearnerNeeds, OwnActorLearner, Problem, ValueLearner
from .chunk_values import ChunkValueConfig, valued_chunks
from .flow.network import FlowShape


class FQLConfig(ChunkValueConfig):
    chunk: int = Field(1, ge=1, le=MOST_CHUNK)  # the actions that are predicted, valued and taken at once
    cloning_weight: NonNegativeFloat = 1.0  # of the distance from the flow, against values of size 1
    twin_value: Literal["mean", "min"] = "mean"  # of the two critics in a target; min is more cautious


class FQLSettings(ChunkSettings, FlowShape):
    hidden: tuple[PositiveInt, ...] = Field(min_length=1)


class FQLNetwork(ChunkNetwork):
    """Only `one_step` acts. The flow is kept for further training."""

    def __init__(
        self, streams: Sequence[np.random.Generator], layout: Layout, actions: Actions, settings: FQLSettings
    ) -> None:
        super().__init__()
        self.members, self.settings = len(streams), settings
        self.plan_size = self.noise_size = size = settings.chunk * actions.size
        self.encoder = Encoder(streams, layout)
        self.flow = Flow(streams, size, self.encoder.size, settings.width, settings.blocks)
        self.one_step = StackedMLP(streams, (self.encoder.size + size, *settings.hidden, size))

    def forward(self, observations: Tensor, noise: Tensor) -> Tensor:
        """Return scaled actions `[S, B, H * A]` for standard normal noise of that shape."""
        return self.one_step.forward(torch.cat([self.encoder.forward(observations), noise], -1)).clamp(-1, 1)

    def plan(self, observations: Tensor, noise: Tensor, task: int) -> Tensor:
        return self.forward(observations, self.settings.sampling_noise * noise)


class FQLActor(ChunkActor):
    Network, Settings = FQLNetwork, FQLSettings
    adjustable = ("replan_every", "sampling_noise")


class FQL(OwnActorLearner, ValueLearner):
    Config, Actor, actor_kind = FQLConfig, FQLActor, "fql"
    needs = LearnerNeeds(rewards=True, isolated_steps_allowed=True)

    def __init__(self, config: FQLConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        pack = problem.pack
        self.settings = FQLSettings(**config.acting(FQLSettings))
        self.model = FQLNetwork(pack.streams("actor"), problem.layout, problem.actions, self.settings)
        self.actor = Group(self.model, pack, config.learning_rate)
        critics = Ensemble(
            pack.streams("critic"), problem.layout, config.hidden, 1,
            action_size=self.model.plan_size, copies=2, layer_norm=True,
        )  # fmt: skip
        self.critic = Group(critics, pack, config.learning_rate)
        self.critic_target = Target(self.critic, config.target_rate)

    def usable_rows(self, data: Transitions) -> np.ndarray:
        return complete_chunks(data, self.config.chunk)

    def sampler(self, data: TrainingData, engine: EngineConfig) -> Sampler:
        steps = super().sampler(data, engine)
        return steps if self.config.chunk == 1 else valued_chunks(steps, self.config)

    def noise(self) -> dict[str, tuple[int, ...]]:
        rows, size = self.config.batch_size, self.model.plan_size
        return {"flow": (rows, 1 + size), "own": (rows, size), "next": (rows, size)}

    def phases(self) -> list[Phase]:
        return [
            Phase("critic", [self.critic], self.critic_loss, targets=[self.critic_target]),
            Phase("actor", [self.actor], self.actor_loss),
        ]

    def critic_loss(self, batch: Any, noise: Noise) -> Tensor:
        following = batch.next_observations
        values = self.q(self.critic_target, following, self.actor(following, noise["next"]))
        next_value = values.mean(1) if self.config.twin_value == "mean" else values.amin(1)
        own = self.q(self.critic, batch.observations, batch.actions)
        return squared_td_loss(self.bellman_error(batch, own, next_value))

    def actor_loss(self, batch: Any, noise: Noise) -> Tensor:
        model, config = self.model, self.config
        features = model.encoder.forward(batch.observations)
        with torch.no_grad():
            cloned = model.flow.sample(features, noise["own"], config.sampling_steps).clamp(-1, 1)
        own = model.one_step.forward(torch.cat([features, noise["own"]], -1))
        errors = model.flow.errors(batch.actions, features, noise["flow"])
        if config.chunk == 1:
            matching = errors.mean((1, 2))
        else:
            matching = batch.mean(errors.unflatten(-1, (config.chunk, -1)).mean(-1))
        value = normalised(self.value_of(batch.observations, own.clamp(-1, 1)))
        return matching + config.cloning_weight * (own - cloned).square().mean((1, 2)) - value

    def diagnostics(self, batch: Any) -> dict[str, Tensor]:
        assert isinstance(self.critic.network, Ensemble)
        return {
            "q": self.value_of(batch.observations, batch.actions).mean(1),
            **self.critic.network.plasticity("critic", batch.observations, batch.actions),
        }
