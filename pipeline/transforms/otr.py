"""Optimal transport rewards (Luo et al., 2023): a step pays by how cheaply it aligns with a demonstration."""

import warnings
from collections.abc import Iterator
from typing import Literal

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from scipy.stats import spearmanr

from ..core.episodes import EpisodeBatch
from ..core.errors import DataError
from ..core.schema import Schema
from ..engine.data.scalers import ObservationScaler
from ..lake.dataset import contents_of
from ..lake.query.selection import filter_mask
from ..lake.storage.members import public_table
from .base import Needs, StoredBatch, Transform, TransformSettings, refuse_isolated

_CACHED_COSTS = 2**16  # episodes of one length are solved together, as many as stay in the processor's cache
_MOST_COSTS = 2**24  # a very long episode meets a thinner demonstration
_LONGEST_DEMONSTRATION = 1000
_HARDLY_BELOW_ONE = 0.95
_ROUND = 5  # iterations between looks at the scalings, which cannot overflow in so few
_LARGEST_LOG = 30.0
_SMALLEST_LOG = -300.0  # subnormal numbers would slow every product down


class OTRConfig(TransformSettings):
    demonstrations: str  # a REF; it needs neither actions nor rewards
    where: str | None = None  # SQL that picks among its episodes, as in `dataset select`
    most_demonstrations: PositiveInt = 10  # the best by return, or without rewards the first
    cost: Literal["cosine", "squared"] = "cosine"  # on raw observations, or on standardised ones
    sharpness: PositiveFloat = 1.0  # a step pays exp(-sharpness * its cost)
    epsilon: PositiveFloat = 0.01  # higher blurs the alignment
    iterations: PositiveInt = 100  # of Sinkhorn's algorithm, at most


class OTR(Transform):
    Config = OTRConfig
    needs = Needs(torch=False)
    dataset_settings = ("demonstrations",)
    config: OTRConfig

    def check(self) -> None:
        shown, where = self.job.datasets["demonstrations"], self.config.where
        self.require_same_observations(shown)
        members = contents_of(shown).ordered
        if where and (members := members.filter(filter_mask(members, where, "where"))).is_empty():
            raise DataError(f"There is no demonstration: none of the episodes of {shown.name!r} has {where}.")
        refuse_isolated(self.source.table(), self.source.name, "path to align", "Label it before synther.")
        remedy = 'Leave them out with where="synthetic IS NULL".'
        refuse_isolated(public_table(members), shown.name, "path to align", remedy)
        best = members.sort("episode_return", descending=True, maintain_order=True)
        self._ids = best["id"].head(self.config.most_demonstrations).to_list()

    def fit(self) -> None:
        data = self.transitions()
        self._scaler = ObservationScaler.fit(data.schema.observation_space, data.observations, data.steps)
        self._demonstrations = [
            episode
            for batch in self.job.datasets["demonstrations"].batches(self._ids)
            for episode in np.split(self._states(batch), batch.offsets[1:-1])
        ]
        self.report["demonstrations"] = len(self._demonstrations)

    def schema(self) -> Schema:
        return self.schema_with_rewards()

    def episodes(self) -> Iterator[StoredBatch]:
        returns, lowest = [], 1.0
        for batch in self.batches():
            rewards = self._rewards(batch)
            returns.append(np.add.reduceat(rewards, batch.offsets[:-1]))
            lowest = min(lowest, rewards.min())
            yield self.labelled(batch, rewards=rewards)
        if lowest > _HARDLY_BELOW_ONE:
            warnings.warn(
                f"Every step of {self.source.name!r} pays over {_HARDLY_BELOW_ONE}, which says little. "
                "The cosine cost is blind to magnitude: try cost=squared, or a higher sharpness.",
                stacklevel=2,
            )
        ours, logged = np.concatenate(returns), self.source.table()["episode_return"]
        self.report["mean_reward"] = ours.sum() / self.source.steps
        if logged.n_unique() > 1 and np.ptp(ours):
            self.report["rank_correlation"] = spearmanr(ours, logged.to_numpy()).statistic

    def _states(self, batch: EpisodeBatch) -> np.ndarray:
        vectors = self._scaler.layout.vector(batch.observations, int(batch.offsets[-1]))
        if self.config.cost == "cosine":
            return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        return self._scaler.standardise(vectors) / np.sqrt(vectors.shape[1])

    def _rewards(self, batch: StoredBatch) -> np.ndarray:
        """Each episode takes the demonstration that pays it most."""
        states, rewards = self._states(batch), np.empty(batch.offsets[-1])
        longest = max(map(len, self._demonstrations))
        for length in np.unique(batch.lengths).tolist():
            alike = batch.offsets[:-1][batch.lengths == length, None] + np.arange(length)
            together = max(1, _CACHED_COSTS // (length * min(longest, _LONGEST_DEMONSTRATION)))
            for rows in np.split(alike, range(together, len(alike), together)):
                paid = np.stack([self._paid(states[rows], shown) for shown in self._demonstrations])
                rewards[rows] = paid[paid.sum(2).argmax(0), np.arange(len(rows))]
        return rewards

    def _paid(self, episodes: np.ndarray, shown: np.ndarray) -> np.ndarray:
        """`[E, T]`. Half the squared distance of unit vectors is one minus their cosine."""
        config, length = self.config, episodes.shape[1]
        kept = min(len(shown), _LONGEST_DEMONSTRATION, max(1, _MOST_COSTS // length))
        shown = shown[np.linspace(0, len(shown) - 1, kept).round().astype(int)]
        squares = np.square(episodes).sum(2, keepdims=True) + np.square(shown).sum(1)
        costs = (squares / 2 - episodes @ shown.T).clip(0)
        plan = transport_plan(costs, config.epsilon, config.iterations)
        return np.exp(-config.sharpness * length * (plan * costs).sum(2))


def transport_plan(costs: np.ndarray, epsilon: float, iterations: int) -> np.ndarray:
    """Return Sinkhorn's plans for `costs` `[E, T, M]`. Rows sum to 1/T, and columns nearly to 1/M.

    It iterates on scalings, which takes two matrix products and no exponential. Whenever they grow large
    they move into the logarithm of the kernel, so the result is that of iterating in log space.
    """
    count, rows, columns = costs.shape
    logs = (costs.min(2, keepdims=True) - costs) / epsilon
    logs -= logs.max(1, keepdims=True)
    kernel, by_row = _exp(logs), np.ones((count, rows, 1))
    for iteration in range(1, iterations + 1):
        by_column = 1 / (columns * (by_row.mT @ kernel))
        by_row = 1 / (rows * (kernel @ by_column.mT))
        if iteration % _ROUND == 0 and np.abs(np.log(by_row)).max() > _LARGEST_LOG:
            logs += np.log(by_row) + np.log(by_column)
            kernel, by_row, by_column = _exp(logs), np.ones_like(by_row), np.ones_like(by_column)
    return by_row * kernel * by_column


def _exp(logs: np.ndarray) -> np.ndarray:
    return np.exp(np.maximum(logs, _SMALLEST_LOG))
