"""PID control with feedforward, in positional form, as a step on NumPy or torch arrays."""

import numpy as np

from ..core.errors import ConfigError
from .config import PID
from .formulas import Array, Formulas, Program, State
from .names import Names


class PIDStep:
    """action = bias + kp * error + integral + kd * derivative + feedforward, within the action's range."""

    def __init__(
        self, pid: PID, program: Program, formulas: Formulas, names: Names, bounds: np.ndarray, where: str
    ) -> None:
        names.require_continuous(where)
        self._program, loops = program, pid.loops
        moved = np.eye(names.action_size)[[names.action(loop.action, where) for loop in loops]]  # [L, A]
        if not moved.any(0).all():
            raise ConfigError(f"{where}: no loop moves {names.action_name(int(moved.any(0).argmin()))!r}.")
        fed = [
            (formula, gain * own)
            for loop, own in zip(loops, moved, strict=True)
            for formula, gain in loop.feedforward.items()
        ]
        inputs = [
            *(loop.setpoint for loop in loops),
            *(loop.measurement for loop in loops),
            *(f for f, _ in fed),
        ]
        self._inputs = [formulas.number(formula, where) for formula in inputs]

        # All but the memory is linear in the inputs, so one product gives it.
        kp, ki, kd, bias = (
            np.array([[getattr(loop, gain)] for loop in loops]) * moved for gain in ("kp", "ki", "kd", "bias")
        )
        setpoints, measurements = (np.eye(len(inputs), len(loops), -first) for first in (0, len(loops)))
        errors = setpoints - measurements
        direct = errors @ kp + np.vstack(
            [np.zeros((2 * len(loops), names.action_size)), *(g for _, g in fed)]
        )
        changing = setpoints * [loop.derivative == "error" for loop in loops] - measurements
        parts = [errors, changing, direct, errors @ ki]
        ends = np.cumsum([part.shape[1] for part in parts]).tolist()
        self._parts = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
        constant = program.row
        self._weights, self._kd = program.constant(np.hstack(parts)), program.constant(kd)
        self._bias = constant(bias.sum(0))
        filters = [loop.filter for loop in loops]
        self._has_kd, self._kept = kd.any(), constant(filters) if any(filters) else None
        self._low, self._high = constant(bounds[0]), constant(bounds[1])
        winds_up = moved[[not loop.anti_windup for loop in loops]].any(0)
        self._stop_below, self._stop_above = map(constant, np.where(winds_up, [[-np.inf], [np.inf]], bounds))
        self._tracks = constant(np.where(ki.any(0), 0, np.nan))  # a loop without an integral keeps its bias
        self._integral, self._last, self._derivative = map(
            program.slot, (names.action_size, len(loops), len(loops))
        )

    def __call__(
        self, readings: Array, applied: Array | None, commanded: Array, state: State
    ) -> tuple[Array, Array]:
        """Return the action, which is unknown if an input is, and each loop's error.

        Where `applied` is not what was `commanded`, the integral moves by the difference, so that control is
        handed over without a bump.
        """
        program, xp, zero = self._program, self._program.xp, self._program.zero
        linear = program.join([each(readings, state) for each in self._inputs]) @ self._weights
        errors, changing, direct, added = [linear[:, part] for part in self._parts]
        action, before = direct + added + self._bias, state[self._integral]
        if self._has_kd:
            derivative = program.known(changing - state[self._last], zero)
            if self._kept is not None:
                derivative = derivative + self._kept * (
                    program.known(state[self._derivative], zero) - derivative
                )
            state[self._last], state[self._derivative] = changing, derivative
            action = action + derivative @ self._kd
        integral = program.known(before, zero)
        if applied is not None:
            expected = xp.where(xp.isnan(before), action, commanded)
            integral = integral + program.known(applied - expected + self._tracks, zero)
        action = action + integral
        rises = added > zero
        stops = (rises & (action > self._stop_above)) | (~rises & (action < self._stop_below))
        works = xp.isfinite(action)
        state[self._integral] = xp.where(works, xp.where(stops, integral, integral + added), before)
        return xp.where(works, program.bound(action, self._low, self._high), program.unknown), errors
