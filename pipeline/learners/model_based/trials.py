"""Running many PIDs at once in the plant model, and scoring them pessimistically."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...engine.plant.incumbent import Loop
from ...engine.plant.model import PlantModel
from ...engine.plant.replay import Rollout, Scenarios, tensor
from ...engine.plant.runs import Windows

Controller = Sequence[Loop]  # one per action

_LEAVING_COSTS = 10.0  # times the incumbent's shortfall, per standard deviation beyond the safe range


class BatchedPID:
    """The policy's PID for C sets of gains, on observations `[K, C, W, D]`."""

    def __init__(
        self, controllers: Sequence[Controller], centre: np.ndarray, low: Tensor, high: Tensor
    ) -> None:
        def each(value: Callable[[Loop], float]) -> Tensor:
            return tensor(np.array([[value(loop) for loop in loops] for loops in controllers]))[:, None]

        def matrix(gains: Callable[[Loop], dict[int, float]]) -> Tensor:
            table = np.zeros((len(controllers), len(centre), len(low)))
            for index, action in np.ndindex(len(controllers), len(low)):
                for sensor, gain in gains(controllers[index][action]).items():
                    table[index, sensor, action] = gain
            return tensor(table)

        def target(loop: Loop) -> dict[int, float]:
            return {} if loop.setpoint is None else {loop.setpoint: 1.0}

        # Each of these is linear in the observation, so one product gives them all.
        self._reading = torch.cat(
            [
                matrix(lambda loop: target(loop) | {loop.measurement: -1.0}),
                matrix(
                    lambda loop: (target(loop) if loop.derivative_on_error else {}) | {loop.measurement: -1.0}
                ),
                matrix(lambda loop: loop.feedforward),
                matrix(lambda loop: loop.washout),
            ],
            -1,
        )
        self._centre, self._low, self._high = tensor(centre), low, high
        self._error_at_centre = each(lambda loop: float(loop.errors(centre)))
        self._bias = each(
            lambda loop: loop.bias + sum(gain * centre[at] for at, gain in loop.feedforward.items())
        )
        self._kp, self._ki, self._kd, self._filter, self._fading, self._anti_windup = (
            each(lambda loop, name=name: getattr(loop, name))  # type: ignore[misc]
            for name in ("kp", "ki", "kd", "filter", "fading", "anti_windup")
        )
        self._memory: tuple[Tensor, ...] | None = None

    def step(self, observations: Tensor, applied: Tensor, known: Tensor) -> Tensor:
        """On the first step, take over from the `applied` action without a bump where it is `known`."""
        error, level, fed, passed = ((observations - self._centre) @ self._reading).chunk(4, -1)
        error = error + self._error_at_centre
        rest = torch.addcmul(fed + self._bias, self._kp, error)
        if self._memory is None:
            self._memory = known * (applied - rest - self._ki * error), level, torch.zeros_like(level), passed
        integral, level_before, slope, average = self._memory
        slope, average = (level - level_before).lerp(slope, self._filter), passed.lerp(average, self._fading)
        rest = torch.addcmul(rest + (passed - average), self._kd, slope)
        added = self._ki * error
        wanted = rest + integral + added
        output = wanted.clamp(self._low, self._high)
        winding = ((wanted - output) * added > 0) * self._anti_windup
        self._memory = integral + added * (1 - winding), level, slope, average
        return output

    def track(self, shortfall: Tensor) -> None:
        """Let each integral take up what a limit kept from its action, as the policy's PID does."""
        assert self._memory is not None
        self._memory = self._memory[0] + shortfall * (self._ki != 0), *self._memory[1:]


@dataclass(frozen=True)
class Caution:
    """How far a controller may stray, and how little its model is trusted."""

    pessimism: float
    proximity: float
    gain_margin: float
    safe_low: np.ndarray  # of each sensor
    safe_high: np.ndarray
    low: np.ndarray  # of each action
    high: np.ndarray
    largest_move: np.ndarray | None = None  # of each action in a step
    # From next observations and actions `[steps, B, D + A]` to the cost of broken constraints, `[steps, B]`.
    constraints: Callable[[Tensor], Tensor] | None = None


class Outcome(NamedTuple):
    """Sums over each window, `[K, C, W]`. The last member is the stressed one."""

    rewards: Tensor
    penalties: Tensor


class Trials:
    """Logged windows in the ensemble, and in one more member whose gain is `gain_margin` times theirs."""

    def __init__(self, model: PlantModel, windows: Windows, caution: Caution, cold: float = 0.0) -> None:
        """The share `cold` of the windows start as after a restart, when the action in force is unknown."""
        runs, fitted = model.runs, model.dynamics
        members = [*range(model.members), 0]
        stressed = replace(
            fitted, linear=fitted.linear[members], inner=fitted.inner[members], outer=fitted.outer[members]
        )
        self.scenarios = Scenarios(stressed, windows, np.append(np.ones(model.members), caution.gain_margin))
        self.model, self.caution, self.steps = model, caution, int(windows.valid.sum())
        self.bounds = tensor(caution.low), tensor(caution.high)
        self._known = tensor(~windows.fresh & (np.arange(len(windows)) >= cold * len(windows)))[:, None]
        self._centre = runs.observations.mean(0)
        self.shortfall = runs.shortfall  # gives the penalties the reward's unit

    def run(self, controllers: Sequence[Controller]) -> Outcome:
        """Try PIDs side by side."""
        pid = BatchedPID(controllers, self._centre, *self.bounds)
        largest = None if self.caution.largest_move is None else tensor(self.caution.largest_move)
        applied = self.scenarios.applied

        def act(observations: Tensor, _: Tensor | None) -> Tensor:
            nonlocal applied
            wanted = pid.step(observations, applied, self._known)
            if largest is None:
                return wanted
            applied = wanted.clamp(applied - largest, applied + largest)
            pid.track(applied - wanted)
            return applied

        return self.rolled_out(act, len(controllers))

    def rolled_out(self, act: Callable[[Tensor, Tensor | None], Tensor], controllers: int) -> Outcome:
        """`act` is given the observations, and at first also the actions in force, NaN where unknown."""
        given, rollout = self.scenarios, Rollout(self.scenarios, controllers)
        departures, actions = [rollout.departure], []
        for step in range(given.steps):
            first = None if step else given.applied.where(self._known > 0, torch.nan)
            actions.append(act(rollout.observations, first))
            rollout.advance(actions[-1])
            departures.append(rollout.departure)
        return self._outcome(torch.stack(departures, 2), torch.stack(actions, 2))

    def logged(self) -> Outcome:
        """Return the outcome of the logged actions themselves."""
        given = self.scenarios
        still = torch.zeros(given.members, 1, given.steps + 1, len(given.windows), len(given.spread))
        return self._outcome(still, given.actions.expand(given.members, 1, -1, -1, -1))

    def scores(self, outcome: Outcome, baseline: Outcome) -> Tensor:
        """Return each controller's gain per step, less the members' spread and any loss under stress."""
        gains = (outcome.rewards - outcome.penalties - baseline.rewards + baseline.penalties).sum(
            2
        ) / self.steps
        disagreement = (gains[:-1].var(0) + (1e-6 * self.shortfall) ** 2).sqrt()
        return gains[:-1].mean(0) - self.caution.pessimism * disagreement + gains[-1].clamp(max=0)

    def _outcome(self, departures: Tensor, actions: Tensor) -> Outcome:
        """The arguments are `[K, C, steps, W, ...]`."""
        given, runs, moved = self.scenarios, self.model.runs, self.model.dynamics.moved.tolist()

        def columns(logged: Tensor, shifts: Tensor) -> list[Tensor]:
            return [
                x + shifts[..., moved.index(at)] if at in moved else x
                for at, x in enumerate(logged.unbind(-1))
            ]

        first = torch.where(self._known > 0, given.applied, actions[:, :, :1])
        previous = torch.cat([first, actions[:, :, :-1]], 2)
        after = columns(given.outcomes, departures[:, :, 1:])
        before = columns(given.observations, departures[:, :, :-1])
        rewards = self.model.reward.of([*before, *after, *actions.unbind(-1), *previous.unbind(-1)])
        straying = ((actions - given.actions) / tensor(runs.deviation[len(after) :])).square().mean(-1)
        penalties = self.caution.proximity * straying
        for at in moved:
            beyond = after[at] - after[at].clamp(
                float(self.caution.safe_low[at]), float(self.caution.safe_high[at])
            )
            penalties = penalties + beyond.abs() * float(_LEAVING_COSTS / runs.deviation[at])
        penalties = self.shortfall * penalties
        if self.caution.constraints:
            table = torch.stack(torch.broadcast_tensors(*after, *actions.unbind(-1)), -1).movedim(2, 0)
            costs = self.caution.constraints(table.detach().flatten(1, 3))
            penalties = penalties + costs.view(table.shape[:-1]).movedim(0, 2)
        return Outcome((rewards * given.valid).sum(2), (penalties * given.valid).sum(2))
