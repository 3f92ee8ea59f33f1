"""Six plants from the process control literature. Their sensors, disturbances, costs and PIDs are ours."""

import numpy as np
from scipy.signal import lfilter

from .plant import Plant

Stream = np.random.Generator


def held(stream: Stream, shape: tuple[int, int], low: float, high: float, rows: float) -> np.ndarray:
    """Draw uniform levels, each held for about `rows`."""
    levels = stream.uniform(low, high, shape)
    return np.take_along_axis(levels, (stream.random(shape) < 1 / rows).cumsum(0) % shape[0], axis=0)


def drift(stream: Stream, shape: tuple[int, int], deviation: float, rows: float) -> np.ndarray:
    """Draw noise with this standard `deviation`, which forgets itself over `rows`."""
    kept, shocks = np.exp(-1 / rows), stream.standard_normal(shape)
    shocks[1:] *= np.sqrt(1 - kept**2)
    return deviation * lfilter([1.0], [1.0, -kept], shocks, axis=0)


def winter(days: np.ndarray) -> np.ndarray:
    """Return a column that is 1 in mid-January and -1 in mid-July."""
    return np.cos(2 * np.pi * (days[:, None] - 15) / 365)


class Heater(Plant):
    """A stirred tank whose electric element has a heat capacity of its own (Seborg et al.)."""

    sensors = {"Temperature": 0.1, "Setpoint": 0.0, "Flow": 0.3, "Inlet": 0.05}
    actuators = {"Heat": (0.0, 100.0)}
    limits = {"Temperature": (50.0, 82.0)}
    seconds, dead_time = 300, 2
    start_state, start_action = (68.0, 50.0), (50.0,)
    gains = ((0.6, 0.04, 0.0),)
    reward_sql = "-pow(lead(Temperature) - Setpoint, 2) - 0.05 * pow(coalesce(Heat - lag(Heat), 0), 2)"

    def inputs(self, stream: Stream, days: np.ndarray, units: int) -> list[np.ndarray]:
        shape = len(days), units
        return [
            held(stream, shape, 63, 73, 200).round(1),
            held(stream, shape, 45, 55, 100) + drift(stream, shape, 1.0, 30),
            15 - 6 * winter(days) + drift(stream, shape, 1.0, 150),
            drift(stream, shape, 2.0, 200),  # heat that is lost or gained unmeasured, in percent
        ]

    def advance(self, state: np.ndarray, action: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        (tank, element), (_, flow, inlet, stray) = state, inputs
        for _ in range(2):  # of 2.5 minutes; the tank's time constant is 50, and the element's 8
            tank = tank + 2.5 / 50 * (flow / 50 * (inlet - tank) + 1.1 * (element + stray))
            element = element + 2.5 / 8 * (action[0] - element)
        return np.stack([tank, element])

    def read(self, state: np.ndarray, inputs: np.ndarray) -> list[np.ndarray]:
        return [state[0], *inputs[:3]]

    def reward(self, errors: np.ndarray, actions: np.ndarray, moves: np.ndarray) -> np.ndarray:
        return -(errors**2) - 0.05 * moves**2


class Reactor(Plant):
    """The exothermic CSTR (Seborg et al.), run just below the temperature at which it ignites."""

    sensors = {"Temperature": 0.05, "Setpoint": 0.0, "Feed": 0.05}
    actuators = {"Coolant": (280.0, 310.0)}
    limits = {"Temperature": (305.0, 336.0)}
    seconds, dead_time = 6, 1
    start_state, start_action = (0.877, 324.5), (300.0,)
    gains = ((0.5, 0.04, 0.5),)
    reward_sql = "-abs(lead(Temperature) - Setpoint) - 0.1 * abs(coalesce(Coolant - lag(Coolant), 0))"

    def inputs(self, stream: Stream, days: np.ndarray, units: int) -> list[np.ndarray]:
        shape = len(days), units
        return [
            held(stream, shape, 316, 330, 150).round(1),
            350 + held(stream, shape, -3, 3, 120) + drift(stream, shape, 0.5, 40),
            1 + drift(stream, shape, 0.02, 150),  # the feed's concentration, unmeasured
        ]

    def advance(self, state: np.ndarray, action: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        (concentration, kelvin), (_, feed, supplied), minutes = state, inputs, 0.025
        for _ in range(4):  # implicit in the concentration, so that a runaway stays finite
            rate = 7.2e10 * np.exp(-8750 / kelvin)
            concentration = (concentration + minutes * supplied) / (1 + minutes * (1 + rate))
            heat = 5e4 / 239 * rate * concentration + 5e4 / 23900 * (action[0] - kelvin)
            kelvin = kelvin + minutes * (feed - kelvin + heat)
        return np.stack([concentration, kelvin])

    def read(self, state: np.ndarray, inputs: np.ndarray) -> list[np.ndarray]:
        return [state[1], *inputs[:2]]

    def reward(self, errors: np.ndarray, actions: np.ndarray, moves: np.ndarray) -> np.ndarray:
        return -np.abs(errors) - 0.1 * np.abs(moves)


class Column(Plant):
    """Wood and Berry's (1973) distillation column: two purities, two flows and strong coupling."""

    sensors = {"Top": 0.02, "TopSetpoint": 0.0, "Bottom": 0.02, "BottomSetpoint": 0.0, "Feed": 0.002}
    actuators = {"Reflux": (1.2, 2.7), "Steam": (1.2, 2.2)}
    limits = {"Top": (94.0, 99.0), "Bottom": (0.0, 4.5)}
    seconds, dead_time = 60, 1
    start_state, start_action = (0.0,) * (6 + 3 * 8), (1.95, 1.71)
    gains = ((0.12, 0.008, 0.0), (-0.035, -0.002, 0.0))
    reward_sql = (
        "-pow(lead(Top) - TopSetpoint, 2) - pow(lead(Bottom) - BottomSetpoint, 2)"
        " - 20 * pow(coalesce(Reflux - lag(Reflux), 0), 2) - 20 * pow(coalesce(Steam - lag(Steam), 0), 2)"
    )

    # From reflux, steam and feed to the top, then to the bottom. An actuator's delay includes `dead_time`.
    _GAINS = np.array([12.8, -18.9, 3.8, 6.6, -19.4, 4.9])[:, None]
    _KEPT = np.exp(-1 / np.array([16.7, 21.0, 14.9, 10.9, 14.4, 13.2]))[:, None]
    _DELAYED = 3 * np.array([0, 2, 8, 6, 2, 3]) + np.array([0, 1, 2, 0, 1, 2])

    def inputs(self, stream: Stream, days: np.ndarray, units: int) -> list[np.ndarray]:
        shape = len(days), units
        return [
            held(stream, shape, 95.7, 96.8, 250).round(2),
            held(stream, shape, 1.5, 2.5, 250).round(2),
            2.45 + held(stream, shape, -0.2, 0.2, 120),
            drift(stream, shape, 0.06, 120),  # the feed's composition, which acts as its flow does
        ]

    def advance(self, state: np.ndarray, action: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        latest = [action[0] - 1.95, action[1] - 1.71, inputs[2] - 2.45 + inputs[3]]
        past = np.concatenate([latest, state[6:]])
        responses = self._KEPT * state[:6] + (1 - self._KEPT) * self._GAINS * past[self._DELAYED]
        return np.concatenate([responses, past[:-3]])

    def read(self, state: np.ndarray, inputs: np.ndarray) -> list[np.ndarray]:
        return [96.25 + state[:3].sum(0), inputs[0], 2.0 + state[3:6].sum(0), inputs[1], inputs[2]]

    def reward(self, errors: np.ndarray, actions: np.ndarray, moves: np.ndarray) -> np.ndarray:
        return -(errors**2) - 20 * moves**2


class Neutraliser(Plant):
    """Henson and Seborg's (1994) pH tank at a constant level. Its gain varies severalfold with the pH."""

    sensors = {"pH": 0.01, "Setpoint": 0.0, "Acid": 0.02}
    actuators = {"Base": (5.0, 25.0)}
    limits = {"pH": (5.0, 9.0)}
    seconds, dead_time = 15, 2
    start_state, start_action = (-4.32e-4, 5.28e-4), (15.6,)
    gains = ((0.4, 0.04, 0.0),)
    reward_sql = "-abs(lead(pH) - Setpoint) - 0.2 * pow(coalesce(Base - lag(Base), 0), 2)"

    def inputs(self, stream: Stream, days: np.ndarray, units: int) -> list[np.ndarray]:
        shape = len(days), units
        return [
            held(stream, shape, 6.0, 7.6, 160).round(1),
            16.6 + held(stream, shape, -1, 1, 100) + drift(stream, shape, 0.1, 40),
            0.55 * np.exp(drift(stream, shape, 0.15, 250)),  # the buffer's flow, unmeasured
        ]

    def advance(self, state: np.ndarray, action: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        acid, buffer, base = inputs[1], inputs[2], action[0]
        flow = acid + buffer + base
        fed = np.stack([3e-3 * acid - 3e-2 * buffer - 3.05e-3 * base, 3e-2 * buffer + 5e-5 * base]) / flow
        return fed + (state - fed) * np.exp(-self.seconds * flow / (207 * 14))

    def read(self, state: np.ndarray, inputs: np.ndarray) -> list[np.ndarray]:
        ph = np.full(state.shape[1], 7.0)
        for halving in range(14):  # the charge balance rises with the pH
            hydrogen = 10**-ph
            first, second = hydrogen * 10**6.35, 10**-10.25 / hydrogen
            charge = (
                state[0] + 1e-14 / hydrogen - hydrogen + state[1] * (1 + 2 * second) / (1 + first + second)
            )
            ph -= np.sign(charge) * 2.5 / 2**halving
        return [ph, *inputs[:2]]

    def reward(self, errors: np.ndarray, actions: np.ndarray, moves: np.ndarray) -> np.ndarray:
        return -np.abs(errors) - 0.2 * moves**2


class Tanks(Plant):
    """Johansson's (2000) quadruple tank at its minimum-phase setting. The upper tanks have no sensors."""

    sensors = {"Level1": 0.03, "Setpoint1": 0.0, "Level2": 0.03, "Setpoint2": 0.0}
    actuators = {"Pump1": (0.0, 10.0), "Pump2": (0.0, 10.0)}
    limits = {"Level1": (8.0, 17.0), "Level2": (8.0, 17.0)}
    seconds, dead_time = 5, 2
    start_state, start_action = (12.4, 12.7, 1.8, 1.4), (3.0, 3.0)
    gains = ((0.25, 0.012, 0.0), (0.25, 0.01, 0.0))
    reward_sql = (
        "-pow(lead(Level1) - Setpoint1, 2) - pow(lead(Level2) - Setpoint2, 2)"
        " - 0.5 * pow(coalesce(Pump1 - lag(Pump1), 0), 2) - 0.5 * pow(coalesce(Pump2 - lag(Pump2), 0), 2)"
    )

    _AREAS = np.array([28.0, 32.0, 28.0, 32.0])[:, None]
    _OUTLETS = np.array([0.071, 0.057, 0.071, 0.057])[:, None]
    _PUMPED = np.array([[0.7, 0.0], [0.0, 0.6], [0.0, 0.4], [0.3, 0.0]]) * [3.33, 3.35]

    def inputs(self, stream: Stream, days: np.ndarray, units: int) -> list[np.ndarray]:
        shape = len(days), units
        leaks = [drift(stream, shape, 0.5, 100) for _ in range(2)]  # in or out of the upper tanks, unmeasured
        return [*(held(stream, shape, 10.5, 14.5, 200).round(1) for _ in range(2)), *leaks]

    def advance(self, state: np.ndarray, action: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        supplied = self._PUMPED @ action
        supplied[2:] += inputs[2:]
        for _ in range(2):
            drained = self._OUTLETS * np.sqrt(2 * 981 * state)
            net = supplied - drained
            net[:2] += drained[2:]
            state = (state + self.seconds / 2 * net / self._AREAS).clip(0, 20)
        return state

    def read(self, state: np.ndarray, inputs: np.ndarray) -> list[np.ndarray]:
        return [state[0], inputs[0], state[1], inputs[1]]

    def reward(self, errors: np.ndarray, actions: np.ndarray, moves: np.ndarray) -> np.ndarray:
        return -(errors**2) - 0.5 * moves**2


class Zone(Plant):
    """A heated room as an RC network of air, walls and radiator, through the seasons."""

    sensors = {"Room": 0.03, "Setpoint": 0.0, "Outside": 0.1, "Sun": 3.0}
    actuators = {"Valve": (0.0, 100.0)}
    limits = {"Room": (17.0, 25.0)}
    seconds, dead_time = 900, 1
    start_state, start_action = (20.0, 17.0, 35.0), (40.0,)
    gains = ((8.0, 0.4, 0.0),)
    reward_sql = (
        "-pow(lead(Room) - Setpoint, 2) - 0.002 * Valve - 0.001 * pow(coalesce(Valve - lag(Valve), 0), 2)"
    )

    def inputs(self, stream: Stream, days: np.ndarray, units: int) -> list[np.ndarray]:
        shape, hour = (len(days), units), 24 * (days[:, None] % 1)
        occupied = (hour >= 7) & (hour < 19)
        daylight = np.maximum(-np.cos(2 * np.pi * hour / 24) - 0.3 * winter(days), 0)
        return [
            (held(stream, shape, 20.5, 22, 400) - 2 * ~occupied).round(1),
            8 - 8 * winter(days) - 3 * np.cos(2 * np.pi * (hour - 3) / 24) + drift(stream, shape, 3.0, 250),
            500 * daylight * (0.6 + drift(stream, shape, 0.3, 60)).clip(0.1, 1),
            occupied * (0.3 + drift(stream, shape, 0.15, 12)).clip(0),  # kW from people, unmeasured
        ]

    def advance(self, state: np.ndarray, action: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        (air, walls, radiator), (_, outside, sun, people), hours = state, inputs, 0.125
        for _ in range(2):  # flows are in kW, and heat capacities in kWh per kelvin
            warmed, stored = 0.2 * (radiator - air), 0.6 * (air - walls)
            radiator = radiator + hours / 0.2 * (0.003 * action[0] * (70 - radiator) - warmed)
            air = air + hours / 1.2 * (warmed - stored + 0.06 * (outside - air) + 0.003 * sun + people)
            walls = walls + hours / 12 * (stored + 0.12 * (outside - walls))
        return np.stack([air, walls, radiator])

    def read(self, state: np.ndarray, inputs: np.ndarray) -> list[np.ndarray]:
        return [state[0], *inputs[:3]]

    def reward(self, errors: np.ndarray, actions: np.ndarray, moves: np.ndarray) -> np.ndarray:
        return -(errors**2) - 0.002 * actions - 0.001 * moves**2


PLANTS: dict[str, Plant] = {
    kind.__name__.lower(): kind() for kind in (Heater, Reactor, Column, Neutraliser, Tanks, Zone)
}
