"""An ensemble that predicts each sensor's change from the history: linear (ARX), plus a neural residual.

The fit is of one-step prediction errors with a long history. Under feedback that is what stays unbiased: the
history soaks up noise and unmeasured disturbances, which a short one would credit to the actions.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from ..config import EngineConfig
from ..groups import Group, cosine_decay
from ..nets.mlp import initial_weights
from ..objective import Noise, Objective, Phase
from ..pack import Pack
from ..runtime import Runtime
from ..trainer import Trainer
from .runs import Runs

# Recent steps are read one by one, and older ones as the means between two of these lags.
_EDGES = (0, 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 19, 24, 32, 44, 64, 96)
_EXACT_LAGS = 12  # older history may reach across the small gap between two joined episodes
_MOST_FEATURES, _MOST_ROWS = 400, 40_000
_RIDGE, _SPARE_SPANS = 1e-8, 2
_BATCH = 256


@dataclass(frozen=True)
class History:
    """The features of a step: a constant, each signal's level, and how it differed in each earlier span."""

    signals: np.ndarray  # columns of `Runs.signals`
    spans: int
    centre: np.ndarray  # of each signal
    scale: np.ndarray  # [spans, signals]
    spare: int = 0  # the oldest spans, which only some members read, so that they differ in structure too

    @classmethod
    def longest(cls, runs: Runs) -> Self:
        signals = np.flatnonzero(runs.varies)
        room = max(2, np.median(np.arange(len(runs)) - runs.run_start) * 2 / 3)
        most = min(_MOST_FEATURES, len(runs) // 25) // max(1, len(signals))
        spans = max(1, min(most, int(np.searchsorted(_EDGES, room, "right")) - 1))
        unscaled = cls(signals, spans, runs.signals.mean(0)[signals], np.ones((spans, len(signals))))
        sample = unscaled.features(runs, np.arange(0, len(runs), 1 + len(runs) // 5000))[:, 1:]
        scale = np.sqrt(np.square(sample).mean(0)).reshape(spans, -1)
        return cls(signals, spans, unscaled.centre, np.maximum(scale, 1e-3 * runs.deviation[signals]))

    @property
    def lags(self) -> int:
        return _EDGES[self.spans]

    def narrowed(self, signals: np.ndarray, spans: int) -> Self:
        kept = np.isin(self.signals, signals)
        return type(self)(self.signals[kept], spans, self.centre[kept], self.scale[:spans, kept])

    def columns(self, signals: np.ndarray, spans: int) -> np.ndarray:
        """Return where the features of a narrowed history lie among these."""
        kept = np.flatnonzero(np.isin(self.signals, signals))
        return np.append(0, 1 + (len(self.signals) * np.arange(spans)[:, None] + kept))

    @cached_property
    def mixing(self) -> np.ndarray:
        """`[spans, lags]`: each span as a weighted sum over lags."""
        mixing = np.zeros((self.spans, self.lags))
        for span, (first, stop) in enumerate(pairwise(_EDGES[: self.spans + 1])):
            mixing[span, first:stop] = 1 / (stop - first)
        mixing[1:, 0] = -1
        return mixing

    def features(self, runs: Runs, rows: np.ndarray) -> np.ndarray:
        values = runs.signals[:, self.signals] - self.centre
        spans = np.empty((len(rows), self.spans, len(self.signals)))
        spans[:, 0] = values[rows]
        for span in range(1, self.spans):
            lags = range(_EDGES[span], _EDGES[span + 1])
            spans[:, span] = sum(values[runs.earlier(rows, lag)] for lag in lags) / len(lags) - spans[:, 0]
        return np.column_stack([np.ones(len(rows)), (spans / self.scale).reshape(len(rows), -1)])

    def by_lag(self, weights: np.ndarray, signals: np.ndarray) -> np.ndarray:
        """Turn weights `[K, features, C]` into `[K, lags * len(signals), C]`, on those signals' raw lags."""
        by_span = weights[:, 1:].reshape(len(weights), *self.scale.shape, -1) / self.scale[..., None]
        picked = np.einsum(
            "kpsc,pl,st->kltc", by_span, self.mixing, self.signals[:, None] == signals, optimize=True
        )
        return picked.reshape(len(weights), -1, weights.shape[-1])

    def usable_rows(self, runs: Runs) -> np.ndarray:
        rows = np.flatnonzero(
            (runs.age >= min(self.lags - 1, _EXACT_LAGS, np.median(runs.age))) & ~runs.spiked
        )
        return rows[:: 1 + len(rows) // _MOST_ROWS]


@dataclass(frozen=True)
class Dynamics:
    """K members, each `change = features @ linear + tanh(features @ inner) @ outer`, in plant units."""

    history: History
    moved: np.ndarray  # the sensors that are predicted
    linear: np.ndarray  # [K, features, moved]
    inner: np.ndarray  # [K, features, hidden], with no hidden units in a linear model
    outer: np.ndarray  # [K, hidden, moved]

    @property
    def neural(self) -> bool:
        return self.inner.shape[2] > 0

    def residuals(self, runs: Runs, rows: np.ndarray) -> np.ndarray:
        """Return what each member leaves unexplained of the logged changes, `[K, *rows.shape, moved]`."""
        features = self.history.features(runs, rows.ravel())
        predicted = features @ self.linear + np.tanh(features @ self.inner) @ self.outer
        changes = (runs.outcomes[rows] - runs.observations[rows])[..., self.moved]
        return changes - predicted.reshape(-1, *changes.shape)


class Regression:
    """Least squares of every sensor's change on any part of the longest history."""

    def __init__(self, runs: Runs) -> None:
        self.runs, self.history = runs, History.longest(runs)
        rows = self.history.usable_rows(runs)
        table = np.hstack([self.history.features(runs, rows), (runs.outcomes - runs.observations)[rows]])
        self.rows, self._size = len(rows), table.shape[1] - len(runs.sensors)
        self._fitted, self._tested = (
            part.T @ part for part in (table[~runs.held_out[rows]], table[runs.held_out[rows]])
        )

    def misfit(self, signals: np.ndarray, spans: int | None = None) -> np.ndarray:
        """Return each sensor's squared one-step error on the held-out rows, given these signals."""
        inputs = self.history.columns(signals, spans or self.history.spans)
        gram = self._fitted[np.ix_(inputs, inputs)]
        weights = np.linalg.solve(
            gram + _RIDGE * self.rows * np.eye(len(gram)), self._fitted[inputs, self._size :]
        )
        whole = self._tested.diagonal()[self._size :]
        reached = self._tested[np.ix_(inputs, inputs)] @ weights - 2 * self._tested[inputs, self._size :]
        return (whole + (weights * reached).sum(0)).clip(0) + 1e-7 * whole + 1e-300

    def best_history(self, signals: np.ndarray, moved: np.ndarray) -> History:
        """Return the shortest history that predicts held-out rows as well as any, and a little more."""
        scores = np.array(
            [np.log(self.misfit(signals, 1 + at)[moved]).mean() for at in range(self.history.spans)]
        )
        enough = 1 + int(np.argmax(scores <= scores.min() + 0.004))
        is_exact = scores.min() < np.log(1e-6 * self.misfit(signals[:0])[moved]).mean()
        spans = enough if is_exact else min(enough + _SPARE_SPANS, self.history.spans)
        return replace(self.history.narrowed(signals, spans), spare=spans - enough)


def fit_dynamics(
    runs: Runs,
    history: History,
    moved: np.ndarray,
    among: np.ndarray,
    stream: np.random.Generator,
    members: int,
    inner: np.ndarray | None = None,
) -> Dynamics:
    """Fit each member to its own resampling of the rows flagged in `among`, given its hidden units `inner`.

    Each member is also drawn towards random weights of its own. Where the logs say nothing, as under a PID
    that was never disturbed, the members then disagree and do not share one arbitrary answer.
    """
    rows = history.usable_rows(runs)
    rows = rows[among[rows]]
    features = history.features(runs, rows)
    changes = (runs.outcomes - runs.observations)[rows][:, moved]
    size, blocks = features.shape[1], runs.blocks[rows]
    inner = np.zeros((members, size, 0)) if inner is None else inner
    ridge = np.append(np.full(size, _RIDGE), np.full(inner.shape[2], 1e-5)) * len(rows)
    solutions = []
    for index, member in enumerate(inner):
        inputs = np.hstack([features, np.tanh(features @ member)])
        unread = slice(size - index % (history.spare + 1) * len(history.signals), size)
        inputs[:, unread] = 0
        weighted = inputs.T * stream.exponential(size=blocks.max() + 1)[blocks]
        prior = stream.standard_normal((len(ridge), len(moved))) * changes.std(0)
        prior[unread.start :] = 0
        solutions.append(
            np.linalg.solve(weighted @ inputs + np.diag(ridge), weighted @ changes + ridge[:, None] * prior)
        )
    stacked = np.stack(solutions)
    return Dynamics(history, moved, stacked[:, :size], inner, stacked[:, size:])


def learn_hidden_units(runs: Runs, linear: Dynamics, seed: int, hidden: int, updates: int) -> np.ndarray:
    """Train networks on what a linear model leaves unexplained, and return their first layers."""
    history = linear.history
    rows = history.usable_rows(runs)
    rows = rows[~runs.held_out[rows]]
    features, residuals = history.features(runs, rows), linear.residuals(runs, rows).mean(0)
    # The networks read the levels, the recent past and the linear prediction, whose gain they can then vary.
    recent = np.eye(features.shape[1])[:, : 1 + len(history.signals) * min(history.spans, 4)]
    predicted = linear.linear.mean(0)
    reading = np.hstack([recent, predicted / (features @ predicted).std(0).clip(1e-300)])
    reading[:, 1 + len(history.signals) : recent.shape[1]] *= 0.3
    pack, config = Pack((seed,), torch.device("cpu")), EngineConfig(device="cpu", log_every=updates)
    streams = pack.streams("residual")[0].spawn(len(linear.linear))
    layers = _Layers(streams, reading.shape[1], hidden, residuals.shape[1])
    group = Group(layers, pack, 1e-2, weight_decay=0.05, schedule=cosine_decay(updates))
    objective = _Residual(group, features @ reading, residuals / residuals.std(0).clip(1e-300))
    Trainer(pack, Runtime.choose(config, hidden), config).fit(objective, objective, updates, "residual")
    return reading @ layers.inner.detach().double().numpy()


class _Layers(nn.Module):
    def __init__(self, streams: list[np.random.Generator], inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.members = len(streams)
        self.inner = nn.Parameter(initial_weights(streams, (inputs, hidden), inputs))
        self.outer = nn.Parameter(0.1 * initial_weights(streams, (hidden, outputs), hidden))
        self.skip = nn.Parameter(torch.zeros(len(streams), inputs, outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(inputs @ self.skip, (inputs @ self.inner).tanh(), self.outer)


class _Residual(Objective):
    """It is its own sampler, since a batch is only rows of two arrays."""

    def __init__(self, group: Group, inputs: np.ndarray, targets: np.ndarray) -> None:
        self._inputs, self._targets = torch.tensor(inputs).float(), torch.tensor(targets).float()
        self.group = group

    def draw(self, stream: np.random.Generator, updates: int) -> dict[str, np.ndarray]:
        return {"rows": stream.integers(len(self._inputs), size=(updates, _BATCH))}

    def gather(self, draws: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        return self._inputs[draws["rows"]].expand(len(self.group.weights), -1, -1), self._targets[
            draws["rows"]
        ]

    def phases(self) -> list[Phase]:
        return [Phase("residual", [self.group], self._loss)]

    def _loss(self, batch: tuple[Tensor, Tensor], noise: Noise) -> Tensor:
        return (self.group(batch[0]) - batch[1]).square().mean((1, 2)).sum(0, keepdim=True)
