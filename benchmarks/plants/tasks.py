"""The plants, log sets and scoring runs of the benchmark, and the reference that `auto` is held against."""

from collections.abc import Callable

import numpy as np

from replaylake.envs.plants import PID, PLANTS, Record, simulate
from replaylake.envs.plants.plant import Controller

# Methods and their settings were developed on the first three, with log seeds below 100.
TUNING = ("heater", "reactor", "column")
HELD_OUT = ("neutraliser", "tanks", "zone")
LOG_SEEDS = (100, 101, 102, 103, 104)  # each log set is trained on once, with its own number as the seed

# The logs start on 1 January and last 6,000 rows. Policies are scored on the days that follow them.
LOG_STEPS = 6000
SCORING = {"units": 16, "steps": 1500, "seed": 9000}
_SEARCH = {"units": 8, "steps": 750, "seed": 8000}
_POPULATION, _ELITE, _GENERATIONS = 32, 6, 14


def scored(name: str, controller: Controller | None = None) -> Record:
    """Run a controller, by default the incumbent, on disturbances that no log and no search has seen."""
    return simulate(PLANTS[name], controller, first_day=_day_after_the_logs(name), **SCORING)


def tuned_gains(name: str) -> np.ndarray:
    """Search the true simulator for the PID's best kp, ki and kd, by the cross-entropy method."""
    plant, stream = PLANTS[name], np.random.default_rng(0)
    incumbent = np.array(plant.gains)
    unit = np.where(incumbent == 0, incumbent[:, :1], incumbent)
    mean, spread = np.zeros(unit.shape), np.ones(unit.shape)
    for _ in range(_GENERATIONS):
        exponents = mean + spread * stream.standard_normal((_POPULATION, *unit.shape))
        controller = PID(plant, (unit * np.exp(exponents)).repeat(_SEARCH["units"], axis=0))
        record = simulate(
            plant, controller, first_day=_day_after_the_logs(name), copies=_POPULATION, **_SEARCH
        )
        elite = exponents[np.argsort(-record.rewards.mean(0).reshape(_POPULATION, -1).mean(1))[:_ELITE]]
        mean, spread = elite.mean(0), np.sqrt(np.square(elite - mean).mean(0))
    return unit * np.exp(mean)


def driven_by(step: Callable[..., tuple[np.ndarray, object]], state: object) -> Controller:
    """Turn a policy's `step` and initial state into a controller that is told the action in force."""

    def controller(readings: np.ndarray, applied: np.ndarray) -> np.ndarray:
        nonlocal state
        actions, state = step({"": readings}, np.zeros(len(readings)), state, applied=applied)
        return actions

    return controller


def _day_after_the_logs(name: str) -> float:
    return LOG_STEPS * PLANTS[name].seconds / 86400
