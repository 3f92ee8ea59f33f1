"""What a policy does around its network, as one step on NumPy or torch arrays.

    readings -> history and derived inputs -> network -> action, change or correction -> limits and fallback

Acting runs it on NumPy, the ONNX graph is traced from it on torch, and training replays it along the logs,
so all compute the same thing. Arrays are float64 `[B, n]` in raw units, in which NaN means unknown.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..core.errors import ConfigError
from ..core.schema import Schema
from ..core.spaces import Box, Dict, Discrete, Space, Tuple
from ..engine.data.scalers import LARGEST_FEATURE, BoxActions, Scalers
from .config import ChainConfig, LoggedRanges
from .formulas import Array, Formulas, Program, State
from .names import Names
from .pid import PIDStep

STATUSES = ("ok", "filled", "limited", "unfamiliar", "bad-input", "override")  # the last that applies

# From the network's inputs, and the output that would have given the action last in force, to its output.
Respond = Callable[[Array, Array], Array]


class Switching(Protocol):
    """Acts in the network's place in a policy with regimes, through the chains of its experts."""

    def __call__(self, readings: Array, previous: Array, state: State) -> Array: ...

    def numbers(self, state: State) -> np.ndarray: ...


class ClonedIncumbent(NamedTuple):
    """An incumbent that is a plain MLP, with its own history and derived inputs."""

    config: ChainConfig
    ranges: LoggedRanges
    scalers: Scalers
    layers: list[tuple[np.ndarray, np.ndarray]]


class Outcome(NamedTuple):
    """One step's action, which is unknown where the policy must raise an error, and how it came about."""

    action: Array
    raw: Array  # the sensors as they were given
    readings: Array  # with gaps filled, and unknown where they are still bad
    proposed: Array  # the action before any limit
    bad: Array  # [B, 1], like the next two
    unfamiliar: Array | None
    overridden: Array | None

    def status(self, xp: Any) -> Array:
        """Return each row's index `[B]` into `STATUSES`."""
        filled, limited = self.raw != self.readings, self.action != self.proposed
        flags = [filled, limited, self.unfamiliar, self.bad, self.overridden]
        status = xp.zeros_like(self.bad[:, 0], dtype=xp.int64)
        for code, flag in enumerate(flags, 1):
            if flag is not None:
                status = xp.where(flag.any(1), code, status)
        return status


class NetworkInputs:
    """The inputs that a network reads beside the sensors, and what its output is added to."""

    def __init__(
        self, config: ChainConfig, ranges: LoggedRanges, program: Program, names: Names, bounds: np.ndarray
    ) -> None:
        self._program, self._mode, self._history = program, config.action_mode, config.history
        if clash := [name for name in config.derived if name in names.sensors]:
            raise ConfigError(f"derived: {clash[0]!r} is already a sensor's name.")
        if config.action_mode != "absolute":
            names.require_continuous(f"action_mode={config.action_mode}")
        formulas, sensors = Formulas(program, names.sensors, config.derived), names.layout.vector_size
        self._derived = [formulas.number(each, f"derived.{name}") for name, each in config.derived.items()]
        self._usual = program.row(ranges.usual or np.zeros(names.action_size))
        space = names.space
        self._choices = (
            program.constant(space.start + np.arange(space.n)) if isinstance(space, Discrete) else None
        )
        actions = space.n if isinstance(space, Discrete) else names.action_size
        self.size = len(self._derived)
        if config.history:
            self._earlier = program.delay(sensors + actions, config.history)
            # The present action is not known yet, so the actions lag one step further than the sensors.
            self._changes = config.history * (sensors + actions) - actions
            self.size += self._changes + actions
        elif config.action_mode == "change":
            self.size += actions
        self.base = None
        if pid := config.corrected:
            self.base = PIDStep(pid, program, formulas, names, bounds, "base")
            self.size += len(pid.loops) + actions

    def __call__(
        self, readings: Array, applied: Array | None, commanded: Array, previous: Array, state: State
    ) -> tuple[Array, Array | None]:
        """Return the sensors followed by the added inputs, and what the output is added to, if anything.

        The latter is always the last of the inputs. History enters as the change since each earlier step,
        which a network learns from more easily than from near copies of the present.
        """
        program, offset = self._program, None
        parts = [readings, *(each(readings, state) for each in self._derived)]
        if self._history or self._mode == "change":
            last = program.known(previous, self._usual)
            if self._choices is not None:
                last = program.xp.where(previous == self._choices, program.zero + 1, program.zero)
            if self._history:
                now = program.join([readings, last if self._choices is not None else previous])
                changes = program.join([now] * self._history) - self._earlier(now, state)
                parts.append(program.known(changes[:, : self._changes], program.zero))
            parts.append(last)
            offset = last if self._mode == "change" else None
        if self.base:
            offset, errors = self.base(readings, applied, commanded, state)
            parts += [errors, offset]
        return program.join(parts), offset


class Chain:
    """One task's chain. `xp` is the module `numpy` or `torch`."""

    def __init__(
        self, config: ChainConfig, schema: Schema, ranges: LoggedRanges, xp: Any = np,
        cloned: ClonedIncumbent | None = None, name: str = "data",
    ) -> None:  # fmt: skip
        self.config, self.schema, self.ranges = config, schema, ranges
        self.program = program = Program(xp)
        self.names = names = Names(schema, name)
        limits, constant = config.limits, program.row
        if not names.layout.vector_size:
            raise ConfigError(f"History and limits need sensors, and {name!r} holds only images.")

        self._possible = tuple(map(constant, names.sensor_ranges(limits.inputs)))
        self._last_good, self._gap = (
            (program.slot(names.layout.vector_size) for _ in range(2))
            if limits.fill_gaps or limits.overrides
            else (0, 0)
        )
        self._longest_gap, self._one = constant([limits.fill_gaps]), constant([1])

        allowed = names.action_ranges(limits.actions)
        logged = np.array([ranges.low, ranges.high]).clip(*allowed) if ranges.low else allowed
        self.bounds = bounds = np.where(np.isfinite(allowed), allowed, logged)  # of a controller's proposal
        self._allowed, self._bounds = tuple(map(constant, allowed)), tuple(map(constant, bounds))
        self._commanded, self._offset = program.slot(names.action_size), program.slot(names.action_size)
        self.inputs = NetworkInputs(config, ranges, program, names, bounds)
        self._tracks = bool(config.corrected and config.corrected.tracking)
        self._wanted = program.slot(names.action_size) if self._tracks else 0

        formulas = Formulas(program, names.sensors, config.derived)
        self._incumbent = self._incumbent_step(formulas, cloned)
        self._rate, self._distance = (
            constant(names.per_action(given, math.inf, f"limits.{key}")) if given else None
            for key, given in (("rate", limits.rate), ("distance", limits.distance))
        )
        self.fallback = limits.fallback or ("incumbent" if config.incumbent or cloned else "error")
        if (limits.distance or self.fallback == "incumbent") and not (self._incumbent or self.inputs.base):
            user = "limits.distance" if limits.distance else "limits.fallback"
            raise ConfigError(f"{user} needs the incumbent. Declare its PID with the setting `incumbent`.")
        self._base_is_incumbent = not self._incumbent and bool(
            limits.distance or self.fallback == "incumbent"
        )
        self._safe = program.unknown
        if isinstance(self.fallback, dict):
            safe = names.action_values(self.fallback, limits.actions, "limits.fallback")
            if np.isnan(safe).any():
                raise ConfigError(
                    f"limits.fallback has no value for {names.action_name(int(np.isnan(safe).argmax()))!r}."
                )
            self._safe = constant(safe)
        self._overrides = [
            (
                formulas.condition(each.when, "limits.overrides"),
                each.until and (formulas.condition(each.until, "limits.overrides"), program.slot(1)),
                constant(names.action_values(each.set, limits.actions, "limits.overrides")),
            )
            for each in reversed(limits.overrides)
        ]
        self.switch: Switching | None = None
        self._familiar = None
        if limits.familiar_margin is not None and (region := ranges.familiar):
            margin = limits.familiar_margin * np.array(region.width)
            self._familiar = (
                program.constant(region.axes),
                constant(region.low - margin),
                constant(region.high + margin),
            )

    @property
    def remembers(self) -> bool:
        """Whether an action can depend on earlier steps."""
        limits = self.config.limits
        holds = (
            limits.rate or limits.fill_gaps or self.fallback == "hold" or self.config.action_mode == "change"
        )
        own_slots = 4 if limits.fill_gaps or limits.overrides else 2
        return bool(holds or len(self.program.widths) > own_slots)

    def read(self, raw: Array, state: State) -> Array:
        """Return the readings: a missing or impossible one is filled with the last good one, or unknown."""
        program, where, limits = self.program, self.program.xp.where, self.config.limits
        good = (raw >= self._possible[0]) & (raw <= self._possible[1])
        if limits.fill_gaps or limits.overrides:
            state[self._last_good] = latest = where(good, raw, state[self._last_good])
        if not limits.fill_gaps:
            return where(good, raw, program.unknown)
        state[self._gap] = gap = where(good, program.zero, state[self._gap] + self._one)
        return where(gap <= self._longest_gap, latest, program.unknown)

    def step(self, raw: Array, applied: Array | None, state: State, respond: Respond | None) -> Outcome:
        """Act on sensors `[B, V]`, and update `state`. Without a network to `respond`, the base PID acts."""
        program, xp = self.program, self.program.xp
        readings, previous = self.read(raw, state), state[self._commanded]
        commanded = previous
        if applied is not None:
            applied = xp.where(xp.isfinite(applied), program.bound(applied, *self._allowed), program.unknown)
            previous = program.known(applied, commanded)
        told = (previous, state[self._wanted]) if self._tracks else (applied, commanded)
        inputs, offset = self.inputs(readings, *told, previous, state)
        usable = xp.isfinite(inputs)
        bad = program.any(~usable)
        action = offset
        if self.switch:
            action = self.switch(readings, previous, state)
            bad = bad | program.any(xp.isnan(action))
        elif respond:
            inputs = inputs if program.never(bad) else xp.where(usable, inputs, program.zero)
            if offset is None:
                action = respond(inputs, previous)
            else:
                action = offset + respond(inputs, previous - state[self._offset])
                state[self._offset] = offset
        proposed = action = self._whole(action if offset is None else program.bound(action, *self._bounds))
        if offset is None and self.config.limits.actions:
            action = program.bound(action, *self._bounds)

        incumbent = (
            self._incumbent(readings, applied, commanded, previous, state) if self._incumbent else offset
        )
        if self._distance is not None:
            bad = bad | program.any(xp.isnan(incumbent))
        unfamiliar, gives_up = None, bad
        if self._familiar:
            axes, low, high = self._familiar
            position = readings @ axes
            unfamiliar = program.any((position < low) | (position > high))
            gives_up = bad | unfamiliar
        if not program.never(gives_up):
            action = xp.where(gives_up, self._fallen_back(incumbent, previous), action)
        if self._distance is not None:
            action = self._within(action, incumbent, self._distance)
        if self._tracks:
            # The base's integral takes up whatever was not done as it wanted, so that it cannot wind up.
            # Where it is the incumbent itself, falling back to it or keeping near it is what it wanted.
            wanted = action if self._base_is_incumbent else proposed
            state[self._wanted] = program.known(wanted, state[self._wanted])
        if self._rate is not None:
            action = self._within(action, previous, self._rate)
        action, overridden = self._override(raw, action, state)
        state[self._commanded] = action
        return Outcome(action, raw, readings, proposed, bad, unfamiliar, overridden)

    def refusal(self, outcome: Outcome) -> str:
        """Say why a step on NumPy has no action."""
        row = int(np.isnan(outcome.action).any(1).argmax())
        if np.isnan(outcome.readings[row]).any():
            column = int(np.isnan(outcome.readings[row]).argmax())
            value, (low, high) = outcome.raw[row, column], (ends[0, column] for ends in self._possible)
            side = f"below its lowest, {low:g}" if value < low else f"above its highest, {high:g}"
            fault = f"reads {value:g}, {side}" if math.isfinite(value) else "is NaN or infinite"
            cause = f"{self.names.sensor_name(column)!r} {fault}"
        elif outcome.bad[row, 0]:
            cause = "a derived input or a PID's action is not finite"
        else:
            cause = "these readings are unlike any in its logs"
        remedy = (
            "It has no limits.fallback"
            if self.fallback == "error"
            else "It has no earlier action to hold: pass applied"
        )
        return f"The policy cannot act, because {cause}. {remedy}."

    def follow(self, raw: np.ndarray, previous: np.ndarray, manual: np.ndarray, state: State) -> np.ndarray:
        """Return the network's inputs at one step of the logs, where the logged action counts as commanded.

        After a `manual` step a base PID tracks the action, as it does when it is told what was applied.
        """
        commanded = np.where(manual, state[self._offset], previous)
        inputs, offset = self.inputs(self.read(raw, state), previous, commanded, previous, state)
        if offset is not None:
            state[self._offset] = offset
        return inputs

    def _fallen_back(self, incumbent: Array, previous: Array) -> Array:
        if self.fallback == "incumbent":
            return self.program.known(self._whole(incumbent), previous)
        return previous if self.fallback == "hold" else self._safe

    def _whole(self, action: Array) -> Array:
        return self.program.xp.round(action) if self.names.whole_numbers else action

    def _within(self, action: Array, centre: Array, radius: Array) -> Array:
        low, high = centre - radius, centre + radius
        if self.names.whole_numbers:
            xp, nearest = self.program.xp, self._whole(centre)
            low, high = -xp.floor(-low), xp.floor(high)
            low, high = xp.where(low > high, nearest, low), xp.where(low > high, nearest, high)
        return self.program.clip(action, low, high)

    def _override(self, raw: Array, action: Array, state: State) -> tuple[Array, Array | None]:
        """A reading off the scale may be real, so an override believes any number."""
        if not self._overrides:
            return action, None
        program, where, overridden = self.program, self.program.xp.where, None
        believed = program.known(raw, state[self._last_good])
        for when, until, values in self._overrides:
            active = when(believed, state)
            if until:
                ends, slot = until
                active = active | ((state[slot] > program.zero) & ~ends(believed, state))
                state[slot] = where(active, self._one, program.zero)
            if not program.never(active):
                action = where(active, program.known(values, action), action)
            overridden = active if overridden is None else overridden | active
        return action, overridden

    def _incumbent_step(
        self, formulas: Formulas, cloned: ClonedIncumbent | None
    ) -> Callable[..., Array] | None:
        """None if there is no incumbent, or if it is the PID that the network corrects."""
        program, xp, config = self.program, self.program.xp, self.config
        if cloned is None:
            if config.incumbent in (None, config.corrected):
                return None
            assert config.incumbent
            pid = PIDStep(config.incumbent, program, formulas, self.names, self.bounds, "incumbent")
            # If it followed the policy, no distance from it would hold the policy back.
            if config.limits.distance or not config.incumbent.tracking:
                return lambda readings, applied, commanded, _, state: pid(
                    readings, applied, commanded, state
                )[0]
            own_last = program.slot(self.names.action_size)

            def standing_by(readings: Array, _: Any, __: Any, previous: Array, state: State) -> Array:
                """It tracks the action in force, so that it takes over without a bump."""
                action = pid(readings, previous, state[own_last], state)[0]
                state[own_last] = program.known(action, state[own_last])
                return action

            return standing_by

        self.names.require_continuous("An incumbent")
        own = NetworkInputs(cloned.config, cloned.ranges, program, self.names, self.bounds)
        network = plain_mlp(program, cloned.scalers, cloned.layers)

        def step(*arguments: Any) -> Array:
            inputs, offset = own(*arguments)
            action = network(inputs, None)
            action = program.clip(action if offset is None else action + offset, *self._bounds)
            return xp.where(xp.isfinite(inputs).all(1, keepdims=True), action, program.unknown)

        return step


def plain_mlp(program: Program, scalers: Scalers, weights: list[tuple[np.ndarray, np.ndarray]]) -> Respond:
    """Return an MLP with continuous outputs as a step from raw inputs to raw outputs."""
    sensors, actions, xp = scalers.observations, scalers.actions, program.xp
    assert isinstance(actions, BoxActions)
    mean, std, largest = map(program.constant, (sensors.mean, sensors.deviation, [LARGEST_FEATURE]))
    middle, half = (program.constant((actions.high + sign * actions.low) / 2) for sign in (1, -1))
    layers = [tuple(map(program.constant, layer)) for layer in weights]

    def respond(inputs: Array, _: Array) -> Array:
        values = program.clip((inputs - mean) / std, -largest, largest)
        for weight, bias in layers[:-1]:
            values = values @ weight + bias
            values = xp.where(values < program.zero, program.zero, values)
        return middle + half * xp.tanh(values @ layers[-1][0] + layers[-1][1])

    return respond


def network_schema(config: ChainConfig, schema: Schema, ranges: LoggedRanges) -> Schema:
    """Return the spaces of what a chain's network reads and gives."""
    names = Names(schema, "data")
    observations, actions = schema.observation_space, names.space
    if added := NetworkInputs(config, ranges, Program(np), names, names.action_ranges({})).size:
        observations = _followed_by(observations, Box.of([added], "float64"))
    if config.action_mode != "absolute":
        largest = np.array(ranges.largest_output or 0.0)
        actions = Box.of(actions.shape, "float64", -largest, largest)
    return schema.model_copy(update={"observation_space": observations, "action_space": actions})


def _followed_by(space: Space, added: Box) -> Space:
    """Leaves are sorted by key, so the added one comes last in the vector."""
    if isinstance(space, Dict):
        return Dict(members=space.members | {f"{max(space.members)}+inputs": added})
    return Tuple(members=(space, added))
