"""A simulated arm that must reach around an obstacle, and an operator who demonstrates that."""

from typing import Any

import gymnasium
import numpy as np

STRIDE, OBSTACLE_RADIUS, TARGET_RADIUS = 0.1, 0.25, 0.12


class Arm(gymnasium.Env):
    """The obstacle is at the origin. Touching it or reaching the target ends the episode."""

    observation_space = gymnasium.spaces.Dict(
        hand=gymnasium.spaces.Box(-5, 5, (2,)), target=gymnasium.spaces.Box(-1, 1, (2,))
    )
    action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.hand, self.target = self.np_random.uniform(-0.1, 0.1, (2, 2)) + np.array([[0, -0.8], [0, 0.8]])
        return self.observe(), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.hand = self.hand + STRIDE * action
        success = bool(np.linalg.norm(self.hand - self.target) < TARGET_RADIUS)
        collided = bool(np.linalg.norm(self.hand) < OBSTACLE_RADIUS)
        return self.observe(), float(success), success or collided, False, {"success": success}

    def observe(self) -> dict[str, np.ndarray]:
        return {"hand": self.hand.astype(np.float32), "target": self.target.astype(np.float32)}


class Operator:
    """Passes the obstacle on the left in some episodes, and on the right in others."""

    def __init__(self, env: Any) -> None:
        pass

    def reset(self, rng: np.random.Generator) -> None:
        self.rng, self.waypoint = rng, np.array([rng.choice([-0.55, 0.55]), 0.1])

    def act(self, observation: dict[str, np.ndarray], reward: float) -> np.ndarray:
        hand = observation["hand"]
        way = (self.waypoint if hand[1] < 0 else observation["target"]) - hand
        return 0.8 * way / np.linalg.norm(way) + self.rng.normal(0, 0.1, 2)
