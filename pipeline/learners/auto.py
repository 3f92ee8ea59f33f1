"""Choosing a learner and its settings from the data alone."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core.transitions import Transitions
from ..engine.logs import Log
from ..engine.plant.model import PlantModel
from ..engine.plant.runs import unsuitable
from ..engine.plant.variation import Variation
from ..policy import Policy
from .base import LearnerNeeds
from .config import TrainConfig
from .model_based.gains import as_pid, described
from .model_based.learner import Improvement, ModelBasedConfig, NoImprovement, explained, identify, run_on_cpu
from .training import Procedure, Trained, train_pack

_SIMILAR_EPISODES = 0.15  # the spread of the episodes' mean rewards, as a share of that of the rewards
_PREDICTABLE = 0.7  # of an action's standard deviation left unexplained, which is half its variance
_CLONES = 0.9  # the share of each action's movement that a PID must explain, to count as a clone
_HISTORY = 4
_DISAGREEMENT_TEMPERATURE = 4.0  # so that iql stays near cloning while its critics are unsure
_PASSES, _FEWEST_UPDATES = 300, 2000  # over the data, at most; more would only memorise a small dataset


class Choice(NamedTuple):
    learner: str
    settings: dict[str, Any]
    why: list[str]


class Auto(Procedure):
    """Improves in a model that passes its checks, learns values where the logs explore, and else clones."""

    Config = ModelBasedConfig
    needs = LearnerNeeds(discrete_actions_allowed=True, isolated_steps_allowed=True)

    @classmethod
    def train(
        cls, data: Transitions, config: TrainConfig, seeds: Sequence[int], checkpoints: Path | None
    ) -> Trained:
        settings = config.part(ModelBasedConfig)
        if reason := unsuitable(data):
            refusal = f"No plant model is fitted, because the dataset {reason}."
        else:
            whole = data.whole_episodes("auto")
            # One model decides for every seed, so that all get the same kind of policy.
            first = identify(whole, settings, 0)
            refusal = first.doubt or ""
            if not first.doubt or _pid_is_a_clone(first):
                try:
                    return run_on_cpu(lambda seed: _from_model(whole, config, first, seed), config, seeds)
                except NoImprovement as error:
                    refusal = str(error)
        choice = without_model(data)
        own = ModelBasedConfig.model_fields.keys() - {"hidden", "batch_size", "learning_rate"}
        given = {key: value for key, value in config.settings.items() if key not in own}
        steps = min(config.steps, max(_FEWEST_UPDATES, _PASSES * data.steps // 256))
        chosen = TrainConfig(learner=choice.learner, steps=steps, settings=choice.settings | given)
        trained = train_pack(data, chosen, seeds, checkpoints=checkpoints, advise=False)
        return replace(
            trained, policies=[explained(policy, [refusal, *choice.why]) for policy in trained.policies]
        )


def _pid_is_a_clone(model: PlantModel) -> bool:
    loops = model.incumbent
    return bool(loops and model.regulates and all(loop.explained >= _CLONES for loop in loops))


def _from_model(
    data: Transitions, config: TrainConfig, first: PlantModel, seed: int
) -> tuple[Policy, list[Log]]:
    settings = config.part(ModelBasedConfig)
    model = first if first.doubt or seed == 0 else identify(data, settings, seed)
    improvement = Improvement(data, config, settings, first if model.doubt else model, seed)
    if not first.doubt:
        return improvement.policy(
            ["auto chose model-based, since its model passes its checks."]
        ), improvement.logs
    assert first.incumbent
    why = [
        "auto clones the PID that wrote the logs, since no model can be trusted to improve on it.",
        first.doubt,
        f"The incumbent: {described(as_pid(first.incumbent, first.runs))}.",
    ]
    return improvement.finished(improvement.pid(first.incumbent), why), improvement.logs


def without_model(data: Transitions) -> Choice:
    """Choose between cloning and IQL, which both keep to logged actions and so need no simulator."""
    variation = Variation.of(data)
    settings: dict[str, Any] = {}
    why = []
    if variation and variation.remembers:
        settings["history"] = _HISTORY
        why.append(
            f"The logged controller depends on its past, so the policy reads {_HISTORY} earlier steps."
        )
    if data.rewards is None or not np.ptp(data.rewards):
        return Choice("bc", settings, ["auto chose bc, since no reward tells one action from another.", *why])
    if not data.complete_rows().any():
        return Choice("bc", settings, ["auto chose bc, since no step's outcome is known.", *why])
    if variation and variation.share < _PREDICTABLE and _episodes_are_alike(data):
        reason = (
            f"auto chose bc, since one controller seems to have written the logs: the past leaves only "
            f"{variation.share:.0%} of an action's spread unexplained, and the episodes are paid alike. "
            "Values of other actions would be guesses."
        )
        return Choice("bc", settings, [reason, *why])
    settings["disagreement_temperature"] = _DISAGREEMENT_TEMPERATURE
    longest = int(data.lengths.max())
    if longest < 100:
        settings["discount"] = round(1 - 1 / max(longest, 2), 3)
    reason = "auto chose iql, since the logs hold better and worse behaviour. It clones the better actions."
    return Choice("iql", settings, [reason, *why])


def _episodes_are_alike(data: Transitions) -> bool:
    means = data.returns() / data.lengths
    return bool(
        np.subtract(*np.quantile(means, [0.75, 0.25])) < _SIMILAR_EPISODES * data.logged_rewards().std()
    )
