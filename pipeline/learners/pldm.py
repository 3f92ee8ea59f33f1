"""PLDM (Sobal et al. 2025): learn a latent space and its dynamics without rewards, and plan in it.

Nothing is decoded, so a constant latent would predict itself perfectly. The variance terms rule that out.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from ..engine.config import EngineConfig
from ..engine.data import Scalers, TrainingData
from ..engine.data.goals import GoalSpace
from ..engine.data.weighting import RowDistribution
from ..engine.data.windows import Windows, WindowSampler
from ..engine.nets.mlp import StackedMLP
from ..engine.nets.networks import Network
from ..engine.objective import Noise, Phase, Sampler
from ..policy.actors import refuse_target
from ..policy.planner import ActorThatPlans, Plan, Planner, PlannerSettings
from .base import LearnerConfig, Problem
from .goal_base import GoalLearner


class PLDMConfig(LearnerConfig, PlannerSettings):
    batch_size: int = Field(64, ge=2)  # the samples in each update
    learning_rate: PositiveFloat = 3e-3  # the optimiser's step size
    hidden: tuple[PositiveInt, ...] = Field((64, 64), min_length=1)  # the width of each hidden layer
    latent_size: PositiveInt = 16  # the numbers in a latent state
    context: PositiveInt = 4  # steps that the predictor is unrolled for
    goal_coordinates: tuple[int | str, ...] | None = None  # the parts of an observation that make a goal
    variance_weight: NonNegativeFloat = 4.0  # keeps each latent varying across the batch
    covariance_weight: NonNegativeFloat = 6.9  # keeps the latents uncorrelated
    time_variance_weight: NonNegativeFloat = 0.25  # keeps each latent varying along a window
    smoothness_weight: NonNegativeFloat = 0.75  # keeps consecutive latents close
    inverse_weight: NonNegativeFloat = 1.0  # of the loss on the action between two latents

    @property
    def widest_layer(self) -> int:
        return max(self.hidden)


class LatentSettings(PlannerSettings):
    hidden: tuple[PositiveInt, ...]
    latent_size: PositiveInt
    goal_columns: tuple[NonNegativeInt, ...] | None


class LatentModel(nn.Module):
    """A goal that is only part of an observation cannot be encoded, so a probe reads that part out."""

    def __init__(
        self,
        streams: Sequence[np.random.Generator],
        settings: LatentSettings,
        goals: GoalSpace,
        action_size: int,
    ) -> None:
        super().__init__()
        self.members, self.goals = len(streams), goals
        hidden, size = settings.hidden, settings.latent_size
        self.encoder = Network(streams, goals.layout, hidden, size)
        self.predictor = StackedMLP(streams, (size + action_size, *hidden, size))
        self.probe = None if goals.columns is None else StackedMLP(streams, (size, *hidden, goals.size))

    def encode(self, observations: Tensor) -> Tensor:
        return self.encoder.forward(self.goals.blind(observations))

    def advance(self, latents: Tensor, actions: Tensor) -> Tensor:
        return latents + self.predictor.forward(torch.cat([latents, actions], -1))


class PLDM(GoalLearner):
    Config = PLDMConfig
    actor_kind = "latent-planning"

    def __init__(self, config: PLDMConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        pack, size, goals = problem.pack, problem.actions.size, self.goals
        self.settings = LatentSettings(
            hidden=config.hidden, latent_size=config.latent_size, goal_columns=goals.columns,
            **config.for_planner(),
        )  # fmt: skip
        self.model = LatentModel(pack.streams("actor"), self.settings, goals, size)
        inverse = StackedMLP(pack.streams("inverse"), (2 * config.latent_size, config.hidden[0], size))
        inverse.members = len(pack)  # type: ignore[assignment]
        self.actor, self.inverse = self.group(self.model), self.group(inverse)

    def sampler(self, data: TrainingData, engine: EngineConfig) -> Sampler:
        starts = RowDistribution.over(data, self.usable_rows(data.transitions), engine)
        length = min(self.config.context, int(data.transitions.lengths.max()))
        # A shifted image would look like motion that no action explains.
        return WindowSampler(data, starts, self.config.batch_size, length)

    def phases(self) -> list[Phase]:
        return [Phase("model", [self.actor, self.inverse], self.model_loss)]

    def model_loss(self, batch: Windows, noise: Noise) -> Tensor:
        config, known = self.config, batch.has_next
        seen = torch.cat([batch.observations[:, :, :1], batch.transitions.next_observations], 2)
        latents = self.model.encode(seen.flatten(1, 2)).unflatten(1, seen.shape[1:3])
        first, before, after = latents[:, :, 0], latents[:, :, :-1], latents[:, :, 1:]
        predicted, change = self.unrolled(first, batch.actions), after - before
        guesses = self.inverse(torch.cat([before, change], -1).flatten(1, 2)).view_as(batch.actions)
        by_step = (
            (predicted - after).square().mean(-1)
            + config.smoothness_weight * change.square().mean(-1)
            + config.inverse_weight * self.problem.actions.cloning_loss(guesses, batch.actions)
        )
        if self.model.probe:
            read = self.model.probe.forward(after.detach().flatten(1, 2)).unflatten(1, known.shape[1:])
            by_step = by_step + (read - self.model.goals.of(seen[:, :, 1:])).square().mean(-1)
        return (
            batch.mean(by_step, known)
            + config.variance_weight * _shortfall(first.var(1)).mean(1)
            + config.covariance_weight * _redundancy(first)
            + config.time_variance_weight * _shortfall(_variance_in_time(latents, known)).mean((1, 2))
        )

    def unrolled(self, latents: Tensor, actions: Tensor) -> Tensor:
        """Predict the latent `[S, B, K, Z]` after each action, from the first latent alone."""
        predicted = []
        for action in actions.unbind(2):
            predicted.append(latents := self.model.advance(latents, action))
        return torch.stack(predicted, 2)

    def diagnostics(self, batch: Windows) -> dict[str, Tensor]:
        return {"latent_deviation": self.model.encode(batch.observations[:, :, 0]).std(1).mean(1)}


def _shortfall(variance: Tensor) -> Tensor:
    return (1 - (variance + 1e-4).sqrt()).relu()


def _redundancy(latents: Tensor) -> Tensor:
    """The mean square of the covariances between different numbers of the latent."""
    centred, (_, count, size) = latents - latents.mean(1, keepdim=True), latents.shape
    covariances = (centred.mT @ centred).float().triu(1) / (count - 1)
    return covariances.square().sum((1, 2)) / max(1, size * (size - 1) // 2)


def _variance_in_time(latents: Tensor, known: Tensor) -> Tensor:
    """Of each window's first latent and those that are `known` to follow it."""
    counted = torch.cat([torch.ones_like(known[..., :1]), known], 2)[..., None]
    count = counted.sum(2, keepdim=True)
    centred = (latents - (latents * counted).sum(2, keepdim=True) / count) * counted
    return (centred.square().sum(2, keepdim=True) / (count - 1))[:, :, 0]


class LatentMemory(NamedTuple):
    plan: Plan
    wanted: Tensor | None = None  # each episode's goal: as a latent, or as the probe gives it


class LatentActor(ActorThatPlans):
    network: LatentModel

    def __init__(self, settings: dict[str, Any], scalers: Scalers) -> None:
        self.settings = LatentSettings.model_validate(settings)
        self.goals = goals = GoalSpace(scalers.observations.layout, self.settings.goal_columns)
        self.network = LatentModel([np.random.default_rng(0)], self.settings, goals, scalers.actions.size)
        self._planner = Planner(self.settings, scalers.actions)

    def initial_memory(self, batch: int, task: int, target: float | None) -> LatentMemory:
        refuse_target(target)
        return LatentMemory(self._planner.blank(batch))

    def aim(self, memory: LatentMemory, goals: Tensor) -> LatentMemory:
        return memory._replace(wanted=goals if self.network.probe else self._latents(goals))

    def step(self, features: Tensor, rewards: Tensor, memory: LatentMemory) -> tuple[Tensor, LatentMemory]:
        assert memory.wanted is not None
        starts = torch.cat([self._latents(features), memory.wanted], 1)
        actions, plan = self._planner.step(self._nearness, starts, memory.plan)
        return actions, memory._replace(plan=plan)

    def _latents(self, features: Tensor) -> Tensor:
        """One row at a time, since a matmul rounds by its batch's size and planning would magnify that."""
        return torch.cat([self.network.encode(row[None])[0] for row in features.split(1)])

    def _nearness(self, starts: Tensor, tried: Tensor) -> Tensor:
        """Minus the distance to the goal, summed along the way, so that arriving sooner counts."""
        model, total = self.network, torch.zeros(tried.shape[1:3].numel())
        rows = starts.repeat_interleave(tried.shape[2], 0)[None]
        latents, wanted = rows.tensor_split([self.settings.latent_size], -1)
        for actions in tried.flatten(1, 2):
            latents = model.advance(latents, actions[None])
            reached = model.probe.forward(latents) if model.probe else latents
            total -= (reached - wanted).square_().sum(-1).sqrt_()[0]
        return total.view(len(starts), -1)
