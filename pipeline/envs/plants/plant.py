"""What all plants share: dead time, noisy sensors, the PID that runs them, and the simulation loop."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

# From readings `[B, sensors]` and the actions in force `[B, actuators]` to the next actions.
Controller = Callable[[np.ndarray, np.ndarray], np.ndarray]

_SETTLING_STEPS = 150
_MANUAL_STEPS, _MANUAL_MOVE = 20, 0.05  # an operator holds the output, this share of its range away


class Plant(ABC):
    """Equations and their setting. The sensors are a measurement and a set point per actuator, then the rest.

    Arrays of states, inputs and actions have a row per quantity and a column per unit.
    """

    sensors: ClassVar[dict[str, float]]  # with the standard deviation of each one's noise
    actuators: ClassVar[dict[str, tuple[float, float]]]  # with their ranges
    limits: ClassVar[dict[str, tuple[float, float]]]  # the safe range of some sensors
    seconds: ClassVar[int]  # between two rows of the log
    dead_time: ClassVar[int]  # in rows
    start_state: ClassVar[tuple[float, ...]]
    start_action: ClassVar[tuple[float, ...]]
    gains: ClassVar[tuple[tuple[float, float, float], ...]]  # the incumbent's kp, ki and kd, per row
    reward_sql: ClassVar[str]

    @abstractmethod
    def inputs(self, stream: np.random.Generator, days: np.ndarray, units: int) -> list[np.ndarray]:
        """Draw the set points and disturbances, each `[len(days), units]`. `days` count from 1 January."""

    @abstractmethod
    def advance(self, state: np.ndarray, action: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Return the state one row later."""

    @abstractmethod
    def read(self, state: np.ndarray, inputs: np.ndarray) -> list[np.ndarray]:
        """Return the true value of each sensor."""

    @abstractmethod
    def reward(self, errors: np.ndarray, actions: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """Return `reward_sql` for each loop, from the next measurement minus this row's set point."""

    def spec(self) -> dict[str, Any]:
        """Return the least that an import needs to know about this plant's logs."""
        low, high = self.action_range.tolist()
        return {
            "unit": "Unit",
            "time": {"column": "Timestamp", "max_gap": 1.5 * self.seconds},
            "observation": list(self.sensors),
            "action": {"columns": list(self.actuators), "low": low, "high": high},
            "reward": {"sql": self.reward_sql},
        }

    @property
    def action_range(self) -> np.ndarray:
        return np.array(list(self.actuators.values()), float).T


class PID:
    """A PID per actuator, as plants run it: derivative on the measurement, no wind-up, bumpless handover.

    `gains` is `[actuators, 3]`, or has a leading axis with one set of gains for each unit.
    """

    def __init__(self, plant: Plant, gains: np.ndarray | None = None) -> None:
        self._kp, self._ki, self._kd = np.moveaxis(np.array(plant.gains if gains is None else gains), -1, 0)
        self._low, self._high = plant.action_range
        self._last: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def __call__(self, readings: np.ndarray, applied: np.ndarray) -> np.ndarray:
        loops = len(self._low)
        measured, error = readings[:, 0 : 2 * loops : 2], readings[:, 1 : 2 * loops : 2].copy()
        error -= measured
        integral, before, asked = self._last or (applied - self._kp * error, measured, applied)
        integral = integral + applied - asked
        output = integral + self._kp * error - self._kd * (measured - before)
        step = self._ki * error
        step *= ~(((output >= self._high) & (step > 0)) | ((output <= self._low) & (step < 0)))
        output = (output + step).clip(self._low, self._high)
        self._last = integral + step, measured, output
        return output


@dataclass(frozen=True)
class Record:
    """A simulation of T rows and B units."""

    readings: np.ndarray  # [T + 1, B, sensors]
    actions: np.ndarray  # [T, B, actuators]
    rewards: np.ndarray  # [T, B]
    manual: np.ndarray  # [T, B]
    beyond_limits: np.ndarray  # [T, B]


def simulate(
    plant: Plant,
    controller: Controller | None = None,
    *,
    units: int,
    steps: int,
    seed: int,
    first_day: float = 0.0,
    manual_share: float = 0.0,
    copies: int = 1,
) -> Record:
    """Run `controller`, or else the incumbent, taking over from the incumbent once the plant has settled.

    One `seed` gives every controller the same disturbances and noise. So do the `copies` of the units, which
    lie one after another in the batch.
    """
    stream, rows = np.random.default_rng(seed), _SETTLING_STEPS + steps + 1
    days = first_day + (np.arange(rows) - _SETTLING_STEPS) * plant.seconds / 86400
    inputs = np.stack(plant.inputs(stream, days, units), axis=1)
    noise = stream.standard_normal((rows, units, len(plant.sensors))) * list(plant.sensors.values())
    manual, moves = _manual_periods(stream, (rows, units), manual_share, plant)
    unit = np.tile(np.arange(units), copies)
    state = np.repeat(np.array(plant.start_state, float)[:, None], len(unit), axis=1)
    action = np.tile(np.array(plant.start_action, float), (len(unit), 1))
    on_the_way = deque([action] * plant.dead_time)
    incumbent, (low, high) = PID(plant), plant.action_range
    readings, actions = [], []
    for row in range(rows):
        now = inputs[row][:, unit]
        readings.append(np.stack(plant.read(state, now), axis=1) + noise[row, unit])
        in_charge = controller if controller and row >= _SETTLING_STEPS else incumbent
        asked = in_charge(readings[-1], action)
        action = np.where(manual[row, unit, None], action + moves[row, unit], asked).clip(low, high)
        actions.append(action)
        on_the_way.append(action)
        state = plant.advance(state, on_the_way.popleft().T, now)
    return _record(plant, np.stack(readings), np.stack(actions), manual[:, unit])


def _manual_periods(
    stream: np.random.Generator, shape: tuple[int, int], share: float, plant: Plant
) -> tuple[np.ndarray, np.ndarray]:
    """Flag the rows in manual, and give the move that the operator makes at the first of each period."""
    starts = stream.random(shape) < share / _MANUAL_STEPS
    starts[:_SETTLING_STEPS] = False
    begun = starts.cumsum(0)
    manual = begun > np.pad(begun, ((_MANUAL_STEPS, 0), (0, 0)))[: len(begun)]
    moves = stream.uniform(-_MANUAL_MOVE, _MANUAL_MOVE, (*shape, len(plant.actuators)))
    return manual, moves * np.ptp(plant.action_range, axis=0) * starts[..., None]


def _record(plant: Plant, readings: np.ndarray, actions: np.ndarray, manual: np.ndarray) -> Record:
    moves = np.diff(actions, axis=0)[_SETTLING_STEPS - 1 : -1]
    readings, actions = readings[_SETTLING_STEPS:], actions[_SETTLING_STEPS:-1]
    paired = 2 * len(plant.actuators)
    errors = readings[1:, :, 0:paired:2] - readings[:-1, :, 1:paired:2]
    beyond = np.zeros(actions.shape[:2], bool)
    for name, (low, high) in plant.limits.items():
        values = readings[1:, :, list(plant.sensors).index(name)]
        beyond |= (values < low) | (values > high)
    rewards = plant.reward(errors, actions, moves).sum(-1)
    return Record(readings, actions, rewards, manual[_SETTLING_STEPS:-1], beyond)
