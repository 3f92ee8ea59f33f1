"""A trained behaviour's network in NumPy, so that collecting with it needs no torch."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..core.errors import ConfigError
from ..core.spaces import Box, Discrete, Space, describe, leaves
from ..engine.layout import Layout

LOG_STD_RANGE = (-5.0, 2.0)  # as in learners.losses, which needs torch


def vector_layout(space: Space) -> Layout:
    """Lay every leaf out in one vector, images too, since these networks have no convolutions."""
    return Layout(leaves(space), images={})


def with_clock(features: np.ndarray, step: int, period: float | None) -> np.ndarray:
    if period is None:
        return features
    angle = 2 * np.pi * step / period
    return np.hstack([features, np.tile([np.sin(angle), np.cos(angle)], (len(features), 1))])


class ActionHead:
    """From a network's outputs to actions: logits for a choice, values before a tanh for a box."""

    def __init__(self, space: Space | None) -> None:
        if isinstance(space, Discrete):
            self.size = space.n
        elif isinstance(space, Box) and np.isfinite(bounds := space.bounds()).all():
            low, high = (bound.ravel() for bound in bounds)
            self.size, self.centre, self.radius = low.size, (high + low) / 2, (high - low) / 2
        else:
            raise ConfigError(
                f"A behaviour can be trained for Discrete or bounded Box actions, not for {describe(space)}. "
                "Collect with 'random' or a class of your own."
            )
        self.space: Box | Discrete = space

    def encode(self, actions: np.ndarray) -> np.ndarray:
        """Encode a batch of actions as a critic reads them: one-hot, or in [-1, 1]."""
        flat = actions.reshape(len(actions), -1)
        if isinstance(self.space, Discrete):
            return np.arange(self.size) == flat - self.space.start
        return (flat - self.centre) / np.where(self.radius > 0, self.radius, 1)

    def best(self, outputs: np.ndarray) -> np.ndarray:
        if isinstance(self.space, Discrete):
            return outputs.argmax(axis=1) + self.space.start
        return (self.centre + self.radius * np.tanh(outputs)).reshape(-1, *self.space.shape)

    def sample(self, outputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw actions. For a box, `outputs` holds the means and then the log standard deviations."""
        if isinstance(self.space, Discrete):
            return self.best(outputs + rng.gumbel(size=outputs.shape))
        means, log_stds = outputs[:, : self.size], outputs[:, self.size :]
        return self.best(means + np.exp(log_stds.clip(*LOG_STD_RANGE)) * rng.standard_normal(means.shape))


class GruWeights(NamedTuple):
    """A GRU's weights `[in, 3 * width]`. The thirds are the reset gate, the keep gate and the proposal."""

    from_action: np.ndarray
    from_memory: np.ndarray
    action_bias: np.ndarray
    memory_bias: np.ndarray

    def __call__(self, actions: np.ndarray, memory: np.ndarray) -> np.ndarray:
        new = np.split(actions @ self.from_action + self.action_bias, 3, axis=1)
        old = np.split(memory @ self.from_memory + self.memory_bias, 3, axis=1)
        reset, keep = ((1 + np.tanh((new[gate] + old[gate]) / 2)) / 2 for gate in (0, 1))  # sigmoids
        return keep * memory + (1 - keep) * np.tanh(new[2] + reset * old[2])


@dataclass(frozen=True)
class NumpyNetwork:
    """Linear layers with ReLU between them, as (weights [in, out], biases [out])."""

    layers: list[tuple[np.ndarray, np.ndarray]]
    stochastic: bool
    period: float | None = None  # in steps, of a clock that it reads after the observation
    length: int = 1  # how many actions follow from one observation
    cell: GruWeights | None = (
        None  # moves the last hidden layer on after each; without one, the action repeats
    )

    def actions(
        self, features: np.ndarray, head: ActionHead, rng: np.random.Generator, step: int = 0
    ) -> Iterator[np.ndarray]:
        values = with_clock(features, step, self.period).astype(np.float32)
        for weights, biases in self.layers[:-1]:
            values = np.maximum(values @ weights + biases, 0)
        yield (actions := self._read_out(values, head, rng))
        for _ in range(self.length - 1):
            if self.cell:
                values = self.cell(head.encode(actions).astype(np.float32), values)
                actions = self._read_out(values, head, rng)
            yield actions

    def _read_out(self, values: np.ndarray, head: ActionHead, rng: np.random.Generator) -> np.ndarray:
        weights, biases = self.layers[-1]
        outputs = values @ weights + biases
        return head.sample(outputs, rng) if self.stochastic else head.best(outputs)


class Playback:
    """A batch of episodes from their start. It reads features only once the last actions have run out."""

    def __init__(self, head: ActionHead, rng: np.random.Generator) -> None:
        self._head, self._rng, self._step = head, rng, 0
        self._due: Iterator[np.ndarray] = iter(())

    def act(self, network: NumpyNetwork, features: np.ndarray) -> np.ndarray:
        if (actions := next(self._due, None)) is None:
            self._due = network.actions(features, self._head, self._rng, self._step)
            actions = next(self._due)
        self._step += 1
        return actions
