"""The whole identification: the incumbent, outside inputs, dynamics, reward, and whether to believe them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...core.transitions import Transitions
from .dynamics import Dynamics, Regression, fit_dynamics, learn_hidden_units
from .incumbent import Loop, find_pid
from .replay import Rollout, Scenarios, tensor
from .reward import RewardModel
from .runs import Runs, Windows

HORIZON = 30  # steps over which predictions are tested
_NEURAL_MUST_REACH = 0.97  # of the linear model's error
_RESPONSE_STEPS = 150
_COMPARED, _CONTRADICTION = 8, 2.0  # members of two models, and the standard deviations that tell them apart
_LEAST_REWARD_EXPLAINED = 0.9
# Feedback leaves mostly disturbances to be predicted, so a model of a PID's logs may have a larger error.
_LARGEST_ERROR, _LARGEST_ERROR_UNDER_PID = 0.3, 1.0
_MOST_DOUBT = 0.3  # the members' standard deviation in a step response, as a share of it


@dataclass(frozen=True)
class PlantModel:
    runs: Runs  # that it was fitted to
    incumbent: list[Loop] | None
    dynamics: Dynamics
    reward: RewardModel
    errors: dict[str, float]  # of each kind of model tried, on held-out runs; predicting no change has 1

    @property
    def members(self) -> int:
        return len(self.dynamics.linear)

    @property
    def outside(self) -> np.ndarray:
        """Flag the sensors that the actions do not move, such as set points and the weather."""
        return ~np.isin(np.arange(len(self.runs.sensors)), self.dynamics.moved)

    @property
    def held_out_error(self) -> float:
        return self.errors["neural" if self.dynamics.neural else "linear"]

    def step_responses(self) -> np.ndarray:
        """Return `[actions, steps, K, sensors]`: how far each sensor moves per unit of a lasting step."""
        windows = Windows.cut(self.runs, _RESPONSE_STEPS).sample(np.random.default_rng(0), 16)
        scenarios = Scenarios(self.dynamics, windows)
        sizes = 0.01 * self.runs.deviation[len(self.runs.sensors) :]
        rollout, responses = Rollout(scenarios, len(sizes)), []
        steps = tensor(np.diag(sizes))[:, None].expand(self.members, -1, len(windows), -1)
        for actions in scenarios.actions:
            rollout.advance(actions + steps)
            responses.append((rollout.departure.mean(2) @ scenarios.spread).numpy())
        return np.stack(responses).transpose(2, 0, 1, 3) / sizes[:, None, None, None]

    @property
    def regulates(self) -> bool:
        """Whether the actions hold sensors at targets, the kind of task that the model is made for."""
        moving = self.runs.varies[len(self.runs.sensors) :]
        if self.incumbent and all(
            loop.ki or not moves for loop, moves in zip(self.incumbent, moving, strict=True)
        ):
            return True
        return len(self.reward.targets(len(self.runs.sensors), self.dynamics.moved)) >= moving.sum()

    @cached_property
    def doubt(self) -> str | None:
        """Why the model must not be acted on, or None if it has passed its checks."""
        if self.reward.explained < _LEAST_REWARD_EXPLAINED:
            share = max(self.reward.explained, 0)
            return f"No short formula of the logged signals gives the reward: the best explains {share:.0%}."
        if not self.regulates:
            return (
                "These are not the logs of a regulated plant: no integrating PID wrote them, and the reward "
                "does not give each action a sensor to hold at a target. A model of a gait or a manoeuvre "
                "can predict the logs well, and still be wrong about any other controller."
            )
        if self.incumbent and self.unidentified:
            return self.unidentified
        if not self.held_out_error <= (_LARGEST_ERROR_UNDER_PID if self.incumbent else _LARGEST_ERROR):
            return (
                f"The model does not predict held-out runs: over {HORIZON} steps its error is "
                f"{self.held_out_error:.0%} of that of predicting no change."
            )
        return self.unidentified

    @cached_property
    def unidentified(self) -> str | None:
        """Why the logs cannot identify the plant and the step test that would, or None if they can."""
        runs, responses = self.runs, self.step_responses()
        doubtful = [at for at in range(len(runs.actuators)) if not self._is_clear(at, responses[at])]
        if not doubtful:
            return None
        names = " and ".join(runs.actuators[at] for at in doubtful)
        return (
            f"The logs cannot identify the plant: they do not show what {names} would do if moved otherwise. "
            + " ".join(self._step_test(at) for at in doubtful)
        )

    def _is_clear(self, action: int, responses: np.ndarray) -> bool:
        """Whether the members agree on an action's effect, and it has the sign that the PID assumes."""
        runs = self.runs
        if not runs.varies[len(runs.sensors) + action]:
            return len(runs.actuators) > 1 and bool(
                runs.varies[len(runs.sensors) :].any()
            )  # it is left alone
        early = responses[: max(HORIZON, 2 * self.dynamics.history.lags)]
        size = np.sqrt(np.square(early.mean(1)).mean(0))
        clear = np.sqrt(early.var(1, ddof=1).mean(0)) < _MOST_DOUBT * size
        if not self.incumbent:
            return bool(clear.any())
        loop = self.incumbent[action]
        return bool(clear[loop.measurement] and early[..., loop.measurement].mean() * (loop.kp + loop.ki) > 0)

    def _step_test(self, action: int) -> str:
        runs, loop = self.runs, self.incumbent and self.incumbent[action]
        name, span = runs.actuators[action], runs.high[action] - runs.low[action]
        size = np.clip(2 * runs.actions[:, action].std(), 0.03 * span, 0.1 * span)
        hold = int(np.clip(3 * abs(loop.kp / loop.ki), HORIZON, 500)) if loop and loop.ki else 2 * HORIZON
        test = f"In manual, step {name} up and down by {size:.2g}, eight times, for {hold} rows each"
        if not loop:
            return f"{test}."
        shift = 4 * loop.errors(runs.observations).std()
        return f"{test}; or step the set point of {runs.sensors[loop.measurement]} likewise, by {shift:.2g}."


def fit_plant(
    data: Transitions,
    seed: int = 0,
    members: int = 5,
    neural: bool | None = None,
    hidden: int = 12,
    updates: int = 900,
) -> PlantModel:
    """Identify a plant from its logs. By default a neural residual is kept if it predicts better."""
    runs, stream = Runs.of(data), np.random.default_rng([seed, 1])
    incumbent, regression, every = find_pid(runs), Regression(runs), np.ones(len(runs), bool)
    moved = moved_sensors(regression, incumbent or [])
    reward = RewardModel.fit(runs, np.isin(np.arange(len(runs.sensors)), moved), stream)
    history = regression.best_history(plant_inputs(runs, incumbent or []), moved)
    if incumbent and (scheduled := _scheduled(runs, incumbent)):
        wider = regression.best_history(np.union1d(history.signals, scheduled), moved)
        without, with_them = (
            PlantModel(runs, incumbent, fit_dynamics(runs, each, moved, every, stream, _COMPARED), reward, {})
            for each in (history, wider)
        )
        history = wider if _contradicts(with_them, without) else history
    tests = Windows.cut(runs, HORIZON, runs.held_out).sample(stream, 300)
    best = fit_dynamics(runs, history, moved, ~runs.held_out, stream, members)
    errors = {"linear": _prediction_error(best, tests)}
    if neural or (neural is None and errors["linear"] > 0.01):
        inner = learn_hidden_units(runs, best, seed, hidden, updates)
        residual = fit_dynamics(runs, history, moved, ~runs.held_out, stream, members, inner)
        errors["neural"] = _prediction_error(residual, tests)
        if neural or errors["neural"] < _NEURAL_MUST_REACH * errors["linear"]:
            best = residual
    dynamics = fit_dynamics(runs, history, moved, every, stream, members, best.inner)
    return PlantModel(runs, incumbent, dynamics, reward, errors)


def moved_sensors(regression: Regression, loops: list[Loop]) -> np.ndarray:
    """Return the sensors whose future the actions help to predict, directly or through others (Granger)."""
    runs, size = regression.runs, len(regression.runs.sensors)
    moved = {loop.measurement for loop in loops if loop.kp or loop.ki}
    outside = {at for at in range(size) if _jumps(runs, at)} | {loop.setpoint for loop in loops}
    sure = [at for at in range(size) if at in outside - moved]
    actions = list(range(size, size + len(runs.actuators)))
    spans = min(regression.history.spans, 12)

    def share(sensor: int, given: list[int]) -> float:
        without, with_them = (
            regression.misfit(np.array([sensor, *given, *more]), spans)[sensor]
            for more in ([], [*moved, *actions])
        )
        return 1 - with_them / without

    while unknown := [at for at in range(size) if at not in moved and at not in sure]:
        found = {at for at in unknown if share(at, sure + unknown) > 0.02 or share(at, sure) > 0.25}
        if not found:
            break
        moved |= found
    return np.array(sorted(moved or unknown or range(size)))


def _jumps(runs: Runs, sensor: int) -> bool:
    """Whether a sensor is constant but for a few large jumps, as set points and modes are."""
    changes = np.abs(runs.outcomes[:, sensor] - runs.observations[:, sensor])
    jumps = changes[changes > 0]
    return not len(jumps) or (
        len(jumps) < 0.1 * len(runs) and np.median(jumps) > 0.3 * runs.deviation[sensor]
    )


def plant_inputs(runs: Runs, loops: list[Loop]) -> np.ndarray:
    """Return the signals that may drive the plant.

    A set point acts only through the controller. Leaving it out, with any logged error that would give it
    away, is what lets its changes identify the plant.
    """
    left_out = {loop.setpoint for loop in loops} - {loop.measurement for loop in loops}
    for loop in loops:
        errors = loop.errors(runs.observations)[:, None]
        distances = np.minimum(*(np.abs(runs.observations - sign * errors).mean(0) for sign in (1, -1)))
        if loop.setpoint is not None:
            left_out |= set(np.flatnonzero(distances < 0.05 * np.abs(errors).mean()).tolist()) - {
                loop.measurement
            }
    return np.array([at for at in range(runs.signals.shape[1]) if at not in left_out])


def _scheduled(runs: Runs, loops: list[Loop]) -> list[int]:
    """Return the set points that jump at regular times, as other things may then do that were not logged."""
    found = []
    for at in {loop.setpoint for loop in loops if loop.setpoint is not None and not runs.episodic}:
        jumps = np.flatnonzero(runs.outcomes[:, at] != runs.observations[:, at])
        cycles = jumps[2:] - jumps[:-2]  # up and down again
        if (
            len(cycles) >= 10
            and _jumps(runs, at)
            and np.mean(abs(cycles / np.median(cycles) - 1) < 0.15) > 0.4
        ):
            found.append(at)
    return found


def _contradicts(wider: PlantModel, narrower: PlantModel) -> bool:
    """Whether a model that lets set points act on the plant rules out one that does not (Hausman's test).

    Occupants who arrive as the set point rises would otherwise pass for the heating's effect. The wider model
    learns that effect only from rows in manual or at a bound, so it is used only where it is clear.
    """
    ours, theirs = (model.step_responses()[:, :HORIZON] for model in (wider, narrower))
    distances = np.abs(ours.mean(2) - theirs.mean(2)) / ours.std(2, ddof=1).clip(1e-300)
    own = [distances[action, :, loop.measurement].mean() for action, loop in enumerate(wider.incumbent or ())]
    return max(own) > _CONTRADICTION and not wider.unidentified


def _prediction_error(dynamics: Dynamics, windows: Windows) -> float:
    """Run the members freely on the logged actions and outside inputs: a replay without residuals."""
    runs, rows = windows.runs, windows.rows.T
    # An episode's first steps have no history to be predicted from, so they keep their residuals.
    known = runs.age[windows.rows, None] >= min(dynamics.history.lags - 1, 4)
    scenarios = Scenarios(dynamics, windows, shocks=-dynamics.residuals(runs, windows.rows) * known)
    rollout, errors = Rollout(scenarios), []
    for actions in scenarios.actions:
        rollout.advance(actions.expand(scenarios.members, 1, -1, -1))
        errors.append(rollout.departure.mean((0, 1)).double().numpy())
    valid = windows.valid.T
    moves = (runs.outcomes[rows] - runs.observations[rows[0]])[valid][:, dynamics.moved]
    return float(
        np.sqrt(np.square(np.stack(errors)[valid]).sum(0) / np.square(moves).sum(0).clip(1e-300)).mean()
    )
