"""Playing the public actors of the RL Baselines3 Zoo (MIT), whose weights lie in `sb3-zoo/` as npz files."""

import os
from pathlib import Path

import gymnasium
import numpy as np

ACTORS = {
    "HalfCheetah-v5": "tqc-HalfCheetah.npz",
    "Hopper-v5": "tqc-Hopper.npz",
    "Walker2d-v5": "sac-Walker2d.npz",
}


def samples() -> Path:
    """Return the folder of public sample files."""
    return Path(os.environ.get("REPLAYLAKE_SAMPLES", Path(__file__).parents[2] / "shared" / "data"))


class ZooActor:
    """Samples from the actor. Each episode adds noise of its own size, between none and `most_noise`."""

    def __init__(self, env: gymnasium.Env, file: str, most_noise: float) -> None:
        self.weights, self.most_noise = dict(np.load(samples() / "sb3-zoo" / file)), most_noise

    def reset(self, rng: np.random.Generator) -> None:
        self.rng, self.noise = rng, rng.uniform(0, self.most_noise)

    def act(self, observation: np.ndarray, reward: float) -> np.ndarray:
        hidden = self.layer("fc1", self.layer("fc0", observation.astype(np.float32)).clip(0)).clip(0)
        mean, std = self.layer("mean", hidden), np.exp(self.layer("log_std", hidden).clip(-20, 2))
        action = np.tanh(self.rng.normal(mean, std))
        return self.rng.normal(action, self.noise).clip(-1, 1)

    def layer(self, name: str, inputs: np.ndarray) -> np.ndarray:
        return self.weights[f"{name}_weight"] @ inputs + self.weights[f"{name}_bias"]
