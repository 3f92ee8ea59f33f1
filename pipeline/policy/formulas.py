"""Formulas over sensors, such as `integral(setpoint - level)`, compiled to steps on NumPy or torch arrays.

A formula is parsed as Python and never run as Python. Each value is a float64 column `[B, 1]`, in which NaN
means unknown. What a formula remembers goes in slots of the state, which start unknown.
"""

import ast
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ..core.errors import ConfigError, suggest

Array = Any  # of NumPy or of torch
State = list[Array]  # an array `[B, width]` for each slot. A step replaces its entries.
Compiled = Callable[[Array, State], Array]  # from the columns `[B, V]` that the names stand for

_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}
_COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
}
_ELEMENTWISE = ("abs", "sqrt", "exp", "log", "tanh", "sin", "cos")
_CALLS = {name: f"{name}(x)" for name in _ELEMENTWISE} | {
    "min": "min(x, y)",
    "max": "max(x, y)",
    "clip": "clip(x, low, high)",
    "lag": "lag(x) or lag(x, steps), for up to 1000 steps",
    "diff": "diff(x) or diff(x, steps), for up to 1000 steps",
    "integral": "integral(x) or integral(x, largest size)",
    "average": "average(x, decay), with a decay from 0 to 1",
    "washout": "washout(x, decay), with a decay from 0 to 1",
}
_MOST_TERMS = 5000  # derived inputs are written out wherever they are used


class Program:
    """The array library that steps run on, and the slots of the state that they have taken."""

    def __init__(self, xp: Any) -> None:
        self.xp = xp
        self.widths: list[int] = []
        self.terms = 0
        self.zero, self.unknown = self.constant(0), self.constant(math.nan)

    def constant(self, values: Any, dtype: type = np.float64) -> Array:
        return self.xp.asarray(np.array(values, dtype))

    def row(self, values: Any) -> Array:
        """Return a constant `[1, n]`. NumPy is twice as quick on one row where the shapes are equal."""
        return self.constant(np.reshape(values, (1, -1)))

    def slot(self, width: int) -> int:
        self.widths.append(width)
        return len(self.widths) - 1

    def start(self, batch: int) -> State:
        """Return the state at the start of `batch` episodes."""
        return [self.constant(np.full((batch, width), math.nan)) for width in self.widths]

    def pack(self, state: State) -> Array:
        """Join a state as `[B, 2 * S]` finite numbers: its values, then 1 for each that is known."""
        values = self.join(state)
        known = self.xp.isfinite(values)
        return self.join([self.xp.where(known, part, self.zero) for part in (values, self.zero + 1)])

    def unpack(self, packed: Array) -> State:
        """Undo `pack`. Zeros are the start of an episode."""
        size, ends = sum(self.widths), np.cumsum(self.widths).tolist()
        values = self.xp.where(packed[:, size:] > self.zero, packed[:, :size], self.unknown)
        return [values[:, end - width : end] for end, width in zip(ends, self.widths, strict=True)]

    def join(self, parts: Sequence[Array]) -> Array:
        return parts[0] if len(parts) == 1 else self.xp.concatenate(parts, 1)

    def never(self, flags: Array) -> bool:
        """Tell whether no flag is set, so that NumPy may skip work. A traced graph skips nothing."""
        return self.xp is np and not np.count_nonzero(flags)

    def any(self, flags: Array) -> Array:
        """Reduce `[B, n]` to `[B, 1]`."""
        return flags[:, :1] if flags.shape[1] == 1 or self.never(flags) else flags.any(1, keepdims=True)

    def known(self, values: Array, otherwise: Array) -> Array:
        """Return `values`, with `otherwise` in place of what is unknown."""
        return self.xp.where(self.xp.isnan(values), otherwise, values)

    def clip(self, values: Array, low: Array, high: Array) -> Array:
        """Clip so that an unknown value stays unknown, and an unknown bound does not bind."""
        where = self.xp.where
        return where(values < low, low, where(values > high, high, values))

    def bound(self, values: Array, low: Array, high: Array) -> Array:
        """Clip to bounds that are known. Only NumPy's `minimum` is sure to keep a value unknown."""
        return np.maximum(np.minimum(values, high), low) if self.xp is np else self.clip(values, low, high)

    def delay(self, width: int, steps: int) -> Callable[[Array, State], Array]:
        """Return a step from values `[B, width]` to those of the `steps` before, the latest first."""
        slot = self.slot(width * steps)

        def earlier(values: Array, state: State) -> Array:
            before = state[slot]
            state[slot] = self.join([values, before[:, :-width]]) if steps > 1 else values
            return before

        return earlier


class Formulas:
    """Compiles formulas in which `names` stand for columns, and `derived` for other formulas."""

    def __init__(self, program: Program, names: Mapping[str, int], derived: Mapping[str, str]) -> None:
        self._program, self._names, self._derived = program, names, derived

    def number(self, formula: str | float, where: str) -> Compiled:
        """Compile a formula for a number. `where` names it in errors."""
        return self._compiled(str(formula), where, self._number)

    def condition(self, formula: str, where: str) -> Compiled:
        """Compile a formula that is true or false. A comparison with an unknown value is false."""
        return self._compiled(formula, where, self._condition)

    def either(self, formula: str, where: str) -> Compiled:
        """Compile a formula for a number or a condition, whichever it is."""

        def build(node: ast.expr) -> Compiled:
            is_negation = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
            is_condition = is_negation or isinstance(node, ast.Compare | ast.BoolOp)
            return self._condition(node) if is_condition else self._number(node)

        return self._compiled(formula, where, build)

    def _compiled(self, formula: str, where: str, build: Callable[[ast.expr], Compiled]) -> Compiled:
        try:
            tree = self._parsed(formula)
            compiled = build(tree)
        except RecursionError:
            raise ConfigError(f"{where}: {formula!r} is nested too deeply, or refers to itself.") from None
        except ConfigError as error:
            raise ConfigError(f"{where}: {error}") from None
        with np.errstate(all="ignore"):
            trial = compiled(self._program.constant(np.zeros((1, self._width))), self._program.start(1))
        if trial.ndim == 2:
            return compiled
        if build == self._condition:
            raise ConfigError(f"{where}: {formula!r} names no sensor.")
        xp = self._program.xp
        return lambda columns, state: xp.zeros_like(columns[:, :1]) + trial

    @property
    def _width(self) -> int:
        return max(self._names.values(), default=0) + 1

    def _parsed(self, formula: str) -> ast.expr:
        if formula in self._names:
            return ast.Constant(formula)
        try:
            return ast.parse(formula.strip(), mode="eval").body
        except (SyntaxError, ValueError, MemoryError):
            raise ConfigError(
                f"{formula!r} is neither a sensor nor a formula. Put a name with spaces or signs in quotes."
            ) from None

    def _condition(self, node: ast.expr) -> Compiled:
        match node:
            case ast.BoolOp(op, values):
                both = operator.and_ if isinstance(op, ast.And) else operator.or_
                return _applying(lambda *parts: reduce(both, parts), *map(self._condition, values))
            case ast.UnaryOp(ast.Not(), operand):
                return _applying(operator.invert, self._condition(operand))
            case ast.Compare(left, [op], [right]) if type(op) in _COMPARISONS:
                return _applying(_COMPARISONS[type(op)], self._number(left), self._number(right))
            case ast.Compare(left, [op, *ops], [middle, *rest]) if ops:
                pair = ast.Compare(left, [op], [middle]), ast.Compare(middle, ops, rest)
                return _applying(operator.and_, *map(self._condition, pair))
        raise ConfigError(f"{ast.unparse(node)!r} is no condition. Compare with <, <=, >, >= or ==.")

    def _number(self, node: ast.expr) -> Compiled:
        self._program.terms += 1
        if self._program.terms > _MOST_TERMS:
            raise ConfigError(f"the formulas have more than {_MOST_TERMS} terms in all.")
        if (literal := _literal(node)) is not None:
            constant = self._program.constant([literal])
            return lambda columns, state: constant
        match node:
            case ast.Constant(str(name)) | ast.Name(name):
                return self._named(name)
            case ast.Subscript() | ast.Attribute():
                return self._named(ast.unparse(node))
            case ast.UnaryOp(ast.USub(), operand):
                return _applying(operator.neg, self._number(operand))
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return _applying(_ARITHMETIC[type(op)], self._number(left), self._number(right))
            case ast.Call(ast.Name(name), arguments, []):
                if name not in _CALLS:
                    raise ConfigError(f"there is no function {name!r}. {suggest(name, _CALLS)}")
                if compiled := self._call(name, arguments):
                    return compiled
                raise ConfigError(f"write {_CALLS[name]}, not {ast.unparse(node)}.")
        raise ConfigError(f"{ast.unparse(node)!r} is no number. Use sensors, + - * / ** and functions.")

    def _named(self, name: str) -> Compiled:
        if name in self._names:
            own = slice(self._names[name], self._names[name] + 1)
            return lambda columns, state: columns[:, own]
        if name in self._derived:
            return self._number(self._parsed(self._derived[name]))
        raise ConfigError(f"there is no sensor {name!r}. {suggest(name, [*self._names, *self._derived])}")

    def _call(self, name: str, arguments: Sequence[ast.expr]) -> Compiled | None:
        program, xp = self._program, self._program.xp
        settings = [_literal(each) for each in arguments[1:]]
        match name, settings if arguments else None:
            case _, [] if name in _ELEMENTWISE:
                quarter = program.constant([math.pi / 2])  # ONNX Runtime has no cosine in float64
                function = (lambda x: xp.sin(x + quarter)) if name == "cos" else getattr(xp, name)
                return _applying(function, self._number(arguments[0]))
            case "min" | "max", [_]:
                first = operator.lt if name == "min" else operator.gt
                return _applying(
                    lambda x, y: xp.where(first(x, y) | xp.isnan(x), x, y), *map(self._number, arguments)
                )
            case "clip", [_, _]:
                return _applying(program.clip, *map(self._number, arguments))
            case "lag" | "diff", [] | [float()] if (steps := (settings or [1])[0]) in range(1, 1001):
                return self._lag(self._number(arguments[0]), int(steps or 1), name == "diff")
            case "integral", [] | [float()] if (size := (settings or [math.inf])[0]) and size > 0:
                low, high = program.constant([-size]), program.constant([size])
                return self._running(
                    self._number(arguments[0]),
                    lambda x, total: program.clip(program.known(total, program.zero) + x, low, high),
                )
            case "average" | "washout", [float(decay)] if 0 <= decay < 1:
                kept = program.constant([decay])
                return self._running(
                    self._number(arguments[0]),
                    lambda x, mean: x + kept * (program.known(mean, x) - x),
                    name == "washout",
                )
        return None

    def _lag(self, value: Compiled, steps: int, subtract: bool) -> Compiled:
        program, earlier = self._program, self._program.delay(1, steps)

        def lag(columns: Array, state: State) -> Array:
            now = program.xp.zeros_like(columns[:, :1]) + value(columns, state)
            before = program.known(earlier(now, state)[:, -1:], now)
            return now - before if subtract else before

        return lag

    def _running(self, value: Compiled, update: Callable[..., Array], subtract: bool = False) -> Compiled:
        xp, slot = self._program.xp, self._program.slot(1)

        def running(columns: Array, state: State) -> Array:
            now = value(columns, state)
            result = update(now, state[slot])
            state[slot] = xp.where(xp.isfinite(result), result, state[slot])  # a bad step is skipped
            return now - result if subtract else result

        return running


def _literal(node: ast.expr) -> float | None:
    match node:
        case ast.Constant(int(value) | float(value)) if not isinstance(value, bool) and value < 1e308:
            return float(value)
        case ast.UnaryOp(ast.USub(), operand) if (size := _literal(operand)) is not None:
            return -size
    return None


def _applying(function: Callable[..., Array], *parts: Compiled) -> Compiled:
    if len(parts) == 2:  # the commonest case, and `act` counts microseconds
        left, right = parts
        return lambda columns, state: function(left(columns, state), right(columns, state))
    return lambda columns, state: function(*(part(columns, state) for part in parts))
