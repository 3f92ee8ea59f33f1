"""The identified and tuned loops as the policy's PID, and as text that an engineer can type in."""

from collections.abc import Sequence

from ...engine.plant.incumbent import Loop
from ...engine.plant.runs import Runs
from ...policy import config as declared


def as_pid(loops: Sequence[Loop], runs: Runs) -> declared.PID:
    """Name the loops' sensors and actions as a policy does."""

    def sensor(column: int) -> str:
        name = runs.sensors[column]
        return name if name.isidentifier() or name == f"obs[{column}]" else repr(name)

    def setpoint(loop: Loop) -> float | str:
        if loop.setpoint is None:
            return float(loop.level)
        offset = f" {'-' if loop.level < 0 else '+'} {abs(loop.level):.6g}" if loop.level else ""
        return sensor(loop.setpoint) + offset

    return declared.PID(
        loops=tuple(
            declared.Loop(
                action=runs.actuators[action],
                measurement=sensor(loop.measurement),
                setpoint=setpoint(loop),
                **{gain: float(getattr(loop, gain)) for gain in ("kp", "ki", "kd", "bias", "filter")},
                feedforward={sensor(at): float(gain) for at, gain in loop.feedforward.items()}
                | {f"washout({sensor(at)}, {loop.fading:.4g})": float(g) for at, g in loop.washout.items()},
                derivative="error" if loop.derivative_on_error else "measurement",
                anti_windup=loop.anti_windup,
            )
            for action, loop in enumerate(loops)
        )
    )


def described(pid: declared.PID) -> str:
    """Return each loop's gains per step, in plant units."""

    def text(loop: declared.Loop) -> str:
        gains = f"kp {loop.kp:.4g}, ki {loop.ki:.4g}, kd {loop.kd:z.4g}"
        gains += f" (filter {loop.filter:.2g})" if loop.kd and loop.filter else ""
        fed = "".join(f", {gain:+.4g} x {formula}" for formula, gain in loop.feedforward.items())
        target = loop.setpoint if isinstance(loop.setpoint, str) else f"{loop.setpoint:.6g}"
        return f"{loop.action} holds {loop.measurement} at {target} with {gains}{fed}"

    return "; ".join(map(text, pid.loops))
