"""The reward as a short sum of simple terms, found by forward selection.

A better controller moves in ways that narrow logs hardly show, so the reward must extrapolate. A formula does
so where a network does not, and costs such as squared errors, moves and prices are recovered exactly.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from .runs import Runs

_ROWS, _EXTREME_ROWS, _MOST_TERMS, _SHORTLIST = 4000, 400, 14, 4
_KNOTS = (0.0, 0.002, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 0.998, 1.0)
_NEARLY_EXACT = 1e-4  # the share of the variance left, below which no term with a knot is tried
_WORTH_A_TERM = 0.97  # the share of the squared error that may remain after adding one


class Shape(NamedTuple):
    text: str
    of: Callable[[Any, Any, float], Any]  # from NumPy or torch, the argument and the knot
    knot: str = "value"  # "none", a "value" of the argument, or a "size" of it


# Simple shapes come first, and win ties.
SHAPES = (
    Shape("{x}", lambda _, x, c: x, "none"),
    Shape("({x})^2", lambda _, x, c: x * x, "none"),
    Shape("|{x}|", lambda _, x, c: abs(x), "none"),
    Shape("({x} - {c})^2", lambda _, x, c: (x - c) ** 2),
    Shape("|{x} - {c}|", lambda _, x, c: abs(x - c)),
    Shape("max({x} - {c}, 0)", lambda _, x, c: (x - c).clip(0)),
    Shape("max({c} - ({x}), 0)", lambda _, x, c: (c - x).clip(0)),
    Shape("max({x} - {c}, 0)^2", lambda _, x, c: (x - c).clip(0) ** 2),
    Shape("max({c} - ({x}), 0)^2", lambda _, x, c: (c - x).clip(0) ** 2),
    Shape("[{x} > {c}]", lambda _, x, c: (x > c) * 1.0),
    Shape("max(|{x}| - {c}, 0)", lambda _, x, c: (abs(x) - c).clip(0), "size"),
    Shape("max(|{x}| - {c}, 0)^2", lambda _, x, c: (abs(x) - c).clip(0) ** 2, "size"),
    Shape("[|{x}| > {c}]", lambda _, x, c: (abs(x) > c) * 1.0, "size"),
    Shape("ln(|{x}| + {c})", lambda xp, x, c: xp.log(abs(x) + c), "size"),
    Shape("exp(-(({x}) / {c})^2)", lambda xp, x, c: xp.exp(-((x / c) ** 2)), "size"),
)


class Argument(NamedTuple):
    """A column of [observation, next observation, action, previous action], or two of them combined."""

    first: int
    second: int | None = None
    multiplied: bool = False  # else the second is subtracted

    def of(self, column: Callable[[int], Any]) -> Any:
        if self.second is None:
            return column(self.first)
        return (
            column(self.first) * column(self.second)
            if self.multiplied
            else column(self.first) - column(self.second)
        )


@dataclass(frozen=True)
class Term:
    argument: Argument
    shape: Shape
    knot: float = 0.0
    weight: float = 0.0
    most: float = np.inf  # it never pays more than it did in the logs


@dataclass(frozen=True)
class RewardModel:
    terms: tuple[Term, ...]
    constant: float
    explained: float  # the share of the reward's variance, on held-out rows
    names: tuple[str, ...]  # of the columns

    @classmethod
    def fit(cls, runs: Runs, moved: np.ndarray, stream: np.random.Generator) -> Self:
        """`moved` flags the sensors that the actions move."""
        sensors, actuators = len(runs.sensors), len(runs.actuators)
        every = np.arange(len(runs))
        following = np.minimum(every + 1, len(runs) - 1)
        table = np.hstack(
            [runs.observations, runs.outcomes, runs.actions, runs.actions[runs.earlier(every, 1)]]
        )
        table = np.hstack([table, runs.actions[following]])
        usable = (runs.age > 0) & (runs.age[following] > 0) & ~runs.spiked
        rows = _informative_rows(runs, np.flatnonzero(usable & ~runs.held_out), stream)
        fitted = np.asfortranarray(table[rows])
        values = {each: each.of(lambda at: fitted[:, at]) for each in _arguments(runs, moved)}
        values = {each: x for each, x in values.items() if np.ptp(x) > 0}
        terms, unexplained = _select(values, runs.rewards[rows], SHAPES[:3])
        if unexplained > _NEARLY_EXACT:
            terms, _ = _select(values, runs.rewards[rows], SHAPES)
        basis = _basis(terms, lambda argument: argument.of(lambda at: table[:, at]), len(runs))
        weights = _solve(basis[rows], runs.rewards[rows])
        tested = usable & runs.held_out
        left = (runs.rewards - basis @ weights)[tested]
        explained = 1 - left.var() / runs.rewards[tested].var() if np.ptp(runs.rewards[tested]) else 0.0
        # A cost on the next move sums to the same as one on this move, which is known a step earlier.
        action = 2 * sensors
        shifted = {
            Argument(at + 2 * actuators, at): Argument(at, at + actuators)
            for at in range(action, action + actuators)
        }
        finished = [
            replace(
                term,
                argument=shifted.get(term.argument, term.argument),
                weight=weight,
                most=(weight * x).max(),
            )
            for term, weight, x in zip(terms, weights[1:].tolist(), basis[usable].T[1:], strict=True)
        ]
        names = (
            *runs.sensors, *(f"next {name}" for name in runs.sensors),
            *runs.actuators, *(f"previous {name}" for name in runs.actuators),
        )  # fmt: skip
        return cls(tuple(finished), float(weights[0]), float(explained), names)

    def __call__(self, observations: Tensor, outcomes: Tensor, actions: Tensor, previous: Tensor) -> Tensor:
        parts = observations, outcomes, actions, previous
        return self.of([column for part in parts for column in part.unbind(-1)])

    def of(self, columns: list[Tensor]) -> Tensor:
        """Return the rewards for columns that broadcast against each other."""
        total = torch.full_like(columns[-1], self.constant)
        for term in self.terms:
            value = term.shape.of(torch, term.argument.of(columns.__getitem__), term.knot)
            total = total + (term.weight * value).clamp(max=float(term.most))
        return total

    def targets(self, sensors: int, moved: np.ndarray) -> dict[int, tuple[int | None, float]]:
        """Return the moved sensors that the reward reads, each with its target: a sensor, or a level."""
        found: dict[int, tuple[int | None, float]] = {}
        for term in self.terms:
            first, second, _ = term.argument
            if first < 2 * sensors and first % sensors in moved:
                if second is not None and second % sensors not in moved:
                    found.setdefault(first % sensors, (second % sensors, 0.0))
                elif second is None and term.shape.knot == "value":
                    found.setdefault(first % sensors, (None, term.knot))
        return found

    def __str__(self) -> str:
        def text(term: Term) -> str:
            first, second, multiplied = term.argument
            x = self.names[first] + (
                "" if second is None else f" {'*' if multiplied else '-'} {self.names[second]}"
            )
            shown = term.shape.text.format(
                x=f"({x})" if term.shape is SHAPES[0] and second else x, c=f"{term.knot:.4g}"
            )
            return f"{'-' if term.weight < 0 else '+'} {abs(term.weight):.3g} {shown}"

        return " ".join(map(text, self.terms)).removeprefix("+ ").replace("- -", "+ ") or "a constant"


def _informative_rows(runs: Runs, rows: np.ndarray, stream: np.random.Generator) -> np.ndarray:
    """A sample, together with the rare rows that show the cost of large moves and extreme readings."""
    moves = np.abs(runs.actions[rows] - runs.actions[rows - 1]) / runs.deviation[len(runs.sensors) :]
    extremes = np.abs(runs.outcomes[rows] - runs.outcomes.mean(0)) / runs.deviation[: len(runs.sensors)]
    rare = [
        rows[np.argsort(-size)[:_EXTREME_ROWS]]
        for size in (moves.max(1), extremes.max(1), -runs.rewards[rows])
    ]
    return np.unique(np.concatenate([stream.permutation(rows)[:_ROWS], *rare]))


def _arguments(runs: Runs, moved: np.ndarray) -> list[Argument]:
    size, actuators = len(runs.sensors), len(runs.actuators)
    actions = range(2 * size, 2 * size + actuators)
    found = [Argument(at) for at in (*range(2 * size), *actions)]
    found += [Argument(at, at + actuators) for at in actions]
    found += [Argument(at + 2 * actuators, at) for at in actions]
    sample = runs.observations[:: 1 + len(runs) // _ROWS]
    for one in np.flatnonzero(moved).tolist():
        found.append(Argument(size + one, one))
        distances = np.sqrt(np.square(sample - sample[:, [one]]).mean(0))
        for other in np.argsort(distances)[1:4].tolist():  # the nearest, one of which may be its target
            found += [Argument(size + one, other), Argument(size + one, size + other), Argument(one, other)]
    return found + [Argument(action, at, True) for action, at in product(actions, range(size))]


def _select(
    values: dict[Argument, np.ndarray], rewards: np.ndarray, shapes: Sequence[Shape]
) -> tuple[list[Term], float]:
    """Add the term that helps most, move the knots, drop what has become idle, and repeat.

    Also returns the share of the rewards' variance that the terms leave.
    """

    def misfit(terms: list[Term]) -> float:
        basis = _basis(terms, values.__getitem__, len(rewards))
        return float(np.square(rewards - basis @ _solve(basis, rewards)).sum()) + floor

    def beside(terms: list[Term]) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function that gives the squared error left by each of some columns, added to `terms`."""
        known = np.linalg.qr(_basis(terms, values.__getitem__, len(rewards)))[0]
        left = rewards - known @ (known.T @ rewards)

        def misfits(columns: np.ndarray) -> np.ndarray:
            whole = np.einsum("...i,...i->...", columns, columns)
            new = whole - np.square(columns @ known).sum(-1)
            return (
                left @ left + floor - np.square(columns @ left) / np.where(new > 1e-11 * whole, new, np.inf)
            )

        return misfits

    floor = 1e-8 * rewards.var() * len(rewards) + 1e-300
    arguments, table = list(values), np.array(list(values.values()))
    centred = table - np.median(table, axis=1, keepdims=True)
    probes = [centred, centred**2, np.abs(centred), centred.clip(0) ** 4, centred.clip(None, 0) ** 4]
    terms: list[Term] = []
    for _ in range(_MOST_TERMS):
        misfits, before = beside(terms), misfit(terms)
        shortlist = np.argsort(np.min([misfits(probe) for probe in probes], axis=0), kind="stable")[
            :_SHORTLIST
        ]
        options = [term for at in shortlist for term in _options(arguments[at], table[at], shapes)]
        left = misfits(np.array([term.shape.of(np, values[term.argument], term.knot) for term in options]))
        wider = [
            *terms,
            options[int(np.argmin(left * [1.02 - 0.02 * (t.shape.knot == "none") for t in options]))],
        ]
        for at in reversed(range(len(wider))):
            if wider[at].shape.knot != "none":
                wider[at] = _with_best_knot(
                    wider[at], values[wider[at].argument], beside(wider[:at] + wider[at + 1 :])
                )
        if (after := misfit(wider)) > _WORTH_A_TERM * before or before < 100 * floor:
            break
        for term in wider[:-1]:
            if _WORTH_A_TERM * misfit(fewer := [other for other in wider if other is not term]) < after:
                wider = fewer
        terms = wider
    return terms, 1e-8 * misfit(terms) / floor


def _knots(shape: Shape, x: np.ndarray) -> np.ndarray:
    if shape.knot == "size":
        return np.unique(np.quantile(np.abs(x), _KNOTS).clip(1e-4 * np.abs(x).max()))
    return np.unique(np.quantile(x, _KNOTS))


def _options(argument: Argument, x: np.ndarray, shapes: Sequence[Shape]) -> list[Term]:
    knots = {"none": np.zeros(1)} | {shape.knot: _knots(shape, x) for shape in (SHAPES[3], SHAPES[-1])}
    shapes = shapes[:1] if argument.multiplied else shapes
    return [Term(argument, shape, knot) for shape in shapes for knot in knots[shape.knot].tolist()]


def _with_best_knot(term: Term, x: np.ndarray, misfits: Callable[[np.ndarray], np.ndarray]) -> Term:
    def misfit(knot: float) -> float:
        return float(misfits(term.shape.of(np, x, knot)))

    knots = _knots(term.shape, x)
    low, high = (
        knots[knots < term.knot].max(initial=knots[0]),
        knots[knots > term.knot].min(initial=knots[-1]),
    )
    found = minimize_scalar(misfit, bounds=(low, high), options={"xatol": 1e-5 * (high - low), "maxiter": 25})
    return replace(term, knot=float(found.x)) if found.fun < misfit(term.knot) else term


def _basis(terms: list[Term], values: Callable[[Argument], np.ndarray], rows: int) -> np.ndarray:
    return np.column_stack([np.ones(rows), *(t.shape.of(np, values(t.argument), t.knot) for t in terms)])


def _solve(basis: np.ndarray, target: np.ndarray) -> np.ndarray:
    sizes = np.linalg.norm(basis, axis=0).clip(1e-300)
    return np.linalg.lstsq(basis / sizes, target)[0] / sizes
