"""Shadow mode: what a policy would have done at each logged step, and whether it was the one that acted."""

import numpy as np

from ...core.spaces import Box
from ...core.transitions import Transitions
from ...policy import Policy
from ...policy.chain import STATUSES
from ...policy.names import Names

_EPISODES_AT_ONCE = 512
_SAME_MOVE = 0.2  # a replay of rounded readings may miss the logged action by this share of its move
_ROUNDING = 1e-5  # of an action's size


def shadow(policy: Policy, task: int, data: Transitions) -> dict[str, np.ndarray]:
    """Return figures for each step, which are NaN where they do not apply.

    `matches` is 1 where the policy gives the logged action. It leaves out steps at which neither moved, since
    any controller would match there.
    """
    assert data.actions is not None
    logged = np.array(data.actions[""], float).reshape(data.steps, -1)
    proposed, statuses = _replay(_never_refusing(policy), task, data, logged)
    judged = data.step_of_row() > 0  # the first step is a handover
    judged &= True if data.manual is None else ~data.manual
    misses = np.abs(proposed - logged)
    figures = {f"status:{status}": statuses == status for status in STATUSES}
    if not isinstance(policy.spaces(task)[1], Box):
        return figures | {"matches": np.where(judged | (data.lengths == 1).all(), misses[:, 0] == 0, np.nan)}
    moves, rounding = np.abs(np.diff(logged, axis=0, prepend=logged[:1])), _ROUNDING * np.abs(logged).max(0)
    telling = judged & (np.maximum(misses, moves) > rounding).any(1)
    figures["matches"] = np.where(telling, (misses <= _SAME_MOVE * moves + rounding).all(1), np.nan)
    names = Names(policy.spec.tasks[task].dataset, data.name)
    for index, column in enumerate(misses.T):
        figures[f"difference:{names.action_name(index)}"] = np.where(judged, column, np.nan)
    return figures


def _never_refusing(policy: Policy) -> Policy:
    """A step that would raise an error keeps its status, and must not end the replay."""
    if policy.spec.chain is None or policy.chain(0, np).fallback != "error":
        return policy
    return policy.with_limits(policy.spec.chain.limits.model_copy(update={"fallback": "hold"}))


def _replay(
    policy: Policy, task: int, data: Transitions, logged: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The policy is told each logged action as applied. An episode that has ended repeats its last row."""
    proposed, statuses = np.empty_like(logged), np.empty(data.steps, object)
    rewards = np.zeros(data.steps) if data.rewards is None else data.rewards
    order = np.argsort(data.lengths, kind="stable")
    for episodes in np.split(order, range(_EPISODES_AT_ONCE, len(order), _EPISODES_AT_ONCE)):
        starts, lengths = data.offsets[episodes], data.lengths[episodes]
        state = policy.initial_state(len(episodes), task)
        for step in range(lengths.max()):
            running, rows = step < lengths, starts + np.minimum(step, lengths - 1)
            before = np.maximum(rows - 1, starts)
            observations = {path: values[rows] for path, values in data.observations.items()}
            actions, state = policy.step(observations, rewards[before] * (step > 0), state, logged[before])
            proposed[rows[running]] = actions.reshape(len(rows), -1)[running]
            statuses[rows[running]] = state.status[running]
    return proposed, statuses
