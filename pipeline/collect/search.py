"""Augmented random search (Mania, Guy and Recht 2018, V2-t), over a linear policy or joint oscillators."""

import math
from itertools import count
from typing import Any

import numpy as np

from ..core.errors import ConfigError
from ..core.schema import Schema
from ..core.spaces import Columns
from ..envs.factory import EnvMaker
from ..envs.lockstep import Lockstep, episode_seeds
from .config import OscillatorSettings, SearchSettings
from .history import OnStep, TrainingHistory
from .network import ActionHead, NumpyNetwork, vector_layout, with_clock

SMALLEST_STD = 1e-3  # keeps a feature that barely moves from being blown up


class Search:
    """A `BehaviourTrainer` that counts iterations. Its weights read standardised features, bias last."""

    period: float | None = None

    def __init__(self, make: EnvMaker, schema: Schema, settings: SearchSettings) -> None:
        self._make, self._settings = make, settings
        self._layout, self._head = vector_layout(schema.observation_space), ActionHead(schema.action_space)
        self._weights = np.zeros((self._inputs() + 1, self._head.size))
        self._moments = np.zeros((3, self._layout.vector_size))  # count, sum and sum of squares
        self.done, self.total = 0, settings.iterations
        self.history = TrainingHistory([self._network()])

    def advance(self, until: int, on_step: OnStep) -> None:
        with Lockstep(self._make, 2 * self._settings.directions) as envs:
            for seed in episode_seeds(self._settings.seed, "search", range(self.done, until)):
                self._iterate(envs, seed)
                self.done += 1
                on_step(self.done, self.total)
        self.history.networks.append(self._network())

    def state(self) -> dict[str, np.ndarray]:
        return {"weights": self._weights, "moments": self._moments, "done": np.array([self.done])}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self._weights, self._moments, self.done = state["weights"], state["moments"], state["done"].item()

    def _inputs(self) -> int:
        return self._layout.vector_size

    def _network(self) -> NumpyNetwork:
        return NumpyNetwork([self._in_raw_units(self._weights)], stochastic=False, period=self.period)

    def _iterate(self, envs: Lockstep, seed: int) -> None:
        settings = self._settings
        directions = np.random.default_rng(seed).standard_normal((settings.directions, *self._weights.shape))
        candidates = self._weights + settings.spread * np.concatenate([directions, -directions])
        returns = self._try(candidates, envs, seed).reshape(2, -1)
        kept = math.ceil(settings.kept_share * settings.directions)
        self._weights += settings.step_size * ascent(directions, returns, kept)

    def _try(self, candidates: np.ndarray, envs: Lockstep, seed: int) -> np.ndarray:
        weights, biases = self._in_raw_units(candidates)
        steps, rng = count(), np.random.default_rng([seed, 1])

        def act(observations: Columns, rewards: np.ndarray, running: np.ndarray) -> np.ndarray:
            features = self._layout.vector(observations, len(running))
            seen = features[running]
            self._moments[0] += len(seen)
            self._moments[1:] += seen.sum(0), np.square(seen).sum(0)
            inputs = with_clock(features, next(steps), self.period)
            noise = self._settings.action_noise * rng.standard_normal(self._head.size)
            return self._head.best((inputs[:, None] @ weights)[:, 0] + biases + noise)

        # All start alike, so that their returns differ by their weights and not by their luck.
        returns, lengths, *_ = envs.play([seed] * len(candidates), act, self._settings.horizon)
        return returns - self._settings.step_cost * lengths

    def _in_raw_units(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, mean_square = self._moments[1:] / np.maximum(self._moments[0], 1)
        std = np.sqrt(np.maximum(mean_square - mean**2, 0))
        scaled = weights[..., :-1, :] / np.where(std < SMALLEST_STD, 1, std)[:, None]
        return scaled.astype(np.float32), (weights[..., -1, :] - mean @ scaled).astype(np.float32)


def ascent(directions: np.ndarray, returns: np.ndarray, kept: int) -> np.ndarray:
    """Return the step from the `kept` best directions. `returns` has a row along and one against them."""
    best = np.argsort(-returns.max(axis=0), kind="stable")[:kept]
    along, against = returns[:, best]
    return np.tensordot(along - against, directions[best], 1) / (kept * (returns[:, best].std() or 1.0))


class Oscillator(Search):
    """Its weights mix a clock's sine and cosine, and 1, into each joint's goal in half-ranges."""

    def __init__(self, make: EnvMaker, schema: Schema, settings: OscillatorSettings) -> None:
        self.period, self._stiffness = settings.period, settings.stiffness
        with make() as env:
            self._servo, self._ranges = _servo(env.unwrapped, schema, settings)
        super().__init__(make, schema, settings)

    def _inputs(self) -> int:
        return 2

    def _in_raw_units(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        low, high = self._stiffness * self._ranges.T
        pull = weights * (high - low) / 2
        servo = np.broadcast_to(self._servo, (*weights.shape[:-2], *self._servo.shape))
        matrix, bias = np.concatenate([servo, pull[..., :2, :]], -2), pull[..., 2, :] + (high + low) / 2
        return matrix.astype(np.float32), bias.astype(np.float32)


def _servo(env: Any, schema: Schema, settings: OscillatorSettings) -> tuple[np.ndarray, np.ndarray]:
    """The weights `[observations, joints]` that pull each joint to 0, and the joints' ranges."""
    parts = getattr(env, "observation_structure", {})
    if not {"skipped_qpos", "qpos", "qvel"} <= parts.keys():
        raise ConfigError(
            f"oscillator needs a MuJoCo body that observes its joints, and {schema.env} is none. Use search."
        )
    model, joints = env.model, env.model.actuator_trnid[:, 0]
    servo, motors = np.zeros((env.observation_space.shape[0], len(joints))), np.arange(len(joints))
    servo[model.jnt_qposadr[joints] - parts["skipped_qpos"], motors] = -settings.stiffness
    servo[parts["qpos"] + model.jnt_dofadr[joints], motors] = -settings.damping
    return servo, model.jnt_range[joints]
