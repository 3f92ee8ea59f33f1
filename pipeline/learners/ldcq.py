"""Latent diffusion-constrained Q-learning (Venkatraman et al. 2024).

An autoencoder sums up each chunk as a skill, a flow learns which skills the data has at each observation, and
critics choose among those. The three train side by side, and none passes a gradient to another.
"""

from collections.abc import Sequence

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from ..core.transitions import Transitions
from ..engine.config import EngineConfig
from ..engine.data import TrainingData
from ..engine.data.chunks import Chunks, ChunkSampler, complete_chunks
from ..engine.data.scalers import Actions
from ..engine.groups import Group, Target, cosine_decay
from ..engine.layout import Layout
from ..engine.losses import LOG_STD_RANGE, tanh_mean_nll
from ..engine.nets.cnn import Encoder
from ..engine.nets.diffusion import Flow
from ..engine.nets.mlp import StackedMLP
from ..engine.nets.networks import Network, Vector
from ..engine.objective import Noise, Phase
from ..policy.chunks import ChunkActor, ChunkNetwork, ChunkSettings
from .base import LearnerNeeds, OwnActorLearner, Problem
from .chunk_values import BestOfNConfig, Candidates, Critics, propose, valued_chunks
from .flow.network import SAMPLING, FlowShape


class LDCQConfig(BestOfNConfig):
    skill_size: PositiveInt = 8  # the numbers in a skill
    kl_weight: NonNegativeFloat = 0.05  # pulls skills towards a standard normal, against a step's likelihood


class LDCQSettings(ChunkSettings, FlowShape, Candidates):
    skill_size: PositiveInt


class SkillNetwork(ChunkNetwork):
    """Its plan is a skill, which the decoder carries out with an eye on each observation."""

    def __init__(
        self, streams: Sequence[np.random.Generator], layout: Layout, actions: Actions, settings: LDCQSettings
    ) -> None:
        super().__init__()
        size, hidden = settings.skill_size, settings.hidden
        self.members, self.settings = len(streams), settings
        self.plan_size, self.noise_size = size, settings.candidates * size
        self.decoder = Network(streams, layout, hidden, actions.size, extra_inputs=size)
        inputs = self.decoder.encoder.size + settings.chunk * actions.size
        self.posterior = StackedMLP(streams, (inputs, *hidden, 2 * size))
        self.log_std = Vector(len(streams), actions.size)
        self.encoder = Encoder(streams, layout)
        self.flow = Flow(streams, size, self.encoder.size, settings.width, settings.blocks)
        self.critics = Critics(streams, layout, hidden, size)

    def infer(self, features: Tensor, chunks: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the log std of each chunk's skill, from the decoder's features at its start."""
        mean, log_std = self.posterior.forward(torch.cat([features, chunks], -1)).chunk(2, -1)
        return mean, log_std.clamp(*LOG_STD_RANGE)

    def decode(self, features: Tensor, skills: Tensor) -> Tensor:
        return self.decoder.mlp.forward(torch.cat([features, skills], -1))

    def proposals(self, observations: Tensor, noise: Tensor) -> Tensor:
        return propose(self.flow, self.encoder.forward(observations), noise, self.settings.sampling_steps)

    def plan(self, observations: Tensor, noise: Tensor, task: int) -> Tensor:
        return self.critics.best(
            observations, self.proposals(observations, self.settings.sampling_noise * noise)
        )

    def follow(self, observations: Tensor, plan: Tensor, place: Tensor) -> Tensor:
        return self.decode(self.decoder.encoder.forward(observations), plan).tanh()


class SkillActor(ChunkActor):
    Network, Settings = SkillNetwork, LDCQSettings
    adjustable = (*SAMPLING, "candidates")


class LDCQ(OwnActorLearner):
    Config, Actor, actor_kind = LDCQConfig, SkillActor, "ldcq"
    needs = LearnerNeeds(rewards=True)

    def __init__(self, config: LDCQConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        self.settings = LDCQSettings(**config.acting(LDCQSettings))
        self.model = SkillNetwork(
            problem.pack.streams("actor"), problem.layout, problem.actions, self.settings
        )
        self.actor = Group(
            self.model, problem.pack, config.learning_rate, schedule=cosine_decay(problem.steps)
        )
        self.target = Target(self.actor, config.target_rate)

    def usable_rows(self, data: Transitions) -> np.ndarray:
        return complete_chunks(data, self.config.chunk)

    def value_bound(self, data: Transitions) -> float:
        return self.config.value_bound(data)

    def sampler(self, data: TrainingData, engine: EngineConfig) -> ChunkSampler:
        return valued_chunks(super().sampler(data, engine), self.config)

    def noise(self) -> dict[str, tuple[int, ...]]:
        rows, size = self.config.batch_size, self.config.skill_size
        return {
            "skill": (rows, size),
            "flow": (rows, 1 + size),
            "next": (rows, self.config.target_candidates * size),
        }

    def phases(self) -> list[Phase]:
        return [Phase("total", [self.actor], self.total_loss, targets=[self.target])]

    def total_loss(self, batch: Chunks, noise: Noise) -> Tensor:
        model, trailing = self.model, self.target.network
        assert isinstance(trailing, SkillNetwork)
        features = model.decoder.encoder.forward(batch.observations_along.flatten(1, 2))
        mean, log_std = model.infer(features[:, :: self.config.chunk], batch.actions)
        skills = torch.addcmul(mean, log_std.exp(), noise["skill"])
        kl = (0.5 * (mean.square() + (2 * log_std).exp() - 1) - log_std).sum(-1).mean(1)
        autoencoding = self.decoding_loss(batch, features, skills) + self.config.kl_weight * kl

        skills = skills.detach()
        matching = model.flow.errors(skills, model.encoder.forward(batch.observations), noise["flow"])
        with torch.no_grad():
            proposals = model.proposals(batch.next_observations, noise["next"])
            next_values = trailing.critics(batch.next_observations, proposals).amin(1).amax(-1)
        valuing = model.critics.loss(batch, skills, next_values, self.config.discount)
        return autoencoding + matching.mean((1, 2)) + valuing

    def decoding_loss(self, batch: Chunks, features: Tensor, skills: Tensor) -> Tensor:
        """Return the mean negative log-likelihood of an action, from features `[S, B * H, F]`."""
        each = skills[:, :, None].expand(-1, -1, self.config.chunk, -1).flatten(1, 2)
        outputs = self.model.decode(features, each)
        nll = tanh_mean_nll(outputs, self.model.log_std(), batch.actions.reshape(outputs.shape))
        return batch.mean(nll.reshape(batch.real.shape))

    def diagnostics(self, batch: Chunks) -> dict[str, Tensor]:
        """`skill_gain` is what the decoder loses with another chunk's skill. Near 0, it ignores skills."""
        features = self.model.decoder.encoder.forward(batch.observations_along.flatten(1, 2))
        skills = self.model.infer(features[:, :: self.config.chunk], batch.actions)[0]
        own, other = (self.decoding_loss(batch, features, each) for each in (skills, skills.roll(1, 1)))
        return {
            "q": self.model.critics(batch.observations, skills[:, :, None]).mean((1, 2, 3)),
            "skill_gain": other - own,
        }
