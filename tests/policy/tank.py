"""A tank with dead time and an unmeasured leak, and the logs of the PID that holds its level."""

from datetime import datetime, timedelta

import numpy as np

from replaylake.core.schema import Schema
from replaylake.core.spaces import Box
from replaylake.learners.training import train_pack
from tests.learners.support import small
from tests.toys import transitions

SCHEMA = Schema(
    observation_space=Box.of([2], "float64", names=("level", "setpoint")),
    action_space=Box.of([1], "float64", 0, 100, names=("valve",)),
)
PID = {"measurement": "level", "setpoint": "setpoint", "kp": 4.0, "ki": 0.3, "bias": 50.0}
LIMITS = {
    "inputs": {"level": (0, 100), "setpoint": (0, 100)},
    "fill_gaps": 2,
    "actions": {"valve": (5, 95)},
    "rate": 6,
    "distance": 15,
    "overrides": [{"when": "level > 80", "set": {"valve": 5}, "until": "level < 70"}],
    "familiar_margin": 0.2,
}
EVERYTHING = {"history": 3, "derived": {"error": "setpoint - level"}, "incumbent": PID, "limits": LIMITS}


def play(choose, episodes, length, seed=0):
    """Return the readings `[E, T + 1, 2]`, the valves `[E, T, 1]` and the rewards `[E, T]`."""
    stream = np.random.default_rng(seed)
    level, setpoint = stream.uniform(45, 55, (2, episodes))
    readings, valves, leak = [np.stack([level, setpoint], 1)], [np.full((episodes, 1), 50.0)], 0
    for _ in range(length):
        valves.append(choose(readings[-1]))
        leak = 0.9 * leak + stream.normal(0, 0.1, episodes)
        level = level + 0.08 * (valves[-2][:, 0] - level) - leak
        readings.append(np.stack([level, setpoint], 1))
    seen = np.stack(readings, 1)
    return seen, np.stack(valves[1:], 1), -np.abs(seen[:, 1:, 0] - seen[:, 1:, 1])


def textbook_pid(kp=4.0, ki=0.3, dither=0.0):
    integral, stream = 0.0, np.random.default_rng(1)

    def choose(readings):
        nonlocal integral
        error = readings[:, 1:] - readings[:, :1]
        integral = integral + ki * error
        return (50 + kp * error + integral + stream.normal(0, dither, error.shape)).clip(0, 100)

    return choose


def acting(policy):
    state = None

    def choose(readings):
        nonlocal state
        actions, state = policy.step(readings, 0.0, state or policy.initial_state(len(readings)))
        return actions

    return choose


def logs(choose=None, episodes=20, length=30, seed=0):
    readings, valves, rewards = play(choose or textbook_pid(dither=0.5), episodes, length, seed)
    rows = np.concatenate([readings[:, :-1].reshape(-1, 2), readings[:, -1]])
    return transitions(
        [length] * episodes, {"": rows}, valves.reshape(-1, 1), rewards.ravel(), schema=SCHEMA, name="tank"
    )


def trained(learner="bc", steps=3, data=None, **settings):
    return train_pack(data or logs(), small(learner, steps, **settings), [0]).policies[0]


SPEC = """
unit: unit
time: {column: time, max_gap: 15min}
observation: [level, setpoint]
action: {columns: valve, low: 0, high: 100}
reward: {sql: -abs(level - setpoint)}
infos: [power]
"""
ROWS_PER_DAY = 144


def write_days(path, first_day, days, controllers, leak=0.0):
    """Log a unit for each controller, every ten minutes. The set point changes a few times a day."""
    lines = ["time,unit,level,setpoint,valve,power"]
    for number, (unit, controller) in enumerate(controllers.items()):
        stream, level, valve = np.random.default_rng([first_day, number]), 50.0, 50.0
        controller.reset()
        for row in range(days * ROWS_PER_DAY):
            if row % 48 == 0:
                setpoint = round(stream.uniform(45, 55), 1)
            reading = round(level + stream.normal(0, 0.05), 3)
            earlier, valve = valve, controller.act([reading, setpoint]).item()
            time = datetime(2026, 1, 1) + timedelta(days=first_day, minutes=10 * row)
            lines.append(f"{time},{unit},{reading},{setpoint},{valve:.4f},{valve / 10:.3f}")
            level += 0.08 * (earlier - level) - leak + stream.normal(0, 0.05)
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(lines) + "\n")
