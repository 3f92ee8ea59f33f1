"""A bound, not an offline method: store what the learned policy meets in the simulator. MBES imitates it."""

import numpy as np
import torch

from ...core.errors import ConfigError
from ...core.schema import Schema
from ...policy.actors import mlp_spec
from ..memory import NO_SOURCE, ReplayMemory
from ..settings import BudgetConfig, ContinualSettings
from .base import SeedContext, Selector


class Online(Selector):
    needs_simulator = True

    @classmethod
    def check(cls, schema: Schema, name: str, config: ContinualSettings) -> None:
        if config.part(BudgetConfig).replay_unit != "rows" or config.strategy == "derpp":
            raise ConfigError("online stores single observations, with neither episodes nor logged actions.")
        if config.chain.adds_inputs:
            raise ConfigError("online stores single observations, so it takes no history or derived inputs.")

    def new_rows(self, seed: SeedContext, budget: int, with_logged_actions: bool) -> ReplayMemory:
        if self.context.explore is None:
            raise ConfigError(f"online needs a simulator, and {self.data.transitions.name!r} has none.")
        weights = {name: tensor.cpu() for name, tensor in seed.actor.state_dict().items()}
        policy = self.context.policy(mlp_spec(seed.actor), weights)
        visited = self.context.explore(policy, budget, int(seed.stream.integers(2**31)))
        rows = seed.stream.permutation(len(next(iter(visited.values()))))[:budget]
        chosen = {path: values[rows] for path, values in visited.items()}
        observations = self.data.tensor(self.data.scalers.observations.features(chosen, budget))
        tasks = torch.full((budget,), self.context.index, dtype=torch.int32, device=self.data.device)
        episodes, steps = (torch.full_like(tasks, NO_SOURCE) for _ in range(2))
        return ReplayMemory(observations, seed.act(observations), tasks, episodes, steps)

    def priority(self, seed: SeedContext, budget: int) -> np.ndarray:
        """Rate nothing, since no logged step is stored."""
        return np.zeros(self.data.transitions.steps)
