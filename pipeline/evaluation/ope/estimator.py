"""Estimates a policy's value from logs, and lists the reasons not to trust the estimate."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core.schema import Schema, part_read
from ...core.spaces import Discrete, difference
from ...engine.data.scalers import DiscreteActions
from ...policy import Policy
from .episodes import CannotEstimate, LoggedEpisodes, actions_along_histories, replayed_actions
from .estimates import Estimate, ValueEstimate, number, return_scale
from .fqe import QValues, fit_q
from .importance import Importance
from .support import action_support, data_drift

_ENOUGH_EFFECTIVE_EPISODES = 30
_NOTABLE_SHIFT = 1.0  # standard deviations
_DISAGREEMENT = 0.05  # of the scale of returns


def check_estimable(policy: Policy, task: int, schema: Schema, name: str) -> None:
    if schema.action_space is None or schema.reward_dtype is None:
        lacking = "actions" if schema.action_space is None else "rewards"
        raise CannotEstimate(f"The dataset {name!r} has no {lacking}, so it cannot tell a policy's value.")
    if policy.needs_goal:
        raise CannotEstimate(
            f"This policy's value depends on its goal, and the observations of {name!r} hold no "
            "desired_goal that their rewards were paid for. Score it in a simulator."
        )
    theirs = (schema.observation_space, schema.action_space)
    for kind, ours, logged in zip(("observations", "actions"), policy.spaces(task), theirs, strict=True):
        if problem := difference(ours, part_read(logged, ours)):
            raise CannotEstimate(f"The policy's {kind} do not fit those of {name!r}: {problem}.")


def estimate_value(policy: Policy, task: int, logs: LoggedEpisodes) -> Estimate:
    data, config = logs.data, logs.config
    check_estimable(policy, task, data.schema, data.name)
    if logs.episodes < 2:
        raise CannotEstimate(f"An estimate needs 2 episodes or more, and {data.name!r} has {logs.episodes}.")
    by_history = policy.reads_history and logs.horizons.max() > 1
    actions, importance, refits, robust = (_reweighted if by_history else _fitted)(policy, task, logs)
    weighted = importance.weighted() if importance else None
    whole_returns = config.discount == 1 and config.horizon is None
    values: dict[str, Any] = {
        name: None if by_refit is None else ValueEstimate.of_refits(by_refit, config.confidence)
        for name, by_refit in (("importance_sampling", weighted), ("doubly_robust", robust))
    }
    found = Estimate(
        **ValueEstimate.of_refits(refits, config.confidence).model_dump(),
        **values,
        method="importance-sampling" if by_history else "fqe",
        logged=ValueEstimate.of_episodes(logs.returns, config.confidence),
        effective_episodes=importance and importance.effective_episodes,
        support=action_support(data, actions),
        drift=data_drift(policy.sensor_scaler(task), data),
        doubts=[],
        notes=[],
        episodes=logs.episodes,
        horizon=logs.horizons.max(),
        discount=config.discount,
        scale=return_scale(logs.returns, data.schema.references if whole_returns else None),
        refits=refits.tolist(),
        logged_refits=logs.means(logs.returns).tolist(),
    )
    remarks = {"doubts": list(_doubts(found, logs, actions)), "notes": list(_notes(found, logs))}
    return found.model_copy(update=remarks)


# The policy's action at each step, its importance weights, and per refit its value and the doubly robust one.
_Found = tuple[np.ndarray, Importance | None, np.ndarray, np.ndarray | None]


def _fitted(policy: Policy, task: int, logs: LoggedEpisodes) -> _Found:
    data = logs.data
    if logs.horizons.max() > 1 and not logs.has_outcome.any():
        raise CannotEstimate(f"No step of {data.name!r} terminated or has its next observation.")
    actions = replayed_actions(policy, task, data)
    values = QValues(*fit_q(logs, actions))
    refits = logs.means(values.at(data.offsets[:-1], logged=False))
    importance, robust = _importance(logs, actions[: data.steps]), None
    if importance:
        rows = np.arange(data.steps)
        robust = importance.doubly_robust(values.at(rows, logged=True), values.at(rows, logged=False))
    return actions[: data.steps], importance, refits.clip(*_possible_returns(logs)), robust


def _reweighted(policy: Policy, task: int, logs: LoggedEpisodes) -> _Found:
    """Q of an observation says nothing of a policy that also reads its past, but reweighting still holds."""
    why = "they hold no probabilities of discrete actions"
    if _has_probabilities(logs):
        actions = actions_along_histories(policy, task, logs.data)
        importance = _importance(logs, actions)
        assert importance
        refits, effective = importance.weighted(), importance.effective_episodes
        if refits is not None and effective >= _ENOUGH_EFFECTIVE_EPISODES:
            return actions, importance, refits, None
        why = f"they are worth {effective:.0f} of its episodes, and {_ENOUGH_EFFECTIVE_EPISODES} are needed"
    raise CannotEstimate(
        "This policy reads the episode so far, so fitted Q evaluation does not apply to it. Nor can the logs "
        f"of {logs.data.name!r} be reweighted: {why}. Score it in a simulator."
    )


def _has_probabilities(logs: LoggedEpisodes) -> bool:
    """A policy's exact continuous action is never logged, so no probability could weigh it."""
    is_discrete = isinstance(logs.data.schema.action_space, Discrete)
    chances = logs.probabilities
    return is_discrete and chances is not None and bool(((chances > 0) & (chances <= 1)).all())


def _importance(logs: LoggedEpisodes, actions: np.ndarray) -> Importance | None:
    assert logs.data.actions is not None
    return Importance(logs, actions == logs.data.actions[""]) if _has_probabilities(logs) else None


def _possible_returns(logs: LoggedEpisodes) -> tuple[np.ndarray, np.ndarray]:
    """Per refit, the returns that the lowest and the highest logged reward would give at every step."""
    rewards = logs.data.logged_rewards()
    lengths = np.cumsum(logs.config.discount ** np.arange(logs.horizons.max()))[logs.horizons - 1]
    spans = [logs.means(lengths)] if logs.continues.all() else [logs.means(lengths), np.ones(1)]
    ends = np.stack(
        np.broadcast_arrays(*(span * r for span in spans for r in (rewards.min(), rewards.max())))
    )
    return ends.min(0), ends.max(0)


def _doubts(found: Estimate, logs: LoggedEpisodes, actions: np.ndarray) -> Iterator[str]:
    data, least = logs.data, logs.config.min_support
    if least and isinstance(space := data.schema.action_space, Discrete) and data.actions:
        never_chosen = DiscreteActions(space).never_logged(actions)
        logged_never = DiscreteActions(space).never_logged(data.actions[""])
        if unlogged := [choice for choice in logged_never if choice not in never_chosen]:
            yield f"is unsupported: it takes the actions {unlogged}, which the logs never do"
            return
    if found.support < least:
        yield f"is unsupported: the logs cover {found.support:.0%} of its actions, and {least:.0%} are needed"
    other = found.importance_sampling
    if other and other.interval and (found.effective_episodes or 0) >= _ENOUGH_EFFECTIVE_EPISODES:
        gap = max(other.interval[0] - found.interval[1], found.interval[0] - other.interval[1])
        if gap > _DISAGREEMENT * found.scale:
            yield (
                f"is worth {number(found.estimate)} by fitted Q evaluation but {number(other.estimate)} by "
                "importance sampling, so the logged actions may depend on something that was not logged"
            )


def _notes(found: Estimate, logs: LoggedEpisodes) -> Iterator[str]:
    if logs.probabilities is not None and not _has_probabilities(logs):
        yield "The probabilities are not used: that takes discrete actions, and one above 0 on every step."
    if found.drift and abs(shift := found.drift.shift) >= _NOTABLE_SHIFT:
        yield (
            f"The data has drifted: the mean of {found.drift.input!r} is {shift:+.1f} standard deviations "
            "from that of the training data."
        )
