"""Acting with noise that a policy's limits still govern."""

import numpy as np

from ...engine.data import Scalers
from ...policy import Policy


class ExploringPolicy(Policy):
    """Adds noise to the network's output. So limits apply after it, and the history holds what was done."""

    noise: float
    rng: np.random.Generator

    @classmethod
    def of(cls, policy: Policy, noise: float, seed: int) -> "ExploringPolicy":
        weights = policy.actor.network.state_dict()
        exploring = cls(policy.spec, weights, policy.scalers, incumbent=policy.incumbent)
        exploring.noise, exploring.rng = noise, np.random.default_rng([seed, 2])
        return exploring

    def _decoded(self, scaled: np.ndarray, scalers: Scalers) -> np.ndarray:
        if scalers.actions.continuous:
            scaled = scaled + self.noise * self.rng.standard_normal(scaled.shape)
        elif self.rng.random() < self.noise:
            scaled = self.rng.random(scaled.shape)
        return super()._decoded(scaled, scalers)
