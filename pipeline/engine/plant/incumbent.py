"""Finding the PID that wrote the logs, by regressing each action's change on the change of its terms."""

from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np
from scipy.ndimage import binary_dilation, binary_opening
from scipy.signal import lfilter

from .runs import Runs

_FILTERS = (0.0, 0.3, 0.5, 0.7, 0.85)
_SEARCH_ROWS, _SUMMED = 20_000, 20
_LEAST_EXPLAINED = 0.7


@dataclass(frozen=True)
class Loop:
    """One action's PID, with gains per step in plant units. Sensors are named by their columns."""

    measurement: int
    setpoint: int | None  # None where it is constant
    level: float = 0.0  # the constant set point, or an offset to the sensor that holds it
    kp: float = 0.0
    ki: float = 0.0
    kd: float = 0.0
    filter: float = 0.0
    derivative_on_error: bool = False
    anti_windup: bool = True
    bias: float = 0.0
    feedforward: dict[int, float] = field(default_factory=dict)
    washout: dict[int, float] = field(default_factory=dict)  # gains on a sensor minus its recent average
    fading: float = 0.9  # the share of that average that is kept each step
    explained: float = 0.0  # the share of the logged action's movement that it accounts for

    def errors(self, observations: np.ndarray) -> np.ndarray:
        target = self.level + (0 if self.setpoint is None else observations[..., self.setpoint])
        return target - observations[..., self.measurement]


def find_pid(runs: Runs) -> list[Loop] | None:
    """Return a loop per action, or None unless a PID explains every action that moves."""
    loops = [_find_loop(runs, action) for action in range(len(runs.actuators))]
    found = [loop for loop in loops if loop and loop.explained >= _LEAST_EXPLAINED]
    return found if len(found) == len(loops) and any(loop.kp or loop.ki for loop in found) else None


def _find_loop(runs: Runs, action: int) -> Loop | None:
    output = runs.actions[:, action]
    if not np.ptp(output):
        return Loop(0, None, bias=output[0], explained=1.0)
    moves, rows = np.diff(output, prepend=0), _rows_in_auto(runs, action)
    if len(rows) < 5 * _SUMMED or not (pairs := _likely_pairs(runs, action, rows, moves)):
        return None
    fits = [_fit_gains(runs, pair, rows, moves) for pair in pairs]
    # Of fits that are about as good, the first has a set point among the sensors.
    loop = next(fit for fit, misfit in fits if misfit <= 1.1 * min(misfit for _, misfit in fits))
    return _with_bias(loop, runs, action)


def _rows_in_auto(runs: Runs, action: int) -> np.ndarray:
    """Leave out steps at a bound, and those on which the output was held for long, as in manual."""
    output = runs.actions[:, action]
    bound = (output <= max(runs.low[action], output.min())) | (output >= min(runs.high[action], output.max()))
    still = np.diff(output, prepend=np.nan) == 0
    length = 4 if still.mean() < 0.3 else 30  # a coarsely logged output often stays put in auto too
    held = binary_dilation(binary_opening(still, np.ones(length, bool)))
    unusable = bound | np.roll(bound, 1) | held
    return np.flatnonzero(~unusable & ~runs.spiked & (runs.age >= 2))[:_SEARCH_ROWS]


def _likely_pairs(runs: Runs, action: int, rows: np.ndarray, moves: np.ndarray) -> list[Loop]:
    """Return the best pairs of measurement and set point, then the best measurement with a constant one."""
    size, output = len(runs.sensors), runs.actions[:, action]
    values = (runs.observations - runs.observations.mean(0))[rows]
    changes = np.diff(runs.observations, axis=0, prepend=0)
    # Wild moves are an operator's or follow a set point's jump. Bounding their rows keeps both from ruling.
    weights = 1 / np.maximum(1, np.abs(moves[rows]) / (np.quantile(np.abs(moves[rows]), 0.9) + 1e-300))
    columns = np.column_stack([values, changes[rows], changes[rows - 1], np.ones(len(rows)), moves[rows]])
    columns *= weights[:, None]
    gram, unit = columns.T @ columns, np.eye(3 * size + 2)

    def misfit(measurement: int, setpoint: int | None) -> float:
        picks = [unit[measurement], unit[size + measurement], unit[2 * size + measurement], unit[-2]]
        if setpoint is not None:
            offset = (runs.observations[:, measurement] - runs.observations[:, setpoint]).mean()
            picks[0] = picks[0] - unit[setpoint] + offset * picks.pop()
            picks += [unit[size + setpoint], unit[2 * size + setpoint]]
        basis = np.array(picks)
        basis /= np.sqrt(np.einsum("ij,jk,ik->i", basis, gram, basis).clip(1e-300))[:, None]
        linked = basis @ gram[-1]
        return gram[-1, -1] - linked @ np.linalg.solve(
            basis @ gram @ basis.T + 1e-9 * np.eye(len(basis)), linked
        )

    measurable = [
        at for at in range(size) if runs.varies[at] and not _echoes(runs.observations[:, at], output)
    ]
    pairs = [
        (one, other)
        for one, other in product(measurable, range(size))
        if one != other and _follows(runs, one, other)
    ]

    def rank(pair: tuple[int, int]) -> float:
        """Without an integral or noise, many pairs fit exactly. The set point is then the nearest sensor."""
        measured, target = runs.observations[:_SEARCH_ROWS, pair].T
        distance = np.abs(measured - target).mean() / runs.deviation[pair[0]]
        return misfit(*pair) + 1e-6 * gram[-1, -1] * min(distance, 10)

    best_pairs = sorted(pairs, key=rank)[:2]
    best_alone = sorted(((at, None) for at in measurable), key=lambda pair: misfit(*pair))[:1]
    return [Loop(*pair) for pair in (*best_pairs, *best_alone)]


def _echoes(sensor: np.ndarray, output: np.ndarray) -> bool:
    """Whether a sensor only reads the action back, as a valve's position does."""
    return max(np.corrcoef(sensor[1:], logged)[0, 1] for logged in (output[1:], output[:-1])) > 0.995


def _follows(runs: Runs, measurement: int, setpoint: int) -> bool:
    """Whether the two are in like units, and it is the first that moves towards the second."""
    now, then = runs.observations[:_SEARCH_ROWS], runs.outcomes[:_SEARCH_ROWS]
    error = now[:, setpoint] - now[:, measurement]
    if abs(error.mean()) > 10 * now[:, measurement].std():
        return False
    own, other = ((then[:, at] - now[:, at]) for at in (measurement, setpoint))
    if abs(lead := np.mean(own != 0) - np.mean(other != 0)) > 0.05:
        return bool(lead > 0)
    return bool(own @ error > -other @ error)


def _fit_gains(runs: Runs, loop: Loop, rows: np.ndarray, moves: np.ndarray) -> tuple[Loop, float]:
    """Return the simplest loop on this pair that fits the moves, and the size of what it leaves."""
    changes = np.diff(runs.observations, axis=0, prepend=0) * (runs.age > 0)[:, None]
    errors = loop.errors(runs.observations)
    slope = -changes[:, loop.measurement]
    error_slope = slope if loop.setpoint is None else slope + changes[:, loop.setpoint]
    centre = errors.mean() if loop.setpoint is None else 0.0
    terms = {"kp": error_slope[rows], "ki": errors[rows] - centre}
    if loop.setpoint is None:
        terms["level"] = np.ones(len(rows))
    target = moves[rows]
    best = _Fit(terms, target)

    def derivative(on_error: bool, kept: float) -> np.ndarray:
        filtered = lfilter([1 - kept], [1, -kept], error_slope if on_error else slope)
        return filtered[rows] - filtered[rows - 1]

    forms = list(product((False, True) if loop.setpoint is not None else (False,), _FILTERS))
    fits = [_Fit(terms | {"kd": derivative(*form)}, target) for form in forms]
    chosen = min(range(len(fits)), key=lambda at: fits[at].misfit_among(fits) * (1 + 0.01 * at))
    if fits[chosen].improves_on(best):
        best, loop = (
            fits[chosen],
            replace(loop, derivative_on_error=forms[chosen][0], filter=forms[chosen][1]),
        )
    inputs = [at for at in np.flatnonzero(runs.varies[: changes.shape[1]]).tolist() if at != loop.measurement]
    inputs = [
        at
        for at in inputs
        if not any(_echoes(runs.observations[:, at], a) for a in runs.actions.T if np.ptp(a))
    ]
    while inputs:
        added = max(inputs, key=lambda at: best.promise(changes[rows, at]))
        wider = _Fit(best.terms | {added: changes[rows, added]}, target)
        if not wider.improves_on(best):
            break
        best = wider
        inputs.remove(added)
    gains = best.gains
    level = gains["level"] / gains["ki"] - centre if loop.setpoint is None and gains["ki"] else 0.0
    fitted = replace(
        loop, kp=gains["kp"], ki=gains["ki"], kd=gains.get("kd", 0.0), level=level, explained=best.explained,
        feedforward={at: gain for at, gain in gains.items() if isinstance(at, int)},
    )  # fmt: skip
    if loop.setpoint is None and abs(level + centre) > 5 * errors.std():  # no integral, so any level serves
        fitted = replace(fitted, ki=0.0, level=-centre)
    return fitted, float(np.abs(best.residuals).mean()) + 1e-4 * float(np.abs(target).mean())


class _Fit:
    """A regression that wild rows do not sway: least absolute deviations, by reweighting."""

    def __init__(self, terms: dict, target: np.ndarray) -> None:
        self.terms, self._target = terms, target
        columns = np.column_stack(list(terms.values()))
        sizes = np.linalg.norm(columns, axis=0).clip(1e-300)
        columns, weights = columns / sizes, np.ones(len(target))
        for _ in range(8):
            weighted = columns.T * weights
            gram = weighted @ columns
            solution = np.linalg.solve(gram + 1e-12 * gram.trace() * np.eye(len(gram)), weighted @ target)
            self.residuals = target - columns @ solution
            floor = np.abs(self.residuals).mean() * 0.1 + 1e-300
            weights = floor / np.maximum(np.abs(self.residuals), floor)
        self.gains = dict(zip(terms, (solution / sizes).tolist(), strict=True))

    def misfit_among(self, fits: list["_Fit"]) -> float:
        """Return the mean absolute residual, without the rows that all of these fits miss by far."""
        least = np.min([np.abs(fit.residuals) for fit in fits], axis=0)
        ordinary = least <= np.quantile(least, 0.98)
        return float(np.abs(self.residuals[ordinary]).mean() + 2e-3 * np.abs(self._target).mean())

    def improves_on(self, other: "_Fit") -> bool:
        return self.misfit_among([self, other]) < 0.85 * other.misfit_among([self, other])

    def promise(self, column: np.ndarray) -> float:
        return float(abs(column @ self.residuals) / (np.linalg.norm(column) + 1e-300))

    @property
    def explained(self) -> float:
        """Moves are summed over several steps, so that rounding and dither cancel."""
        count = len(self._target) // _SUMMED * _SUMMED
        left, whole = (np.abs(v[:count].reshape(-1, _SUMMED).sum(1)) for v in (self.residuals, self._target))
        ordinary = left <= np.quantile(left, 0.9)
        return float(1 - np.square(left[ordinary]).sum() / np.square(whole[ordinary]).sum().clip(1e-300))


def _with_bias(loop: Loop, runs: Runs, action: int) -> Loop:
    """Set the output at zero error. In episodes, it and the wind-up show while the integral is known."""
    errors, output = loop.errors(runs.observations), runs.actions[:, action]
    rest = output - loop.kp * errors - sum(g * runs.observations[:, at] for at, g in loop.feedforward.items())
    inside = (output > runs.low[action]) & (output < runs.high[action])
    inside &= runs.age > 0
    if not runs.episodic:
        return replace(loop, bias=float(np.median(rest[inside])))
    slopes = np.diff(
        errors if loop.derivative_on_error else -runs.observations[:, loop.measurement], prepend=0
    )
    rest -= loop.kd * lfilter([1 - loop.filter], [1, -loop.filter], slopes * (runs.age > 0))

    def fitted(anti_windup: bool) -> tuple[float, Loop]:
        added = loop.ki * errors * (inside | (not anti_windup))
        total = np.cumsum(added)
        biases = (rest - total + (total - added)[runs.run_start])[inside]
        bias = float(np.median(biases))
        return float(np.abs(biases - bias).mean()), replace(loop, bias=bias, anti_windup=anti_windup)

    return min(fitted(True), fitted(False), key=lambda fit: fit[0])[1]
