"""Guidance as policy improvement (Frans et al. 2025).

One diffusion model learns the logged actions both with a condition and without. Sampling past the
conditioned model favours the actions that meet it, by a weight that is chosen after training.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator
from torch import Tensor, nn

from ..core.errors import DataError
from ..core.schema import Schema
from ..core.settings import Settings
from ..core.transitions import Transitions
from ..engine.config import EngineConfig
from ..engine.data import Scalers, TrainingData
from ..engine.data.goals import GoalSpace
from ..engine.nets.cnn import Encoder
from ..engine.nets.diffusion import Denoiser
from ..engine.nets.networks import PairEncoder
from ..engine.objective import Noise, Phase, Sampler
from ..policy.actors import Actor, refuse_target
from .base import Fraction, Learner, Problem
from .goal_base import GoalConfig, GoalLearner, GoalSettings
from .iql import IQL, IQLConfig

_WAVES = 6  # enough for their sum to be nearly normal
_WAVE_FREQUENCY = 10.0  # in radians per standard deviation


class GuidanceSettings(Settings):
    guidance: NonNegativeFloat = 1.5  # 0 samples the logged actions, 1 the conditioned ones, and more goes on
    sampling_steps: int = Field(8, ge=1, le=1000)  # the denoising steps of a sample
    sampling_noise: float = Field(0.0, ge=0, le=1)  # 0 gives the central action, and 1 a faithful sample


class CFGRLConfig(GoalConfig, GuidanceSettings):
    condition: Literal["advantage", "goal"] = "advantage"  # what guidance steers towards
    blank_share: float = Field(0.2, gt=0, lt=1)  # of the rows, which are learned without their condition
    # IQL's, for the advantage.
    discount: float = Field(0.99, ge=0, lt=1)  # what a reward one step later counts for
    expectile: float = Field(0.7, ge=0.5, lt=1)  # higher values favour better actions
    target_rate: Fraction = 0.005  # how fast target networks follow, per update
    reward_scale: PositiveFloat | Literal["auto"] = "auto"  # auto gives the rewards a standard deviation of 1

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.condition != "goal" and (self.goal_coordinates or self.goal_horizon):
            raise ValueError("goal_coordinates and goal_horizon need condition=goal")
        return self


class GuidedSettings(GoalSettings, GuidanceSettings):
    reads_goal: bool


class GuidedNetwork(nn.Module):
    waves: Tensor

    def __init__(
        self, streams: Sequence[np.random.Generator], goals: GoalSpace, settings: GuidedSettings, size: int
    ) -> None:
        super().__init__()
        self.members = len(streams)
        self.encoder = PairEncoder(streams, goals) if settings.reads_goal else Encoder(streams, goals.layout)
        self.denoiser = Denoiser(streams, size, self.encoder.size + 1, settings.hidden)
        waves = np.stack([each.normal(size=(self.encoder.size + 1, size * _WAVES)) for each in streams])
        self.register_buffer("waves", torch.from_numpy(waves).float())

    def condition(self, observations: Tensor, goals: Tensor | None, label: Tensor) -> Tensor:
        """Add `mark` `[S, B, 1]` to the inputs: 1 for a good action, -1 for a bad one and 0 for any."""
        if goals is None:
            return torch.cat([self.encoder(observations), label], -1)
        seen, wanted = self.encoder(observations, goals)
        return torch.cat([seen, wanted * label, label], -1)

    def noise_at(self, condition: Tensor) -> Tensor:
        """Return nearly standard normal noise that the inputs fix, so that acting is repeatable."""
        phases = condition @ self.waves * (_WAVE_FREQUENCY / math.sqrt(condition.shape[-1]))
        return phases.sin().unflatten(-1, (-1, _WAVES)).sum(-1) * math.sqrt(2 / _WAVES)


class CFGRL(GoalLearner):
    """Conditioned on a goal."""

    Config = CFGRLConfig
    actor_kind = "guided"

    def __init__(self, config: CFGRLConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        self.settings = GuidedSettings(
            hidden=config.hidden, goal_columns=self.goals.columns, reads_goal=config.condition == "goal",
            **config.model_dump(include=set(GuidanceSettings.model_fields)),
        )  # fmt: skip
        self.model = GuidedNetwork(
            problem.pack.streams("actor"), self.goals, self.settings, problem.actions.size
        )
        self.actor = self.group(self.model)
        self._blank_below = NormalDist().inv_cdf(config.blank_share)

    @classmethod
    def build(cls, config: CFGRLConfig, problem: Problem) -> Learner:
        return (cls if config.condition == "goal" else _ByAdvantage)(config, problem)

    @classmethod
    def check_schema(cls, config: CFGRLConfig, schema: Schema, name: str) -> None:
        super().check_schema(config, schema, name)
        if config.condition == "advantage" and schema.reward_dtype is None:
            raise DataError(f"{name!r} has no rewards, which cfgrl needs. With condition=goal it needs none.")

    def noise(self) -> dict[str, tuple[int, ...]]:
        rows = self.config.batch_size
        return {"blank": (rows, 1), "level": (rows, 1), "start": (rows, self.problem.actions.size)}

    def phases(self) -> list[Phase]:
        return [Phase("actor", [self.actor], self.actor_loss)]

    def actor_loss(self, batch: Any, noise: Noise) -> Tensor:
        return self.denoising_loss(batch, noise, batch.goals[0].values, 1.0)

    def denoising_loss(self, batch: Any, noise: Noise, goals: Tensor | None, label: Tensor | float) -> Tensor:
        condition = self.model.condition(
            batch.observations, goals, label * (noise["blank"] > self._blank_below)
        )
        return self.model.denoiser.loss(batch.actions, condition, noise["level"], noise["start"])


class _ByAdvantage(CFGRL):
    """Conditioned on the sign of IQL's advantage."""

    def __init__(self, config: CFGRLConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        self._iql = iql = IQL(IQLConfig(**config.model_dump(include=set(IQLConfig.model_fields))), problem)
        self.value, self.critic, self.critic_target = iql.value, iql.critic, iql.critic_target

    def sampler(self, data: TrainingData, engine: EngineConfig) -> Sampler:
        return self._iql.sampler(data, engine)

    def value_bound(self, data: Transitions) -> float:
        return self._iql.value_bound(data)

    def phases(self) -> list[Phase]:
        groups = [self.value, self.critic, self.actor]
        return [Phase("total", groups, self.total_loss, targets=[self.critic_target])]

    def total_loss(self, batch: Any, noise: Noise) -> Tensor:
        advantages = self._iql.advantages(batch)
        denoising = self.denoising_loss(batch, noise, None, torch.where(advantages[..., None] > 0, 1.0, -1.0))
        return self._iql.value_loss(advantages) + self._iql.critic_loss(batch) + denoising

    def diagnostics(self, batch: Any) -> dict[str, Tensor]:
        return {
            "q": self._iql.value_of(batch.observations, batch.actions).mean(1),
            "good_share": (self._iql.advantages(batch) > 0).float().mean(1),
        }


class GuidedActor(Actor):
    network: GuidedNetwork
    adjustable = tuple(GuidanceSettings.model_fields)

    def __init__(self, settings: dict[str, Any], scalers: Scalers) -> None:
        self.settings, self._actions = GuidedSettings.model_validate(settings), scalers.actions
        goals = GoalSpace(scalers.observations.layout, self.settings.goal_columns)
        self.network = GuidedNetwork([np.random.default_rng(0)], goals, self.settings, scalers.actions.size)
        self.goals = goals if self.settings.reads_goal else None

    def initial_memory(self, batch: int, task: int, target: float | None) -> None:
        refuse_target(target)

    def aim(self, memory: Any, goals: Tensor) -> Tensor:
        return goals[None]

    def step(self, features: Tensor, rewards: Tensor, memory: Tensor | None) -> tuple[Tensor, Tensor | None]:
        settings, network, good = self.settings, self.network, torch.ones_like(features[None, :, :1])
        condition, blank = (network.condition(features[None], memory, label) for label in (good, 0 * good))
        actions = network.denoiser.sample(
            condition, settings.sampling_noise * network.noise_at(condition), settings.sampling_steps,
            blank=None if settings.guidance == 1 else blank, guidance=settings.guidance,
        )[0]  # fmt: skip
        return actions.clamp(-1, 1) if self._actions.continuous else self._actions.choose(actions), memory
