"""Selectors that fit a dynamics model: the likeliest steps, and model-based experience selection (MBES)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from ...engine.data import TrainingData
from ...engine.losses import gaussian_nll
from ...engine.nets.dynamics import GaussianDynamics, mean_outcomes
from ...engine.nets.networks import Ensemble, one_seed
from ..memory import ReplayMemory
from ..settings import BudgetConfig
from .base import SeedContext, VectorSelector
from .neighbours import search_over

_MOST_ROUNDS = 8
_ROWS_FOR_MEAN_UNCERTAINTY = 2048


class DynamicsConfig(BudgetConfig):
    dynamics_steps: PositiveInt = 2000  # the updates of the dynamics model
    dynamics_hidden: tuple[PositiveInt, ...] = Field((128, 128), min_length=1)  # its layers
    dynamics_members: int = Field(5, ge=2)  # the models in its ensemble


class DynamicsSelector(VectorSelector):
    """One that fits an ensemble of dynamics models, which is dropped afterwards."""

    Config = DynamicsConfig

    @cached_property
    def dynamics(self) -> GaussianDynamics:
        config, context = self.config, self.context
        dynamics = GaussianDynamics(
            context.pack, self.data, config.dynamics_hidden, config.dynamics_members, config.dynamics_steps
        )
        context.fit(
            dynamics, context.sampler(context.steps_with_successor()), config.dynamics_steps, "dynamics"
        )
        return dynamics


class MostLikely(DynamicsSelector):
    def priority(self, seed: SeedContext, budget: int) -> np.ndarray:
        likelihood, known = self._likelihoods[seed.index], self.context.steps_with_successor()
        return np.where(known, likelihood, likelihood[known].min())

    @cached_property
    def _likelihoods(self) -> np.ndarray:
        sampler, dynamics = self.context.sampler(), self.dynamics

        def likelihood(rows: Tensor) -> Tensor:
            batch = sampler.gather({"rows": rows.expand(len(self.context.pack), -1)})
            mean, log_std = dynamics.gaussians(batch)
            return -gaussian_nll(mean.mean(1), log_std.mean(1), dynamics.outcomes(batch))

        return self.for_each_step(likelihood)


@dataclass(frozen=True)
class ChainStep:
    """For each chain: the next observation's vector part, and whether the model can be trusted on it."""

    vectors: Tensor
    trusted: Tensor


@dataclass(frozen=True)
class Walk:
    rows: np.ndarray  # each visit, step by step
    fallbacks: int
    snap_distances: np.ndarray


class Chains:
    def __init__(self, data: TrainingData) -> None:
        transitions = data.transitions
        self._next_rows = transitions.next_rows()
        self._known = np.append(np.ones(transitions.steps, bool), transitions.has_final_observation)
        self._candidates = self._next_rows[self._known[self._next_rows]]
        self._longest = int(transitions.lengths.max())
        self._search = search_over(data.vectors(data.tensor(self._candidates)))

    def walk(self, starts: np.ndarray, predict: Callable[[np.ndarray], ChainStep]) -> Walk:
        """Run one chain from each start, until it reaches an episode's end or has run as long as one."""
        visits, distances, fallbacks = [starts], [np.empty(0)], 0
        for _ in range(self._longest):
            rows = visits[-1][visits[-1] < len(self._next_rows)]
            if not len(rows):
                break
            prediction, following = predict(rows), self._next_rows[rows]
            trusted = prediction.trusted.cpu().numpy()
            if trusted.any():
                positions, snapped = self._search.nearest(prediction.vectors[prediction.trusted])
                following[trusted] = self._candidates[positions]
                distances.append(snapped)
            fallbacks += int((~trusted).sum())
            visits.append(following[self._known[following]])
        return Walk(np.concatenate(visits), fallbacks, np.concatenate(distances))


class MBESConfig(DynamicsConfig):
    chains: PositiveInt = 60  # the model's rollouts in each round
    chain_noise: NonNegativeFloat = 0.1  # on the actions; it grows with each round of chains
    # The model is trusted up to a factor of its uncertainty on the logged action there, or on all the data.
    uncertainty_reference: Literal["logged", "mean"] = "mean"  # the usual disagreement
    uncertainty_factor: PositiveFloat = 2.0  # the model is trusted up to this times the reference


class MBES(DynamicsSelector):
    Config = MBESConfig

    def update(self, earlier: Sequence[ReplayMemory], with_logged_actions: bool) -> list[ReplayMemory]:
        self._figures: list[dict[str, float]] = []
        memories = super().update(earlier, with_logged_actions)
        by_name = {name: [seed[name] for seed in self._figures] for name in self._figures[0]}
        self.context.trainer.note("selection", by_name)
        return memories

    def priority(self, seed: SeedContext, budget: int) -> np.ndarray:
        models = one_seed(self.dynamics.ensemble, seed.index, len(self.context.pack))
        typical = self._typical_uncertainty(models, seed)
        walks: list[Walk] = []
        visited = np.empty(0, np.int64)
        while len(visited) < budget and len(walks) < _MOST_ROUNDS:
            starts = seed.stream.choice(self.data.transitions.offsets[:-1], self.config.chains)
            noise = self.config.chain_noise * (1 + len(walks))
            walks.append(self._chains.walk(starts, partial(self._predict, models, seed, typical, noise)))
            visited, visits = np.unique(np.concatenate([walk.rows for walk in walks]), return_counts=True)
        distances = np.concatenate([walk.snap_distances for walk in walks])
        fallbacks = sum(walk.fallbacks for walk in walks)
        self._figures.append({
            "fallback_rate": fallbacks / (fallbacks + len(distances)),
            "snap_distance": float(distances.sum()) / max(1, len(distances)),
            "padded_share": max(0.0, 1 - len(visited) / budget),
        })  # fmt: skip
        priority = np.zeros(self.data.transitions.steps + len(self.data.transitions.lengths))
        # The highest of these are a sample weighted by visits.
        priority[visited] = seed.stream.random(len(visited)) ** (1 / visits)
        return priority

    @cached_property
    def _chains(self) -> Chains:
        return Chains(self.data)

    def _typical_uncertainty(self, models: Ensemble, seed: SeedContext) -> Tensor:
        rows = self.data.tensor(
            seed.stream.integers(self.data.transitions.steps, size=_ROWS_FOR_MEAN_UNCERTAINTY)
        )
        return _uncertainty(_changes(models, self.data.observations(rows), self.data.actions(rows))).mean()

    def _predict(
        self, models: Ensemble, seed: SeedContext, typical: Tensor, noise: float, at: np.ndarray
    ) -> ChainStep:
        rows = self.data.tensor(at)
        observations = self.data.observations(rows)
        actions = seed.act(observations)
        if self.data.scalers.actions.continuous:
            actions = (
                actions + noise * self.data.tensor(seed.stream.standard_normal(actions.shape, np.float32))
            ).clamp(-1, 1)
        changes = _changes(models, observations, actions)
        if self.config.uncertainty_reference == "logged":
            typical = _uncertainty(_changes(models, observations, self.data.actions(rows)))
        members = self.data.tensor(seed.stream.integers(len(changes), size=len(at)))
        change = changes[members, torch.arange(len(at), device=members.device)]
        trusted = _uncertainty(changes) <= self.config.uncertainty_factor * typical
        return ChainStep(observations[:, : change.shape[1]] + change, trusted)


def _changes(models: Ensemble, observations: Tensor, actions: Tensor) -> Tensor:
    """Each member's mean change in observation, `[K, B, D]`."""
    return mean_outcomes(models, observations[None], actions[None])[0][0]


def _uncertainty(changes: Tensor) -> Tensor:
    """The members' disagreement, which grows away from the data even where the dynamics are deterministic."""
    return changes.var(0).sum(-1)
