"""Counterfactual replay: what the logged windows would have shown, had other actions been taken.

Only the departure from the logs is simulated. So set points, weather, noise and whatever else the model does
not explain happen again just as they did, and the logged actions give back the logged rewards exactly.
"""

import numpy as np
import torch
from torch import Tensor

from .dynamics import Dynamics
from .reward import RewardModel
from .runs import Windows

_FARTHEST = 100.0  # standard deviations from the logs, so that an unstable loop stays finite


def tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(array, np.float32))


class Scenarios:
    """Windows made ready for an ensemble. Tensors are `[K, C, W, ...]`: members, controllers and windows."""

    def __init__(
        self,
        dynamics: Dynamics,
        windows: Windows,
        gains: np.ndarray | None = None,
        shocks: np.ndarray | None = None,
    ) -> None:
        """`gains` multiply, member by member, the effect of departing from the logged actions.

        `shocks` `[K, W, H, moved]` are added to the logged changes.
        """
        runs, rows, history = windows.runs, windows.rows.T, dynamics.history
        sensors, members = len(runs.sensors), len(dynamics.linear)
        self.windows, self.members, self.steps = windows, members, len(rows)
        self.observations, self.outcomes = tensor(runs.observations[rows]), tensor(runs.outcomes[rows])
        self.actions, self.applied = tensor(runs.actions[rows]), tensor(windows.applied)
        self.valid = tensor(windows.valid.T)
        changed = np.append(dynamics.moved, sensors + np.arange(len(runs.actuators)))
        weights = history.by_lag(np.concatenate([dynamics.linear, dynamics.inner], axis=2), changed)
        if gains is not None:
            weights[:, np.tile(changed >= sensors, history.lags)] *= gains[:, None, None]
        self.weights, self.outer = tensor(weights.mT), tensor(dynamics.outer.mT)
        self.spread = tensor(np.eye(sensors)[dynamics.moved])
        self.farthest = tensor(_FARTHEST * runs.deviation[dynamics.moved])
        self.shocks = None if shocks is None else tensor(np.moveaxis(shocks, 2, 0)[:, :, None])
        self.hidden = None
        if dynamics.neural:
            hidden = tensor(history.features(runs, rows.ravel())) @ tensor(dynamics.inner)
            self.hidden = hidden.view(members, 1, *rows.shape, -1).permute(2, 0, 4, 1, 3).contiguous()


class Rollout:
    """One pass through the scenarios by C controllers. It is differentiable."""

    def __init__(self, scenarios: Scenarios, controllers: int = 1) -> None:
        self._scenarios, self.step = scenarios, 0
        shape = scenarios.members, controllers, len(scenarios.windows)
        self.departure = torch.zeros(*shape, len(scenarios.spread))  # of the moved sensors, from the logs
        # Departures are written from the back, so that the history is always one slice, newest first.
        self._newest = scenarios.steps * (len(scenarios.spread) + scenarios.actions.shape[-1])
        self._past = torch.zeros(shape[0], self._newest + scenarios.weights.shape[2], shape[1] * shape[2])

    @property
    def observations(self) -> Tensor:
        return self._scenarios.observations[self.step] + self.departure @ self._scenarios.spread

    def advance(self, actions: Tensor) -> None:
        given, moved = self._scenarios, self.departure.shape[-1]
        latest = torch.cat([self.departure, actions - given.actions[self.step]], -1).flatten(1, 2).mT
        self._newest = first = self._newest - latest.shape[1]
        self._past[:, first : first + latest.shape[1]] = latest
        effects = torch.bmm(given.weights, self._past[:, first : first + given.weights.shape[2]])
        change = effects[:, :moved]
        if given.hidden is not None:
            logged = given.hidden[self.step]
            units = (logged + effects[:, moved:].unflatten(2, (-1, logged.shape[-1]))).tanh() - logged.tanh()
            change = torch.baddbmm(change, given.outer, units.flatten(2))
        change = change.mT.reshape(self.departure.shape)
        if given.shocks is not None:
            change = change + given.shocks[self.step]
        self.departure = (self.departure + change).clamp(-given.farthest, given.farthest)
        self.step += 1


class Replay:
    """A rollout for any policy, in NumPy and plant units. Its batch is the W windows for each member."""

    def __init__(self, scenarios: Scenarios, reward: RewardModel) -> None:
        self._scenarios, self._reward, windows = scenarios, reward, scenarios.windows
        self._rollout = Rollout(self._scenarios)
        self._applied = self._scenarios.applied.expand(self._scenarios.members, 1, -1, -1)
        previous = torch.cat([scenarios.applied[None], scenarios.actions[:-1]])
        modelled = reward(scenarios.observations, scenarios.outcomes, scenarios.actions, previous)
        self._unexplained = tensor(windows.rewards.T) - modelled

    @property
    def observations(self) -> np.ndarray:
        return self._rollout.observations.flatten(0, 2).numpy()

    @property
    def applied(self) -> np.ndarray:
        """The actions in force."""
        return self._applied.flatten(0, 2).numpy()

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Take these actions, and return the next observations and the rewards.

        Steps that `Windows.valid` rules out mean nothing.
        """
        given, at, before = self._scenarios, self._rollout.step, self._rollout.observations
        taken = tensor(actions).view(self._applied.shape)
        self._rollout.advance(taken)
        after = given.outcomes[at] + self._rollout.departure @ given.spread
        rewards = self._reward(before, after, taken, self._applied) + self._unexplained[at]
        self._applied = taken
        return after.flatten(0, 2).numpy(), rewards.numpy().ravel()
