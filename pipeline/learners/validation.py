"""Scoring a learner's policies while it trains."""

import math
from collections.abc import Callable, Sequence

from ..engine.trainer import Probe
from ..policy import Policy
from .config import ValidationConfig

# From a policy and the index of its task to figures. Of those, `score` chooses, and higher is better.
Validate = Callable[[Policy, int], dict[str, float]]


def validation_probe(
    config: ValidationConfig,
    steps: int,
    validate: Validate | None,
    policies: Callable[[], Sequence[Policy | None]],
    task: int = 0,
) -> Probe | None:
    """Return the probe that scores the seeds' `policies` every `eval_every` updates and at the end."""
    if not (config.eval_every and validate):
        return None

    def measure() -> dict[str, list[float]]:
        by_seed = [validate(policy, task) if policy and _is_finite(policy) else {} for policy in policies()]
        names = dict.fromkeys(name for figures in by_seed for name in figures)
        return {name: [figures.get(name, math.nan) for figures in by_seed] for name in names}

    at = frozenset([*range(config.eval_every, steps, config.eval_every), steps])
    return Probe(at, measure, config.keep == "best", config.patience)


def _is_finite(policy: Policy) -> bool:
    return all(each.isfinite().all() for each in policy.actor.network.state_dict().values())
