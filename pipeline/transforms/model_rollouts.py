"""Episodes played in a learned simulator, and how far their steps lie from the logged ones."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ..engine.data import TrainingData
from .world_model import LearnedSimulator, ModelStep

_MOST_ROWS, _MOST_QUERIES = 2**17, 2**12
_USUAL = 0.999
_SLACK = 0.5  # a neighbour may be this much further than the nearest, which speeds the search up


class ModelRollout(NamedTuple):
    episode: int  # the logged one whose first observation it shares
    observations: np.ndarray  # T + 1
    actions: np.ndarray
    rewards: np.ndarray
    disagreement: np.ndarray
    terminated: bool
    cautious_return: float  # by the member that expects least


def rollouts(
    world: LearnedSimulator,
    act: Callable[[np.ndarray], np.ndarray],
    episodes: np.ndarray,
    most_disagreement: float,
    dropped: Counter[str],
) -> Iterator[ModelRollout]:
    """Play the model from the start of each of `episodes`, no longer than the longest logged one.

    Those that go where the model cannot be trusted are only counted, in `dropped`.
    """
    logged = world.data.transitions
    starts, horizon = world.vectors(logged.offsets[episodes]), int(logged.lengths.max())
    playing, observations, trusted = np.arange(len(episodes)), starts, np.ones(len(episodes), bool)
    steps: list[tuple[np.ndarray, ...]] = []
    while len(playing) and len(steps) < horizon:
        actions = act(observations)
        outcome = world.step(observations, actions)
        steps.append((playing, actions, *outcome))
        uncertain = ~(outcome.disagreement <= most_disagreement) & ~outcome.outside
        dropped.update(outside=int(outcome.outside.sum()), uncertain=int(uncertain.sum()))
        trusted[playing[outcome.outside | uncertain]] = False
        going = trusted[playing] & ~outcome.terminated
        playing, observations = playing[going], outcome.observations[going]
    players, actions, *fields = map(np.concatenate, zip(*steps, strict=True))
    rows_by_player = np.split(np.argsort(players, kind="stable"), np.cumsum(np.bincount(players))[:-1])
    for player in np.flatnonzero(trusted):
        rows = rows_by_player[player]
        own = ModelStep(*(field[rows] for field in fields))
        cautious_return = min(own.rewards.sum(), *own.rewards_by_member.sum(0))
        yield ModelRollout(
            int(episodes[player]), np.vstack([starts[player], own.observations]), actions[rows], own.rewards,
            own.disagreement, bool(own.terminated[-1]), cautious_return,
        )  # fmt: skip


def replayed_returns(world: LearnedSimulator, episodes: np.ndarray) -> np.ndarray:
    """Predict the returns of the logged actions of `episodes`, from their first observations alone."""
    logged = world.data.transitions
    assert logged.actions is not None
    starts, lengths = logged.offsets[episodes], logged.lengths[episodes]
    observations, returns = world.vectors(starts), np.zeros(len(episodes))
    step, going = 0, np.arange(len(episodes))
    while len(going):
        outcome = world.step(observations[going], logged.actions[""][starts[going] + step])
        observations[going] = outcome.observations
        returns[going] += outcome.rewards
        step += 1
        going = going[~outcome.terminated & (lengths[going] > step)]
    return returns


class NoveltyIndex:
    """Measures the distance from a scaled observation and action to the nearest logged pair."""

    def __init__(self, data: TrainingData, stream: np.random.Generator) -> None:
        self._scalers, logged = data.scalers, data.transitions
        rows = stream.permutation(logged.steps)[:_MOST_ROWS]
        chosen = data.tensor(rows)
        pairs = np.hstack([part.cpu().numpy() for part in (data.vectors(chosen), data.actions(chosen))])
        self._tree = KDTree(np.unique(pairs, axis=0))
        # A step's nearest neighbour is mostly the next one, so the usual distance is that between episodes.
        units = logged.episode_of_row()[rows] if len(logged.lengths) > 1 else rows
        distinct = stream.permutation(np.unique(units))
        apart = np.isin(units, distinct[: max(1, len(distinct) // 10)])
        others = KDTree(np.unique(pairs[~apart], axis=0))
        distances = others.query(pairs[apart][:_MOST_QUERIES], eps=_SLACK)[0]
        self._usual = max(float(np.quantile(distances, _USUAL)), 1e-4)

    def novelty(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Return raw steps' distance from the logs, in units of one that logged steps seldom exceed."""
        scaled = self._scalers.observations.standardise(observations), self._scalers.actions.encode(actions)
        return self._tree.query(np.hstack(scaled), eps=_SLACK)[0] / self._usual
