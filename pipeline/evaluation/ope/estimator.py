"""Estimates a policy's value from logs, and lists the reasons not to trust the estimate."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.schema import Schema, part_read
from ...core.spaces import Discrete, difference
from ...engine.data.scalers import DiscreteActions
from ...engine.plant.runs import unsuitable
from ...policy import Policy
from ...policy.config import ChainConfig
from .episodes import CannotEstimate, LoggedEpisodes, actions_along_histories, replayed_actions
from .estimates import Estimate, ValueEstimate, number, return_scale
from .fqe import QValues, fit_q
from .importance import Importance
from .support import action_support, data_drift

_ENOUGH_EFFECTIVE_EPISODES = 30
_NOTABLE_SHIFT = 1.0  # standard deviations
_DISAGREEMENT = 0.05  # of the scale of returns
_SELF_CHECK = 0.25  # of that scale too
_RUNAWAY_LOSS = 2.0  # times that scale
# The standard deviation of the error that refits share, as a share of the distance from the logged return.
_FQE_BIAS, _MODEL_BIAS = 0.05, 0.05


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


def uses_model(policies: Sequence[tuple[Policy, int]], logs: LoggedEpisodes) -> bool:
    """Whether a plant model judges these policies, each on its task. To compare, all need one estimator.

    It does where fitted Q evaluation falls short, if it passes its own checks.
    """
    data = logs.data
    if unsuitable(data):
        return False

    def beyond_fqe(policy: Policy, task: int) -> bool:
        if policy.reads_history or (policy.spec.chain and policy.spec.chain.limits.constraints):
            return True
        actions = replayed_actions(policy, task, data)[: data.steps]
        return action_support(data, actions) < logs.config.min_support

    is_needed = (logs.variation and logs.variation.narrow) or any(beyond_fqe(*each) for each in policies)
    return bool(is_needed and logs.judge and not logs.judge.doubt)


def estimate_value(
    policy: Policy,
    task: int,
    logs: LoggedEpisodes,
    by_model: bool | None = None,
    chain: ChainConfig | None = None,
) -> Estimate:
    """`by_model` comes from `uses_model`. `chain` holds the constraints to count, by default its own."""
    data = logs.data
    check_estimable(policy, task, data.schema, data.name)
    if logs.episodes < 2:
        raise CannotEstimate(f"An estimate needs 2 episodes or more, and {data.name!r} has {logs.episodes}.")
    if uses_model([(policy, task)], logs) if by_model is None else by_model:
        return _in_model(policy, task, logs, chain or policy.spec.chain)
    return _without_model(policy, task, logs)


def _in_model(policy: Policy, task: int, logs: LoggedEpisodes, chain: ChainConfig | None) -> Estimate:
    judge, config = logs.judge, logs.config
    assert judge
    played = judge.play(policy, task)
    refits, bar = judge.values(played), judge.values(judge.incumbent)
    share = _MODEL_BIAS * min(1.0, 4 * judge.model.held_out_error)
    bias = share * abs(float(refits.mean() - bar.mean()))
    shared = _shared_figures(policy, task, logs)
    found = Estimate(
        **ValueEstimate.of_refits(refits, config.confidence, bias).model_dump(),
        **shared | {"scale": judge.scale or shared["scale"]},
        method="model",
        support=judge.support(played),
        refits=refits.tolist(),
        logged_refits=bar.tolist(),
        bias=bias,
        bias_share=share,
        incumbent=ValueEstimate.of_refits(bar, config.confidence),
        breaches=judge.breaches(played, chain) if chain else {},
        logged_breaches=judge.breaches(judge.logged, chain) if chain else {},
    )
    found = found.model_copy(update={"notes": list(_notes(found, logs))})
    if found.support >= config.min_support:
        return found
    strays = f"{1 - found.support:.0%} of its steps in the model lie far outside the logs"
    loss = _RUNAWAY_LOSS * found.scale
    found = found.model_copy(update={"doubts": [f"is unsupported: {strays}"]})
    if (refits > bar - loss / 4).any():
        return found
    # How much an unstable loop loses is beyond the model, but that it loses is not.
    remark = f"A policy runs away in the model and loses. A gain counts at most {number(loss)} of that loss."
    bounded = {"refits": np.maximum(refits, bar - loss).tolist(), "bias": 0.0, "runs_away": True}
    return found.model_copy(update=bounded | {"notes": [*found.notes, remark]})


def _shared_figures(policy: Policy, task: int, logs: LoggedEpisodes) -> dict[str, Any]:
    config = logs.config
    whole_returns = config.discount == 1 and config.horizon is None
    return {
        "logged": ValueEstimate.of_episodes(logs.returns, config.confidence),
        "drift": data_drift(policy.sensor_scaler(task), logs.data),
        "doubts": [],
        "notes": [],
        "episodes": logs.episodes,
        "horizon": logs.horizons.max(),
        "mean_steps": logs.horizons.mean(),
        "discount": config.discount,
        "scale": return_scale(logs.returns, logs.data.schema.references if whole_returns else None),
    }


def _without_model(policy: Policy, task: int, logs: LoggedEpisodes) -> Estimate:
    data, config = logs.data, logs.config
    by_history = policy.reads_history and logs.horizons.max() > 1
    actions, importance, refits, robust, miss = (_reweighted if by_history else _fitted)(policy, task, logs)
    weighted = importance.weighted() if importance else None
    values: dict[str, Any] = {
        name: None if by_refit is None else ValueEstimate.of_refits(by_refit, config.confidence)
        for name, by_refit in (("importance_sampling", weighted), ("doubly_robust", robust))
    }
    share = 0.0 if by_history or logs.horizons.max() == 1 else _FQE_BIAS
    bias = math.hypot(miss, share * (refits.mean() - logs.returns.mean()))
    found = Estimate(
        **ValueEstimate.of_refits(refits, config.confidence, bias).model_dump(),
        **values,
        **_shared_figures(policy, task, logs),
        method="importance-sampling" if by_history else "fqe",
        effective_episodes=importance and importance.effective_episodes,
        support=action_support(data, actions, logs.variation),
        refits=refits.tolist(),
        logged_refits=logs.means(logs.returns).tolist(),
        bias=bias,
        bias_share=share,
    )
    remarks = {"doubts": list(_doubts(found, logs, actions, miss)), "notes": list(_notes(found, logs))}
    if found.support < config.min_support and (reason := _why_no_model(logs)):
        remarks["notes"].append(reason.strip())
    if policy.spec.chain and policy.spec.chain.limits.constraints:
        remarks["notes"].append("Its constraints were not checked, which takes a plant model.")
    return found.model_copy(update=remarks)


def _why_no_model(logs: LoggedEpisodes) -> str:
    """Say, after a space, why the plant model of logs that can have one is not used."""
    return f" No plant model can stand in. {logs.judge.doubt}" if logs.judge and logs.judge.doubt else ""


class _Found(NamedTuple):
    actions: np.ndarray  # the policy's, at each step
    importance: Importance | None
    refits: np.ndarray
    doubly_robust: np.ndarray | None = None  # per refit
    miss: float = 0.0  # the value that the same fit gives the logged policy, less its logged return


def _fitted(policy: Policy, task: int, logs: LoggedEpisodes) -> _Found:
    data = logs.data
    if logs.horizons.max() > 1 and not logs.has_outcome.any():
        raise CannotEstimate(f"No step of {data.name!r} terminated or has its next observation.")
    actions = replayed_actions(policy, task, data)
    network, steps = fit_q(logs, actions)
    values, incumbent = QValues(network, steps), QValues(network, steps, incumbent=True)
    miss = logs.means(incumbent.at(data.offsets[:-1], logged=True)).mean() - logs.returns.mean()
    refits = logs.means(values.at(data.offsets[:-1], logged=False))
    importance, robust = _importance(logs, actions[: data.steps]), None
    if importance:
        rows = np.arange(data.steps)
        robust = importance.doubly_robust(values.at(rows, logged=True), values.at(rows, logged=False))
    return _Found(actions[: data.steps], importance, refits.clip(*_possible_returns(logs)), robust, miss)


def _reweighted(policy: Policy, task: int, logs: LoggedEpisodes) -> _Found:
    """Q of an observation says nothing of a policy that also reads its past, but reweighting still holds."""
    why = "they hold no probabilities of discrete actions"
    if _has_probabilities(logs):
        actions = actions_along_histories(policy, task, logs.data)
        importance = _importance(logs, actions)
        assert importance
        refits, effective = importance.weighted(), importance.effective_episodes
        if refits is not None and effective >= _ENOUGH_EFFECTIVE_EPISODES:
            return _Found(actions, importance, refits)
        why = f"they are worth {effective:.0f} of its episodes, and {_ENOUGH_EFFECTIVE_EPISODES} are needed"
    raise CannotEstimate(
        "This policy reads the episode so far, so fitted Q evaluation does not apply to it. Nor can the logs "
        f"of {logs.data.name!r} be reweighted: {why}. Score it in a simulator.{_why_no_model(logs)}"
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


def _doubts(found: Estimate, logs: LoggedEpisodes, actions: np.ndarray, miss: float) -> Iterator[str]:
    data, least = logs.data, logs.config.min_support
    if least and isinstance(space := data.schema.action_space, Discrete) and data.actions:
        never_chosen = DiscreteActions(space).never_logged(actions)
        logged_never = DiscreteActions(space).never_logged(data.actions[""])
        if unlogged := [choice for choice in logged_never if choice not in never_chosen]:
            yield f"is unsupported: it takes the actions {unlogged}, which the logs never do"
            return
    if found.support < least:
        yield f"is unsupported: the logs cover {found.support:.0%} of its actions, and {least:.0%} are needed"
    if abs(miss) > _SELF_CHECK * found.scale:
        yield (
            f"is judged by a fit that fails its self-check: it gives the logged policy "
            f"{number(found.logged.estimate + miss)}, whose logged return is {number(found.logged.estimate)}"
        )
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
