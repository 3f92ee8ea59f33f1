"""Acting without being told the regime: the expert whose model best predicts the latest steps acts."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat

from ..core.errors import DataError
from ..core.settings import Settings
from .chain import Chain, Respond
from .formulas import Array, State

_MEMORY = 0.99  # per step, so that a change of regime is noticed
_DEGREES_OF_FREEDOM = 4  # heavy tails: one surprising step must not rule a regime out
_MARGIN = 3.0  # of log likelihood, by which another regime must lead before its expert takes over


class Regime(Settings):
    number: int  # of the regime whose expert acts while this model leads
    weights: tuple[tuple[float, ...], ...]  # on a constant, then on the sensors and actions at each lag


class Regimes(Settings):
    """Linear models, one or more for each regime, of the change in the `moved` sensors."""

    models: tuple[Regime, ...] = Field(min_length=1)  # the first acts until there is evidence
    moved: tuple[NonNegativeInt, ...] = Field(min_length=1)
    noise: tuple[PositiveFloat, ...]  # the standard deviation of the models' errors


class Expert(NamedTuple):
    chain: Chain  # without limits, which apply to whichever acts
    respond: Respond | None


class Switch:
    """A step of the `outer` chain. Every expert is told the action in force, to take over without a bump."""

    def __init__(self, outer: Chain, regimes: Regimes, experts: Mapping[int, Expert]) -> None:
        self._program, self._experts, self._regimes = (program := outer.program), experts, regimes
        sensors, moved = outer.names.layout.vector_size, len(regimes.moved)
        count, signals = len(regimes.models), sensors + outer.names.action_size
        lags = (len(regimes.models[0].weights) - 1) // signals
        shapes = {(len(each.weights), len(row)) for each in regimes.models for row in each.weights}
        fits = shapes == {(1 + lags * signals, moved)} and len(regimes.noise) == moved
        if not (fits and lags and max(regimes.moved) < sensors):
            raise DataError("The models of this policy's regimes do not fit its sensors and actions.")
        # One product gives every model's errors, in standard deviations.
        weights = np.hstack([np.divide(each.weights, regimes.noise) for each in regimes.models])
        changes = np.tile(np.eye(sensors)[:, regimes.moved] / regimes.noise, count)
        self._bias, self._weights = program.row(weights[0]), program.constant(weights[1:])
        self._changes = program.constant(changes)
        self._sums = program.constant(np.eye(count).repeat(moved, 0) * (_DEGREES_OF_FREEDOM + 1) / 2)
        self._earlier = program.delay(signals, lags - 1) if lags > 1 else None
        self._last, self._losses, self._acting = map(program.slot, (sensors, count, 1))
        self._slots = {at: list(map(program.slot, each.chain.program.widths)) for at, each in experts.items()}
        self._memory, self._degrees, self._margin = (
            program.row([value]) for value in (_MEMORY, _DEGREES_OF_FREEDOM, _MARGIN)
        )

    def __call__(self, readings: Array, previous: Array, state: State) -> Array:
        """Return the likeliest regime's expert's action. `previous` is the action that was in force."""
        leading, action = self._recognise(readings, previous, state), self._program.unknown
        for number, expert in self._experts.items():
            slots = self._slots[number]
            own = [state[slot] for slot in slots]
            proposed = expert.chain.step(readings, previous, own, expert.respond).action
            for slot, values in zip(slots, own, strict=True):
                state[slot] = values
            for index, model in enumerate(self._regimes.models):
                if model.number == number:
                    action = self._program.xp.where(leading == index, proposed, action)
        return action

    def numbers(self, state: State) -> np.ndarray:
        """Return the regime that each episode was last taken to be in."""
        acting = np.nan_to_num(state[self._acting][:, 0]).astype(int)
        return np.array([each.number for each in self._regimes.models])[acting]

    def _recognise(self, readings: Array, previous: Array, state: State) -> Array:
        program, xp, before = self._program, self._program.xp, state[self._last]
        signals = program.join([before, previous])
        lagged = program.join([signals, self._earlier(signals, state)]) if self._earlier else signals
        errors = (readings - before) @ self._changes - lagged @ self._weights - self._bias
        added = xp.log(1 + errors * errors / self._degrees) @ self._sums
        losses = program.known(state[self._losses], program.zero)
        losses = xp.where(program.any(~xp.isfinite(added)), losses, self._memory * losses + added)
        acting, each = program.known(state[self._acting], program.zero), range(len(self._regimes.models))
        bar = sum(xp.where(acting == at, losses[:, at : at + 1], program.zero) for at in each) - self._margin
        for at in each:
            leads = losses[:, at : at + 1] < bar
            acting, bar = (
                xp.where(leads, program.zero + at, acting),
                xp.where(leads, losses[:, at : at + 1], bar),
            )
        state[self._last], state[self._losses], state[self._acting] = readings, losses, acting
        return acting
