"""Tuning a PID with feedforward in the plant model, by an evolution strategy that starts at the incumbent."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from ...engine.plant.incumbent import Loop
from ...engine.plant.model import HORIZON, PlantModel
from .trials import Controller, Outcome, Trials

_POPULATION, _MOST_INPUTS = 24, 6
_SHARES_OF_THE_WAY = (1.0, 0.9, 0.8, 0.7, 0.55, 0.4, 0.2)
_WORTH_TYPING = 0.01  # the share of the gain that an optional term must bring


class Knob(NamedTuple):
    """One number that is searched. At 0 it leaves the loop as it began."""

    action: int
    name: str  # of a field of `Loop`
    unit: float
    sensor: int | None = None

    @property
    def optional(self) -> bool:
        return self.name in ("level", "feedforward", "washout", "kd", "filter")


def first_guess(model: PlantModel) -> list[Loop]:
    """Where no PID wrote the logs, give each action a gentle loop on the rewarded sensor it moves most."""
    runs, size = model.runs, len(model.runs.sensors)
    responses = model.step_responses()[:, :HORIZON].mean(2)
    peaks = np.take_along_axis(responses, np.abs(responses).argmax(1)[:, None], 1)[:, 0]
    targets = model.reward.targets(size, model.dynamics.moved)
    free, loops = list(targets) or model.dynamics.moved.tolist(), []
    for action, peak in enumerate(peaks):
        sensor = max(free, key=lambda at, peak=peak: abs(peak[at]) / runs.deviation[at])
        free = [at for at in free if at != sensor] or free
        setpoint, level = targets.get(sensor, (None, float(runs.observations[:, sensor].mean())))
        kp = 0.5 / peak[sensor] if peak[sensor] and runs.varies[size + action] else 0.0
        loops.append(
            Loop(sensor, setpoint, level, kp, kp / HORIZON, bias=float(runs.actions[:, action].mean()))
        )
    return loops


def tune(
    start: Controller,
    trials: Callable[[], tuple[Trials, Outcome]],
    stream: np.random.Generator,
    generations: int,
    on_generation: Callable[[int, float], None],
) -> list[Controller]:
    """Return the best PID near `start`, then some on the way back to `start`.

    `trials` draws windows, with the outcome to beat on them.
    """
    trial, baseline = trials()
    model = trial.model
    knobs, centre = _knobs(model, start), model.runs.observations.mean(0)

    def scores(points: np.ndarray) -> np.ndarray:
        controllers = [_turned(start, knobs, point, centre) for point in points]
        return trial.scores(trial.run(controllers), baseline).nan_to_num(-np.inf).numpy()

    # The mean moves to the best third, and the covariance learns their steps (rank-mu CMA).
    mean, covariance = np.zeros(len(knobs)), 0.5**2 * np.eye(len(knobs))
    weights = np.log(_POPULATION // 3 + 0.5) - np.log(1 + np.arange(_POPULATION // 3))
    weights /= weights.sum()
    rate, path = min(0.3, 3 / len(knobs)), np.zeros(len(knobs))
    for generation in range(generations):
        if generation % 3 == 2:
            trial, baseline = trials()
        steps = stream.standard_normal((_POPULATION // 2, len(knobs))) @ np.linalg.cholesky(covariance).T
        steps = np.vstack([steps, -steps])
        found = scores(mean + steps)
        best = steps[np.argsort(-found)[: len(weights)]]
        mean, path = mean + weights @ best, 0.6 * path + 0.4 * weights @ best
        covariance += rate * ((best.T * weights) @ best + np.outer(path, path) - 1.1 * covariance)
        on_generation(generation + 1, float(found.max()))
    point = _without_idle_terms(mean, knobs, scores)
    return [_turned(start, knobs, share * point, centre) for share in _SHARES_OF_THE_WAY]


def _without_idle_terms(
    point: np.ndarray, knobs: list[Knob], scores: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Put back to 0 as many optional knobs as cost little together, the least useful first."""
    optional = np.flatnonzero([knob.optional for knob in knobs])
    alone = scores(point * (1 - np.eye(len(point))[optional]))
    dropped = np.eye(len(point))[optional[np.argsort(-alone)]].cumsum(0)
    points = np.vstack([point, point * (1 - dropped)])
    found = scores(points)
    return points[np.flatnonzero(found >= found.max() - _WORTH_TYPING * abs(found.max()))[-1]]


def _knobs(model: PlantModel, start: Controller) -> list[Knob]:
    runs, size, knobs = model.runs, len(model.runs.sensors), []
    with np.errstate(invalid="ignore", divide="ignore"):
        related = np.nan_to_num(np.corrcoef(runs.signals.T))[:size, size:]
    for action, loop in enumerate(start):
        if not (loop.kp or loop.ki):
            continue
        proportional = loop.kp if loop.kp * loop.ki >= 0 and abs(loop.kp) > abs(loop.ki) else loop.ki
        spread = runs.deviation[size + action]
        knobs += [
            Knob(action, "kp", proportional),
            Knob(action, "ki", loop.ki or proportional / 100),
            Knob(action, "kd", max(loop.kd, proportional, key=abs)),
            Knob(action, "filter", 1.0),
            Knob(action, "level", 0.1 * float(np.median(np.abs(loop.errors(runs.observations))))),
        ]
        if runs.episodic:
            knobs.append(Knob(action, "bias", 0.05 * spread))
        # A sensor that only reads an action back would feed the controller its own output.
        inputs = [
            at
            for at in range(size)
            if runs.varies[at] and at != loop.measurement and related[at].max() < 0.98
        ]
        inputs.sort(key=lambda at, loop=loop, action=action: (at != loop.setpoint, -abs(related[at, action])))  # type: ignore[misc]
        inputs = [at for at in inputs if model.outside[at]][:_MOST_INPUTS] + [
            at for at in inputs if not model.outside[at]
        ][:2]
        for at in inputs:
            knobs.append(Knob(action, "feedforward", 0.4 * spread / runs.deviation[at], at))
            if model.outside[at]:
                knobs.append(Knob(action, "washout", 0.6 * spread / runs.deviation[at], at))
        knobs.append(Knob(action, "fading", 1.0))
    return knobs


def _turned(start: Controller, knobs: list[Knob], point: np.ndarray, centre: np.ndarray) -> Controller:
    loops: list[dict[str, Any]] = [
        dict(vars(loop), feedforward=dict(loop.feedforward), washout={}, anti_windup=True) for loop in start
    ]
    for (action, name, unit, sensor), turn in zip(knobs, point.clip(-8, 8).tolist(), strict=True):
        loop = loops[action]
        if sensor is not None:
            if turn:
                loop[name][sensor] = loop[name].get(sensor, 0.0) + unit * turn
                loop["bias"] -= unit * turn * centre[sensor] * (name == "feedforward")
        elif name in ("kp", "ki"):
            loop[name] = unit * float(np.exp(turn))
        elif name == "kd":
            loop[name] = unit * max(0.0, loop[name] / unit + float(np.sinh(turn)))
        elif name == "filter":
            loop[name] = float(np.clip(loop[name] + 0.3 * turn, 0, 0.95))
        elif name == "fading":
            loop[name] = float(expit(logit(0.8) + turn))
        else:
            loop[name] += unit * turn
    return [Loop(**loop) for loop in loops]
